"""`nudg.adapt`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nudg.base.errors import UsageError
from nudg.base.escaping import markdown, printable
from nudg.base.files import sole_writer, write_document
from nudg.base.ownership import refuse_inside, require_own_folder
from nudg.base.sampling_error import Interval, describe_interval
from nudg.base.seeds import digest
from nudg.data.site_labels import Labels
from nudg.data.spelling import some_of
from nudg.models.backbones.own import NetworkSource
from nudg.models.classifier import StrPath
from nudg.models.saving import earlier_card, find_model, load_with_cache, refuse_to_replace, save_model
from nudg.models.seen import joined, read_seen, store_seen
from nudg.models.sites import places_among, read_site
from nudg.monitoring.site import Site
from nudg.runs.documents import AdaptationDocument
from nudg.runs.file_names import ADAPTATION, MODEL
from nudg.runs.run_folder import default_folder, slug
from nudg.studies import adapting

_NO_BASIS = (
    "Give --labels, which the page of `nudg monitor` helps to make. Without labels, say how common the "
    "classes are at this site: --class-shares same, or --class-shares good=0.98,defect=0.02. A wrong guess "
    "costs far more than a right one gains, so nudg makes none."
)


@dataclass(frozen=True, repr=False)
class Adaptation:
    """What `nudg.adapt` did.

    Attributes:
        model: The folder to give to `nudg.load`.
        before: The old model's accuracy on the labels: `mean`, and a 95% interval from `low` to `high`.
        after: The new one's, where each label is scored by a head that did not learn from it. Both are None
            without labels.
        images: How many of the site's inputs it used.
        labels: How many labels it had.
    """

    model: Path
    before: Interval | None
    after: Interval | None
    images: int
    labels: int
    kept_old_head: bool
    new_classes: list[str]
    class_shares: dict[str, float] | None
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join(map(printable, [*self._findings(), f"Model: {self.model}"]))

    def _findings(self) -> Iterator[str]:
        if self.before and self.after:
            yield f"From {self.labels:,} labels and {self.images:,} examples of the site:"
            yield f"Accuracy before: {describe_interval(self.before)}"
            yield f"Accuracy after:  {describe_interval(self.after)}"
            if self.kept_old_head:
                yield "A new head did no better on labels that it had not learnt from, so the old one stays."
            else:
                yield "Each label was scored by a head that had not learnt from it."
        if self.class_shares:
            shares = some_of(f"{name} {share:.1%}" for name, share in self.class_shares.items())
            yield f"The answers for {self.images:,} examples of the site now have these shares: {shares}."
            yield "Only labels can tell whether that helped: give `nudg monitor` some as --labels."
        if self.new_classes:
            yield f"New classes: {some_of(self.new_classes, 20)}. If one is misspelt, correct it and repeat."
        yield from self.notes


def adapt(
    model: StrPath,
    inputs: Any,
    *,
    labels: Labels | None = None,
    class_shares: str | Mapping[str, float] | None = None,
    out: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    path_column: str | None = None,
    image_root: StrPath | None = None,
    backbone: NetworkSource | str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Adaptation:
    """Write a model for a new site. It needs no training data, and leaves `model` as it is.

    Args:
        model: A model folder, or the run folder that holds it.
        inputs: The site's, of any kind that the model's `predict` takes. They need no labels.
        labels: A table with a path and a label for some of them, a folder of class folders, or a mapping
            from their paths or places to labels.
        class_shares: In place of labels: `same`, or how common each class is at the site.
        out: By default a folder under `runs/`. What an earlier `adapt` wrote there is replaced.
        columns: The table's column for `label` or `subject`.
        backbone: As for `nudg.load`. So is `precision`.

    Raises:
        ValueError: For a mistake in the labels or the arguments, with its cause and fix.
    """
    if labels is None and class_shares is None:
        raise UsageError(_NO_BASIS)
    if labels is not None and class_shares is not None:
        raise UsageError("The labels tell how common the classes are. Leave out --class-shares.")
    origin, places = find_model(model).resolve(), [*places_among(inputs), *places_among(image_root)]
    name = places[0].resolve().stem if places else "site"
    usual = default_folder(f"{slug(name)}-adapted", origin, [place.resolve() for place in places])
    folder = Path(out).expanduser() if out else usual
    refuse_inside([*places, *places_among(labels)], folder)
    refuse_to_replace(origin, folder / MODEL)
    require_own_folder(folder, ADAPTATION, AdaptationDocument)

    classifier = load_with_cache(origin, device, backbone, precision)
    old_classes = classifier.classes
    shares = None if class_shares is None else adapting.class_shares(class_shares, classifier)
    site = read_site(classifier, inputs, labels, columns, path_column, image_root, "adapt to")
    if not out and (not places or any(isinstance(each, int) for each, _ in site.inputs)):
        # Of inputs in memory, only the content tells one site's from another's.
        folder = default_folder(f"{slug(name)}-adapted", origin, digest(site.features.numpy().tobytes()))
        require_own_folder(folder, ADAPTATION, AdaptationDocument)
    adapting.require_enough(site, classifier.form.noun)
    labelled = site.labelled
    outcome = (
        adapting.from_labels(site, labelled) if labelled else adapting.from_shares(site, np.array(shares))
    )
    adapting.apply(classifier, site, outcome)
    result = Adaptation(
        folder / MODEL,
        outcome.before,
        outcome.after,
        images=len(site.distinct),
        labels=len(labelled.labels) if labelled else 0,
        kept_old_head=outcome.correction is None,
        new_classes=classifier.classes[len(old_classes) :],
        class_shares=None if shares is None else dict(zip(old_classes, shares.tolist(), strict=True)),
        notes=[*site.notes, *(_unlabelled_classes(site) if outcome.correction else ())],
    )
    seen = read_seen(origin)
    if labelled:
        is_trained = np.full(len(labelled.labels), not result.kept_old_head)
        seen = joined(seen, {**labelled.record, "is_trained": is_trained})
    with sole_writer(folder):
        write_document(folder / ADAPTATION, vars(result) | {"model": MODEL, "adapted_from": str(origin)})
        save_model(classifier, result.model, _card(result, name, origin))
        store_seen(result.model, seen)
    return result


def _unlabelled_classes(site: Site) -> Iterator[str]:
    if site.labelled and (places := set(range(site.logits.shape[1])) - set(site.labelled.labels)):
        yield (
            f"No label is of {some_of(site.labelled.classes[place] for place in places)}, so the model now "
            "takes that for rare here, and may miss it. If it matters, add some labels of it."
        )


def _card(result: Adaptation, site: str, old: Path) -> str:
    return "\n".join(
        [
            f"# Adapted to {markdown(site)}\n",
            "`nudg adapt` made this model from the one that is described below, without its training data.",
            "Only the last layer can differ, and novelty is now measured from this site. The figures under",
            "the next heading are the earlier model's.\n",
            *(f"- {markdown(finding)}" for finding in result._findings()),
            "",
            earlier_card(old),
        ]
    )
