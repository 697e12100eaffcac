"""The table that every source becomes, so that nothing later knows where data came from."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nudg.data.benchmarks.known import Benchmark
from nudg.data.cache.store import Keys
from nudg.data.checks.duplicates import cluster_copies
from nudg.data.checks.problems import Problem
from nudg.data.checks.survey import survey
from nudg.data.checks.tones import blank_images, fit_table, unfitted_depths
from nudg.data.checks.whole_set import check
from nudg.data.form import Form
from nudg.data.images.decoding import Encoded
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
            and `source_row`. Images also have `width`, `height`, `depth` (a place in `DEPTHS`), and `darkest`
            and `brightest`, which are values that they reach. An absent group, split or subject is "".
        benchmark: The named data set that this is, if any.
    """

    listing: Listing
    table: pd.DataFrame
    problems: list[Problem]
    benchmark: Benchmark | None = None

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
        """Changes with any image, label, domain, group, split or subject, but not when the data is moved."""
        summary = hashlib.sha256(self.digests.astype("<u8").tobytes() + self.listing.version.encode())
        summary.update(self.table["position"].to_numpy("<i8").tobytes())
        has_subjects = bool((self.table["subject"] != "").any())
        for column in ("label", "domain", "group", "split", *["subject"] * has_subjects):
            summary.update("\0".join(self.table[column]).encode(errors="surrogatepass"))
        return summary.hexdigest()[:16]

    @cached_property
    def _source_rows(self) -> Rows:
        return self.table["source_row"].to_numpy()

    def fetch(self, row: int) -> Encoded:
        return self.listing.fetch(int(self._source_rows[row]))

    def features(self, rows: Rows) -> NDArray[np.float32]:
        """Of a file of features."""
        return self.listing.examples[self.places[rows]]

    def levels(self, rows: Rows) -> dict[str, list[float]]:
        """Black and white for deep images, chosen from these rows alone. It is empty for 8-bit data."""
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
    table, faults = _surveyed(listing) if listing.form.is_images else (_with_copies(listing.table), [])
    names, spellings = join_spellings(table)
    table["label"] = text_column([names[label] for label in table["label"]])
    units = _join_subjects(table["cluster"].to_numpy(), table["subject"])
    problems = [
        *listing.problems,
        *faults,
        *spellings,
        *check(table, listing.table, units, listing.form.noun),
    ]
    table["cluster"] = units
    return Catalog(listing, table, problems, benchmark)


def _surveyed(listing: Listing) -> tuple[pd.DataFrame, list[Problem]]:
    readable, facts, unreadable = survey(listing)
    table = listing.table.iloc[readable].reset_index(drop=True)
    table["source_row"] = readable
    table["digest"] = facts["digest"].copy()
    table["width"], table["height"] = facts["size"].T.copy()
    table["depth"] = facts["depth"].copy()
    table["darkest"], table["brightest"] = facts["range"].T.astype(float)
    table["cluster"] = cluster_copies(facts["digest"], None if listing.generated else facts["thumbnail"])
    return table, [*unreadable, *blank_images(table, fit_table(table))]


def _with_copies(listed: pd.DataFrame) -> pd.DataFrame:
    copies = pd.factorize(listed["cluster" if "cluster" in listed else "digest"])[0]
    return listed.assign(source_row=np.arange(len(listed)), cluster=copies)


def _join_subjects(copies: Rows, subjects: pd.Series) -> Rows:
    """Join the clusters of copies that share a subject."""
    named = (subjects != "").to_numpy()
    if not named.any():
        return copies
    # A graph whose first nodes are the clusters, and whose others are the subjects.
    links = copies[named], len(copies) + pd.factorize(subjects[named])[0]
    graph = coo_array((np.ones(named.sum(), bool), links), shape=(2 * len(copies),) * 2)
    return connected_components(graph, directed=False)[1][copies].astype(np.intp)
