"""Where in an image the evidence for its label lies, for any network.

A place's heat is how far the label's log-odds would fall, to first order, if its activations were the image's
mean ones: HiResCAM (Draelos and Carin, 2020), taken from the mean. That is summed over the last third of the
network's blocks, or over every layer of one that has no blocks. A transformer's late blocks have moved the
evidence to other places, so it is read in the middle third.
"""

import math
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, interpolate

from nudg.base.device import fully_differentiable
from nudg.base.progress import log
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.cutting import blocks_of
from nudg.models.classifier import Classifier
from nudg.models.featurizers import L2Normalise

# A class token and registers come before a transformer's patches.
_MOST_EXTRA_TOKENS = 9
# Coarser maps cannot tell a thing from its background, and finer ones are mostly noise.
_FEWEST_CELLS, _MOST_CELLS = 7, 16
# A patch that serves as a register is one of the few longest, and this many times as long as is usual.
_REGISTER_LENGTH, _REGISTER_SHARE = 2.5, 0.03


@torch.inference_mode(False)
@torch.enable_grad()
def heat_maps(model: Classifier, images: Tensor) -> dict[str, Tensor]:
    """The model's outputs, with `heat`: n×s×s values from 0 to 1."""
    images = images.clone().requires_grad_()
    with fully_differentiable(model):
        outputs, activations = _tapped_pass(model, images)
    logits = outputs["logits"]
    top, answers = logits.max(1, keepdim=True)
    log_odds = top[:, 0] - logits.scatter(1, answers, -math.inf).logsumexp(1)
    gradients = torch.autograd.grad(log_odds.sum(), activations, materialize_grads=True)
    if not any(gradient.any() for gradient in gradients):
        log.warning("No gradient passes through this network, as under torch.no_grad, so its maps are blank.")
    heat = torch.zeros(len(images), 1, *images.shape[2:])  # MPS cannot pool to every size.
    alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
    for activation, gradient in zip(activations, gradients, strict=True):
        alike[activation.shape].append(torch.stack([_as_maps(activation.detach()), _as_maps(gradient)]))
    for shape, layers in alike.items():
        maps, grads = torch.stack(layers, 1).float()
        evidence = (_token_evidence if len(shape) == 3 else _map_evidence)(maps, grads).cpu()
        side = evidence.shape[-1]
        cells = adaptive_avg_pool2d(evidence[:, None], min(_MOST_CELLS, side)) * side**2
        if cells.shape[2] > _MOST_CELLS // 2:
            cells = (cells + 2 * avg_pool2d(cells, 3, 1, 1, count_include_pad=False)) / 3
        heat += interpolate(cells, images.shape[2:], mode="bilinear")
    heat = heat[:, 0].clamp_min(0)
    heat = heat / heat.amax((1, 2), keepdim=True).clamp_min(torch.finfo(heat.dtype).tiny)
    return {name: each.detach() for name, each in outputs.items()} | {"heat": heat}


def _map_evidence(maps: Tensor, gradients: Tensor) -> Tensor:
    """From layers×n×channels×side×side to n×side×side."""
    return (gradients * (maps - maps.mean((3, 4), keepdim=True))).sum((0, 2))


def _token_evidence(maps: Tensor, gradients: Tensor) -> Tensor:
    """The same for a transformer, whose channels largely cancel, so only those for the label count.

    It keeps a summary of the image in a few idle patches, often of the background (Darcet et al., ICLR 2024).
    They are left out, and no other patch may outshine the rest.
    """
    tokens, gradients = maps.flatten(3), gradients.flatten(3)
    lengths = tokens.norm(dim=2)
    ratios = (lengths / lengths.median(2, keepdim=True).values).amax(0)
    longest = ratios.quantile(1 - _REGISTER_SHARE, 1, keepdim=True, interpolation="higher")
    is_place = ~(ratios > longest.clamp_min(_REGISTER_LENGTH))
    usual = (tokens * is_place[:, None]).sum(3, keepdim=True) / is_place.sum(1)[:, None, None]
    evidence = (gradients * (tokens - usual)).relu().sum((0, 2))
    evidence = (evidence - evidence.median(1, keepdim=True).values) * is_place
    return evidence.minimum(evidence.abs().quantile(0.95, 1, keepdim=True)).unflatten(1, maps.shape[3:])


def _tapped_pass(model: Classifier, images: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The activations are inner ones that still have a height and a width, or else the images themselves."""

    def keep(found: dict[int, Tensor], layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        for each in (*inputs[:1], output[0] if isinstance(output, tuple) else output):
            if isinstance(each, Tensor) and each.requires_grad and _is_spatial(each, len(images)):
                found[id(each)] = each

    by_backbone: dict[Backbone, dict[int, Tensor]] = {
        each: {} for each in model.modules() if isinstance(each, Backbone)
    }
    with ExitStack() as hooks:
        for backbone, found in by_backbone.items():
            for layer in _layers(backbone):
                hooks.enter_context(layer.register_forward_hook(partial(keep, found)))
        for layer in model.modules():
            if isinstance(layer, L2Normalise | nn.LayerNorm | nn.GroupNorm):
                hooks.enter_context(layer.register_forward_hook(_with_fixed_divisor, prepend=True))
        outputs = model.outputs(images)
    read = []
    for backbone, found in by_backbone.items():
        spatial = [*found.values()]
        fine = [each for each in spatial if _as_maps(each).shape[2] >= _FEWEST_CELLS] or spatial
        if fine and any(blocks_of(backbone)):
            one_third, two_thirds = (thirds * (len(fine) - 1) // 3 for thirds in (1, 2))
            fine = fine[one_third : two_thirds + 1] if fine[-1].ndim == 3 else fine[two_thirds:]
        read += fine
    return outputs, read or [images]


def _with_fixed_divisor(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """The same values, with the gradient that they would have if the layer divided by a constant.

    Otherwise, whatever makes up most of its input would seem to have no effect (Ali et al., ICML 2022).
    """
    given, bias = inputs[0], getattr(layer, "bias", None)
    if isinstance(layer, L2Normalise):
        divisor = given.norm(dim=1, keepdim=True) + 1e-12
    elif isinstance(layer, nn.GroupNorm):
        variances = given.unflatten(1, (layer.num_groups, -1)).flatten(2).var(2, correction=0)
        shape = -1, *[1] * (given.ndim - 2)
        by_channel = variances.repeat_interleave(given.shape[1] // layer.num_groups, 1)
        divisor = (by_channel + layer.eps).sqrt().unflatten(1, shape)
        bias = bias if bias is None else bias.view(shape)
    elif type(layer).forward is nn.LayerNorm.forward or given.ndim == 3:
        axes = [*range(-len(layer.normalized_shape), 0)]
        divisor = (given.var(axes, correction=0, keepdim=True) + layer.eps).sqrt()
    else:  # Its axes may lie anywhere.
        return output
    return output + (output if bias is None else output - bias).detach() * (divisor / divisor.detach() - 1)


def _layers(backbone: Backbone) -> set[nn.Module]:
    blocks = {*map(backbone.get_submodule, blocks_of(backbone))}
    return blocks or {layer for layer in backbone.modules() if not list(layer.children())}


def _is_spatial(activation: Tensor, count: int) -> bool:
    shape = activation.shape
    if activation.ndim == 3:
        side = math.isqrt(shape[1])
        return shape[0] == count and side > 1 and shape[1] - side**2 <= _MOST_EXTRA_TOKENS
    return activation.ndim == 4 and shape[0] == count and shape[2] > 1 and shape[2] in (shape[1], shape[3])


def _as_maps(activation: Tensor) -> Tensor:
    """n×channels×side×side, from that, from channels last, or from a row of tokens."""
    if activation.ndim == 3:
        side = math.isqrt(activation.shape[1])
        return activation[:, -(side**2) :].mT.unflatten(2, (side, side))
    return activation if activation.shape[2] == activation.shape[3] else activation.permute(0, 3, 1, 2)
