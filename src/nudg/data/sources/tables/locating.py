"""Find the files that a table's cells mean: ids, bare names, or paths from another machine."""

import re
import shlex
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from nudg.base.errors import UsageError
from nudg.data.checks.problems import question
from nudg.data.images.decoding import DICOM_SUFFIXES, IMAGE_SUFFIXES
from nudg.data.sources.folders.walk import Files, Parts, paths_of, stem
from nudg.data.sources.vocabulary import is_filler, nearest_split
from nudg.data.spelling import spelling_key

# A file's folder and its name.
File = tuple[Parts, str]

_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://|/data/(upload|local-files)/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to each file that it is given.
# A folder that has under this share of the names again is a few samples, and no rival to the first.
_RIVAL_SHARE = 0.1


class VersionsError(UsageError):
    """Each image that a table names is in several folders, which therefore are no classes."""


class ImageIndex:
    """The images under `root` that a table may name."""

    def __init__(self, root: Path, images: Files) -> None:
        self.root, self.images = root, images

    @cached_property
    def _by_key(self) -> dict[str, list[File]]:
        found: dict[str, list[File]] = {}
        for folder, names in self.images.items():
            for name in names:
                found.setdefault(_key(stem(name)), []).append((folder, name))
        return found

    @cached_property
    def _by_upload_name(self) -> dict[str, list[File]]:
        found: dict[str, list[File]] = {}
        for key, files in self._by_key.items():
            found.setdefault(_as_uploaded(key), []).extend(files)
        return found

    @cached_property
    def _paths(self) -> set[str]:
        return set(paths_of(self.images))

    def has(self, cell: str) -> bool:
        return cell in self._paths or bool(self._named(_parse(cell)[1]))

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(name.lower() for names in self.images.values() for name in names)

    def has_stem(self, name: str) -> bool:
        """This is far quicker than to build the index."""
        at = bisect_left(self._sorted_names, start := f"{_bare(name).lower()}.")
        return at < len(self._sorted_names) and self._sorted_names[at].startswith(start)

    def image_of(self, sidecar: Parts) -> str | None:
        """The image that a file is named for. Of several, it is the one in the folders most like its own."""
        folder, name = sidecar[:-1], stem(sidecar[-1])
        beside = self.images.get(folder, [])
        if (at := bisect_left(beside, f"{name}.")) < len(beside) and stem(beside[at]) == name:
            return "/".join((*folder, beside[at]))
        merits = {file: (len({*folder} & {*file[0]}), file[0] == folder) for file in self._named(name)}
        most = max(merits.values(), default=None)
        best = [file for file, merit in merits.items() if merit == most]
        return "/".join((*best[0][0], best[0][1])) if len(best) == 1 else None

    def locate(
        self, cells: Sequence[str], rows: Iterable[Sequence[str]], home: Parts = (), split: str | None = None
    ) -> list[str | None]:
        """The path from the root of each cell's file.

        Args:
            rows: Each cell's row, whose other cells may name the file's folders.
            home: The table's folder.
            split: The split that the table is named for.
        """
        prefix = "".join(f"{folder}/" for folder in home)
        if self._paths.issuperset(whole := [prefix + cell for cell in cells]):
            return list(whole)
        parsed = list(map(_parse, cells))
        found = [self._best(*cell, row, home) for cell, row in zip(parsed, rows, strict=True)]
        # Where most paths agree with their files' folders, one that does not is another file of that name.
        usual = Counter(agreement for agreement, files in found if files).most_common(1)
        options = [
            files if files and agreement >= min(usual[0][0], len(folders)) else []
            for (folders, _), (agreement, files) in zip(parsed, found, strict=True)
        ]
        chosen = self._choose_folders(options, home, split)
        # Nor can one file stand for paths that differ in their folders.
        meanings = Counter(file for file, _ in {*zip(chosen, (at for at, _ in parsed), strict=True)})
        return [
            "/".join((*file[0], file[1])) if file and (meanings[file] == 1 or agreement or not at) else None
            for file, (at, _), (agreement, _) in zip(chosen, parsed, found, strict=True)
        ]

    def _named(self, name: str) -> list[File]:
        bare = _bare(name)
        files = self._by_key.get(_key(bare), [])
        if not files and _UPLOAD_PREFIX.match(bare):
            files = self._by_upload_name.get(_as_uploaded(_UPLOAD_PREFIX.sub("", bare)), [])
        if len(files) > 1:
            exact = [file for file in files if file[1] == name]
            return exact or [file for file in files if stem(file[1]) == bare] or files
        return files

    def _best(self, folders: Parts, name: str, row: Sequence[str], home: Parts) -> tuple[int, list[File]]:
        """The files of that name whose folders agree best with the cell's, and how many of those agree."""
        files = self._named(name)
        if len(files) > 1:
            said = {spelling_key(cell) for cell in row}
            merits = [
                (at == home + folders, _agreement(folders, at), len(said & {*map(spelling_key, at)}))
                for at, _ in files
            ]
            best = max(merits)
            files = [file for file, merit in zip(files, merits, strict=True) if merit == best]
        return _agreement(folders, files[0][0]) if files else 0, files

    def _choose_folders(self, options: list[list[File]], home: Parts, split: str | None) -> list[File | None]:
        """Folders that complete one another all serve. Of those that have the same names, only one can."""
        offers: dict[Parts, dict[int, list[File]]] = {}
        for row, files in enumerate(options):
            for file in files:
                offers.setdefault(file[0], {}).setdefault(row, []).append(file)

        def rank(folder: Parts) -> tuple[bool, bool]:
            own = nearest_split(folder)
            return folder[: len(home)] == home, own == split if split and own else own in (None, "train")

        chosen: dict[int, list[File]] = {}
        for folder in sorted(offers, key=lambda at: (rank(at), len(offers[at])), reverse=True):
            holders = Counter(chosen[row][0][0] for row in offers[folder] if row in chosen)
            rival = next((at for at, _ in holders.most_common() if rank(at) == rank(folder)), None)
            if rival is not None and holders[rival] > _RIVAL_SHARE * len(offers[rival]):
                name = next(files[0][1] for row, files in offers[folder].items() if row in chosen)
                raise self._which_folder(name, options, rival, folder)
            if 2 * holders.total() <= len(offers[folder]):
                chosen |= {row: files for row, files in offers[folder].items() if row not in chosen}
        if twins := next((files for files in chosen.values() if len(files) > 1), None):
            names = " and ".join(f"'{'/'.join((*folder, name))}'" for folder, name in twins[:2])
            raise question(f"One row could mean {names}. Write the file names with their extensions.", {})
        return [chosen[row][0] if row in chosen else None for row in range(len(options))]

    def _which_folder(self, name: str, options: list[list[File]], *folders: Parts) -> UsageError:
        shared = _agreement(folders[0][::-1], folders[1][::-1])
        roots = [self.root.joinpath(*folder[: shared + 1]) for folder in sorted(folders)]
        error = question(
            f"Images that the table names, such as '{name}', are in more than one folder. Choose:",
            {f"--image-root {shlex.quote(str(root))}": "" for root in roots},
        )
        ends = {next((part for part in reversed(folder) if not is_filler(part)), "") for folder in folders}
        has_a_row_each = max(Counter(files[0] for files in options if files).values()) == 1
        return VersionsError(str(error)) if len(ends) > 1 and has_a_row_each else error


def _parse(cell: str) -> tuple[Parts, str]:
    if _ADDRESS.match(cell):
        cell = unquote(cell.partition("?d=")[2] or cell.partition("?")[0])
    *folders, name = cell.replace("\\", "/").split("/")
    return tuple(folder for folder in folders if folder not in ("", ".", "..")), name


def _bare(name: str) -> str:
    return stem(name) if name.lower().endswith(IMAGE_SUFFIXES + DICOM_SUFFIXES) else name


def _key(name: str) -> str:
    """A spreadsheet drops the zeros of `007`."""
    return (name.lstrip("0") or "0") if name.isdecimal() else _folded(name)


def _as_uploaded(name: str) -> str:
    """Label Studio, as any Django site, turns an upload's spaces to underscores and drops its brackets."""
    return _key(re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")))


def _folded(name: str) -> str:
    """Some systems change letter case and accents' forms."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def _agreement(first: Parts, second: Parts) -> int:
    """The number of folders at the end of both."""
    pairs = zip(map(_folded, reversed(first)), map(_folded, reversed(second)), strict=False)
    return len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
