"""What the cache holds, and how it keeps within its size.

`NUDG_CACHE` may hold other things, so an entry has the place and the name that nudg gives, and further
evidence that nudg wrote it.
"""

import atexit
import itertools
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import filelock

from nudg.base.errors import UsageError
from nudg.base.files import cache_folder
from nudg.base.ownership import is_ours
from nudg.base.seeds import digest

# Raise this whenever decoding, a view or the layout of a store changes, so that old rows are not reused.
VERSION = 2
DEFAULT_GIGABYTES = 50
OLD = "other versions"
KINDS = ("checks", "images", "features", "archives", "pages", OLD)
# Begins the name of a page that nobody asked for, and so tells it from one that --out put in the same folder.
BY_PRODUCT = "nudg-"
# Begins the name of a store that is dropped before any other of this version.
EXPENDABLE = "new-"

_STORES = {
    "checks": re.compile("survey"),
    "images": re.compile(r"plain-\d+-[\d.]+|crops-\d+"),
    "features": re.compile(f"feature-widths|({EXPENDABLE})?features-[0-9a-f]{{16}}"),
}
_STORE_FILE = re.compile(r"keys|rows|lock|\.?about\.json.*")
_ARCHIVE = re.compile("[0-9a-f]{16}")
_PAGE_FOLDERS = ("sheets", "evaluations", "monitoring", "explanations")
# Releases gave a page a bare digest for its name. One of digits alone could as well be a user's date.
_PAGE = re.compile(rf"({BY_PRODUCT}|(?!\d+\.))([0-9a-f]{{16}}\.png|[0-9a-f]{{8}}\.html)")
_SETTLED_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    """A file or folder that is kept or dropped as a whole."""

    path: Path
    kind: str
    size: int
    last_used: float


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get("NUDG_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= (size := float(text) * 1e9) < math.inf:
            return round(size)
    raise UsageError(f"NUDG_CACHE_GB is '{text}'. Set it to a number of gigabytes, such as 50 or 0.5.")


def entries() -> list[Entry]:
    """In the order in which they are dropped: other versions', the expendable, the least recently used."""
    found = []
    for path, kind in _recognised(cache_folder()):
        with suppress(OSError):  # Another process has just dropped it.
            size = _archive_size(path) if kind == "archives" else sum(file.st_size for file in _files(path))
            found.append(Entry(path, kind, size, path.stat().st_mtime))
    return sorted(
        found, key=lambda it: (it.kind != OLD, not it.path.name.startswith(EXPENDABLE), it.last_used)
    )


def free_bytes() -> int:
    """Negative if the cache is over its limit."""
    return size_limit() - sum(entry.size for entry in entries())


def make_room(needed: int, *, or_nothing: bool = False) -> bool:
    """Drop entries until so many more bytes fit, and say if they do. `or_nothing` drops none in vain."""
    present = entries()
    excess = sum(entry.size for entry in present) + needed - size_limit()
    if excess > 0:
        with suppress(OSError), _turnstile():
            idle = [entry for entry in present if not _is_held(entry.path)]
            if or_nothing and sum(entry.size for entry in idle) < excess:
                return False
            for entry in idle:
                if excess > 0:
                    with suppress(OSError):
                        _drop(entry.path)
                        excess -= entry.size
    return excess <= 0


def clear() -> list[Entry]:
    """Drop every entry that no run is using, and give those that were dropped."""
    if not (present := entries()):
        return []
    with _turnstile():
        idle = [entry for entry in present if not _is_held(entry.path)]
        for entry in idle:
            _drop(entry.path)
    return idle


def touch(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def hold(entry: Path) -> Callable[[], None]:
    """Keep every process from dropping an entry, until the function is called or this process ends."""
    lock = filelock.FileLock(_note(entry, f"{uuid.uuid4().hex}.hold"), thread_local=False)
    with suppress(OSError), _turnstile():  # A cache that cannot be written is used as it is.
        lock.acquire()
    touch(entry)

    def release() -> None:
        lock.release()
        touch(entry)
        with suppress(OSError):
            Path(lock.lock_file).unlink()

    return release


def hold_archive(path: Path) -> None:
    """If this path is in an unpacked archive, or will be one, hold that for as long as this process lives."""
    archives, path = (cache_folder() / "archives").resolve(), path.absolute()
    for folder in (path, *path.parents):
        if _ARCHIVE.fullmatch(folder.name) and folder.parent.resolve() == archives:
            _hold_for_good(cache_folder() / "archives" / folder.name)
            touch(folder)


def claim_archive(folder: Path) -> Path:
    """Note that this folder is nudg's, before it is made. Gives the one in which to unpack meanwhile."""
    (note := _note(folder, "unpacked")).parent.mkdir(parents=True, exist_ok=True)
    note.touch()
    return _partial(folder)


def _partial(archive: Path) -> Path:
    return archive.with_name(f".{archive.name}.partial")


def _whole(entry: Path) -> Path:
    """The archive that a half-unpacked folder was to become. Any other entry is itself."""
    return entry.parent / entry.stem[1:] if entry.suffix == ".partial" else entry


@cache
def _hold_for_good(entry: Path) -> None:
    atexit.register(hold(entry))


def _recognised(root: Path) -> Iterator[tuple[Path, str]]:
    for folder in _children(root):
        if folder.name in map(str, range(1, VERSION + 1)):
            for store, (kind, name) in itertools.product(_children(folder), _STORES.items()):
                if name.fullmatch(store.name) and _is_store(store):
                    yield store, kind if folder.name == str(VERSION) else OLD
        elif folder.name == "archives":
            yield from ((path, "archives") for path in _children(folder) if _is_archive(path))
        elif folder.name in _PAGE_FOLDERS:
            pages = (path for path in _children(folder) if _PAGE.fullmatch(path.name) and is_ours(path))
            yield from ((path, "pages") for path in pages)


def _is_store(folder: Path) -> bool:
    files = _children(folder)
    has_rows = any(file.name in ("keys", "rows") for file in files)
    return has_rows and all(_STORE_FILE.fullmatch(file.name) and file.is_file() for file in files)


def _is_archive(folder: Path) -> bool:
    """Whole or not. Releases made no note, but left the lock under which they unpacked it."""
    whole = _whole(folder)
    if not (_ARCHIVE.fullmatch(whole.name) and folder in (whole, _partial(whole)) and folder.is_dir()):
        return False
    return _note(whole, "unpacked").exists() or whole.with_name(f".{whole.name}.lock").exists()


def _children(folder: Path) -> list[Path]:
    """Links are not nudg's, and are never followed."""
    try:
        with os.scandir(folder) as found:
            return [Path(child) for child in found if not child.is_symlink()]
    except OSError:
        return []


def _files(path: Path) -> Iterator[os.stat_result]:
    if path.is_dir():
        for child in _children(path):
            yield from _files(child)
    else:
        yield path.stat()


def _archive_size(folder: Path) -> int:
    """Noted once the archive is unpacked: to walk its files at every start would take seconds."""
    if folder != _whole(folder):
        return sum(file.st_size for file in _files(folder))
    note = _note(folder, "size")
    with suppress(OSError, ValueError):
        return int(note.read_text())
    size, newest = 0, 0.0
    for file in _files(folder):
        size, newest = size + file.st_size, max(newest, file.st_ctime)
    if size and time.time() - newest > _SETTLED_SECONDS:
        with suppress(OSError):
            note.write_text(str(size))
    return size


def _note(entry: Path, suffix: str) -> Path:
    """Notes are kept apart from the entries, so that an unpacked archive holds only its own files."""
    return cache_folder() / ".nudg" / f"{digest(f'{entry.parent.name}/{entry.name}'):016x}.{suffix}"


@contextmanager
def _turnstile() -> Iterator[None]:
    """No hold begins between the test for holds and the dropping of an entry."""
    (notes := cache_folder() / ".nudg").mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(notes / "lock"):
        yield


def _is_held(entry: Path) -> bool:
    pattern = _note(_whole(entry), "*.hold")
    for file in pattern.parent.glob(pattern.name):
        try:
            with filelock.FileLock(file, timeout=0):
                pass
        except filelock.Timeout:
            return True
        file.unlink(missing_ok=True)  # Its process was killed.
    return False


def _drop(entry: Path) -> None:
    _note(entry, "size").unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        if _ARCHIVE.fullmatch(entry.name):  # A kill must leave no half of one to be taken for the whole.
            shutil.rmtree(_partial(entry), ignore_errors=True)
            entry = entry.rename(_partial(entry))
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
