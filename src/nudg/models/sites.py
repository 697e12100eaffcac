"""Run a model over a site's inputs and its labelled examples, for `monitor` and `adapt`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nudg.base.errors import UsageError
from nudg.data.catalog import Catalog
from nudg.data.site_labels import Labels, Named, read_labels
from nudg.data.sources.feature_file import image_digests
from nudg.data.spelling import some_of, spelling_key
from nudg.models.classifier import NOT_FINITE, Classifier, StrPath
from nudg.models.seen import describe, overlap, read_seen
from nudg.monitoring.copies import distinct_inputs
from nudg.monitoring.site import Labelled, Site, could_be_sample

# The features and logits of all that are read are held in memory.
_MOST_READ, _FEWEST_READ, _MOST_NUMBERS = 20_000, 1000, 10**8


def read_site(
    model: Classifier,
    inputs: Any,
    labels: Labels | None,
    columns: Mapping[str, str] | None,
    path_column: str | None,
    image_root: StrPath | None,
    doing: str,
) -> Site:
    """`doing` is the verb for what the caller does, such as `monitor`."""
    found, spacing = model._find(inputs, path_column, image_root), model.required_reference().spacing
    named = [(place if name is None else name, source) for place, (name, source) in enumerate(found)]
    columns = {**({"path": path_column} if path_column else {}), **(columns or {})}
    # A mistake in the labels is refused before the long pass.
    labelled = None
    if labels is not None and named:
        digests = image_digests([] if model.form.is_images else places_among(inputs), path_column)
        catalog = read_labels(labels, named, model.form, columns, digests)
        labelled = _labelled(model, catalog, {str(name) for name, _ in named})
    most = int(np.clip(_MOST_NUMBERS // sum(model.network.head.weight.shape), _FEWEST_READ, _MOST_READ))
    sample = [named[place] for place in np.random.default_rng(0).permutation(len(named))[:most]]
    kept, outputs, faults = _outputs(model, sample)
    if not kept:
        raise UsageError(f"There is nothing to {doing}{f', since {min(faults)}' if faults else ''}.")
    features, logits = outputs["features"].float(), outputs["logits"].float()
    distinct = distinct_inputs(features, logits.argmax(1), spacing, outputs.get("thumbnail"))
    notes = []
    if len(distinct) < len(kept):
        notes.append(f"Near-copies count as one, which leaves {len(distinct):,} of the {len(kept):,}.")
    if faults:
        notes.append(f"Left out as unusable: {len(faults):,}, such as {min(faults)}.")
    if len(named) > most:
        notes.append(f"This is of a random {most:,} of the {len(named):,}.")
    site = Site([sample[place] for place in kept], features, logits, distinct, len(faults), notes)
    if labelled is None:
        return site
    new = labelled.features[np.flatnonzero(labelled.is_new)]
    is_fair = any(could_be_sample(new, each) for each in (features[distinct], features))
    notes += _limits(model, labelled, is_fair)
    return replace(site, labelled=labelled, is_sampled_fairly=is_fair)


def places_among(given: Any) -> list[Path]:
    """The files and folders among some inputs."""
    several = given if isinstance(given, list | tuple) else [given]
    return [Path(each).expanduser() for each in several if isinstance(each, str | os.PathLike)]


def _outputs(model: Classifier, inputs: Named) -> tuple[list[int], dict[str, torch.Tensor], list[str]]:
    """The places of the usable inputs, their outputs, and why each of the others has none."""
    found = [(name if isinstance(name, str) else f"input {name}", source) for name, source in inputs]
    read = model._each(lambda batch, keys: model.outputs(batch, keys) | model._looks(batch), found, "Reading")
    rows, faults = {}, []
    for place, (name, row) in enumerate(read):
        if isinstance(row, str) or not row["logits"].isfinite().all():
            faults.append(f"{name}: {row if isinstance(row, str) else NOT_FINITE}")
        else:
            rows[place] = row
    keys = next(iter(rows.values()), {})
    return [*rows], {key: torch.stack([row[key] for row in rows.values()]) for key in keys}, faults


def _labelled(model: Classifier, catalog: Catalog, inputs: set[str]) -> Labelled:
    known = {spelling_key(name): name for name in model.classes}
    spelt = {name: known.get(spelling_key(name), name) for name in catalog.classes}
    if not set(spelt.values()) & set(model.classes):
        raise UsageError(
            f"The labels have none of the model's classes ({some_of(model.classes)}); their own are "
            f"{some_of(spelt)}. Use the model's names, or name the right column with --label-column."
        )
    classes, table = [*dict.fromkeys([*model.classes, *spelt.values()])], catalog.table
    rows = np.random.default_rng(0).permutation(len(catalog))
    sources = map(catalog.fetch, rows) if model.form.is_images else torch.from_numpy(catalog.features(rows))
    names = table["path"].iloc[rows].tolist()
    _, outputs, faults = _outputs(model, [*zip(names, sources, strict=True)])
    if faults:
        raise UsageError(f"Cannot use the label of {min(faults)}. Take that label out.")
    seen = read_seen(model.folder) if model.folder else None
    is_new = np.ones(len(rows), bool) if seen is None else ~overlap(seen, catalog)[0][rows]
    if not is_new.any():
        raise UsageError(
            f"The model has learnt from all {len(rows):,} of the labelled {model.form.noun}s, or from their "
            "copies or subjects, so they would flatter it. Label some others, which `nudg monitor` picks. "
            "If other subjects only have the same names, add --subject-column none."
        )
    places = np.array([classes.index(spelt[name]) for name in catalog.classes])
    labels, subjects = places[catalog.numbered("label", catalog.classes)], table["cluster"].to_numpy()
    arrays = outputs["features"].float(), outputs["logits"].float()
    given = table[["path", "label", "subject"]].to_numpy()
    by_input = {name: (spelt[label], subject) for name, label, subject in given if name in inputs}
    return Labelled(by_input, *arrays, classes, labels[rows], subjects[rows], is_new, describe(catalog, rows))


def _limits(model: Classifier, labelled: Labelled, is_fair: bool) -> Iterator[str]:
    noun = model.form.noun
    if not (model.folder and read_seen(model.folder)):
        yield f"A model alone keeps no record of its {noun}s, so the labelled ones are taken to be new to it."
    if learnt := np.count_nonzero(~labelled.is_new):
        yield f"{learnt:,} of the labels are in no accuracy, since the model has learnt from them."
    if not is_fair:
        yield (
            f"The labelled {noun}s are plainly no random sample of the others, so their accuracy is not the "
            "site's. Label those that `nudg monitor` picks."
        )
