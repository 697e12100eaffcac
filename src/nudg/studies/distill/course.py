"""One distillation in its folder, from the teacher's answers to the saved student."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nudg.base.deadline import OutOfTime, until
from nudg.base.device import Compute
from nudg.base.errors import UsageError
from nudg.base.escaping import markdown
from nudg.base.files import read_document, write_document
from nudg.base.progress import log
from nudg.base.signals import deferred_stops
from nudg.data.catalog import Catalog
from nudg.data.listing import text_column
from nudg.data.spelling import some_of
from nudg.evaluation.outputs import Outputs
from nudg.models.backbones.lookup import fetch_backbone
from nudg.models.image_classifier import ImageClassifier
from nudg.models.saving import earlier_card, save_model
from nudg.models.seen import Seen, describe, joined, read_seen, store_seen
from nudg.runs.checkpoint import Checkpoint
from nudg.runs.documents import Record
from nudg.runs.file_names import DISTILLATION, LESSONS, MODEL
from nudg.settings import RunSettings
from nudg.studies.distill.agreement import Distillation, agreement_warnings, agreements
from nudg.studies.distill.lessons import Lessons, ask_teacher
from nudg.studies.distill.student import FEWEST_STEPS, Student
from nudg.training.run import resume
from nudg.training.trainer import Trainer

# The steps are planned to end before this share of the time. If the machine slows, they are cut off there.
_CUT_OFF = 0.97
_FEW_PASSES = 5


class Course:
    """Its folder must be held against other writers.

    Args:
        asked: What tells this distillation from any other.
    """

    def __init__(self, teacher: ImageClassifier, catalog: Catalog, folder: Path, asked: Record) -> None:
        self._teacher, self._catalog, self._folder = teacher, catalog, folder
        self._document: Record = {"asked": asked}
        stored = read_document(file) if (file := folder / DISTILLATION).exists() else {}
        if stored.get("steps"):  # Before that, all its work is in the cache.
            if changed := [name for name, value in asked.items() if stored["asked"].get(name) != value]:
                raise UsageError(
                    f"{folder} holds a student with another {changed[0].replace('_', ' ')}. Choose another "
                    "--out, or repeat the command that made it."
                )
            self._document = stored

    def run(self, settings: RunSettings, compute: Compute, began: float, seconds: float) -> Distillation:
        if not self._document.get("result"):
            self._record()
            result = self._teach(settings, compute, began, seconds)
            self._record(result=vars(result) | {"model": MODEL})
        if not (self._folder / MODEL).is_dir():
            raise UsageError(f"The finished student in {self._folder} has no model. Choose another --out.")
        Checkpoint(self._folder).remove()
        (self._folder / LESSONS).unlink(missing_ok=True)
        return Distillation(**self._document["result"] | {"model": self._folder / MODEL})

    def _record(self, **progress: object) -> None:
        self._document |= progress
        write_document(self._folder / DISTILLATION, self._document)

    def _teach(self, settings: RunSettings, compute: Compute, began: float, seconds: float) -> Distillation:
        teacher, catalog, file = self._teacher, self._catalog, self._folder / LESSONS
        backbone = fetch_backbone(settings.backbone, settings.image_size)  # A wrong name fails at once.
        # However long it took to check the images and fetch the backbone, half of the time is for teaching.
        began = max(began, time.monotonic() - seconds / 2)
        is_planned = "steps" in self._document
        lessons = Lessons.read(file) if is_planned else ask_teacher(teacher, catalog, began, seconds)
        student = Student(teacher, backbone, catalog, lessons, settings, compute)
        if not is_planned:
            lessons.save(file)
            self._record(steps=student.steps_until(began + seconds))
        trainer = student.trainer(self._document["steps"])
        self._train(trainer, began + _CUT_OFF * seconds)
        model, held = student.finish(trainer)
        result = self._result(lessons, held, trainer)
        assert teacher.folder is not None
        save_model(model, result.model, _card(model, result, teacher.folder))
        store_seen(result.model, joined(read_seen(teacher.folder), self._seen(lessons)))
        return result

    def _seen(self, lessons: Lessons) -> Seen:
        teacher, catalog = self._teacher, self._catalog
        rows, is_held = (each[lessons.views == 0] for each in (lessons.rows, lessons.is_held_back))
        # A record tells altered copies within a class, so an image without a label has the teacher's.
        labels = catalog.table["label"].to_numpy().copy()
        answers = np.array(teacher.classes, object)[lessons.logits[lessons.views == 0].argmax(1)]
        labels[rows] = np.where(labels[rows] == "", answers, labels[rows])
        labelled = replace(catalog, table=catalog.table.assign(label=text_column(labels.tolist())))
        return describe(labelled, rows) | {"is_trained": ~is_held}

    def _train(self, trainer: Trainer, deadline: float) -> None:
        def report(record: Record) -> None:
            log.info("step {step}: loss {loss:.4f}, agreement {validation_accuracy:.1%}".format_map(record))

        resume(trainer, checkpoint := Checkpoint(self._folder))
        # A limit that is too short for anything is passed, rather than give a model that has learnt nothing.
        is_short = trainer.settings.steps <= FEWEST_STEPS or time.monotonic() > deadline
        with suppress(OutOfTime), until(math.inf if is_short else deadline), deferred_stops() as stops:
            trainer.train(checkpoint, stops, report)

    def _result(self, lessons: Lessons, held: Outputs, trainer: Trainer) -> Distillation:
        catalog, planned = self._catalog, trainer.settings.steps
        interval, by_domain = agreements(held, catalog, lessons.rows[held.rows])
        answers = lessons.logits[(lessons.views == 0) & ~lessons.is_held_back].argmax(1)
        warnings = [*agreement_warnings(held, by_domain, catalog, self._teacher.classes, answers)]
        if unused := len(catalog) - len(answers) - len(held.rows):
            warnings.append(f"There was no time or room for {unused:,} of the {len(catalog):,} images.")
        if (passes := trainer.step * trainer.settings.batch_size / len(answers)) < _FEW_PASSES:
            warnings.append(f"It saw each image only {passes:.1f} times. A longer --time-limit would help.")
        if trainer.step < planned:
            warnings.append(f"The machine slowed, so the time limit cut short the {planned:,} planned steps.")
        return Distillation(
            self._folder / MODEL,
            interval["mean"],
            interval,
            by_domain,
            majority_share=float(np.bincount(held.labels).max() / len(held.labels)),
            held_back=len(held.rows),
            images=len(answers),
            views=int(np.count_nonzero(lessons.views)),
            steps=trainer.step,
            warnings=warnings,
        )


def _card(model: ImageClassifier, result: Distillation, teacher: Path) -> str:
    config = model.backbone_config
    return "\n".join(
        [
            f"# A student for {markdown(some_of(result.domains))}\n",
            "`nudg distill` taught this model the answers of the one that is described below. The figures",
            "under the next heading are that teacher's, whose licence may bear on this model too.\n",
            f"- Its backbone is {markdown(config.name)}, at {model.image_size} px.",
            f"- That backbone's licence: {markdown(config.licence or 'not stated')}.",
            *(f"- {markdown(finding.strip())}" for finding in result.findings()),
            "",
            earlier_card(teacher),
        ]
    )
