"""Store an ONNX graph's weights in fewer bits. Its arithmetic stays in float32.

onnxruntime's own quantisers round the activations too, or leave convolutions alone. A transformer has a few
activations thousands of times the size of the rest, and rounding those changes its answers. Here, plain
operators restore each weight, which a runtime does once, as it loads the file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

# What is stored, and the nodes that make the named weight of it again.
Packed = tuple[dict[str, NDArray[Any]], list[NodeProto]]

_PRODUCTS = ("MatMul", "Gemm", "Conv")
# So many neighbours share a scale, or a few more. A narrower matrix, such as a head, is too small to matter.
_BLOCK = 32
# Weight decay leaves columns so small that their squares round to zero.
_DEAD = 1e-12


def pack_weights(graph: GraphProto, kind: str) -> None:
    """As `float16` or `int8`. The first layer stays as it is, since its errors pass through all others."""
    pack: Callable[[str, NDArray[Any]], Packed] = _as_int8 if kind == "int8" else _as_float16
    stored, restoring = {each.name: each for each in graph.initializer}, []
    for name in _factors(graph)[1:]:
        weight = numpy_helper.to_array(stored[name])
        if min(len(weight), weight[0].size) >= _BLOCK:
            arrays, nodes = pack(name, weight)
            graph.initializer.remove(stored[name])
            graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in arrays.items())
            restoring += nodes
    for place, node in enumerate(restoring):
        graph.node.insert(place, node)


def _factors(graph: GraphProto) -> list[str]:
    """The stored matrices that multiply activations, in order. Those that are added must stay exact."""
    origins = {
        each.name: [each.name] if each.data_type == TensorProto.FLOAT and len(each.dims) > 1 else []
        for each in graph.initializer
    }
    found = []
    for node in graph.node:
        matrices = [name for given in node.input for name in origins.get(given, ())]
        if all(given in origins for given in node.input if given):  # Such as a weight's transpose.
            origins |= dict.fromkeys(node.output, matrices)
        elif node.op_type in _PRODUCTS:
            found += matrices
    return [*dict.fromkeys(found)]


def _as_float16(name: str, weight: NDArray[Any]) -> Packed:
    return {f"{name}.half": weight.astype(np.float16)}, [_widened(f"{name}.half", name)]


def _as_int8(name: str, weight: NDArray[Any]) -> Packed:
    """A weight is a whole number, times the scale of its block of a row, times that of its column."""
    width = weight[0].size
    block = next(size for size in range(_BLOCK, width + 1) if width % size == 0)
    blocks = weight.reshape(len(weight), -1, block)
    columns = np.sqrt(np.square(blocks).mean(0)).clip(_DEAD)
    even = blocks / columns
    scales = (np.abs(even).max(2, keepdims=True) / 127).astype(np.float16).clip(np.finfo(np.float16).tiny)
    arrays = {
        f"{name}.levels": (even / scales).round().clip(-127, 127).astype(np.int8),
        f"{name}.scales": scales,
        f"{name}.columns": columns,
        f"{name}.shape": np.array(weight.shape, np.int64),
    }
    return arrays, [
        _widened(f"{name}.levels", f"{name}.wide_levels"),
        _widened(f"{name}.scales", f"{name}.wide_scales"),
        helper.make_node("Mul", [f"{name}.wide_levels", f"{name}.wide_scales"], [f"{name}.even"]),
        helper.make_node("Mul", [f"{name}.even", f"{name}.columns"], [f"{name}.blocks"]),
        helper.make_node("Reshape", [f"{name}.blocks", f"{name}.shape"], [name]),
    ]


def _widened(narrow: str, wide: str) -> NodeProto:
    return helper.make_node("Cast", [narrow], [wide], to=TensorProto.FLOAT)
