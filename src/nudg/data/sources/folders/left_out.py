"""Images that are no examples of a class: masks, a trainer's plots, second copies and the unlabelled."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nudg.data.checks.problems import Problem
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import Files, Parts, stem
from nudg.data.sources.vocabulary import beside_split, split_of, words
from nudg.data.spelling import spelling_key

_MASK_MARK = r"(?:masks?|seg|segmentation|gt|groundtruth|labels?|labelids|anno|annotation|superpixels)"
_MASK_FILE = re.compile(rf"(.+?)[ _.-]{_MASK_MARK}(?:[ _-]?\d+)?|{_MASK_MARK}[ _-](.+)", re.IGNORECASE)
_MASK_HINTS = ("mask", "seg", "gt", "groundtruth", "label", "anno", "superpixels")
_ONLY_MASKS = re.compile(r"(.*_)?(ground_?truths?|gt(_fine|_coarse)?|segmentations?|annotations?|trimaps?)")
_MAYBE_MASKS = re.compile(r"(.*_)?(masks?|segs?|labels|segmentation_[a-z]+|thumbs|thumbnails?)(_\w+)?")
_NUMBERED = re.compile(r"(im|img|image|images|pic|frame)?[\W_]*\d+\W*", re.IGNORECASE)
_WEARING = {"with", "without", "no", "non", "not", "incorrect", "wearing"}
_UNLABELLED = re.compile(
    r"(.*_)?(no_?labels?|unlabell?ed|not_labell?ed|to_label|unsorted|untagged|unannotated)(_.*)?"
)
_TO_PREDICT = re.compile(r"(seg_|single_|to_|for_)?(pred|predict|predictions?|inference)(_images|_set)?")
_TRAINERS = {"wandb", "lightning_logs", "mlruns"}
_OUTPUTS = {"runs", "results", "output", "outputs", "logs", "plots", "figures", "checkpoints"}
_TASKS = re.compile(r"classify|detect|segment|pose|(train|val|predict)-cls")
_PLOT = re.compile(r"(train|val|test)_batch\d|confusion|loss|accuracy|curve|results|epoch|history|metrics")
_RUN_FILES = ("args.yaml", "opt.yaml", "events.out.tfevents", "metrics.jsonl", "train_batch0.")
_COPY_MARK = re.compile(r"( -)? (copy|backup)( \d+)?$| ?\(\d+\)$")
_FILES_COMPARED = 8


@dataclass
class Sorted:
    """
    Attributes:
        examples: The images that folders may give a class to.
        nameable: Those that a table may give one to.
    """

    examples: Files
    nameable: Files
    problems: list[Problem] = field(default_factory=list)


def sort_out(root: Path, files: Files, images: Files, *, trust_classes: bool = False) -> Sorted:
    """Set apart what is no example. With `trust_classes`, a folder that stands among classes is one."""
    kinds = _FolderKinds(files, images)
    found = Sorted(dict(images), dict(images))
    rules = {
        ("training-output", "a trainer's output"): kinds.is_output,
        ("masks", "masks or other companions of the images"): kinds.holds_masks,
        ("unlabelled", "unlabelled"): kinds.is_unlabelled,
    }
    for folder in sorted(kinds.tree.total)[1:]:
        kind, what = next((said for said, applies in rules.items() if applies(folder)), ("", ""))
        if not kind or not (inside := [at for at in kinds.tree.below(folder) if at in found.examples]):
            continue
        may_be_class = kinds.stands_among_classes(folder) and not _UNLABELLED.fullmatch(_said(folder))
        if (may_be_class and trust_classes) or kinds.tree.total[folder] == kinds.tree.total[()]:
            continue
        for parts in inside:
            del found.examples[parts]
            if kind != "unlabelled" and not may_be_class:
                del found.nameable[parts]
        message = f"left out: the {kinds.tree.total[folder]:,} images in '{folder[-1]}' are taken for {what}."
        if may_be_class:
            message += " If it is a class, name the levels with --layout."
        found.problems.append(Problem(kind, "/".join(folder), message, "warning" if may_be_class else "note"))
    _drop_copies(root, kinds.tree, found)
    _drop_mask_files(found)
    return found


def _said(folder: Parts) -> str:
    return "_".join(words(folder[-1]))


def _has_images_folder(folders: list[Parts]) -> bool:
    """Whether one is named like `images` or `train_images`. `photos` may be a class."""
    return any(re.search(r"(^|_|jpeg)(images?|imgs?)(_|$)", _said(folder)) for folder in folders)


class _FolderKinds:
    """A name alone decides only where no class would have it."""

    def __init__(self, files: Files, images: Files) -> None:
        self._files, self.tree = files, Tree(images)

    def stands_among_classes(self, folder: Parts) -> bool:
        is_like, others = self.tree.is_like_a_class, self.tree.siblings(folder)
        return is_like(folder) and any(map(is_like, others)) and not _has_images_folder(others)

    def is_output(self, folder: Parts) -> bool:
        name = folder[-1].lower()
        if name not in _OUTPUTS:
            return name in _TRAINERS or (not self.tree.children[folder] and self._is_a_run(folder))
        below = self.tree.below(folder)
        return (
            any(_TASKS.fullmatch(child[-1]) for child in self.tree.children[folder])
            or any(map(self._is_a_run, below))
            or all(map(self._holds_plots, below))
        )

    def holds_masks(self, folder: Parts) -> bool:
        said = _said(folder)
        if not (_ONLY_MASKS.fullmatch(said) or _MAYBE_MASKS.fullmatch(said)):
            return False
        others = self.tree.siblings(folder)
        names = [words(parts[-1]) for parts in (folder, *others)]
        if any("mask" in "".join(name) and not _WEARING.isdisjoint(name) for name in names):
            return False
        if not others:  # It is inside a class, or else it only wraps the data.
            return folder[:-1] in self.tree.images and self.tree.is_leaf(folder[:-1])
        return bool(_ONLY_MASKS.fullmatch(said)) or _has_images_folder(others) or self._is_paired(folder)

    def is_unlabelled(self, folder: Parts) -> bool:
        said = _said(folder)
        if _UNLABELLED.fullmatch(said):
            return True
        if _TO_PREDICT.fullmatch(said):
            return len(self.tree.below(folder)) == 1
        if split_of(folder[-1]) != "test" or beside_split(folder[-1]):
            return False
        below, others = self.tree.below(folder), self.tree.siblings(folder)
        is_loose = len(below) == 1 and not any(map(beside_split, below[0][len(folder) :]))
        may_be_one_of_two = len(others) == 1 and self.tree.is_like_a_class(others[0])
        return is_loose and not may_be_one_of_two and not any(split_of(other[-1]) for other in others)

    def _is_a_run(self, folder: Parts) -> bool:
        names = "/".join(["", *self._files[folder]])
        return any(f"/{start}" in names for start in _RUN_FILES) and self._holds_plots(folder)

    def _holds_plots(self, folder: Parts) -> bool:
        names = self.tree.images[folder]
        return 3 * sum(bool(_PLOT.search(name.lower())) for name in names) >= len(names)

    def _is_paired(self, folder: Parts) -> bool:
        """Whether most of its files are named for an image elsewhere, and not just numbered alike."""
        inside, may_be_class = set(self.tree.below(folder)), self.stands_among_classes(folder)
        paired = 0
        for parts in inside:
            for name in self.tree.images[parts]:
                others = self._folders_by_stem.get(_masked(name) or stem(name), set()) - inside
                if may_be_class:
                    paired += len(others) == 1 and not _NUMBERED.fullmatch(stem(name))
                else:
                    paired += bool(others) and not name.lower().endswith((".jpg", ".jpeg"))
        return 2 * paired > self.tree.total[folder]

    @cached_property
    def _folders_by_stem(self) -> dict[str, set[Parts]]:
        found: dict[str, set[Parts]] = {}
        for parts, names in self.tree.images.items():
            for name in names:
                found.setdefault(stem(name), set()).add(parts)
        return found


def _masked(name: str) -> str | None:
    """The `x` of `x_mask.png`."""
    match = _MASK_FILE.fullmatch(stem(name))
    return match and (match[1] or match[2])


def _drop_mask_files(found: Sorted) -> None:
    dropped = []
    for parts, names in list(found.examples.items()):
        text = "/".join(names).lower()
        if not any(hint in text for hint in _MASK_HINTS):
            continue
        stems = set(map(stem, names))
        if masks := {name for name in names if _masked(name) in stems}:
            found.examples[parts] = found.nameable[parts] = [name for name in names if name not in masks]
            dropped += ["/".join((*parts, name)) for name in sorted(masks)]
    if dropped:
        message = f"left out: {len(dropped):,} files such as this are taken for masks of their neighbours."
        found.problems.append(Problem("masks", dropped[0], message, "note"))


def _drop_copies(root: Path, tree: Tree, found: Sorted) -> None:
    """A copy repeats the names and sizes of another folder, whose path is its own less some levels."""
    first: dict[Parts, Parts] = {}
    originals: dict[Parts, Parts] = {}
    for parts in sorted(found.examples, key=lambda parts: (len(parts), len("".join(parts)), parts)):
        key, names = tuple(_COPY_MARK.sub("", spelling_key(part)) for part in parts), found.examples[parts]
        shorter = [key[:start] + key[end:] for end in range(len(key)) for start in range(end)]
        for original in (first[other] for other in (key, *shorter) if other in first):
            if set(names) <= set(found.examples[original]) and all(
                _size(root.joinpath(*parts, name)) == _size(root.joinpath(*original, name))
                for name in names[:: len(names) // _FILES_COMPARED + 1]
            ):
                originals[parts] = original
                del found.examples[parts], found.nameable[parts]
                break
        else:
            first.setdefault(key, parts)
    for top, count in tree.tops(set(originals)).items():
        example = "/".join(originals[tree.below(top)[0]])
        message = f"left out: its {count:,} images are a second copy of those in folders such as '{example}'."
        found.problems.append(Problem("nested-copy", "/".join(top), message, "note"))


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.exists() else None
