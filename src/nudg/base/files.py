"""Files that are whole or absent, folders with one writer, and the text files that users save."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import filelock
import platformdirs

from nudg.base.errors import DamagedError, UsageError
from nudg.base.progress import log
from nudg.base.upgrade import stamped, upgraded

if TYPE_CHECKING:
    from pydantic import BaseModel

LOCK_FILE = ".lock"


def cache_folder() -> Path:
    """Where decoded images and features are kept. It can be deleted between runs."""
    return Path(os.environ.get("NUDG_CACHE") or platformdirs.user_cache_path("nudg"))


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write aside, then rename: a kill or a full disk leaves the earlier file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.nudg.{os.getpid()}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear what a kill left of `atomic_write`. Only a folder's sole writer may do this."""
    for partial in folder.glob(".*.nudg.[0-9]*.partial"):
        partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_document(path: Path, content: Mapping[str, Any]) -> None:
    """Store a JSON object, stamped with the format's version."""
    write_text(path, json.dumps(stamped(content), indent=2) + "\n")


def read_document(path: Path, shape: "type[BaseModel] | None" = None) -> dict[str, Any]:
    """Read what `write_document` stored, in today's form, and check that it holds what `shape` describes."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedError(f"{path} is damaged: {error}.") from error
    content = upgraded(content, path)
    if shape:
        try:
            shape.model_validate(content)
        except ValueError as error:  # pydantic's, which `--help` should not have to import.
            fault = error.errors()[0]  # type: ignore[attr-defined]
            place = ".".join(map(str, fault["loc"])) or "as a whole"
            raise DamagedError(f"{path} is damaged ({place}: {fault['msg'].lower()}).") from None
    return content


def read_user_text(path: Path) -> str:
    """The text of a file in one of the encodings that editors and spreadsheets save."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    import chardet  # Slow to import, and most commands read no such file.

    content = path.read_bytes()
    found = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["cp1250", "cp1257"],  # Short Spanish or Nordic tables would be taken for these.
        max_bytes=len(content) + 1,
    )
    if not (encoding := found["encoding"]):
        raise UsageError(f"{path} is not text. Save it as UTF-8.")
    if not encoding.lower().startswith(("ascii", "utf")):  # Other files do not say which they are.
        log.warning("%s was read as %s. If names look wrong, save it as UTF-8.", path, encoding)
    return content.decode(encoding, errors="backslashreplace")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes. The hold ends with the process, however it dies."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is using {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        remove_partial_files(folder)
        yield
    finally:
        lock.release()


def require_unused(folder: Path, *, apart_from: str = "") -> None:
    """Refuse to settle in a folder that holds someone else's files."""
    for entry in folder.iterdir() if folder.is_dir() else ():
        # Hidden files are left alone, except that to take a lock may empty its file.
        is_at_risk = entry.name == LOCK_FILE and entry.lstat().st_size
        if is_at_risk or not (entry.name.startswith(".") or entry.name == apart_from):
            raise UsageError(f"{folder} already holds other files. Give --out a new or empty folder.")
