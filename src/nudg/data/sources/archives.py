"""Unpack zip and tar archives that come from strangers."""

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from nudg.base.errors import UsageError, first_line
from nudg.base.progress import task


def place_inside(folder: Path, name: str) -> Path:
    """Where a relative name leads. One that would leave the folder, on any system, is refused."""
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise UsageError(f"The name '{name}' points outside its folder, so nothing was imported.")
    return folder.joinpath(*path.parts)


def unpack(archive: Path, folder: Path) -> None:
    """Write the archive's regular files, and nothing else: without links, no path can lead outside."""
    try:
        with (
            archive.open("rb") as raw,
            task(f"Unpacking {archive.name}, MB", archive.stat().st_size >> 20) as advance,
        ):
            done = 0
            for name, content in _members(archive, raw):
                path = place_inside(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                advance((raw.tell() >> 20) - done)
                done = raw.tell() >> 20
    except (NotImplementedError, RuntimeError) as error:  # An unusual compression, or a password.
        raise UsageError(
            f"Cannot unpack {archive.name}: {first_line(error)}. Pack it again as a plain zip."
        ) from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UsageError(
            f"{archive.name} is damaged or incomplete ({first_line(error)}). Fetch it again."
        ) from error


def _members(archive: Path, raw: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    start = raw.read(4096)
    raw.seek(0)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(raw) as zipped:
            yield from ((item.filename, zipped.open(item)) for item in zipped.infolist() if not item.is_dir())
    elif start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        title = re.search(rb"<title>(.*?)</title>", start, re.IGNORECASE | re.DOTALL)
        says = f" titled '{title[1].decode(errors='replace').strip()}'" if title else ""
        raise UsageError(
            f"{archive.name} is a web page{says}, not an archive: the link may be dead or over its quota."
        )
    elif tarfile.is_tarfile(raw):
        with tarfile.open(fileobj=raw) as tarred:
            for member in tarred:
                place_inside(Path(), member.name)
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, content
    else:
        raise UsageError(f"{archive.name} is not a zip or tar archive.")
