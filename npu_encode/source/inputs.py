"""Seeded inputs that are chosen to show faults."""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.graph.editing import Graph
from npu_encode.graph.excerpts import Range
from npu_encode.sim.input_values import random_inputs

PATTERNS = ("every value", "patches", "extremes", "faint", "highest", "lowest")
WIDE_RANGE = (-(2**15), 2**15)  # for plain int32 operands, so that no product overflows
_TRIAL_BYTES = 1 << 23  # of the tensors in all trials together
_PATCHES = 3  # along each axis
_ENOUGH_DRAWS = 32  # for each value, so that chance leaves none out


def made_up_input(graph: Graph, tensor: int, pattern: str, seed: Sequence[int], limits: Range | None) -> np.ndarray:
    """Without `limits`, it takes any value that the layers which read it can use."""
    info, random = graph.info(tensor), np.random.default_rng(seed)
    if info.dtype.kind in "iu" and (limits := limits or usable_range(graph, tensor)):
        return patterned(info, limits, pattern, random)
    quantisers = [layer for layer in graph.readers(tensor) if layer.kind == "QUANTIZE" and layer.outputs]
    if info.dtype.kind == "f" and quantisers and (inner := graph.info(quantisers[0].outputs[0])).dtype.kind in "iu":
        steps = patterned(inner._replace(shape=info.shape), type_range(inner), pattern, random)
        return np.asarray((steps.astype(np.float64) - inner.zero_point) * inner.scale, info.dtype)
    return random_inputs([info], random)[0]


def made_up_inputs(graph: Graph, count: int) -> list[list[np.ndarray]]:
    """Returns the inputs of several inferences, of which none is the same everywhere."""
    patterns = [PATTERNS[number % PATTERNS.index("highest")] for number in range(count)]
    return [[made_up_input(graph, t, each, [n, t], None) for t in graph.inputs] for n, each in enumerate(patterns)]


def trial_count(size_bytes: int, fewest: int, most: int) -> int:
    """A model with larger tensors shows a fault in fewer trials, and each takes longer."""
    return min(max(_TRIAL_BYTES // max(size_bytes, 1), fewest), most)


def type_range(info: TensorInfo) -> Range:
    return int(np.iinfo(info.dtype).min), int(np.iinfo(info.dtype).max)


def usable_range(graph: Graph, tensor: int) -> Range | None:
    """Returns None for a wide integer of which nothing is known. It may well be a count or a shape."""
    info = graph.info(tensor)
    for layer in graph.readers(tensor):
        if layer.kind == "GATHER" and layer.input(1) == tensor:
            return 0, graph.info(layer.inputs[0]).shape[getattr(layer.options, "axis", 0)] - 1
        if layer.kind == "RSQRT":
            return info.zero_point, type_range(info)[1]
    return type_range(info) if info.dtype.itemsize <= 2 else None


def patterned(info: TensorInfo, limits: Range, pattern: str, random: np.random.Generator) -> np.ndarray:
    """Patches survive pooling, which averages noise away, and faint inputs do not saturate."""
    (low, high), size = limits, info.size_bytes // info.dtype.itemsize
    if pattern in ("lowest", "highest") or not size:
        return np.full(info.shape, low if pattern == "lowest" else high, info.dtype)
    if pattern == "every value" and high - low < size < _ENOUGH_DRAWS * (high - low):
        values = random.permutation(np.resize(np.arange(low, high + 1), size))
        return values.astype(info.dtype).reshape(info.shape)
    if pattern == "every value":
        return np.asarray(random.integers(low, high, info.shape, info.dtype, endpoint=True))
    shares = random.random(info.shape, np.float32)
    if pattern == "patches":
        coarse = random.random([min(length, _PATCHES) for length in info.shape], np.float32)
        for axis, length in enumerate(info.shape):
            coarse = coarse.take(np.arange(length) * min(length, _PATCHES) // length, axis)
        values = low + (shares + 3 * coarse) / 4 * (high + 1 - low)
    elif pattern == "faint":
        values = info.zero_point + 0.5 + (shares - 0.5) * (high - low) / 8
    else:
        values = np.where(shares < 0.5, low, high)
    return np.asarray(np.clip(np.floor(values), low, high), info.dtype)
