"""Before a run begins, let the examples object to how their classes were read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nudg.base.device import choose_compute
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import question
from nudg.data.sources import vocabulary
from nudg.data.spelling import some_of
from nudg.inputs.class_vectors import cached_texts, has_class_vectors, prompts
from nudg.inputs.feature_inputs import cached_features
from nudg.planning.plan import Plan
from nudg.runs.run_folder import has_progress
from nudg.settings import RunSettings
from nudg.studies.embedding import backbone_settings

_NAMES, _PICTURES = 8, 48
_ANYTHING = ("a photo.", "an image.", "a picture of something.")


@dataclass(frozen=True)
class Match:
    """How well the names of one level of folders fit their pictures.

    Attributes:
        skill: Of telling the folders by their names, from 0 for chance to 1. Two sites may get 1 by chance.
        lead: How far the usual picture's cosine to its folder's name is above that to the other names.
        aptness: The share of the pictures that their folder's name describes better than "a photo" does.
    """

    skill: float
    lead: float
    aptness: float

    @property
    def is_plain(self) -> bool:
        return self.skill >= 0.6 and self.lead >= 0.04 and self.aptness >= 0.7

    @property
    def is_none(self) -> bool:
        return self.skill < 0.3 and self.aptness < 0.5


def check_reading(plan: Plan, catalog: Catalog, out: Path) -> None:
    """Whatever has begun in `out` goes on as it was read."""
    if any(map(has_progress, [out, *out.glob("*/*/")])):
        return
    layout = catalog.listing.layout
    if plan.data.datasets:
        plan.data.datasets.require_one_numbering(plan.settings.loader_workers)
    elif layout and catalog.listing.otherwise and (cause := _objection(catalog, plan.settings)):
        upper, lower = (some_of(set(catalog.table[column]), 3) for column in ("domain", "label"))
        swapped = [{"domain": "class", "class": "domain"}.get(role, role) for role in layout]
        raise question(
            f"The upper folders seem to be the classes: {cause}. Name the levels:",
            {
                f"--layout {'/'.join(swapped)}": f"classes {upper}; domains {lower}",
                f"--layout {'/'.join(layout)}": f"classes {lower}; domains {upper}",
            },
        )


def _objection(catalog: Catalog, settings: RunSettings) -> str | None:
    """Pictures tell a cartoon from a photo as well as a dog from a horse, so the kinds of names count too."""
    upper, lower = (set(catalog.table[column]) for column in ("domain", "label"))
    are_sources = vocabulary.are_domains, vocabulary.are_subjects, vocabulary.are_contexts
    if len(upper) < 2 or any(test(upper) for test in are_sources) or vocabulary.has_verdict(lower):
        return None
    styles = "the lower ones are named for styles of picture" if vocabulary.are_styles(lower) else None
    if settings.prior == 0 or not has_class_vectors(catalog, settings):
        return styles
    above, below = _matches(catalog, settings)
    if above.is_plain and (below.is_none or vocabulary.are_contexts(lower)):
        return "their names say what the pictures are of, and those of the lower ones do not"
    return None if above.is_none else styles


def _matches(catalog: Catalog, run: RunSettings) -> list[Match]:
    """Of the domains and of the classes. On the CPU, since this may be a cluster's login node."""
    table = catalog.table[["domain", "label"]].sample(frac=1, random_state=0)
    for column in table:
        table = table[table[column].isin(table[column].unique()[:_NAMES])]
    turns = table.groupby(["domain", "label"]).cumcount().to_numpy()
    table = table.iloc[np.argsort(turns, kind="stable")[:_PICTURES]].sort_index()

    given = {name: getattr(run, name) for name in ("backbone", "image_size", "center_crop", "precision")}
    settings, rows = backbone_settings(given | {"device": "cpu"}), table.index.to_numpy()
    compute, levels = choose_compute("cpu", settings.precision), catalog.levels(np.arange(len(catalog)))
    features = cached_features(catalog, rows, settings, compute, levels)(rows)
    features = features / np.linalg.norm(features, axis=1, keepdims=True)

    levels_of_names = [pd.factorize(table[column]) for column in table]
    texts = [prompts(name, run.describe or {}) for _, names in levels_of_names for name in names]
    scores = features @ cached_texts(settings.backbone, [*texts, _ANYTHING]).T
    *parts, anything = np.split(scores, [len(levels_of_names[0][1]), -1], axis=1)
    return [_match(part, own, anything[:, 0]) for part, (own, _) in zip(parts, levels_of_names, strict=True)]


def _match(scores: NDArray[np.float32], own: NDArray[np.intp], anything: NDArray[np.float32]) -> Match:
    count, named = scores.shape[1], scores[np.arange(len(own)), own]
    recall = np.mean([np.mean(scores[own == name].argmax(1) == name) for name in range(count)])
    others = max(1, count - 1)
    lead = np.median(named - (scores.sum(1) - named) / others)
    return Match(float(count * recall - 1) / others, float(lead), float(np.mean(named > anything)))
