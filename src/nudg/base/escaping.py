"""Keep users' names as plain text in every format that we write."""

import re
import unicodedata

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    # The usual font has no straight quotation mark, and joins ! or ? with a backtick into one sign.
    '"': r"\texttt{\char34}",
    "`": "{}`",
    "±": r"$\pm$",
    "×": r"$\times$",
}
# What pdfLaTeX sets without a package: ASCII, some punctuation, and Latin letters but for a few.
_BEYOND_PDFLATEX = re.compile("([^ -~°±µÀ-ž–—‘’“”]|[ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and undecodable bytes of file names."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def markdown(text: str) -> str:
    # An underscore inside a word is no emphasis, and `art_painting` reads better without a backslash.
    special = r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])"
    escaped = re.sub(special, r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(text: str) -> str:
    """A character that would stop pdfLaTeX shows there as its code point. Unicode engines get it as it is."""
    escaped = unicodedata.normalize("NFC", printable(text)).translate(str.maketrans(_LATEX))
    return _BEYOND_PDFLATEX.sub(
        lambda match: rf"\ifdefined\Umathchar{{}}{match[0]}\else(U+{ord(match[0]):04X})\hspace{{0pt}}\fi{{}}",
        re.sub("-(?=-)", "-{}", escaped),
    )


def spreadsheet(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if formula and not _PLAIN_NUMBER.fullmatch(text) else text


def from_spreadsheet(cell: str) -> str:
    """Undo `spreadsheet`."""
    return cell[1:] if cell and spreadsheet(cell[1:]) == cell else cell
