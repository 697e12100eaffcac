"""Tables as LaTeX floats."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from nudg.base import escaping
from nudg.base.tables import Table

# A float cannot run over a page, and a wider table would shrink until nobody could read it.
_MOST_ROWS, _MOST_COLUMNS = 30, 8
_HEADER_WIDTH, _LONGEST_WORD = 16, 24
# LaTeX stops with an error once 52 floats wait for a page.
_WAITING_FLOATS = 40
_SHRINK_IF_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def as_latex(tables: Sequence[tuple[str, Table]], comment: str) -> str:
    """Each table comes with the words to make its label of."""
    parts = [f"% {escaping.printable(comment)}\n% These tables need \\usepackage{{booktabs,graphicx}}."]
    labels: set[str] = set()
    for name, table in tables:
        caption = " ".join([f"{table.title}.", *table.notes[:1]])
        for body in _bodies(table):
            if labels and len(labels) % _WAITING_FLOATS == 0:
                parts.append(r"\clearpage")
            labels.add(label := _unused_label(name, labels))
            lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_prose(caption)}}}"]
            lines += [rf"\label{{{label}}}", r"\small\setlength{\tabcolsep}{4pt}", *body, r"\end{table}"]
            parts.append("\n".join(lines))
            caption = f"{table.title} (continued)."
    return "\n\n".join(parts)


def _unused_label(name: str, used: Collection[str]) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    stem = "tab:" + "-".join(re.findall("[a-z0-9]+", plain))
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(label for label in itertools.chain([stem], numbered) if label not in used)


def _bodies(table: Table) -> Iterator[list[str]]:
    """The lines of each float. Every one repeats the first column, and the last has the notes."""
    rows, columns = range(len(table.rows)), range(1, len(table.header))
    *others, last = (
        _tabular(table, rows[top : top + _MOST_ROWS], [0, *columns[left : left + _MOST_COLUMNS]])
        for top, left in itertools.product(rows[::_MOST_ROWS], range(0, len(columns) or 1, _MOST_COLUMNS))
    )
    notes = [*table.notes[1:], table.bold_means] if table.bold else table.notes[1:]
    yield from others
    yield last + [rf"\par\smallskip{{\footnotesize\raggedright {_prose(note)}\par}}" for note in notes]


def _prose(text: str) -> str:
    """A name too long to hyphenate may break anywhere."""

    def breakable(word: str) -> str:
        pieces = textwrap.wrap(word, _LONGEST_WORD // 3) if len(word) > _LONGEST_WORD else [word]
        return r"\hspace{0pt}".join(map(escaping.latex, pieces))

    return " ".join(map(breakable, escaping.printable(text).split(" ")))


def _tabular(table: Table, rows: Sequence[int], columns: Sequence[int]) -> list[str]:
    def heading(column: int) -> str:
        lines = [*map(_escaped, textwrap.wrap(escaping.printable(table.header[column]), _HEADER_WIDTH))]
        return r"\shortstack{" + r"\\".join(lines) + "}" if len(lines) > 1 else "".join(lines)

    def cell(row: int, column: int) -> str:
        source = _escaped(table.rows[row][column])
        if not table.is_text[column]:
            source = re.sub(r"(?<![^ ])-(?=\d)", "$-$", source)
        return rf"\textbf{{{source}}}" if (row, column) in table.bold else source

    sides = "".join("l" if table.is_text[column] else "r" for column in columns)
    lines = [r"\par\medskip", _SHRINK_IF_WIDE, rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
    lines += [" & ".join(map(heading, columns)) + r" \\", r"\midrule"]
    lines += [" & ".join(cell(row, column) for column in columns) + r" \\" for row in rows]
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _escaped(text: str) -> str:
    """A rule of booktabs would read an opening parenthesis after it as its own option."""
    return ("{}" if text.startswith("(") else "") + escaping.latex(text)
