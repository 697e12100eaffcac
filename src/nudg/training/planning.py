"""From what the user asked for to every setting of one run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from nudg.base.errors import UsageError, unknown
from nudg.base.seeds import seed_hash
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.methods.method import Method
from nudg.methods.names import MethodName
from nudg.methods.registry import find_method, load_methods
from nudg.models.backbones import canonical_name
from nudg.training.plan import Plan
from nudg.training.protocols import PAPER_STEPS, algorithm_name, protocol_defaults
from nudg.training.search import draw_settings, run_ranges
from nudg.training.settings import CIRCUMSTANCES, RunSettings

Values = dict[str, Any]


def plan_run(
    data: DataSpec,
    outline: Outline,
    method: str,
    given: Mapping[str, Any],
    *,
    targets: Sequence[str] = (),
    sources: Sequence[str] = (),
    trial: int = 0,
    draw: int = 0,
    plugins: Sequence[str] = (),
) -> Plan:
    """The user's settings beat a search's draws, which beat the protocol's defaults."""
    name = MethodName.parse(method)
    method_type = find_method(name, load_methods(plugins))
    chosen = _checked_choices(given, name, method_type)
    targets, sources = outline.choose(targets, sources)
    protocol = chosen.get("protocol", "nudg")

    defaults = RunSettings().as_dict() | method_type.Settings().as_dict()
    defaults |= protocol_defaults(protocol, chosen.get("tune"), outline, name)
    defaults["seed"] = _seed(protocol, outline, name, targets, draw, trial)
    ranges = run_ranges(protocol, outline.benchmark_name, name, defaults["lr"])
    free = {key: search for key, search in ranges.items() if key not in chosen}
    expected = defaults | draw_settings(protocol, free, method_type.Settings.searched(), draw, trial)
    values = expected | chosen
    if protocol == "nudg":
        values |= _scaled_to_steps(values, expected["steps"], method_type.schedule) | chosen
    elif protocol == "swad":
        values |= _ending_on_an_evaluation(values["steps"], values["eval_every"])

    own = {key: values[key] for key in method_type.Settings.fields()}
    return Plan(
        data=data,
        outline=outline,
        method=name,
        targets=tuple(targets),
        sources=tuple(sources),
        trial=trial,
        draw=draw,
        settings=RunSettings.checked({key: values[key] for key in RunSettings.fields()}),
        own=method_type.Settings.checked(own).as_dict(),
        given=frozenset(given),
        departures=() if protocol == "nudg" else _departures(values, expected, draw),
        plugins=tuple(plugins),
    )


def _checked_choices(given: Mapping[str, Any], name: MethodName, method_type: type[Method]) -> Values:
    """The user's settings in their proper types, since flags give text."""
    general, own = RunSettings.fields().keys(), method_type.Settings.fields().keys()
    if clash := own & {*general, "method", "targets", "sources", "trial", "draw"}:
        raise UsageError(f"The method {name.base} cannot have a setting '{min(clash)}': every run has one.")
    for key in given.keys() - general - own:
        raise unknown("setting", key, [*general, *own])
    chosen: Values = {}
    for kind, keys in ((RunSettings, given.keys() & general), (method_type.Settings, given.keys() & own)):
        typed = kind.checked({key: given[key] for key in keys}).as_dict()
        chosen |= {key: typed[key] for key in keys}
    if "backbone" in chosen:
        chosen["backbone"] = canonical_name(chosen["backbone"])
    if chosen.get("nu") and not name.nu:
        raise UsageError(f"--nu has no effect on {name}. Use --method {dataclasses.replace(name, nu=True)}.")
    return chosen


def _seed(
    protocol: str, outline: Outline, name: MethodName, targets: Sequence[str], draw: int, trial: int
) -> int:
    if protocol != "domainbed":
        # SWAD's code keeps 0 in every trial, and so repeats itself on data that has its own splits.
        return seed_hash(trial) if protocol == "nudg" or trial else 0
    test_envs = [outline.possible_targets.index(target) for target in targets]
    return seed_hash(outline.domainbed_name, algorithm_name(str(name)), test_envs, draw, trial)


def _scaled_to_steps(values: Values, default_steps: int, schedule: str) -> Values:
    """A run of any length keeps its number of evaluations, and a method's wait its share of the run."""
    scaled = {"eval_every": max(1, round(values["eval_every"] * values["steps"] / default_steps))}
    if schedule:
        scaled[schedule] = values[schedule] * values["steps"] // PAPER_STEPS
    return scaled


def _ending_on_an_evaluation(steps: int, every: int) -> Values:
    """SWAD's rounding, except that a run shorter than one interval must not shrink to a single step."""
    if every > steps:
        return {"eval_every": max(1, steps - 1)}
    return {"steps": steps // every * every + 1} if every > 1 else {}


def _departures(values: Values, expected: Values, draw: int) -> tuple[str, ...]:
    harmless = CIRCUMSTANCES | {"track_targets"}
    found = [
        f"{key} {value}, not {expected[key]}"
        for key, value in values.items()
        if value != expected[key] and key not in harmless
    ]
    if values["protocol"] == "swad" and draw:
        found.append("the grid searched in every trial, not in the first alone")
    return tuple(found)
