"""The images to predict for: those in a folder, an archive or a manifest, whatever labels they have."""

import os
from pathlib import Path

from PIL import Image

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.images.decoding import Encoded
from nudg.data.sources.archives import is_archive, unpacked
from nudg.data.sources.folders.left_out import sort_out
from nudg.data.sources.folders.walk import images_in, paths_of, skipped, walk
from nudg.data.sources.hub import holds_images
from nudg.data.sources.tables.documents import DOCUMENTS
from nudg.data.sources.tables.formats import TABLE_SUFFIXES
from nudg.data.sources.tables.manifest import locate_near


def find_images(
    source: str | os.PathLike[str] | Image.Image,
    path_column: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    *,
    only_examples: bool = False,
) -> list[tuple[str | None, Encoded]]:
    """How to name each image to the user, and the image. Any other path is taken for an image's.

    With `only_examples`, a folder gives no masks, thumbnails or the like.
    """
    if isinstance(source, Image.Image):
        source.load()  # Loading is not safe across threads, and the same image may come twice.
        return [(None, source)]
    path = Path(source)
    if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
        try:
            return _listed_in(path, path_column, Path(image_root) if image_root else None)
        except UsageError as error:
            # A shell's * brings along the notes beside the images, and those must not stop the rest.
            if path.suffix.lower() not in (".txt", *DOCUMENTS) or path_column or image_root:
                raise
            log.warning("%s", error)
    folder = unpacked(path) if is_archive(path) else path
    if not folder.is_dir():
        return [(str(path), path)]
    everything, problems = walk(folder)
    images = images_in(everything)
    for problem in [*problems, *(it for it in skipped(everything, images) if it.severity != "note")]:
        log.warning("%s", problem)
    if only_examples:
        images = sort_out(folder, everything, images).nameable
    return [(str(path / name), folder / name) for name in paths_of(images)]


def _listed_in(table: Path, path_column: str | None, root: Path | None) -> list[tuple[str | None, Encoded]]:
    if table.suffix.lower() == ".parquet" and holds_images(table):
        raise UsageError(f"{table} has the images in it, and predictions need files. Use `nudg evaluate`.")
    located = locate_near(table, {"path": path_column} if path_column else {}, root)
    files = [(root or table.parent) / name for name in located.paths if name]
    return [(str(file), file) for file in files]
