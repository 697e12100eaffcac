"""Which runs a comparison consists of."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nudg.analysis.rules import RULES
from nudg.base.errors import UsageError, unknown
from nudg.data.benchmarks.known import find_benchmark
from nudg.data.loading import DataSpec
from nudg.data.outline import TEST_SPLIT, Outline
from nudg.methods.names import MethodName
from nudg.methods.registry import find_method
from nudg.planning.plan import Plan
from nudg.planning.planner import checked_choices, plan_run
from nudg.planning.plugins import Plugins
from nudg.planning.request import as_count, as_list, as_names
from nudg.runs.run_folder import slug
from nudg.settings import RunSettings

DEFAULT_METHODS = "erm,erm-nu,swad,swad-nu"
RUNS_FOLDER = "runs"
_MOST_RUNS = 1_000_000


class Design:
    """
    Attributes:
        settings: For every run, with `search` and a list for `nu` among them.
        overrides: The configuration file's settings for certain `methods` or `data`.
    """

    def __init__(self, asked: Mapping[str, Any], from_flags: set[str]) -> None:
        """`from_flags` names the settings that beat the file, its overrides included."""
        settings = self.settings = dict(asked)
        self.plugins = Plugins.take(settings)
        overrides = settings.pop("override", [])
        if not isinstance(overrides, list) or not all(isinstance(entry, dict) for entry in overrides):
            raise UsageError("Write each override of the configuration under its own [[override]] heading.")
        self.overrides = [{key: entry[key] for key in entry if key not in from_flags} for entry in overrides]
        methods = as_list(settings.pop("methods", DEFAULT_METHODS))
        self.methods = tuple(dict.fromkeys(map(MethodName.parse, methods)))
        self.targets = tuple(dict.fromkeys(as_names(settings.pop("target", None))))
        self.sources = tuple(dict.fromkeys(as_names(settings.pop("source", None))))
        self.trials = as_count("trials", settings.pop("trials", 3), 1)
        self.selection = str(settings.pop("selection", "source"))
        self._check()

    def reference(self, spec: DataSpec, outline: Outline) -> Plan:
        """A run with only the settings that all runs share, by which a repeated command is recognised."""
        return plan_run(spec, outline, "erm", self.shared, sources=self.sources, plugins=self.plugins)

    @property
    def shared(self) -> dict[str, Any]:
        return {
            key: self.settings[key] for key in RunSettings.fields() if key in self.settings and key != "nu"
        }

    def runs(self, spec: DataSpec, outline: Outline, out: Path) -> dict[Path, Plan]:
        """By folder. Trial by trial, so that a comparison that is cut short has whole trials."""
        holdouts = [self._holdout(outline, name) for name in self.targets or self._default_targets(outline)]
        variants = [
            (str(method), *each) for method in self.methods for each in self._variants(method, outline)
        ]
        per_draw = self.trials * sum(1 + len(turns) for *_, turns in holdouts)
        if (count := per_draw * sum(draws for *_, draws in variants)) > _MOST_RUNS:
            raise UsageError(
                f"That is {count:,} runs, and the limit is {_MOST_RUNS:,}. Lower --trials or --search."
            )
        runs: dict[Path, Plan] = {}
        cells = itertools.product(range(self.trials), holdouts, variants)
        for trial, (target, sources, turns), (method, given, draws) in cells:
            plan = partial(plan_run, spec, outline, method, trial=trial, plugins=self.plugins)
            search = [plan(given, targets=[target], sources=sources, draw=draw) for draw in range(draws)]
            for other, draw in itertools.product(turns, range(draws)):
                rest = [name for name in sources if name not in outline.members([other])]
                search.append(
                    plan(search[0].for_folds | given, targets=[target, other], sources=rest, draw=draw)
                )
            runs |= {out / RUNS_FOLDER / _folder_name(each, search[0].settings.nu): each for each in search}
        return runs

    def _holdout(self, outline: Outline, target: str) -> tuple[str, list[str], list[str]]:
        """The target, its sources, and what the leave-one-out rule holds out with it in turn."""
        _, sources = outline.choose(
            [target], [name for name in self.sources if name != target] or self.sources
        )
        if self.selection != "leave-one-out":
            return target, sources, []
        if len(sources) < 2:
            raise UsageError("--selection leave-one-out needs two source domains beside the target.")
        turns = [name for name in outline.folds if name != target] if target in outline.folds else sources
        return target, sources, turns

    def _default_targets(self, outline: Outline) -> Sequence[str]:
        """Each domain or fold that is not named as a source, or the test split if they cannot take turns."""
        others = [name for name in outline.domains if name not in self.sources]
        may_fold = outline.folds and not self.sources
        if may_fold and self.reference(DataSpec(outline.name), outline).settings.pools:
            others = list(outline.folds)
        can_take_turns = len(outline.domains) > 1 and outline.trainable == outline.domains
        if outline.has_test_split and not (others and can_take_turns):
            return [TEST_SPLIT]
        if len(outline.domains) == 1:
            raise UsageError(
                f"{outline.name} has one domain, so none can be held out. Use `nudg train`, or give the data "
                "domains or a test split."
            )
        return others or outline.domains

    def _variants(self, method: MethodName, outline: Outline) -> Iterator[tuple[dict[str, Any], int]]:
        """A method's settings at each NU weight, and its number of draws."""
        values = dict(self.settings)
        for entry in self.overrides:
            if _applies(entry, method, outline):
                values |= {key: value for key, value in entry.items() if key not in ("methods", "data")}
        if self.selection == "leave-one-out":
            values["track_targets"] = True
        draws, weights = as_count("search", values.pop("search", 1), 1), as_list(values.pop("nu", None))
        own = find_method(method, self.plugins.methods).Settings.fields()
        known = RunSettings.fields().keys() | own.keys()
        given = {key: value for key, value in values.items() if key in known}
        if method.nu and weights:
            yield from ((given | {"nu": weight}, draws) for weight in weights)
        else:
            yield given, 1 if method.is_baseline else draws

    def _check(self) -> None:
        if not self.methods:
            raise UsageError(f"--methods is empty. Name some, as in --methods {DEFAULT_METHODS}.")
        if self.selection not in RULES:
            raise unknown("selection rule", self.selection, RULES)
        available = self.plugins.methods
        own = [name for method in self.methods for name in find_method(method, available).Settings.fields()]
        valid = [*RunSettings.fields(), "search"]
        for key in self.settings:
            if key not in [*valid, *own]:
                raise unknown("setting", key, [*valid, *own, "methods", "trials"])
        checked_choices("erm", self.shared)
        anyones = [*valid, "methods", "data"]
        anyones += [name for kind in available.values() for name in kind.Settings.fields()]
        for entry in self.overrides:
            for key in entry.keys() - set(anyones):
                raise unknown("setting in an override", key, anyones)
            for name in as_list(entry.get("methods")):
                find_method(MethodName.parse(name), available)
        if "nu" in self.settings and not any(method.nu for method in self.methods):
            raise UsageError("--nu has no effect, since no method ends in -nu. Add one, such as erm-nu.")


def _folder_name(plan: Plan, weight: float) -> str:
    """`weight` is the row's, which a search may have drawn anew for this run."""
    method = f"{plan.method}{weight:g}" if plan.method.nu else str(plan.method)
    words = plan.outline.name, method, "+".join(plan.targets), f"trial{plan.trial}", f"draw{plan.draw}"
    return ".".join(map(slug, words))


def _applies(entry: Mapping[str, Any], method: MethodName, outline: Outline) -> bool:
    methods, data = as_list(entry.get("methods")), as_names(entry.get("data"))
    is_named = (
        name == outline.name or (outline.benchmark and find_benchmark(name) == outline.benchmark)
        for name in data
    )
    return (not methods or method in map(MethodName.parse, methods)) and (not data or any(is_named))
