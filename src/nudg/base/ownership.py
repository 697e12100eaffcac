"""nudg replaces or deletes only what it can tell that it wrote.

A file whose place the user chooses holds `MARK`, where its format has room for one. A folder of runs is
told by the document that nudg stores in it before anything else.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nudg.base.errors import DamagedError, UsageError
from nudg.base.files import atomic_write, read_document, require_unused

if TYPE_CHECKING:
    from pydantic import BaseModel

MARK = "nudg (which may replace this file)"
_MARK_WITHIN_BYTES, _ENDS_BYTES = 160, 1024

# What releases wrote before there was a mark.
_PAGE_POLICY = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">\n<title>"""
_PAGE_STYLE = b"body { font: 15px/1.5 system-ui, sans-serif; color: #1c1f23; background: #fff;"
_EXPORTER, _EXPORT_NOTE = b"\x12\x07pytorch", b"The softmax of the logits gives calibrated confidences."
_PLOT_SIZES, _PLOT_DPI = ((1300, 390), (780, 416), (1300, 364), (715, 390)), 130
_SHEET_SIZES = [(140 + 116 * across, 24 + 116 * down) for across in range(1, 11) for down in range(1, 17)]
_SHEET_GREY = (232, 232, 232)


def is_ours(path: Path) -> bool:
    """Whether nudg wrote this file. It writes no links."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                start = file.read(_ENDS_BYTES)
                file.seek(max(0, path.stat().st_size - _ENDS_BYTES))
                end = file.read()
            mark = MARK.encode()
            return mark in start[:_MARK_WITHIN_BYTES] or end.endswith(mark) or _is_unmarked(path, start, end)
    return False


def is_replaceable(path: Path) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if path.is_symlink():
        return False
    return not path.exists() or (path.is_file() and not path.stat().st_size) or is_ours(path)


def require_replaceable(path: Path) -> Path:
    """Call this before the work whose result goes there."""
    if not is_replaceable(path):
        raise UsageError(
            f"{path} exists, and nudg replaces only files that it can tell it wrote. Move or delete it, "
            "or choose another --out."
        )
    above = next(filter(os.path.lexists, path.absolute().parents))
    if not above.is_dir():
        raise UsageError(f"{above} is not a folder, so {path} cannot be written. Choose another --out.")
    return path


@contextmanager
def write_output(path: Path) -> Iterator[IO[bytes]]:
    """`atomic_write` for a file whose place the user chooses. The caller puts `MARK` in it."""
    if not is_replaceable(path):  # It may have appeared during the work.
        require_replaceable(path)
    with atomic_write(path) as file:
        yield file


def refuse_inside(data: Iterable[Path], out: Path) -> None:
    """The data's files and folders are never written to, nor what a link in one of them leads to."""
    written = Path(os.path.abspath(out))  # noqa: PTH100 - `resolve` would follow the links.
    real = out.resolve()
    around = {real, *real.parents, *(folder.resolve() for folder in written.parents)}
    for place in data:
        if place.resolve() in around and place.exists():
            what = "inside the data folder" if place.is_dir() else "a part of the data"
            raise UsageError(f"{out} is {what}, which nudg never writes to. Choose another --out.")


def require_own_folder(folder: Path, document: str, shape: "type[BaseModel]") -> None:
    """Refuse a folder unless it is unused, or has this document of nudg's."""
    if not (folder / document).is_file():
        require_unused(folder)
        return
    try:
        read_document(folder / document, shape)
    except DamagedError as error:
        raise DamagedError(f"{error} Give --out a new or empty folder.") from None


def _is_unmarked(path: Path, start: bytes, end: bytes) -> bool:
    """Whether it is a release's page, export, plot or contact sheet."""
    if not start.startswith(b"\x89PNG"):
        is_page = start.startswith(b"<!doctype html>") and _PAGE_POLICY in start and _PAGE_STYLE in start
        return is_page or (_EXPORTER in start[:16] and _EXPORT_NOTE in end)
    from PIL import Image

    with suppress(ValueError, SyntaxError, Image.DecompressionBombError), Image.open(path) as image:
        if str(image.info.get("Software")).startswith("Matplotlib"):
            return image.size in _PLOT_SIZES and round(image.info.get("dpi", [0])[0]) == _PLOT_DPI
        if image.size in _SHEET_SIZES and not image.info:
            margin = image.crop((0, 0, 4, image.height)).getcolors()
            return margin == [(4 * image.height, _SHEET_GREY)] and b"IDATx\x01" in start
    return False
