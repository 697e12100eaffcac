"""What the cache holds, and how it keeps within its size.

`NUDG_CACHE` may hold other things, so an entry has the place and the name that nudg gives, and further
evidence that nudg wrote it.
"""

import itertools
import math
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from nudg.base.errors import UsageError
from nudg.base.files import cache_folder
from nudg.base.ownership import is_ours
from nudg.base.seeds import digest

# Raise this whenever decoding, a view or the layout of a store changes, so that old rows are not reused.
VERSION = 2
DEFAULT_GIGABYTES = 50
OLD, NEW_IMAGES = "other versions", "new images"
KINDS = ("checks", "images", "features", NEW_IMAGES, "archives", "pages", OLD)
# Begins the name of a page that nobody asked for, and so tells it from one that --out put in the same folder.
BY_PRODUCT = "nudg-"

_STORES = {
    "checks": re.compile(r"survey|copies-\d+"),
    "images": re.compile(r"plain-\d+-[\d.]+|crops-\d+|resized-[0-9a-f]{16}"),
    "features": re.compile("feature-widths|features-[0-9a-f]{16}"),
    NEW_IMAGES: re.compile("new-features-[0-9a-f]{16}"),
}
_STORE_FILE = re.compile(r"keys|rows|lock|\.?about\.json.*")
_ARCHIVE = re.compile("[0-9a-f]{16}")
_PAGE_FOLDERS = ("sheets", "evaluations", "monitoring", "explanations")
# Releases gave a page a bare digest for its name. One of digits alone could as well be a user's date.
_PAGE = re.compile(rf"({BY_PRODUCT}|(?!\d+\.))([0-9a-f]{{16}}\.png|[0-9a-f]{{8}}\.html)")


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
    """In the order in which they are dropped: other versions', new images', then the least recently used."""
    found = []
    for path, kind in _recognised(cache_folder()):
        with suppress(OSError):  # Another process has just dropped it.
            found.append(Entry(path, kind, noted_size(path) or size_of(path), path.stat().st_mtime))
    return sorted(found, key=lambda entry: (entry.kind != OLD, entry.kind != NEW_IMAGES, entry.last_used))


def holds(kind: str) -> bool:
    return any(found == kind for _, found in _recognised(cache_folder()))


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


def clear(kinds: Collection[str] = KINDS) -> list[Entry]:
    """Drop every entry that no run is using, and give those that were dropped."""
    if not (present := [entry for entry in entries() if entry.kind in kinds]):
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


def size_note(archive: Path) -> Path:
    """It is made before an archive's folder, and so shows that this is nudg's. It is empty until all is
    unpacked, and then has the size, since to walk the files at every start would take seconds."""
    return _note(archive, "size")


def noted_size(archive: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(size_note(archive).read_text())
    return None


def size_of(path: Path) -> int:
    return sum(map(size_of, _children(path))) if path.is_dir() else path.stat().st_size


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
    """Whole or not. Releases may have made no note, but left the lock under which they unpacked it."""
    traces = size_note(folder), folder.with_name(f".{folder.name}.lock")
    return bool(_ARCHIVE.fullmatch(folder.name)) and folder.is_dir() and any(map(Path.exists, traces))


def _children(folder: Path) -> list[Path]:
    """Links are not nudg's, and are never followed."""
    try:
        with os.scandir(folder) as found:
            return [Path(child) for child in found if not child.is_symlink()]
    except OSError:
        return []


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
    pattern = _note(entry, "*.hold")
    for file in pattern.parent.glob(pattern.name):
        try:
            with filelock.FileLock(file, timeout=0):
                pass
        except filelock.Timeout:
            return True
        file.unlink(missing_ok=True)  # Its process was killed.
    return False


def _drop(entry: Path) -> None:
    with suppress(FileNotFoundError):
        os.truncate(size_note(entry), 0)  # A kill must leave no half of an archive to be taken for the whole.
    with suppress(FileNotFoundError):
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
