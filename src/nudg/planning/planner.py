"""From what the user asked for to every setting of one run."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from nudg.base.errors import UsageError, unknown
from nudg.base.schema import Like, Search, draw_setting
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.methods.method import Method
from nudg.methods.names import MethodName
from nudg.methods.registry import find_method
from nudg.models.backbones.lookup import canonical_name
from nudg.models.backbones.own import find_own
from nudg.models.backbones.small import NO_BACKBONE
from nudg.models.tuning.tuning import find_tuning
from nudg.planning.input_defaults import check_fit, defaults_for
from nudg.planning.plan import Plan
from nudg.planning.plugins import NO_PLUGINS, Plugins
from nudg.planning.protocols.domainbed_protocol import DOMAINBED_NAMES
from nudg.planning.protocols.protocol import FROM_SCRATCH, Values, find_protocol
from nudg.settings import CIRCUMSTANCES, NOT_FOR_USERS, RunSettings


def plan_run(
    data: DataSpec,
    outline: Outline,
    method: str,
    given: Mapping[str, Any],
    targets: Sequence[str] = (),
    sources: Sequence[str] = (),
    trial: int = 0,
    draw: int = 0,
    plugins: Plugins = NO_PLUGINS,
) -> Plan:
    """The user's settings beat a search's draws, which beat the protocol's defaults."""
    name, chosen = MethodName.parse(method), checked_choices(method, given, plugins)
    method_type = find_method(name, plugins.methods)
    form, own = outline.form, find_own(chosen.get("backbone", ""), plugins.network)
    targets, sources = outline.choose(targets, sources)
    protocol, benchmark = find_protocol(chosen.get("protocol", "nudg")), outline.benchmark_name

    expected = RunSettings().as_dict() | method_type.Settings().as_dict()
    expected |= {"protocol": protocol.name, "tune": "all" if benchmark in FROM_SCRATCH else protocol.tune}
    tuning = find_tuning((expected | defaults_for(form, own) | chosen)["tune"])
    usual = protocol.defaults(benchmark, tuning)
    published = _published(method_type, benchmark, usual) if protocol.is_published else {}
    expected |= usual | defaults_for(form, own) | dict(method_type.defaults)
    expected |= {key: default for key, (default, _) in published.items()}
    if own and tuning.trains_backbone and not own.is_trained:
        expected |= protocol.for_untrained_networks
    expected["seed"] = protocol.seed(outline, name, targets, draw, trial)
    if len(sources) > protocol.pools and outline.needs_pools([*sources, *outline.members(targets)]):
        expected["pools"] = protocol.pools
    if not name.nu:
        expected["nu"] = 0.0
    if outline.has_groups and benchmark != "digits":  # Its twenty groups are too small to select on.
        expected["select_by"] = "worst-group"
    if draw:
        ranges = protocol.ranges(benchmark, name, dict(expected))
        free = {key: search for key, search in ranges.items() if key not in chosen}
        searched = method_type.Settings.searched() | {key: search for key, (_, search) in published.items()}
        expected |= _drawn(free, searched, draw, trial) | protocol.grid_point(draw)
    values = expected | chosen
    values |= protocol.adjusted(values, expected, chosen, method_type)
    if fixed := method_type.fixed_settings:
        fixed = fixed | ({"backbone": NO_BACKBONE} if form.is_vectors else {})
        values, expected, own = values | fixed, expected | fixed, None if form.is_vectors else own
    check_fit(form, own, values, chosen)

    departures = [
        f"{key} {value}, not {expected[key]}"
        for key, value in values.items()
        if value != expected[key] and key not in {*CIRCUMSTANCES, "track_targets"}
    ]
    if not form.is_images:
        departures.append(f"{form.kind} in place of image files")
    if outline.has_subjects:
        departures.append("splits that keep each subject whole")
    departures += [f"without the label {label}" for label in data.exclude_label]
    if draw:
        departures += protocol.search_departures
    return Plan(
        data=data,
        outline=outline,
        method=name,
        targets=tuple(targets),
        sources=tuple(sources),
        trial=trial,
        draw=draw,
        settings=RunSettings.checked({key: values.pop(key) for key in RunSettings.fields()}),
        own=method_type.Settings.checked(values).as_dict(),
        given=frozenset(given),
        departures=tuple(departures) if protocol.is_published else (),
        plugins=plugins,
    )


def checked_choices(method: str, given: Mapping[str, Any], plugins: Plugins = NO_PLUGINS) -> Values:
    """The user's settings in their proper types, since flags give text. This needs no data."""
    name = MethodName.parse(method)
    method_type = find_method(name, plugins.methods)
    general, own = RunSettings.fields().keys(), method_type.Settings.fields().keys()
    if clash := own & {*general, "method", "targets", "sources", "trial", "draw"}:
        raise UsageError(f"The method {name.base} cannot have a setting '{min(clash)}': every run has one.")
    for key in given.keys() - general - own:
        raise unknown("setting", key, [*sorted(general - NOT_FOR_USERS), *own])
    chosen: Values = {}
    for kind, keys in ((RunSettings, given.keys() & general), (method_type.Settings, given.keys() & own)):
        typed = kind.checked({key: given[key] for key in keys}).as_dict()
        chosen |= {key: typed[key] for key in keys}
    find_protocol(chosen.get("protocol", "nudg"))
    find_tuning(chosen.get("tune", "all"))
    if "backbone" in chosen:
        chosen["backbone"] = canonical_name(chosen["backbone"])
    if name.is_baseline and str(name) != name.base:
        raise UsageError(f"{name.base} takes no steps, so NU and averaging cannot act on it. Name it alone.")
    if chosen.get("nu") and not name.nu:
        raise UsageError(f"--nu has no effect on {name}. Use --method {dataclasses.replace(name, nu=True)}.")
    return chosen


def _published(method: type[Method], benchmark: str, fixed: Values) -> dict[str, tuple[Any, Search]]:
    """The method's special defaults and ranges. Those that a data set has `fixed` for all methods win."""
    special = {**method.published.get("", {}), **method.published.get(benchmark, {})}
    return {name: each for name, each in special.items() if name not in fixed}


def _drawn(ranges: Mapping[str, Search], own: Mapping[str, Search | Like], draw: int, trial: int) -> Values:
    """Values for the protocol's `ranges` and the method's `own`."""
    searches = {name: ranges.get(each.name) if isinstance(each, Like) else each for name, each in own.items()}
    return {
        name: draw_setting(search, DOMAINBED_NAMES.get(name, name), draw, trial)
        for name, search in {**ranges, **searches}.items()
        if search
    }
