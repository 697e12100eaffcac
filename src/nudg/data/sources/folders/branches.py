"""Reduce each folder's path to the names that mean something, and the split that it is in."""

from collections import Counter
from typing import NamedTuple

from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import Parts
from nudg.data.sources.vocabulary import are_parts, beside_split, is_filler, name_splits
from nudg.data.spelling import spelling_key


class Branch(NamedTuple):
    """
    Attributes:
        names: Those of the levels that are neither a split nor a passage.
        split_level: How many of them are above the split.
    """

    names: Parts = ()
    split: str = ""
    split_level: int = 0


class Branching:
    """A passage is a folder that only leads on, such as a wrapper or the `images` of `amazon/images/mug`.

    Attributes:
        wrapper: The folder that all the data is in.
        branches: Of each folder with images that may have a class.
        beside_splits: Folders that stand among splits and are none.
        absorbed: Folders inside one that has images of its own.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.wrapper: Parts = ()
        while len(inner := tree.children[self.wrapper]) == 1:
            if tree.is_leaf(self.wrapper) or tree.is_like_a_class(inner[0]):
                break
            self.wrapper = inner[0]
        self.splits = self._find_splits()
        self.passages = self._find_passages()
        self.branches: dict[Parts, Branch] = {}
        self.beside_splits: list[Parts] = []
        self.absorbed: list[Parts] = []
        self._visit(self.wrapper, Branch())
        self._cut_at_known_leaves()
        self._drop_unlabelled_splits()
        self._name_held_out_domains()

    def plain(self, folder: Parts) -> Parts:
        """Its path without the wrapper and the passages."""
        depths = range(len(self.wrapper), len(folder))
        return tuple(folder[depth] for depth in depths if folder[: depth + 1] not in self.passages)

    def _find_splits(self) -> dict[Parts, str]:
        """Siblings are splits if they name two different ones. `bullet_train` and `test_tube` do not."""
        groups = [
            (children, named)
            for children in self.tree.children.values()
            if (named := name_splits(child[-1] for child in children))
        ]
        splits: dict[Parts, str] = {}
        for children, named in groups:
            are_bare = not any(map(beside_split, named))
            may_be_classes = len(named) < len(children) and all(map(self.tree.is_like_a_class, children))
            are_most = 2 * len(named) > len(children) and not may_be_classes
            if len(set(named.values())) > 1 and (are_bare or are_most):
                splits |= {child: named[child[-1]] for child in children if child[-1] in named}
        # A domain or a class may have only one of the splits that the others have.
        known = {(len(folder), split) for folder, split in splits.items()}
        for children, named in groups:
            if all((len(child), named.get(child[-1])) in known for child in children):
                splits |= {child: named[child[-1]] for child in children}
        return splits

    def _find_passages(self) -> set[Parts]:
        tree = self.tree
        groups = tree.children.values()
        among_others = [at for group in groups if len(group) > 1 for at in group]
        chosen = {(len(at), spelling_key(at[-1])) for at in among_others}
        leaves = {spelling_key(at[-1]) for at in tree.images if at and tree.is_leaf(at)}
        # Where other folders at its depth lead to classes, a lone one is a domain, say, and no passage.
        upper = {len(at) for at in among_others if not tree.is_like_a_class(at) and at not in self.splits}
        passages = set()
        for (folder,) in (group for group in groups if len(group) == 1):
            key = spelling_key(folder[-1])
            says_nothing = is_filler(folder[-1]) or (len(folder) > 1 and key == spelling_key(folder[-2]))
            may_be_a_name = key in leaves or len(folder) in upper
            if (says_nothing or not may_be_a_name) and (len(folder), key) not in chosen:
                passages.add(folder)
        return passages - self.splits.keys()

    def _visit(self, folder: Parts, branch: Branch) -> None:
        children = self.tree.children[folder]
        splits = [child for child in children if child in self.splits and not branch.split]
        if branch.names and self.tree.is_leaf(folder) and not splits:
            self.branches |= dict.fromkeys(self.tree.below(folder), branch)
            self.absorbed += children
            return
        qualifiers = self._qualifiers(splits)
        for child in children:
            if child in splits:
                names = (*branch.names, qualifiers[child]) if qualifiers else branch.names
                self._visit(child, Branch(names, self.splits[child], len(branch.names)))
            elif splits:
                self.beside_splits.append(child)
            elif child in self.passages:
                self._visit(child, branch)
            else:
                self._visit(child, branch._replace(names=(*branch.names, child[-1])))

    def _qualifiers(self, splits: list[Parts]) -> dict[Parts, str]:
        """`cats_train`, `dogs_train` and `cats_test` are two levels in one."""
        said = {folder: beside_split(folder[-1]) for folder in splits}
        training = {name for folder, name in said.items() if self.splits[folder] == "train"}
        held_out = {name for folder, name in said.items() if self.splits[folder] != "train"}
        is_level = len(training) > 1 and all(said.values()) and training & held_out
        return said if is_level and not are_parts(training) else {}

    def _cut_at_known_leaves(self) -> None:
        """What is a class in one domain is one in the next, even if it has only folders there."""
        ends = {(len(names), spelling_key(names[-1])) for names, *_ in self.branches.values()}
        for folder, branch in self.branches.items():
            for depth, name in enumerate(branch.names[:-1], start=1):
                if (depth, spelling_key(name)) in ends:
                    self.branches[folder] = branch._replace(names=branch.names[:depth])
                    break

    def _drop_unlabelled_splits(self) -> None:
        """A test split is often one folder, such as `test/unknown`, to suit a loader that wants classes."""
        upper = [branch for branch in self.branches.values() if branch.split and not branch.split_level]
        kinds = {(split, tuple(map(spelling_key, names))) for names, split, _ in upper}
        training = {names[0] for split, names in kinds if split == "train"}
        counts = Counter(split for split, _ in kinds)
        lone = {it for it, names in kinds if counts[it] == len(names) == 1 and names[0] not in training}
        if len(training) > 1:
            self.branches = {at: branch for at, branch in self.branches.items() if branch.split not in lone}

    def _name_held_out_domains(self) -> None:
        """Where training has domains and a held-out split has only the classes, it is a domain of its own."""
        training = {names for names, split, level in self.branches.values() if split == "train" and not level}
        if {len(names) for names in training} != {2}:
            return
        classes = {spelling_key(label) for _, label in training}
        for folder, (names, split, _) in self.branches.items():
            if split and len(names) == 1 and spelling_key(names[0]) in classes:
                self.branches[folder] = Branch((split, *names), split)
