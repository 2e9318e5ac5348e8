"""Some kernels of our own that take the place of a layer. Vela sees a custom operator, and plans its tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_encode.codec.scales import ScaleRecords, pack_records
from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.layers.views import view
from npu_encode.layers.weights import RawConstants
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import ARENA_REGION, TABLES, Address, Buffer, Space, encoded_constant
from npu_encode.sim.cpu.quantised import bounds, fused_activation, multipliers_of

_MOST_OPERATIONS = 4096


class Routine:
    """Each of its tensors lies in NHWC, in a buffer of its own until Vela has placed it."""

    def __init__(self, before: Layer, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        graph = self._graph = before.graph
        if before.graph is not graph.model.main or not all(map(graph.is_feature_map, [*inputs, *outputs])):
            raise InputError("kernels of our own take only feature maps of the main subgraph")
        kind = f"npu_encode.routine.{len(graph.model.root.operatorCodes)}"
        self.layer = graph.insert(before, kind, list(inputs), list(outputs))
        self.layer.operator.customOptions = [0]  # the old core fails on a custom operator without options
        self.result_count = len(outputs)  # any further outputs are temporaries
        self.operations: list[ops.Operation] = []
        self.buffers = {tensor: self._buffer(tensor) for tensor in [*inputs, *outputs]}
        self._constants = RawConstants()

    def _buffer(self, tensor: int) -> Buffer:
        return Buffer(f"tensor_{tensor}", Space.CALLER, (self._graph.size_bytes(tensor),), region=ARENA_REGION)

    def view(self, tensor: int, first: int, shape: Sequence[int], steps: Sequence[int] = ()) -> ops.FeatureMap:
        """Returns some elements of one of its tensors, from the `first` on."""
        dtype = self._graph.info(tensor).dtype
        if dtype.name not in ops.ELEMENT_BYTES:
            raise InputError(f"the NPU has no {dtype.name}")
        return view(dtype.name, self.start(tensor).plus(first * dtype.itemsize), shape, steps)

    def start(self, tensor: int) -> Address:
        return Address(self.buffers[tensor], 0)

    def temporary(self, size_bytes: int) -> Address:
        self.layer.outputs.append(tensor := self._graph.add_bytes(size_bytes))
        self.buffers[tensor] = self._buffer(tensor)
        return self.start(tensor)

    def add(self, *operations: ops.Operation) -> None:
        self.operations += operations
        if len(self.operations) > _MOST_OPERATIONS:
            raise InputError(f"it would take more than {_MOST_OPERATIONS:,} kernels")

    def load_table(self, table: bytes) -> None:
        source = Address(encoded_constant("table", table), 0)
        self.add(ops.Copy(source=source, length=len(table), destination=Address(TABLES, 0)))

    def add_weighted(self, kernel: ops.WeightedKernel, weights: np.ndarray, records: ScaleRecords) -> None:
        """`weights` are OHWI."""
        window, (top, left, bottom, right) = kernel.window, kernel.padding
        if max(top, bottom) >= window.height or max(left, right) >= window.width:
            raise InputError("some windows would hold only padding")
        values = np.ascontiguousarray(weights, np.int16), pack_records(*records)
        own_weights, own_scales = map(self._constants.span_of, values)
        self.add(replace(kernel, weights=(own_weights,), scales=(own_scales,)))

    def add_convolution(
        self, like: Layer, kernel: ops.Convolution, weights: np.ndarray, biases: np.ndarray, factors: np.ndarray
    ) -> None:
        """Adds a kernel that rounds and clamps as a TFLite layer with 8-bit or 64-bit sums does."""
        x, y = (self._graph.info(tensor) for tensor in (self.layer.inputs[0], self.layer.outputs[0]))
        is_wide = x.dtype.itemsize > 1
        kernel = replace(
            kernel,
            ifm=kernel.ifm._replace(zero_point=x.zero_point),
            ofm=kernel.ofm._replace(zero_point=y.zero_point),
            activation=ops.Activation(ops.Function.CLIP, *bounds(y, str(fused_activation(like.operator)))),
            rounding=ops.Rounding.NATURAL if is_wide else ops.Rounding.TFL,
        )
        self.add_weighted(kernel, weights, ScaleRecords(biases, *multipliers_of(factors, is_wide)))
