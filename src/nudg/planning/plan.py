"""One run, fully decided, and whether it can run as asked."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.data.splits import Splits, split_catalog
from nudg.methods.method import Method, RunFacts
from nudg.methods.names import MethodName
from nudg.methods.registry import find_method
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.lookup import weights_version
from nudg.models.backbones.own import OwnNetwork, find_own
from nudg.models.tuning.tuning import Tuning, find_tuning
from nudg.planning.plugins import NO_PLUGINS, Plugins
from nudg.planning.protocols.protocol import Protocol, find_protocol
from nudg.settings import CIRCUMSTANCES, IMAGE_SETTINGS, RunSettings

_FEWEST_STAGES = 4


@dataclass(frozen=True)
class Plan:
    """What `plan_run` makes of a request. Workers are handed these.

    Attributes:
        draw: Which draw of a search; 0 is the defaults.
        own: The method's own settings.
        given: The names of the settings that the user chose.
        departures: How it differs from a paper's protocol, in words.
        is_fold: Whether its targets are sources of the model that `fit` will train.
        findings: What `fit` learnt before this run, for its result and its model card.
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
    plugins: Plugins = NO_PLUGINS
    is_fold: bool = False
    findings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def method_type(self) -> type[Method]:
        return find_method(self.method, self.plugins.methods)

    @property
    def erm_steps(self) -> int:
        """For how many the method is plain ERM, while it waits."""
        method = self.method_type
        return max(self.identity[name] for name in method.waits) if method.is_erm_while_waiting else 0

    @property
    def averaging(self) -> str:
        return self.method.averaging or self.method_type.averaging

    @property
    def protocol(self) -> Protocol:
        return find_protocol(self.settings.protocol)

    @property
    def tuning(self) -> Tuning:
        return find_tuning(self.settings.tune)

    @property
    def own_backbone(self) -> OwnNetwork | None:
        return find_own(self.settings.backbone, self.plugins.network)

    @property
    def weights(self) -> str:
        """A digest of the backbone's files, which may have to be downloaded."""
        if own := self.own_backbone:
            return own.version
        return weights_version(self.settings.backbone, pretrained=self.settings.pretrained)

    @property
    def pools(self) -> int:
        """At least one of the sources is left to validate."""
        return min(self.settings.pools, len(self.sources) - 1)

    @property
    def for_folds(self) -> dict[str, Any]:
        """Settings for a run that holds out some of these sources. It must pool them if this one does."""
        return {"pools": self.settings.pools} if self.settings.pools else {}

    @property
    def facts(self) -> RunFacts:
        settings = self.settings
        return RunFacts(
            domains=self.pools or len(self.sources),
            has_groups=self.outline.has_groups,
            has_training_groups=self.outline.has_groups and not self.outline.trains_without_groups,
            trains_backbone=self.tuning.trains_backbone,
            has_pictures=self.outline.form.is_pictures,
            batch_size=settings.batch_size,
            steps=settings.steps,
        )

    @property
    def identity(self) -> dict[str, Any]:
        """Everything but the data that makes this run what it is."""
        idle = CIRCUMSTANCES if self.outline.form.is_images else CIRCUMSTANCES | IMAGE_SETTINGS
        defining = {name: value for name, value in self.settings.as_dict().items() if name not in idle}
        domains = {"targets": [*self.targets], "sources": [*self.sources]}
        which = {"method": str(self.method), **domains, "trial": self.trial, "draw": self.draw}
        plugin = {"plugin_code": code} if (code := self.method_type.plugin_code) else {}
        return {**which, **defining, **self.own, **plugin}

    @property
    def training_key(self) -> str:
        """Equal for runs whose updates are the same, which one training can therefore serve."""
        return repr((self.data, {**self.identity, "method": self.method.base}))

    @property
    def inputs_key(self) -> str:
        """Equal for runs that read the same cached images or features."""
        own, tuning = self.settings, self.tuning
        return repr(
            (own.backbone, own.image_size, own.center_crop, tuning.trains_backbone or tuning.cache_key(own))
        )

    def with_values(self, values: Mapping[str, Any]) -> "Plan":
        general = {name: value for name, value in values.items() if name in RunSettings.fields()}
        own = {name: values.get(name, value) for name, value in self.own.items()}
        return dataclasses.replace(
            self, settings=RunSettings.checked(self.settings.as_dict() | general), own=own
        )

    def split(self, catalog: Catalog) -> Splits:
        is_guarded = self.settings.safeguards
        splits = split_catalog(
            catalog if is_guarded else catalog.without_safeguards,
            self.targets,
            self.sources,
            trial=self.trial,
            holdout_fraction=self.settings.holdout_fraction,
            stratified=self.protocol.is_stratified,
            keeps_leaks=self.protocol.is_published or not is_guarded,
            pools=self.pools,
            is_fold=self.is_fold,
            images_per_class=self.settings.images_per_class,
            described=self.settings.describe or (),
        )
        if not splits.validation and (self.draw or self.method_type.refits_head):
            raise UsageError(
                f"{'A search' if self.draw else self.method.base} needs validation examples, and no class "
                "has one to spare. Add a second example of some classes."
            )
        return splits

    def load_backbone(self) -> Backbone:
        return self.checked_backbone(
            self.tuning.load_backbone(self.settings, self.outline.form, self.own_backbone)
        )

    def checked_backbone(self, backbone: Backbone) -> Backbone:
        if "stages" in self.method_type.needs and len(backbone.stages) < _FEWEST_STAGES:
            raise UsageError(
                f"{self.method.base} needs a backbone with convolutional stages, and nudg knows of none in "
                f"{self.settings.backbone}. Use a ResNet, such as --backbone resnet50.a1_in1k."
            )
        return backbone

    def check(self) -> None:
        """Refuse what cannot run as asked, and warn of what would have no effect."""
        settings, method = self.settings, self.method_type
        method.check(self.facts, method.Settings.checked(self.own))
        # A compiled graph runs no hooks that come later, and can be differentiated only once.
        is_plain = method.step is Method.step and "stages" not in method.needs
        if settings.compile == "on" and not (is_plain and self.tuning.trains_backbone):
            raise UsageError(
                f"{method.name} with --tune {settings.tune} cannot be compiled: that needs --tune all, and a "
                "method that makes one plain pass through the backbone. Drop --set compile=on."
            )
        if "stages" in method.needs and (own := self.own_backbone):
            self.checked_backbone(own.build(0))
        if settings.select_by == "worst-group" and not self.outline.has_groups:
            raise UsageError("select_by=worst-group needs group labels. Give a manifest with a group column.")
        if settings.head_start == "random":
            if idle := [name for name in ("describe", "prior", "head_l2") if getattr(settings, name)]:
                raise UsageError(
                    f"{idle[0]} needs a fitted head: --tune adapter or last, with head_start=fitted."
                )
        elif self.tuning.trains_backbone:
            raise UsageError(f"head_start={settings.head_start} needs --tune adapter or --tune last.")
        if settings.views and not self.tuning.takes_any_features:
            raise UsageError("views needs --tune adapter. --tune all alters every image as `augment` says.")
        if not settings.freeze_bn and settings.batch_size < 2:
            raise UsageError("Live BatchNorm needs several images in a batch. Raise --batch-size.")
        if settings.warm_start_steps >= settings.steps:
            raise UsageError("warm_start_steps takes up the whole run. Lower it, or raise --steps.")
        if settings.warm_start_steps + settings.lr_warmup_steps >= settings.steps:
            raise UsageError("lr_warmup_steps takes up the rest of the run. Lower it, or raise --steps.")
        if settings.class_balanced and settings.sampling == "passes":
            raise UsageError("class_balanced draws with replacement. Add --set sampling=replacement.")
        if settings.nu and settings.nu_delay >= settings.steps - 1:
            wait = f"its delay is {settings.nu_delay} steps and the run has {settings.steps}"
            log.warning("NU never acts: %s. Raise --steps, or --set nu_delay=N.", wait)
        if self.averaging == "sma" and settings.warm_start_steps + settings.sma_start > settings.steps:
            log.warning("The moving average never begins. Raise --steps, or lower it with --set sma_start=N.")
        for name in method.waits:
            if (start := self.identity[name]) >= settings.steps:
                outcome = (
                    "it is plain ERM"
                    if method.is_erm_while_waiting
                    else "its penalty never takes full weight"
                )
                wait = f"{method.name} waits {start} steps and the run has {settings.steps}"
                log.warning("%s, so %s. Lower the wait with --set %s=N.", wait, outcome, name)
