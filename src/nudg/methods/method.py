"""The contract between a method and the training loop."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from nudg.base import schema
from nudg.base.errors import UsageError
from nudg.methods.optimizers import load_optimizer, scaled_step, strided_like
from nudg.models.networks import Network
from nudg.nuclear import NuclearNormPenalty

Need = Literal["two domains", "two examples", "images", "stages", "groups"]


@dataclass(frozen=True)
class Batch:
    """One step's examples: an equal share from each source domain, one domain after another.

    Attributes:
        inputs: Normalised images, a Dataset's tensors, or features, as under `--tune adapter`.
        labels: Class indices.
        groups: Group indices, or -1 where the data has no groups.
        domains: The number of source domains.
        step: From 0.
        random: The method's own random stream for this step. Draws from it are repeated on resume.
    """

    inputs: Tensor
    labels: Tensor
    groups: Tensor
    domains: int
    step: int
    random: np.random.Generator

    def by_domain(self, rows: Tensor) -> Tensor:
        """View n×... as domains×(n / domains)×...."""
        return rows.unflatten(0, (self.domains, -1))

    @property
    def domain_labels(self) -> Tensor:
        return torch.arange(len(self.labels), device=self.labels.device) // (len(self.labels) // self.domains)

    def tensor(self, draws: NDArray[Any]) -> Tensor:
        """Put host draws beside the batch, floats as float32."""
        narrowed = draws.astype(np.float32) if draws.dtype.kind == "f" else draws
        return torch.from_numpy(narrowed).to(self.labels.device, non_blocking=self.labels.is_cuda)


@dataclass(frozen=True)
class RunFacts:
    """What a run offers a method, known before any image is read."""

    domains: int
    has_groups: bool
    has_training_groups: bool
    trains_backbone: bool
    has_pictures: bool
    batch_size: int
    steps: int


@dataclass(frozen=True)
class Context:
    """What the loop lends a method.

    Attributes:
        weight_decay: As far as it is added to the gradient, which AdamW's is not.
        make_optimizer: The run's optimizer over some parameters; `lr` and the like can be overridden.
    """

    facts: RunFacts
    groups: int
    lr: float
    weight_decay: float
    penalty: NuclearNormPenalty
    make_optimizer: Callable[..., Optimizer]


@dataclass(frozen=True)
class Labelled:
    """Features of unaugmented images, with their class and group indices."""

    features: NDArray[np.float32]
    labels: NDArray[np.intp]
    groups: NDArray[np.intp]


class Method(nn.Module):
    """A way to train a network. Most subclasses define `name` and `loss`, and nothing more.

    NU, averaging, search and resuming need no code here. Keep all state in parameters and buffers,
    create them in `setup`, and draw random numbers from `batch.random` or torch's global generator.

    Attributes:
        name: Lower case; it composes as `swad-NAME-nu`.
        paper: For `nudg methods`, as is the first line of the docstring.
        needs: Checked before training: any of "two domains", "two examples" (from each domain in a
            batch), "images" (so not `--tune adapter`), "stages" and "groups".
        network: What is trained, averaged and saved; `network.head` maps features to logits.
        settings: The values of the nested `Settings` class.
    """

    name: ClassVar[str]
    paper: ClassVar[str] = ""
    needs: ClassVar[tuple[Need, ...]] = ()

    # The rest is for the built-in methods, and may change between releases.
    network_type: ClassVar[type[Network]] = Network
    # The averaging that it has unless its name asks for another.
    averaging: ClassVar[str] = ""
    # Its defaults for settings of the run.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Under the papers' protocols, by benchmark or "" for any: settings with another default and range.
    published: ClassVar[Mapping[str, Mapping[str, tuple[Any, schema.Search]]]] = {}
    # The settings that count the steps before it acts in full, and those that are learning rates. The
    # values suit the papers' runs, and the nudg protocol scales them to its own.
    waits: ClassVar[tuple[str, ...]] = ()
    rates: ClassVar[tuple[str, ...]] = ()
    is_erm_while_waiting: ClassVar[bool] = False
    refits_head: ClassVar[bool] = False
    # For a baseline that takes no steps: settings of the run that beat the user's.
    fixed_settings: ClassVar[dict[str, Any]] = {}
    # For a plugin, a digest of its code, so that an edited one is not taken for the same method.
    plugin_code: ClassVar[str] = ""

    class Settings(schema.Settings):
        """Subclass this, with fields made by `nudg.setting`."""

    def __init__(self, network: Network, settings: Any, context: Context) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.context = context
        self.penalties: list[Tensor] = []
        self.lr_factor = 1.0  # The loop sets it from the run's schedule.
        self.setup()

    @classmethod
    def network_for(cls, settings: Any) -> type[Network]:
        return cls.network_type

    def setup(self) -> None:
        """Create helper networks and buffers. Their parameters join the optimizer."""

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        """The loss of the n×d features of a batch, without NU."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(), or step().")

    def step(self, batch: Batch) -> Tensor:
        """Make one update, and return the loss to log."""
        return self.descend(self.objective(batch))

    def objective(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        return self.loss(features, batch) + self.penalty(features, batch)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        """The NU term: zero unless the method's name ends in `-nu` and the delay has passed."""
        term = self.context.penalty(features, batch.step)
        self.penalties.append(term.detach())
        return term

    def descend(self, loss: Tensor, *optimizers: str) -> Tensor:
        """Step the named optimizers, or the main one, down the gradient of `loss`."""
        self.apply_gradients(gradients(loss, self.parameters_of(*optimizers)), *optimizers)
        return loss.detach()

    def apply_gradients(self, values: Iterable[Tensor], *optimizers: str) -> None:
        for parameter, value in zip(self.parameters_of(*optimizers), values, strict=True):
            parameter.grad = strided_like(parameter, value)
        for name in optimizers or ["main"]:
            scaled_step(self.optimizers[name], self.lr_factor)

    def risk(self, features: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy of the head on these features."""
        return cross_entropy(self.network.classify(features), labels)

    def has_reached(self, batch: Batch, start: int, lr: float | None = None) -> bool:
        """Whether the loss has changed, as it does at step `start`. `lr` is the rate from then on."""
        optimizer = self.optimizers["main"]
        if batch.step == start:
            # Adam's moments were gathered at the old scale, and would make the next steps huge.
            optimizer.state.clear()
        if batch.step >= start and lr:
            for group in optimizer.param_groups:
                group["lr"] = lr
        return batch.step >= start

    def refit(
        self, network: Network, train: Labelled, validation: Labelled, random: np.random.Generator
    ) -> None:
        """Set the head of the chosen network. It is called after training if `refits_head`."""
        raise NotImplementedError

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"main": self.context.make_optimizer(self.parameters())}

    @cached_property
    def optimizers(self) -> dict[str, Optimizer]:
        return self.make_optimizers()

    def parameters_of(self, *optimizers: str) -> list[Tensor]:
        groups = (group for name in optimizers or ["main"] for group in self.optimizers[name].param_groups)
        return [parameter for group in groups for parameter in group["params"]]

    def get_extra_state(self) -> dict[str, Any]:
        return {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            load_optimizer(optimizer, state[name])

    @classmethod
    def check(cls, facts: RunFacts, settings: Any) -> None:
        """Refuse a run in which the method could not act, rather than let it become ERM."""
        has_images = facts.has_pictures and facts.trains_backbone
        remedy = "Add --tune all" if facts.has_pictures else "Choose a method that needs only features"
        lacks = {
            "two domains": facts.domains < 2
            and "at least two source domains, and there is one. erm, NU and SWAD need only one",
            "two examples": facts.batch_size < 2 and "two images from each domain. Raise --batch-size",
            "images": not has_images and f"the images, not features. {remedy}",
            "stages": not has_images and f"a backbone's feature maps of images. {remedy}",
            "groups": not facts.has_groups and "group labels. Give a manifest with a group column",
        }
        for need in cls.needs:
            if lacks[need]:
                raise UsageError(f"{cls.name} needs {lacks[need]}.")


def gradients(loss: Tensor, parameters: list[Tensor], *, keep_graph: bool = False) -> list[Tensor]:
    """The gradient for each parameter, zero for one that the loss does not reach."""
    return list(torch.autograd.grad(loss, parameters, retain_graph=keep_graph, materialize_grads=True))
