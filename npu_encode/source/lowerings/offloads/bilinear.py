"""Runs RESIZE_BILINEAR as depthwise kernels of two taps: one for each phase of the columns, and then of the rows.

The reference steps through its input in 1,024ths of a pixel, and rounds once, away from the raw 0. The columns' sums
are kept whole in 16 bits, which holds them if every step is a multiple of 8, as with a factor of 2, 4, 8 or 16.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npu_encode.codec.scales import ScaleRecords
from npu_encode.errors import InputError
from npu_encode.layers.strided import Box, even_runs
from npu_encode.layers.views import EXACT_ONE, unclamped, view
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import Address
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, of_kinds, offload
from npu_encode.source.routines.routine import Routine

_PIXEL, _LARGEST_TOTAL, _LONGEST_STRIDE = 1024, 128, 3
_NEARLY_ONE = 2**31 - 1  # as a multiplier, it leaves all the rounding to the shift


class _Phase(NamedTuple):
    taps: tuple[int, ...]
    run: Box  # of the first tap's index, and the output's


class _Tensor(NamedTuple):
    dtype: str
    start: Address
    shape: tuple[int, int, int]


def _phases(size: int, outputs: int, options: Any) -> tuple[list[_Phase], int]:
    """Also returns what the taps of each add up to."""
    is_aligned = getattr(options, "alignCorners", False) and outputs > 1
    step = (_PIXEL * (size - is_aligned) + (outputs - is_aligned) // 2) // (outputs - is_aligned)
    places = np.arange(outputs) * step + (step // 2 - _PIXEL // 2 if getattr(options, "halfPixelCenters", False) else 0)
    firsts, fractions = np.divmod(places.clip(0, (size - 1) * _PIXEL), _PIXEL)
    unit = math.gcd(_PIXEL, *fractions.tolist())
    if _PIXEL // unit > _LARGEST_TOTAL:
        raise InputError("its factor is no power of two")
    phases = []
    for fraction in np.unique(fractions).tolist():
        own = np.flatnonzero(fractions == fraction)
        taps = ((_PIXEL - fraction) // unit, fraction // unit)[: 1 + bool(fraction)]
        phases += [_Phase(taps, part) for run in even_runs(firsts[own].tolist(), own.tolist()) for part in _short(run)]
    return phases, _PIXEL // unit


def _short(run: Box) -> Iterator[Box]:
    """Cuts a run whose stride is beyond the NPU's into single outputs."""
    [step] = run.steps
    if step.source <= _LONGEST_STRIDE:
        yield run
        return
    for number in range(step.times):
        yield Box(run.source + number * step.source, run.target + number * step.target, (step._replace(times=1),))


def _add_pass(routine: Routine, x: _Tensor, y: _Tensor, axis: int, phases: list[_Phase], scale: ops.Scale) -> None:
    depth = x.shape[2]
    records = ScaleRecords(*(np.full(depth, each, np.int64) for each in (0, *scale)))
    x_steps, y_steps = ([each.shape[1] * depth, depth] for each in (x, y))
    for taps, (first, first_output, [(times, step, output_stride)]) in phases:
        stride, sizes, strides = step if times > 1 else 1, [1, 1], [1, 1]
        sizes[axis], strides[axis] = len(taps), stride
        read, written, steps = list(x.shape), list(y.shape), list(y_steps)
        read[axis], written[axis], steps[axis] = (times - 1) * stride + len(taps), times, output_stride * steps[axis]
        kernel = ops.Depthwise(
            ifm=view(x.dtype, x.start.plus(first * x_steps[axis] * ops.ELEMENT_BYTES[x.dtype]), read, x_steps),
            ofm=view(y.dtype, y.start.plus(first_output * y_steps[axis] * ops.ELEMENT_BYTES[y.dtype]), written, steps),
            window=ops.Window(sizes[1], sizes[0], strides[1], strides[0]),
            activation=unclamped(y.dtype),
            weights=(),
        )
        routine.add_weighted(kernel, np.tile(np.reshape(taps, (1, *sizes, 1)), (depth, 1, 1, 1)), records)


def _by_phases(layers: Layers, work: Work) -> None:
    [layer] = layers
    source, [result] = layer.inputs[0], layer.outputs
    x, y = layer.graph.info(source), layer.graph.info(result)
    if x.dtype.name not in ("int8", "uint8") or (len(x.shape), len(y.shape)) != (4, 4) or not y.size_bytes:
        raise InputError("only 8-bit images have this form")
    if layer.graph.values(layer.inputs[-1]) is None:
        raise InputError("its size is not constant")
    (rows, row_total), (columns, column_total) = (_phases(x.shape[n], y.shape[n], layer.options) for n in (1, 2))
    rounding = ops.Scale(_NEARLY_ONE, 30 + (row_total * column_total).bit_length())
    routine, shape = work.routine(layer, [source], [result]), (x.shape[1], *y.shape[2:])
    sums = _Tensor("int16", routine.temporary(2 * math.prod(shape)), (shape[0], shape[1], shape[2]))
    for image in range(x.shape[0]):
        given, wanted = (
            _Tensor(x.dtype.name, routine.start(tensor).plus(image * math.prod(info.shape[1:])), info.shape[1:])  # type: ignore[arg-type]
            for tensor, info in ((source, x), (result, y))
        )
        _add_pass(routine, given, sums, 1, columns, EXACT_ONE)
        _add_pass(routine, sums, wanted, 0, rows, rounding)


BILINEAR = offload("is a depthwise kernel for each phase", of_kinds("RESIZE_BILINEAR"), _by_phases)
