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

# Releases put no mark in a page, and a comparison that is resumed must replace its own.
_RELEASED_PAGE = b"""img-src data:; style-src 'unsafe-inline'">\n<title>"""
_RELEASED_STYLE = b"body { font: 15px/1.5 system-ui, sans-serif; color: #1c1f23; background: #fff;"


def is_ours(path: Path) -> bool:
    """Whether nudg wrote this file. It writes no links."""
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                start = file.read(_ENDS_BYTES)
                file.seek(max(0, path.stat().st_size - _ENDS_BYTES))
                end = file.read()
            mark, is_released = MARK.encode(), _RELEASED_PAGE in start and _RELEASED_STYLE in start
            return mark in start[:_MARK_WITHIN_BYTES] or end.endswith(mark) or is_released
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
    require_replaceable(path)  # It may have appeared during the work.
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
