"""Tables as LaTeX floats that fit the page."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nudg.base import escaping
from nudg.report.tables import Table

# Sizes are in characters and lines of the article class, whose text block is smaller than most journals'.
# A table of the full width shrinks to about three quarters there. A wider one is cut into blocks of columns.
_TABLE_WIDTH, _HEADER_WIDTH, _CELL_WIDTH, _COLUMN_GAP = 110, 14, 40, 2
_PAGE_LINES, _BLOCK_LINES, _PROSE_WIDTH, _LONGEST_WORD = 42, 30, 65, 24
# LaTeX stops with an error once 52 floats wait for a page.
_WAITING_FLOATS = 40
_SHRINK_IF_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclass(frozen=True)
class _Block:
    """A part of a float that stays in one piece."""

    source: str
    lines: int


def as_latex(tables: Sequence[tuple[str, Table]], comment: str) -> str:
    """Each table comes with the words to make its label of."""
    parts = [f"% {escaping.printable(comment)}\n% These tables need \\usepackage{{booktabs,graphicx}}."]
    labels: dict[str, None] = {}
    for name, table in tables:
        for caption, blocks in _floats(table):
            if labels and len(labels) % _WAITING_FLOATS == 0:
                parts.append(r"\clearpage")
            labels[label := _unused_label(name, labels)] = None
            lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_prose(caption)}}}"]
            lines += [rf"\label{{{label}}}", r"\small\setlength{\tabcolsep}{4pt}"]
            parts.append("\n".join([*lines, *(block.source for block in blocks), r"\end{table}"]))
    return "\n\n".join(parts)


def _unused_label(name: str, used: Mapping[str, None]) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    label = stem = "tab:" + "-".join(re.findall("[a-z0-9]+", plain))
    number = 1
    while label in used:
        number += 1
        label = f"{stem}-{number}"
    return label


def _floats(table: Table) -> Iterator[tuple[str, list[_Block]]]:
    """The caption and the contents of each float, since one cannot run over a page."""
    caption = " ".join([f"{table.title}.", *table.notes[:1]])
    notes = [*table.notes[1:], *[table.bold_means] * bool(table.bold)]
    held: list[_Block] = []
    for block in [*_tabulars(table), *map(_note, notes)]:
        if held and _height(caption) + sum(each.lines for each in [*held, block]) > _PAGE_LINES:
            yield caption, held
            caption, held = f"{table.title} (continued).", []
        held.append(block)
    yield caption, held


def _note(text: str) -> _Block:
    return _Block(rf"\par\smallskip{{\footnotesize\raggedright {_prose(text)}\par}}", _height(text))


def _height(prose: str) -> int:
    return 1 + _length(escaping.printable(prose)) // _PROSE_WIDTH


def _length(text: str) -> int:
    """Beyond the Latin letters, pdfLaTeX is given a character's code point."""
    return sum(1 if character <= "ž" else len("(U+0000)") for character in text)


def _prose(text: str) -> str:
    """A name too long to hyphenate may break anywhere."""

    def breakable(word: str) -> str:
        pieces = textwrap.wrap(word, _LONGEST_WORD // 3) if len(word) > _LONGEST_WORD else [word]
        return r"\hspace{0pt}".join(map(escaping.latex, pieces))

    return " ".join(map(breakable, escaping.printable(text).split(" ")))


def _tabulars(table: Table) -> Iterator[_Block]:
    header = [_wrapped(cell, _HEADER_WIDTH) for cell in table.header]
    rows = [[_wrapped(cell, _CELL_WIDTH) for cell in row] for row in table.rows]
    sides = ["l" if is_text else "r" for is_text in table.is_text]
    widths = [
        _COLUMN_GAP + max(_length(line) for cell in column for line in cell)
        for column in zip(header, *rows, strict=True)
    ]

    def body_cell(row: int, column: int) -> str:
        source = _stacked(rows[row][column], sides[column], "t")
        if sides[column] == "r":
            source = re.sub(r"(?<![^ ])-(?=\d)", "$-$", source)
        return rf"\textbf{{{source}}}" if (row, column) in table.bold else source

    for rest in _even_groups(widths[1:], _TABLE_WIDTH - widths[0]):
        columns = [0, *(index + 1 for index in rest)]
        head = [_stacked(header[column], sides[column], "b") for column in columns]
        head_lines = 2 + max(len(header[column]) for column in columns)
        heights = [max(len(row[column]) for column in columns) for row in rows]
        for group in _even_groups(heights, _BLOCK_LINES - head_lines):
            body = [" & ".join(body_cell(row, column) for column in columns) + r" \\" for row in group]
            lines = [r"\par\medskip", _SHRINK_IF_WIDE]
            lines += [rf"\begin{{tabular}}{{{''.join(sides[column] for column in columns)}}}", r"\toprule"]
            lines += [" & ".join(head) + r" \\", r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]
            yield _Block("\n".join(lines), head_lines + sum(heights[row] for row in group))


def _wrapped(text: str, width: int) -> list[str]:
    """Lines that end at a space, a hyphen or an underscore where there is one."""
    lines = [""]
    for word in re.findall(rf"[^ _-]{{1,{width}}}[ _-]?|[ _-]", escaping.printable(text)):
        if lines[-1] and _length(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.strip() for line in lines]


def _stacked(lines: Sequence[str], side: str, anchor: str) -> str:
    # A rule of booktabs would read an opening parenthesis after it as its own option.
    source = r"\\".join("{}" * line.startswith("(") + escaping.latex(line) for line in lines)
    if len(lines) == 1:
        return source
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{source}\end{{tabular}}"


def _even_groups(sizes: Sequence[int], room: int) -> list[range]:
    """The fewest runs of neighbours, about equal in number, that each fit the room. One alone always does."""
    for count in range(1, len(sizes) + 1):
        ends = [-(-len(sizes) * part // count) for part in range(count + 1)]
        groups = [range(start, stop) for start, stop in itertools.pairwise(ends)]
        if all(len(group) == 1 or sum(sizes[index] for index in group) <= room for group in groups):
            return groups
    return [range(0)]
