"""A network that the user brings: a module, a function that makes one, or FILE.py:NAME of either."""

import copy
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from nudg.base.errors import UsageError, first_line, unknown
from nudg.base.user_code import code_digest, run_file
from nudg.data.dataset_reader import seeded
from nudg.models.backbones.backbone import Backbone, BackboneConfig

NetworkSource = nn.Module | Callable[[], nn.Module]

LIBRARY, LAYERS, _IN_MEMORY = "user", "layers", "python:"


class OwnBackbone(Backbone):
    """Nothing is assumed of the body, so it keeps torch's usual layout: its code may well call `view`."""

    takes_channels_last = False

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(images.contiguous())
        count = images.shape[0]
        is_rows = isinstance(features, Tensor) and features.ndim > 1 and features.shape[0] == count
        if not is_rows or any(size != 1 for size in features.shape[2:]):
            is_tensor = isinstance(features, Tensor)
            found = f"the shape {tuple(features.shape)}" if is_tensor else f"a {type(features).__name__}"
            raise UsageError(
                f"{self.config.name} gives {found} for {count} inputs. It should give one row of features "
                "for each: end it with pooling and nn.Flatten, and leave the last layer to nudg."
            )
        return features.flatten(1).float()


@dataclass(frozen=True)
class OwnNetwork:
    """
    Attributes:
        name: As the setting `backbone` has it.
        code: A digest of its source code.
    """

    name: str
    source: NetworkSource
    code: str = ""

    @classmethod
    def of(cls, source: NetworkSource) -> "OwnNetwork":
        is_module = isinstance(source, nn.Module)
        maker = type(source) if is_module else getattr(source, "func", source)
        name = _IN_MEMORY + getattr(maker, "__name__", type(maker).__name__).strip("<>")
        # A lambda's source is the whole line that it is on, which may hold other arguments.
        makers = [] if is_module or name.endswith(":lambda") else [maker]
        kinds = dict.fromkeys(map(type, cls(name, source).make(0).modules()))
        return cls(name, source, code_digest(*makers, *filter(_is_own, kinds)))

    def make(self, seed: int) -> nn.Module:
        """Always a copy, since a function may return the same module each time."""
        with seeded(seed):
            try:
                module = self.source if isinstance(self.source, nn.Module) else self.source()
            except Exception as error:
                raise UsageError(
                    f"{self.name} could not make a network ({type(error).__name__}: {first_line(error)}). "
                    "Give a module, or a function of no arguments that returns one."
                ) from error
        if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
            raise UsageError(
                f"{self.name} gives a {type(module).__name__}, and should give a torch.nn.Module."
            )
        try:
            module = copy.deepcopy(module).cpu()
        except Exception as error:
            raise UsageError(
                f"{self.name} cannot be copied ({type(error).__name__}: {first_line(error)}), and nudg "
                "trains copies. Lazy BatchNorm, the older weight_norm and open files are the usual causes."
            ) from error
        for layer in module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # Fused optimizers take only dense gradients.
        return module

    def build(self, seed: int, backbone_config: BackboneConfig | None = None) -> Backbone:
        shown = Path(self.name).name if is_file_name(self.name) else self.name.removeprefix(_IN_MEMORY)
        return OwnBackbone(
            backbone_config or BackboneConfig(shown, LIBRARY, {LAYERS: self.layers}), self.make(seed), []
        )

    @cached_property
    def layers(self) -> str:
        """A digest of its layers as they print, and of the plain attributes of those that the user wrote."""
        module, usual = self.make(0), vars(nn.Module())
        attributes = [
            (name, sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
            for layer in module.modules()
            if _is_own(type(layer))
            for name, value in vars(layer).items()
            if name not in usual
        ]
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr((module, attributes)))
        return hashlib.sha256(text.encode()).hexdigest()

    @cached_property
    def version(self) -> str:
        """Of its code, its layers and its weights. Those that follow from the seed count by shape alone,
        since other processors draw other last digits."""
        first, again, other = (_contents(self.make(seed)) for seed in (0, 0, 1))
        if first != again:
            raise UsageError(
                f"{self.name} makes other weights each time, whatever the seed, so no run could be repeated. "
                "Draw them from the global generator of torch, NumPy or Python."
            )
        weights = {
            name: content if content == other.get(name) else content[0] for name, content in first.items()
        }
        return hashlib.sha256(repr((self.code, self.layers, weights)).encode()).hexdigest()

    @cached_property
    def is_trained(self) -> bool:
        """The scales of a normalising layer start out equal, and training moves them apart.

        Some networks draw those scales at random, but BatchNorm's means stay 0 until it has seen data.
        """
        tensors = _tensors(self.make(0))
        means = [each for name, each in tensors.items() if name.endswith("running_mean")]
        if means and not any(mean.any() for mean in means):
            return False
        scales = (each for name, each in tensors.items() if name.endswith("weight"))
        return any(scale.ndim == 1 and len(scale.unique()) > 1 for scale in scales)


def is_file_name(name: str) -> bool:
    return bool(re.search(r"\.py(:\w*)?$", name))


def find_own(name: str, given: OwnNetwork | None = None) -> OwnNetwork | None:
    """The user's network of this name, or None if it is a library's."""
    if name.startswith(_IN_MEMORY):
        if given is None:
            raise UsageError(f"The network {name} was given in Python. Give it again, as backbone=.")
        return given
    if not is_file_name(name):
        return None
    path, _, member = name.rpartition(".py")
    module, code = run_file(f"{path}.py", "backbone")
    defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    if not (member := member.removeprefix(":")):
        raise UsageError(
            f"Name the module or function in that file, as in {Path(path).name}.py:make_network."
        )
    if not callable(source := getattr(module, member, None)):
        raise UsageError(f"{path}.py: {unknown('module or function', member, defined)}")
    return _from_file(name, source, code)


# So that each is examined once.
_from_file = cache(OwnNetwork)


def _is_own(kind: type) -> bool:
    """Libraries change their code between versions, and mean nothing by it."""
    return kind.__module__.partition(".")[0] not in ("torch", "torchvision", "timm", "transformers")


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    state = module.state_dict(keep_vars=True)
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise UsageError(
                f"The network's state holds {name}, which is no tensor, so saving it needs pickle."
            )
    return {name: value.detach() for name, value in state.items() if not nn.parameter.is_lazy(value)}


def _contents(module: nn.Module) -> dict[str, tuple[str, str]]:
    frozen = {name for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {
        name: (
            f"{tuple(tensor.shape)} {tensor.dtype} {name in frozen}",
            hashlib.sha256(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data).hexdigest(),
        )
        for name, tensor in _tensors(module).items()
    }
