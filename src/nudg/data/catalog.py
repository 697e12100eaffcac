"""The table that every source becomes, so that nothing later knows where data came from."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nudg.data.benchmarks.known import Benchmark
from nudg.data.cache.store import Keys
from nudg.data.checks.duplicates import cached_copies, cluster_plain_copies
from nudg.data.checks.isolation import merged, only
from nudg.data.checks.problems import Problem
from nudg.data.checks.similar_rows import cluster_vectors
from nudg.data.checks.survey import survey
from nudg.data.checks.tones import blank_images, fit_table, unfitted_depths
from nudg.data.checks.whole_set import check
from nudg.data.form import Form
from nudg.data.images.decoding import Encoded, Pixels
from nudg.data.images.levels import Levels
from nudg.data.listing import Listing, Rows, text_column
from nudg.data.outline import Outline
from nudg.data.spelling import join_spellings


@dataclass(frozen=True)
class Catalog:
    """The usable examples of a data set.

    Attributes:
        table: The listing's columns, then `digest` (of the content), `cluster`
            (shared by copies, and by a subject's images: no split that nudg draws divides one),
            and `source_row`. Images also have `width`, `height`, `depth` (a place in `DEPTHS`), `traits`, and
            `darkest` and `brightest`, which are values that they reach. An absent group, split or subject
            is "".
        benchmark: The named data set that this is, if any.
        all_thumbnails: Of the table's rows, unless they are no images or nudg made them.
    """

    listing: Listing
    table: pd.DataFrame
    problems: list[Problem]
    benchmark: Benchmark | None = None
    all_thumbnails: Pixels | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def name(self) -> str:
        return self.listing.name

    @cached_property
    def classes(self) -> list[str]:
        places = {name: place for place, name in enumerate(self.listing.class_order)}
        return sorted(set(self.table["label"]), key=lambda name: (places.get(name, len(places)), name))

    @property
    def form(self) -> Form:
        return self.listing.form

    @cached_property
    def places(self) -> Rows:
        """Of each example that is no image, in `listing.examples`."""
        return self.table["place"].to_numpy()

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.listing, self.benchmark, self.table)

    @cached_property
    def groups(self) -> list[str]:
        return sorted(set(self.table["group"]) - {""})

    @cached_property
    def digests(self) -> Keys:
        return self.table["digest"].to_numpy()

    @cached_property
    def sizes(self) -> Rows:
        """The width and height of each image."""
        return self.table[["width", "height"]].to_numpy(np.intp)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, domain, group, split or named subject, and not with their place."""
        summary = hashlib.sha256(self.digests.astype("<u8").tobytes() + self.listing.version.encode())
        summary.update(self.table["position"].to_numpy("<i8").tobytes())
        columns = [self.table[name] for name in ("label", "domain", "group", "split")]
        if (self.table["named_subject"] != "").any():
            columns.append(self.table["named_subject"])
        for column in columns:
            summary.update("\0".join(column).encode(errors="surrogatepass"))
        return summary.hexdigest()[:16]

    @cached_property
    def without_safeguards(self) -> "Catalog":
        """The same rows, with only the plain copies and the subjects that the user named."""
        if self.form.is_images:
            copies = cluster_plain_copies(self.digests, self.all_thumbnails)
        else:
            copies = _listed_copies(self.listing.table)
        subjects = self.table["named_subject"]
        return replace(self, table=self.table.assign(subject=subjects, cluster=_units(copies, subjects)))

    def thumbnails(self, rows: Rows) -> Pixels | None:
        """What `cluster_copies` compares."""
        return None if self.all_thumbnails is None else self.all_thumbnails[rows]

    @cached_property
    def _source_rows(self) -> Rows:
        return self.table["source_row"].to_numpy()

    def fetch(self, row: int) -> Encoded:
        return self.listing.fetch(int(self._source_rows[row]))

    def features(self, rows: Rows) -> NDArray[np.float32]:
        """Of a file of features."""
        return self.listing.examples[self.places[rows]]

    def levels(self, rows: Rows) -> dict[str, list[float]]:
        """Black and white for high bit depths, chosen from these rows alone. It is empty for 8-bit data."""
        return fit_table(self.table.iloc[rows])

    def problems_under(self, levels: Levels, rows: Rows) -> list[Problem]:
        """What `problems` lacks, if these rows are decoded with a model's levels and not the data's own."""
        table, known = self.table.iloc[rows], {found.path for found in self.problems if found.kind == "blank"}
        blank = (problem for problem in blank_images(table, levels) if problem.path not in known)
        return [*unfitted_depths(table, levels), *blank]

    def numbered(self, column: str, names: list[str]) -> Rows:
        """Each image's place in `names` by that column, or -1."""
        return pd.Index(names, dtype=object).get_indexer(self.table[column])

    def counts(self, outer: str, inner: str) -> dict[str, dict[str, int]]:
        nested: dict[str, dict[str, int]] = {}
        for (first, second), count in self.table.groupby([outer, inner]).size().items():
            nested.setdefault(first, {})[second] = int(count)
        return nested


def build_catalog(listing: Listing, benchmark: Benchmark | None = None) -> Catalog:
    """Check a listing. Every fault is gathered in `problems`, and none is raised."""
    if listing.form.is_images:
        table, thumbnails, faults = _surveyed(listing)
    else:
        table, thumbnails, faults = listing.table.assign(source_row=np.arange(len(listing.table))), None, []
    names, spellings = join_spellings(table)
    table["label"] = text_column([names[label] for label in table["label"]])
    table["cluster"] = _copies(listing, table, thumbnails)
    units = _units(table["cluster"].to_numpy(), table["subject"])
    problems = [*listing.problems, *faults, *spellings]
    problems += check(table, listing.table, units, listing.form.noun)
    table["cluster"] = units
    return Catalog(listing, table, problems, benchmark, thumbnails)


def _surveyed(listing: Listing) -> tuple[pd.DataFrame, Pixels | None, list[Problem]]:
    readable, facts, unreadable = survey(listing)
    table = listing.table.iloc[readable].reset_index(drop=True)
    table["source_row"] = readable
    table["digest"] = facts["digest"].copy()
    table["width"], table["height"] = facts["size"].T.copy()
    table["depth"], table["traits"] = facts["depth"].copy(), facts["traits"].copy()
    table["darkest"], table["brightest"] = facts["range"].T.astype(float)
    thumbnails = None if listing.generated else facts["thumbnail"]
    return table, thumbnails, [*unreadable, *blank_images(table, fit_table(table))]


def _copies(listing: Listing, table: pd.DataFrame, thumbnails: Pixels | None) -> Rows:
    strata = table["label"], table.groupby(["domain", "group"]).ngroup()
    if listing.form.is_images:
        return cached_copies(table["digest"].to_numpy(), thumbnails, *strata)
    if "original" in table:
        return merged(_listed_copies(table), pd.factorize(table["original"])[0])
    if listing.form.kind != "features" or listing.form.is_embedding:
        return _listed_copies(table)
    features, places = listing.examples, table["place"].to_numpy()
    features = features if len(places) == len(features) else features[places]
    return merged(_listed_copies(table), cluster_vectors(features, *strata))


def _listed_copies(listed: pd.DataFrame) -> Rows:
    return pd.factorize(listed["cluster" if "cluster" in listed else "digest"])[0]


def _units(copies: Rows, subjects: pd.Series) -> Rows:
    """Join the clusters of copies that share a subject."""
    is_named = (subjects != "").to_numpy()
    return merged(copies, only(pd.factorize(subjects)[0], is_named)) if is_named.any() else copies
