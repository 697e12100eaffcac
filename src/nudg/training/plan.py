"""From what the user asked for to every setting of one run."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nudg.base.errors import UsageError, unknown
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.base.settings import Like, Search, draw_setting
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.methods.method import Method, Situation
from nudg.methods.names import MethodName
from nudg.methods.registry import find_method, load_methods
from nudg.models.backbones import canonical_name
from nudg.training import protocols
from nudg.training.settings import CIRCUMSTANCES, RunSettings


@dataclass(frozen=True)
class Plan:
    """One run, fully decided.

    Attributes:
        draw: Which draw of a search; 0 is the defaults.
        own: The method's own settings.
        given: The names of the settings that the user chose.
        departures: How it differs from a paper's protocol, in words.
    """

    data: DataSpec
    outline: Outline
    method: MethodName
    targets: tuple[str, ...]
    sources: tuple[str, ...]
    trial: int
    draw: int
    settings: RunSettings
    own: Mapping[str, Any]
    given: frozenset[str]
    departures: tuple[str, ...]
    plugins: tuple[str, ...] = ()

    @property
    def method_type(self) -> type[Method]:
        return find_method(self.method, load_methods(self.plugins))

    @property
    def situation(self) -> Situation:
        settings = self.settings
        return Situation(
            domains=len(self.sources),
            has_groups=self.outline.has_groups,
            has_training_groups=self.outline.has_groups and not self.outline.trains_without_groups,
            has_images=settings.tune == "all",
            batch_size=settings.batch_size,
            steps=settings.steps,
        )

    @property
    def identity(self) -> dict[str, Any]:
        """Everything but the data that makes this run what it is."""
        lasting = {
            name: value for name, value in self.settings.as_dict().items() if name not in CIRCUMSTANCES
        }
        which = {
            "targets": list(self.targets),
            "sources": list(self.sources),
            "trial": self.trial,
            "draw": self.draw,
        }
        plugin = {"plugin_code": code} if self.plugins and (code := self.method_type.plugin_code) else {}
        return {"method": str(self.method), **which, **lasting, **self.own, **plugin}

    @property
    def training_key(self) -> str:
        """Equal for runs whose updates are the same, which one training can therefore serve."""
        return repr((self.data, {**self.identity, "method": self.method.base}))

    def with_values(self, values: Mapping[str, Any]) -> "Plan":
        general = {name: value for name, value in values.items() if name in RunSettings.fields()}
        own = {name: values.get(name, value) for name, value in self.own.items()}
        return dataclasses.replace(
            self, settings=RunSettings.checked(self.settings.as_dict() | general), own=own
        )

    def check(self) -> None:
        """Refuse what cannot run as asked, and warn of what would have no effect."""
        settings, method = self.settings, self.method_type
        method.check(self.situation, method.Settings.checked(self.own))
        if settings.select_by == "worst-group" and not self.outline.has_groups:
            raise UsageError("select_by=worst-group needs group labels. Give a manifest with a group column.")
        if not settings.freeze_bn and settings.batch_size < 2:
            raise UsageError("Live BatchNorm needs several images in a batch. Raise --batch-size.")
        if settings.warm_start_steps >= settings.steps:
            raise UsageError("warm_start_steps takes up the whole run. Lower it, or raise --steps.")
        if settings.class_balanced and settings.sampling == "passes":
            raise UsageError("class_balanced draws with replacement. Add --set sampling=replacement.")
        if settings.nu and settings.nu_delay >= settings.steps - 1:
            log.warning(
                "NU never acts: its delay is %d steps and the run has %d. Raise --steps, "
                "or --set nu_delay=N.",
                settings.nu_delay,
                settings.steps,
            )
        if self.method.averaging == "sma" and settings.warm_start_steps + settings.sma_start > settings.steps:
            log.warning("The moving average never begins. Raise --steps, or lower it with --set sma_start=N.")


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
    own_fields = method_type.Settings.fields()
    if clash := own_fields.keys() & {*RunSettings.fields(), "method", "targets", "sources", "trial", "draw"}:
        raise UsageError(f"The method {name.base} cannot have a setting '{min(clash)}': every run has one.")
    for key in given:
        if key not in RunSettings.fields() and key not in own_fields:
            raise unknown("setting", key, [*RunSettings.fields(), *own_fields])
    general = {key: value for key, value in given.items() if key not in own_fields}
    asked = RunSettings.checked(general)
    chosen = {key: getattr(asked, key) for key in general}
    if "backbone" in chosen:
        chosen["backbone"] = canonical_name(asked.backbone)
    if chosen.get("nu") and not name.nu:
        raise UsageError(f"--nu has no effect on {name}. Use --method {dataclasses.replace(name, nu=True)}.")

    targets, sources = outline.choose(targets, sources)
    defaults = {
        **RunSettings().as_dict(),
        **protocols.protocol_defaults(asked.protocol, chosen.get("tune"), outline, name.base),
        "protocol": asked.protocol,
        "seed": _seed(asked.protocol, outline, name, targets, draw, trial),
    }
    if not name.nu:
        defaults["nu"] = 0.0
    drawn, drawn_own = _draw(outline, name, method_type, defaults, chosen, draw, trial)
    settings = RunSettings.checked(_fit_schedule({**defaults, **drawn, **chosen}, defaults, chosen))

    own_defaults = method_type.Settings().as_dict() | drawn_own
    if settings.protocol == "nudg" and method_type.schedule:  # Keep the wait's share of a shorter run.
        own_defaults[method_type.schedule] = (
            own_defaults[method_type.schedule] * settings.steps // protocols.PAPER_STEPS
        )
    own = method_type.Settings.checked(
        own_defaults | {key: given[key] for key in own_fields if key in given}
    ).as_dict()

    expected = {**defaults, **drawn, **own_defaults}
    departures = [
        f"{key} {value}, not {expected[key]}"
        for key, value in (settings.as_dict() | own).items()
        if settings.protocol != "nudg"
        and value != expected[key]
        and key not in CIRCUMSTANCES | {"track_targets"}
    ]
    if settings.protocol == "swad" and draw:
        departures.append("the grid searched in every trial, not in the first alone")
    return Plan(
        data,
        outline,
        name,
        tuple(targets),
        tuple(sources),
        trial,
        draw,
        settings,
        own,
        frozenset(given),
        tuple(departures),
        tuple(plugins),
    )


def _seed(
    protocol: str, outline: Outline, name: MethodName, targets: Sequence[str], draw: int, trial: int
) -> int:
    if protocol != "domainbed":
        return seed_hash(trial) if protocol == "nudg" else 0
    dataset = outline.benchmark.title if outline.benchmark else outline.name
    test_envs = [outline.possible_targets.index(target) for target in targets]
    return seed_hash(dataset, protocols.algorithm_name(str(name)), test_envs, draw, trial)


def _draw(
    outline: Outline,
    name: MethodName,
    method_type: type[Method],
    defaults: Mapping[str, Any],
    chosen: Mapping[str, Any],
    draw: int,
    trial: int,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The run's drawn settings, and the method's."""
    if draw == 0:
        return {}, {}
    protocol, grid = defaults["protocol"], protocols.SWAD_GRID
    if protocol == "swad" and draw > len(grid):
        raise UsageError(
            f"The swad protocol has its defaults and a grid of {len(grid)}: --search is at "
            f"most {len(grid) + 1}."
        )
    ranges = (
        {} if protocol == "swad" else protocols.search_ranges(protocol, outline, name.base, name.nu, defaults)
    )

    def value(key: str, search: Search) -> Any:
        return draw_setting(search, protocols.DOMAINBED_NAMES.get(key, key), draw, trial)

    own = {}
    for key, search in method_type.Settings.searched().items():
        if not isinstance(search, Like):
            own[key] = value(key, search)
        elif search.name in ranges and search.name not in chosen:
            own[key] = value(key, ranges[search.name])
    return grid[draw - 1] if protocol == "swad" else {
        key: value(key, search) for key, search in ranges.items()
    }, own


def _fit_schedule(
    values: dict[str, Any], defaults: Mapping[str, Any], chosen: Mapping[str, Any]
) -> dict[str, Any]:
    steps, every = values["steps"], values["eval_every"]
    if values["protocol"] == "nudg" and "eval_every" not in chosen:  # Keep the number of evaluations.
        every = max(1, round(every * steps / defaults["steps"]))
    if (
        values["protocol"] == "swad" and steps > 1
    ):  # It ends on an evaluation, but must not shrink to nothing.
        every = every if every <= steps else steps - 1
        steps = steps // every * every + 1 if every > 1 else steps
    return {**values, "steps": steps, "eval_every": every}
