"""Runs ARG_MAX and ARG_MIN along any axis, for up to 16,384 entries.

Each entry's distance from the best one is made a large penalty, and a ramp that falls along the axis is added. The
largest such score is the ramp's value at the first best entry.
"""

import math
from dataclasses import replace

import numpy as np

from npu_encode.errors import InputError
from npu_encode.layers.views import binary, by_halves, view
from npu_encode.npu.addressing import tile_address
from npu_encode.npu.memory import Address, encoded_constant
from npu_encode.npu.operations import BinaryMode, FeatureMap, Scale
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, of_kinds, offload
from npu_encode.source.routines.routine import Routine

_MOST_ENTRIES, _WIDEST = 1 << 14, 1 << 12


def _by_scores(layers: Layers, work: Work) -> None:
    [layer] = layers
    graph, source, [result] = layer.graph, layer.inputs[0], layer.outputs
    x, given = graph.info(source), graph.values(layer.inputs[-1])
    if given is None or given.size != 1 or not x.shape or x.dtype.name not in ("int8", "uint8"):
        raise InputError("only 8-bit values along a constant axis have this form")
    axis = given.item() % len(x.shape)
    outer, entries, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if not 1 < entries <= _MOST_ENTRIES:
        raise InputError(f"it has one entry, or more than {_MOST_ENTRIES:,}")
    shape, axis = ((*_plane(outer), entries), 2) if inner == 1 else ((outer, entries, inner), 1)
    routine = work.routine(layer, [source], [result])
    values, scores = routine.view(source, 0, shape), _temporary(routine, "int16", shape)
    is_minimum = layer.kind == "ARG_MIN"
    best = _reduced(routine, BinaryMode.MIN if is_minimum else BinaryMode.MAX, values, axis)
    penalty = Scale(1 << 30, 30 - (entries - 1).bit_length())  # one step is more than the whole ramp
    routine.add(replace(binary(BinaryMode.SUB, values, best, scores), ofm_scale=penalty, reversed_operands=is_minimum))
    ramp = Address(encoded_constant("ramp", np.arange(entries, dtype="<i2")[::-1].tobytes()), 0)
    along = view("int16", ramp, [entries if number == axis else 1 for number in range(3)])
    routine.add(binary(BinaryMode.ADD, scores, along, scores))
    found = tile_address(_reduced(routine, BinaryMode.MAX, scores, axis), 0)
    _add_indices(routine, found, outer * inner, entries, graph.info(result).dtype.itemsize // 4)


def _plane(pixels: int) -> tuple[int, int]:
    width = max(each for each in range(1, min(pixels, _WIDEST) + 1) if pixels % each == 0)
    return pixels // width, width


def _temporary(routine: Routine, dtype: str, shape: tuple[int, ...]) -> FeatureMap:
    return view(dtype, routine.temporary(math.prod(shape) * np.dtype(dtype).itemsize), shape)


def _reduced(routine: Routine, mode: BinaryMode, source: FeatureMap, axis: int) -> FeatureMap:
    shape = tuple(1 if number == axis else size for number, size in enumerate(source.shape))
    result = _temporary(routine, source.dtype, shape)
    routine.add(*by_halves(mode, source, axis, result, routine.temporary))
    return result


def _add_indices(routine: Routine, found: Address, count: int, entries: int, words: int) -> None:
    """An index of two `words` gets 0 in its upper one."""
    shape, start = (*_plane(count), 1), routine.start(routine.layer.outputs[0])
    scores, steps = view("int16", found, shape), (shape[1] * words, words)
    routine.add(
        replace(binary(BinaryMode.SUB, scores, entries - 1, view("int32", start, shape, steps)), reversed_operands=True)
    )
    if words > 1:
        routine.add(binary(BinaryMode.SUB, scores, scores, view("int32", start.plus(4), shape, steps)))


ARG_MAX = offload("is a search by halves on the NPU", of_kinds("ARG_MAX", "ARG_MIN"), _by_scores)
