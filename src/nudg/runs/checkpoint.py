"""The state of an unfinished run, written so that a kill or a full disk leaves the earlier one whole."""

import re
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nudg.base.errors import DamagedError, RunError, first_line
from nudg.base.files import atomic_write, remove_partial_files
from nudg.base.upgrade import stamped, upgraded
from nudg.runs.file_names import CHECKPOINT

_REFERENCE = "lasting part"
# The parts that a kill may have left. A file of any other name is the user's.
_PART = re.compile(r"(segment|BestCheckpoint|BestMovingAverage)-\d+")


@dataclass(frozen=True)
class WrittenOnce:
    """A part of the state that never changes under its name, and so is written only once."""

    name: str
    content: Any


class Checkpoint:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / CHECKPOINT
        self._main = self.folder / "state.pt"
        # Parts that the checkpoint on disk refers to. Any other file is left from a kill, and not trusted.
        self._on_disk: set[str] = set()

    def exists(self) -> bool:
        return self._main.exists()

    def save(self, state: Mapping[str, Any]) -> None:
        names = set()

        def set_aside(value: Any) -> Any:
            if not isinstance(value, WrittenOnce):
                return value
            if value.name not in self._on_disk:
                _write(self.folder / f"{value.name}.pt", value.content)
            names.add(value.name)
            return (_REFERENCE, value.name)

        _write(self._main, stamped(_mapped(set_aside, state)))
        self._keep_only(names)

    def damaged(self) -> DamagedError:
        return _damaged(self._main)

    def load(self) -> dict[str, Any]:
        def bring_in(value: Any) -> Any:
            if not (isinstance(value, tuple) and value[:1] == (_REFERENCE,)):
                return value
            self._on_disk.add(value[1])
            return _read(self.folder / f"{value[1]}.pt")

        try:
            state = upgraded(_read(self._main), self._main)
        except DamagedError:
            raise self.damaged() from None
        if "selectors" not in state:
            raise self.damaged()
        return _mapped(bring_in, state)

    def remove(self) -> None:
        if self.folder.is_dir():
            self._main.unlink(missing_ok=True)  # First, so that a kill cannot leave it without its parts.
            self._keep_only(set())
            with suppress(OSError):  # It holds files of the user's.
                self.folder.rmdir()

    def _keep_only(self, parts: set[str]) -> None:
        remove_partial_files(self.folder)
        for file in self.folder.glob("*.pt"):
            if file.stem not in parts and (file.stem in self._on_disk or _PART.fullmatch(file.stem)):
                file.unlink()
        self._on_disk = parts


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` through plain dictionaries. A module's state is an OrderedDict, and stays as it is."""
    if type(value) is not dict:
        return change(value)
    return {key: _mapped(change, item) for key, item in value.items()}


def _write(path: Path, content: Any) -> None:
    try:
        with atomic_write(path) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch.save hides a full disk behind a RuntimeError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise RunError(
            f"Cannot write {path}: {getattr(cause, 'strerror', None) or first_line(cause)}. "
            "Any earlier checkpoint is whole: make room, then repeat the command."
        ) from error


def _read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes a checksum for each tensor, but reads none.
            if archive.testzip() is None:
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling raises whatever the bytes lead it to.
        raise _damaged(path) from error
    raise _damaged(path)


def _damaged(path: Path) -> DamagedError:
    return DamagedError(f"{path} is damaged. Delete {path.parent} to start this run again.")
