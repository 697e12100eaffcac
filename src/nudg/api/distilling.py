"""`nudg.distill`."""

import math
import os
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from nudg.base.device import choose_compute, explaining_a_full_gpu
from nudg.base.errors import UsageError
from nudg.base.files import sole_writer
from nudg.base.ownership import refuse_inside, require_own_folder
from nudg.data.loading import DataSpec, refuse_output_inside
from nudg.evaluation.model_feed import check_feedable
from nudg.models.backbones.lookup import canonical_name
from nudg.models.backbones.own import NetworkSource, is_file_name
from nudg.models.classifier import StrPath
from nudg.models.image_classifier import ImageClassifier
from nudg.models.saving import find_model, load, refuse_to_replace
from nudg.models.seen import weights_digest
from nudg.planning.request import as_minutes
from nudg.runs.documents import DistillationDocument
from nudg.runs.file_names import DISTILLATION, MODEL
from nudg.runs.run_folder import default_folder, slug
from nudg.settings import RunSettings
from nudg.studies.distill.agreement import Distillation
from nudg.studies.distill.course import Course
from nudg.studies.distill.images import read_images
from nudg.studies.distill.student import RECIPE

_MINUTES = 15


def distill(
    model: StrPath,
    images: StrPath | Iterable[StrPath],
    *,
    out: StrPath | None = None,
    backbone: str | None = None,
    image_size: int | None = None,
    time_limit: float | None = None,
    path_column: str | None = None,
    subject_column: str | None = None,
    image_root: StrPath | None = None,
    teacher_backbone: NetworkSource | str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Distillation:
    """Teach a small student to answer as `model` does, at the sites of these images. Repeat it to resume.

    Args:
        model: The teacher: a model folder, or the run folder that holds it. It is left as it is.
        images: Folders, archives, manifests or files. They need no labels.
        out: By default a folder under `runs/`.
        backbone: The student's, which is MobileNetV3 by default, at an `image_size` of 128.
        time_limit: In minutes, 15 by default; 0 is no limit.
        teacher_backbone: As `backbone` is for `nudg.load`.
        precision: The teacher's. The student is in float32.

    Raises:
        ValueError: For a mistake in the images or the arguments, with its cause and fix.
    """
    began, minutes = time.monotonic(), as_minutes(_MINUTES if time_limit is None else time_limit)
    origin, places = find_model(model).resolve(), _paths(images)
    root = Path(image_root).expanduser() if image_root else None
    given = {"backbone": backbone and canonical_name(backbone), "image_size": image_size, "device": device}
    settings = RunSettings.checked(RECIPE | {name: it for name, it in given.items() if it is not None})
    if is_file_name(settings.backbone):
        raise UsageError("--backbone is the student's, by name. A teacher's own goes in --teacher-backbone.")
    asked = {"backbone": settings.backbone, "image_size": settings.image_size, "time_limit": minutes}
    usual = default_folder(
        f"{slug(places[0].resolve().stem)}-student", origin, [*map(Path.resolve, places)], asked
    )
    folder = Path(out).expanduser() if out else usual
    refuse_inside([*places, root] if root else places, folder)
    refuse_to_replace(origin, folder / MODEL)
    require_own_folder(folder, DISTILLATION, DistillationDocument)

    teacher = load(origin, device, backbone=teacher_backbone, precision=precision)
    if not isinstance(teacher, ImageClassifier):
        raise UsageError(f"A student learns from a model of images, and this one takes {teacher.form}.")
    if teacher.network.predicts_from_batch:
        raise UsageError(
            "This model's answer depends on the images given with it, which no student can learn."
        )
    catalog = read_images(places, path_column, root, subject_column)
    # Each check reads the whole listing, and the files of one folder fare alike.
    for place in {place.parent: place for place in places if place.is_file()}.values():
        refuse_output_inside(DataSpec(str(place.absolute())), folder, catalog.listing)
    check_feedable(teacher, catalog, np.arange(len(catalog)))
    asked |= {"teacher": weights_digest(origin), "set_of_images": catalog.fingerprint}
    compute = choose_compute(device, settings.precision)
    with sole_writer(folder), compute.session(), torch.enable_grad(), explaining_a_full_gpu():
        return Course(teacher, catalog, folder, asked).run(settings, compute, began, 60 * minutes or math.inf)


def _paths(images: StrPath | Iterable[StrPath]) -> list[Path]:
    several = [*images] if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    if not several or not all(isinstance(each, str | os.PathLike) for each in several):
        raise UsageError("A student learns from files. Give the paths of folders, archives or manifests.")
    return [Path(each).expanduser() for each in several]
