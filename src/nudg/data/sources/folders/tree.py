"""The folders that have images in or below them."""

from collections import Counter

from nudg.data.sources.folders.walk import Files, Parts
from nudg.data.sources.vocabulary import is_filler

# Loose images beside folders are strays, such as a cover picture, while they are under this share.
_STRAY_SHARE = 0.2


class Tree:
    """
    Attributes:
        total: The number of images in and below each folder.
    """

    def __init__(self, images: Files) -> None:
        self.images = images
        self.total: Counter[Parts] = Counter()
        for parts, names in images.items():
            for depth in range(len(parts) + 1):
                self.total[parts[:depth]] += len(names)
        self.children: dict[Parts, list[Parts]] = {parts: [] for parts in [(), *self.total]}
        for parts in sorted(self.total):
            if parts:
                self.children[parts[:-1]].append(parts)

    def below(self, folder: Parts) -> list[Parts]:
        """The folders with images of their own, from this one down."""
        deeper = [parts for child in self.children[folder] for parts in self.below(child)]
        return [folder, *deeper] if folder in self.images else deeper

    def siblings(self, folder: Parts) -> list[Parts]:
        return [other for other in self.children[folder[:-1]] if other != folder]

    def is_leaf(self, folder: Parts) -> bool:
        """Whether it has more images of its own than would pass for strays."""
        own, has_several = len(self.images.get(folder, ())), len(self.children[folder]) > 1
        return own > _STRAY_SHARE * self.total[folder] and not (own == 1 and has_several)

    def is_like_a_class(self, folder: Parts) -> bool:
        """Whether it holds its images itself, or in one folder with a name like `images`."""
        inner = self.children[folder]
        return self.is_leaf(folder) or (
            len(inner) == 1 and is_filler(inner[0][-1]) and self.is_leaf(inner[0])
        )

    def tops(self, folders: set[Parts]) -> dict[Parts, int]:
        """The fewest folders that hold just the images of these, each with their number."""
        counts = Tree({parts: self.images[parts] for parts in folders}).total
        found: Counter[Parts] = Counter()
        for parts in sorted(folders):
            above = (parts[:depth] for depth in range(1, len(parts)))
            top = next((top for top in above if counts[top] == self.total[top]), parts)
            found[top] += len(self.images[parts])
        return found
