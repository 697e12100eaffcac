"""Unpack zip and tar archives that come from strangers."""

import atexit
import codecs
import hashlib
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import IO

import filelock

from nudg.base.errors import UsageError, first_line
from nudg.base.files import cache_folder
from nudg.base.progress import log, task
from nudg.data.cache.location import writing_to_cache
from nudg.data.cache.upkeep import hold, make_room, noted_size, size_note, size_of, touch
from nudg.data.sources.zip_names import zip_names

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 200 * 10**9
MAX_FILES = 10_000_000
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6", b"PK\7\x08")
_MOST_PADDING = 2**24
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def archive_name(path: Path) -> str:
    return next(path.name[: -len(end)] for end in ARCHIVE_SUFFIXES if path.name.lower().endswith(end))


def unpacked(archive: Path) -> Path:
    """The archive's content in the cache: unpacked once, whole or absent, and kept while in use."""
    status = archive.stat()
    # The first number is raised when names are read differently, so that what is unpacked is passed over.
    stamp = f"2 {archive.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    folder = cache_folder() / "archives" / hashlib.sha256(os.fsencode(stamp)).hexdigest()[:16]
    _hold_for_good(folder)
    touch(folder)
    if noted_size(folder) is None or not folder.is_dir():
        archive.open("rb").close()  # An archive that may not be read is no fault of the cache's.
        make_room(status.st_size)  # Images hardly compress.
        with writing_to_cache(), filelock.FileLock(folder.with_name(f".{folder.name}.lock")):
            if noted_size(folder) is None or not folder.is_dir():  # Another process may have been first.
                _unpack_whole(archive, folder)
    return folder


@cache
def _hold_for_good(folder: Path) -> None:
    atexit.register(hold(folder))


def _unpack_whole(archive: Path, folder: Path) -> None:
    size_note(folder).write_text("")
    shutil.rmtree(folder, ignore_errors=True)  # What a kill left.
    folder.mkdir()
    try:
        unpack(archive, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    size_note(folder).write_text(str(size_of(folder)))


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
            for name, content in _members(archive, raw, shutil.disk_usage(folder).free):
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
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise UsageError(f"{archive.name} has a file and a folder of one name. Pack it again.") from error
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # The disk's. Those of gzip and bz2 have no number.
            raise
        raise UsageError(
            f"{archive.name} is damaged or incomplete ({first_line(error)}). Fetch it again."
        ) from error


def refuse_web_page(file: Path, name: str) -> None:
    """Hosts answer a dead link or a spent quota with a page, often as a success. No data starts with `<`."""
    with file.open("rb") as content:
        start = content.read(2**14)
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        title = re.search(rb"<title[^>]*>(.*?)</title>", start, re.IGNORECASE | re.DOTALL)
        says = f" titled '{title[1].decode(errors='replace').strip()}'" if title else ""
        raise UsageError(f"{name} is a web page{says}, not the data: the link may be dead or over its quota.")


def _refuse_too_large(archive: Path, files: int, size: int, free: int) -> None:
    if files > MAX_FILES or size > MAX_UNPACKED_BYTES:
        raise UsageError(
            f"{archive.name} holds more than {MAX_FILES:,} files or {MAX_UNPACKED_BYTES / 1e9:g} GB, "
            "which is the limit. Unpack it yourself, and give the folder."
        )
    if size > free:
        raise UsageError(
            f"{archive.name} unpacks to {size / 1e9:.1f} GB or more, and only {free / 1e9:.1f} GB are free. "
            "Make room, or unpack it on another disk and give the folder."
        )


def _members(archive: Path, raw: IO[bytes], free: int) -> Iterator[tuple[str, IO[bytes]]]:
    is_zip = raw.read(4) in _ZIP_STARTS  # A tar archive begins with a name, which "PK" alone may begin.
    raw.seek(0)
    if is_zip:
        with zipfile.ZipFile(raw) as zipped:
            named = zip(zip_names(archive.name, zipped.infolist()), zipped.infolist(), strict=True)
            files = [(name, item) for name, item in named if not name.endswith(("/", "\\"))]
            _refuse_too_large(archive, len(files), sum(item.file_size for _, item in files), free)
            yield from ((name, zipped.open(item)) for name, item in files)
    elif tarfile.is_tarfile(raw):
        with tarfile.open(fileobj=raw) as tarred:
            size = links = 0
            for count, member in enumerate(tarred, start=1):
                place_inside(Path(), member.name)
                size, links = size + member.size, links + (member.issym() or member.islnk())
                _refuse_too_large(archive, count, size, free)
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, content
            # `tarfile` takes a broken header for the end, and stops short of the compression's checksum.
            if tarred.fileobj.read(_MOST_PADDING).strip(b"\0"):
                raise tarfile.ReadError("a file's header is broken")
        if links:
            log.warning(
                "%s holds %d links, which are left out. Unpack it yourself to keep them.", archive.name, links
            )
    else:
        refuse_web_page(archive, archive.name)
        raise UsageError(f"{archive.name} is damaged, or is not a zip or tar archive. Fetch it again.")
