"""What a protocol decides: the split, the seeds, the defaults, the search, and when targets are scored."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from nudg.base.discovery import named_beside
from nudg.base.errors import unknown
from nudg.base.schema import Search
from nudg.base.seeds import seed_hash
from nudg.data.outline import Outline
from nudg.methods.names import MethodName

if TYPE_CHECKING:  # Reports ask about protocols, and need no torch.
    from nudg.methods.method import Method
    from nudg.models.tuning.tuning import Tuning

Values = dict[str, Any]

PAPER_STEPS, PAPER_LR = 5001, 5e-5
_DIGITS = {"backbone": "small-cnn", "image_size": 16, "steps": 401, "eval_every": 20, "lr": 3e-3}
_MNIST = {"backbone": "mnist-cnn", "image_size": 28, "eval_every": 100, "lr": 1e-3, "batch_size": 64}
# The named data sets on which every protocol trains a small network from nothing.
FROM_SCRATCH: dict[str, Values] = {
    "digits": {**_DIGITS, "augment": "none", "batch_size": 32},
    "skewed-digits": {**_DIGITS, "augment": "none", "batch_size": 96},
    "colored-mnist": {**_MNIST, "augment": "none"},
    "rotated-mnist": {**_MNIST, "augment": "none"},
}


class Protocol:
    """A subclass with a `name`, in any file of this folder, is a choice for `--protocol`.

    Attributes:
        tune: Its way of tuning a pretrained backbone.
        usual: Its defaults, where they differ from those in `RunSettings`, which are the papers' own.
        by_benchmark: Further defaults for named data sets.
        pools: How many pools it makes of domains that are too many, or too small, to train apart.
        for_untrained_networks: Its defaults for a network of the user's own that starts from nothing.
        is_stratified: Whether it splits by class and scores whole targets, rather than as DomainBed does.
        is_paired: Whether the methods of a trial share their seeds.
        is_published: Whether a setting that differs from its defaults is named with the result.
        search_departures: How its search differs from the published one.
        logs_like_domainbed: Whether evaluations are augmented, cover the training split too, and are
            written in DomainBed's format.
    """

    name: ClassVar[str]
    tune: ClassVar[str] = "all"
    usual: ClassVar[Values] = {}
    by_benchmark: ClassVar[dict[str, Values]] = {}
    pools: ClassVar[int] = 0
    for_untrained_networks: ClassVar[Values] = {"freeze_bn": False}
    is_stratified: ClassVar[bool] = False
    is_paired: ClassVar[bool] = True
    is_published: ClassVar[bool] = True
    search_departures: ClassVar[tuple[str, ...]] = ()
    logs_like_domainbed: ClassVar[bool] = False

    def defaults(self, benchmark: str, tuning: "Tuning") -> Values:
        """`benchmark` is "" for users' own data. The papers' authors all trained in float32."""
        special = FROM_SCRATCH.get(benchmark) or self.by_benchmark.get(benchmark, {})
        return {"precision": "float32", **self.usual, **special}

    def seed(
        self, outline: Outline, method: MethodName, targets: Sequence[str], draw: int, trial: int
    ) -> int:
        return seed_hash(trial)

    def ranges(self, benchmark: str, method: MethodName, defaults: Values) -> dict[str, Search]:
        """What a search draws at random, beside the method's own settings."""
        return {}

    def grid_point(self, draw: int) -> Values:
        """What a search sets in its draws from 1 on, if it walks a grid."""
        return {}

    def adjusted(self, values: Values, expected: Values, chosen: Values, method: "type[Method]") -> Values:
        """Settings that follow from the run's length and learning rate."""
        return {}


@cache
def find_protocol(name: str) -> Protocol:
    if name not in (protocols := named_beside(Protocol)):
        raise unknown("protocol", name, protocols)
    return protocols[name]()
