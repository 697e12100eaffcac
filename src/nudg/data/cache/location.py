"""Where things go in the cache, and what to do when it cannot be written."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nudg.base.errors import UsageError, first_line
from nudg.base.files import cache_folder
from nudg.base.progress import log
from nudg.data.cache.upkeep import BY_PRODUCT, VERSION, make_room


class CacheError(UsageError):
    """The cache is full or cannot be written."""

    @classmethod
    def since_it(cls, cause: str) -> "CacheError":
        return cls(
            f"The cache in {cache_folder()} {cause}. Set NUDG_CACHE to a folder that you can write to, "
            "on a disk with room."
        )


def store_folder(name: str) -> Path:
    return cache_folder() / str(VERSION) / name


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError.since_it(f"cannot be written ({error.strerror or first_line(error)})") from error


def keep_page(out: Path | None, name: str, write: Callable[[Path], None]) -> Path | None:
    """Have `write` make a file where the user asked, or else under a name such as `sheets/1f.png`.

    That is in the cache, or else in a temporary folder. If neither can be written, there is none.
    """
    if out:
        write(out)
        return out
    make_room(0)
    file = Path(name).with_name(BY_PRODUCT + Path(name).name)
    try:
        with writing_to_cache():
            (path := cache_folder() / file).parent.mkdir(parents=True, exist_ok=True)
            write(path)
    except CacheError as error:
        log.warning("%s", error)
        try:
            write(path := Path(tempfile.mkdtemp(prefix="nudg-"), file.name))
        except OSError:
            return None
    return path
