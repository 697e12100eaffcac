"""Keep runs out of a table that would compare unlike things."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from nudg.analysis.reading import LeftOut, Run
from nudg.methods.names import BASELINES
from nudg.planning.protocols.protocol import find_protocol

# A method and its NU weight.
RowKey = tuple[str, float]

_FOR_A_TABLE = ("backbone", "pretrained", "tune", "image_size", "holdout_fraction", "images_per_class")
# A mix of releases stays in the table. So does one of devices or precisions, with a caution.
_FREE = {"seed", "init_seed", "track_targets", "device", "precision", "safeguards", "naive_preprocessing"}


def table_facts(settings: Mapping[str, Any], *, for_baseline: bool = False) -> dict[str, Any]:
    """What every run of a table must share, beside its data."""
    splits = "nudg's" if find_protocol(settings["protocol"]).is_stratified else "DomainBed's"
    facts = {"splits": splits, **{name: settings.get(name) for name in _FOR_A_TABLE}}
    facts["images_per_class"] = facts["images_per_class"] or 0.0  # DomainBed's runs lack it.
    # A baseline freezes the others' backbone, or reads a file's features without one.
    own = ("tune", *(["backbone"] if facts["backbone"] == "none" else [])) if for_baseline else ()
    return {name: value for name, value in facts.items() if name not in own}


def varied_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """The values of each setting that differs within a row, which only a search brings about."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for run in runs:
        for name in run.settings.keys() - _FREE - {"overridden"}:
            values[name][repr(run.settings[name])] = run.settings[name]
    return {name: list(values[name].values()) for name in sorted(values) if len(values[name]) > 1}


def comparable_rows(
    runs: Sequence[Run], left_out: LeftOut, planned: Sequence[str] = ()
) -> dict[RowKey, list[Run]]:
    """Sort one data set's runs into rows. Where runs disagree, the commonest kind stays.

    The `planned` methods were compared on purpose, so each may have its own number of steps.
    """
    keep = partial(_keep_commonest, left_out=left_out)
    searched_weight = {
        run.method: run.settings["nu"] for run in runs if run.draw == 0 and "nu" not in run.given
    }

    def row(run: Run) -> RowKey:
        is_drawn = run.draw > 0 and "nu" not in run.given
        return run.method, searched_weight.get(run.method, 0.0) if is_drawn else run.settings["nu"]

    def drawn(run: Run) -> dict[str, Any]:
        return {name: value for name, value in run.settings.items() if name not in _FREE}

    def fixed(run: Run) -> dict[str, Any]:
        names = run.given | {"protocol", "overridden"}
        code = {"plugin_code": run.settings.get("plugin_code")}
        return code | {name: value for name, value in drawn(run).items() if name in names}

    def same_budget(run: Run) -> Hashable:
        return run.settings["protocol"], run.method if run.method in (*planned, *BASELINES) else None

    def shared(run: Run) -> dict[str, Any]:
        return {"data": run.fingerprint, **table_facts(run.settings, for_baseline=True)}

    runs = keep(
        runs, lambda run: run.method in BASELINES, lambda run: shared(run) | table_facts(run.settings)
    )
    runs = keep(runs, lambda run: None, shared)
    # Some runs, such as DomainBed's, name no weights.
    runs = keep(
        runs,
        lambda run: (bool(run.weights), run.settings.get("backbone") == "none"),
        lambda run: {"the backbone's digest": run.weights[:12]},
    )
    runs = keep(runs, same_budget, lambda run: {"steps": run.settings["steps"]})
    runs = keep(runs, lambda run: run.targets, lambda run: {"sources": run.sources})
    runs = keep(runs, row, fixed)
    # Every trial has the same defaults, but a search draws anew for each.
    runs = keep(runs, lambda run: (row(run), run.draw, run.draw and run.trial), drawn)

    rows: dict[RowKey, list[Run]] = defaultdict(list)
    first: dict[Hashable, Run] = {}
    for run in runs:
        twin = first.setdefault((row(run), run.targets, run.trial, run.draw), run)
        if twin is run:
            twin = first.setdefault((row(run), run.targets, run.draw, repr(_seeds(run))), run)
        if twin is run:
            rows[row(run)].append(run)
        else:
            cause = (
                "" if twin.trial == run.trial else ", with the same seeds and split, so it is no new trial"
            )
            left_out[run.folder] = f"it repeats {twin.folder}{cause}"
    return rows


def _seeds(run: Run) -> list[Any]:
    """What sets a run apart from the same one in another trial."""
    if not run.result:
        return [run.trial]
    return [run.result["split"], {**run.settings, "device": None, "precision": None}]


def _keep_commonest(
    runs: Sequence[Run],
    scope: Callable[[Run], Hashable],
    facts: Callable[[Run], Mapping[str, Any]],
    left_out: LeftOut,
) -> list[Run]:
    """Within each scope, keep the runs whose facts are the commonest."""
    alike: dict[Hashable, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        alike[scope(run)][repr(facts(run))].append(run)
    for kinds in alike.values():
        usual = facts(max(kinds.values(), key=len)[0])
        for run in itertools.chain(*kinds.values()):
            # A setting that one release has and an earlier one lacks is no difference.
            if differing := {name: own for name, own in facts(run).items() if usual.get(name, own) != own}:
                found = (
                    f"{name} is {own}, where the others have {usual[name]}" for name, own in differing.items()
                )
                left_out[run.folder] = f"not comparable: {'; '.join(found)}"
    return [run for run in runs if run.folder not in left_out]
