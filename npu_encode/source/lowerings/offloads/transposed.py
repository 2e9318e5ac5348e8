"""Runs TRANSPOSE_CONV as plain convolutions, for the strides that Vela refuses.

Every n-th row of the output meets the same taps, and so has a kernel. Its channels are those of n neighbouring pixels.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tflite.schema import schema
from npu_encode.errors import InputError
from npu_encode.layers.views import unclamped
from npu_encode.npu import operations as ops
from npu_encode.sim.cpu.quantised import is_quantised, sum_factors
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, of_kinds, offload


class _Sliding(NamedTuple):
    """How one kernel runs along the rows or the columns."""

    first_output: int
    outputs: int
    first_input: int
    inputs: int
    padding: tuple[int, int]
    taps: np.ndarray  # for each phase and each place of the window, the layer's tap there, or -1


class _Axis(NamedTuple):
    size: int
    outputs: int
    taps: int
    stride: int
    is_padded: bool

    def sliding(self, phases: range, first: int, count: int) -> _Sliding:
        """Returns it for some phases of `count` strides, from the `first` on."""
        windows = -(-(self.outputs if self.is_padded else self.outputs - self.taps + 1) // self.stride)
        cut = max((windows - 1) * self.stride + self.taps - self.outputs, 0) // 2
        lowest = min(-((self.taps - 1 - phases[0] - cut) // self.stride), (phases[-1] + cut) // self.stride)
        offsets = np.arange(lowest, (phases[-1] + cut) // self.stride + 1)
        if count == 1:  # its window need not reach beyond the input
            offsets = offsets[(first + offsets >= 0) & (first + offsets < self.size)] if len(offsets) > 1 else offsets
        taps = np.array(phases)[:, None] + cut - self.stride * offsets
        if not taps.size:
            raise InputError("some of its outputs lie beyond all inputs")
        start, end = first + int(offsets[0]), first + count + int(offsets[-1])
        inside, padding = min(end, self.size) - max(start, 0), (max(-start, 0), max(end - self.size, 0))
        taps = np.where((taps >= 0) & (taps < self.taps), taps, -1)
        return _Sliding(first * self.stride + phases[0], count, max(start, 0), inside, padding, taps)

    def by_phase(self) -> Iterator[_Sliding]:
        for phase in range(min(self.stride, self.outputs)):
            yield self.sliding(range(phase, phase + 1), 0, len(range(phase, self.outputs, self.stride)))

    def phases_together(self) -> Iterator[_Sliding]:
        whole, rest = divmod(self.outputs, self.stride)
        if whole:
            yield self.sliding(range(self.stride), 0, whole)
        if rest:
            yield self.sliding(range(rest), whole, 1)


def _by_phases(layers: Layers, work: Work) -> None:
    [layer] = layers
    graph, (shape, kernel, source), [result], bias = layer.graph, layer.inputs[:3], layer.outputs, layer.input(3)
    values, x, y = graph.values(kernel), graph.info(source), graph.info(result)
    if values is None or graph.values(shape) is None or values.itemsize > 1 or values.ndim != 4:
        raise InputError("its weights or its shape are not constant")
    biases = np.zeros(len(values), np.int32) if bias is None else graph.values(bias)
    if biases is None or not all(is_quantised(graph.tensors[each]) for each in (kernel, source, result)):
        raise InputError("it is not quantised")
    zero_point = graph.info(kernel).zero_point if values.dtype == np.uint8 else 0
    weights = np.pad(values.astype(np.int16) - zero_point, [(0, 0), (0, 1), (0, 1), (0, 0)])  # the tap -1 is 0
    factors = np.broadcast_to(sum_factors(x, graph.tensors[kernel].quantization.scale, y, False), len(values))
    strides, is_padded = (layer.options.strideH, layer.options.strideW), layer.options.padding == schema.Padding.SAME
    down, across = (_Axis(x.shape[n], y.shape[n], values.shape[n], strides[n - 1], is_padded) for n in (1, 2))
    routine, (depth, channels) = work.routine(layer, [source], [result]), (x.shape[3], len(values))
    for image, rows, columns in itertools.product(range(x.shape[0]), down.by_phase(), across.phases_together()):
        phases = len(columns.taps)
        own = weights[:, rows.taps[0]][:, :, columns.taps].transpose(2, 0, 1, 3, 4)
        first_read = ((image * down.size + rows.first_input) * across.size + columns.first_input) * depth
        first_written = ((image * down.outputs + rows.first_output) * across.outputs + columns.first_output) * channels
        steps = down.stride * across.outputs * channels, across.stride * channels
        convolution = ops.Convolution(
            ifm=routine.view(source, first_read, (rows.inputs, columns.inputs, depth), (across.size * depth, depth)),
            ofm=routine.view(result, first_written, (rows.outputs, columns.outputs, phases * channels), steps),
            window=ops.Window(columns.taps.shape[1], rows.taps.shape[1]),
            padding=ops.Padding(rows.padding[0], columns.padding[0], rows.padding[1], columns.padding[1]),
            activation=unclamped(y.dtype.name),
            weights=(),
        )
        stacked = own.reshape(phases * channels, *own.shape[2:])
        routine.add_convolution(layer, convolution, stacked, np.tile(biases, phases), np.tile(factors, phases))


TRANSPOSED = offload("is a convolution for each phase", of_kinds("TRANSPOSE_CONV"), _by_phases)
