"""Writes the TFLite operators of one layer, between tensors that already have the right order and type."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options
from npu_encode.containers.tflite.schema import tensor_dtype
from npu_encode.frontend.graph import dtype_of
from npu_encode.frontend.layers import FUSES_ACTIVATION, OPTIONS, Layer

_ACTIVATION_CODES = {"NONE": 0, "RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}


class LayerWriter:
    def __init__(self, graph: GraphBuilder, layer: Layer, new_name: Callable[[], str]) -> None:
        self._graph, self._layer, self._new_name = graph, layer, new_name

    def write(self, operands: list[int], result: int) -> None:
        """A layer may work at another quantisation than its result has, and be clamped afterwards."""
        layer, source = self._layer, operands[0]
        if layer.kind == "CLIP":
            self._clamp(source, result)
            return
        unclamped = self._like(result) if layer.bounds else result
        if layer.kind == "CONCATENATION" and self._dtype(result) != "uint8":
            operands = [self._at_scale_of(result, each) for each in operands]  # only for uint8 TFLite does that
        if not layer.inner:
            self._operator(operands, unclamped)
        else:
            shape = self._shape(result)
            if layer.kind == "AVERAGE_POOL_2D" and self._would_round_twice(source, result):
                operands = [self._like(source, dtype="int16", scale=layer.inner.scale / 128, zero_point=0)]
                self.requantise(source, operands[0])
            if layer.inner == layer.inputs[0].quantisation:
                inner = self._like(operands[0], shape)
            else:  # TFLite fixes it, and counts its zero point from the lowest value
                shift = np.iinfo(self._dtype(source)).min - np.iinfo(dtype_of(layer.output)).min
                inner = self._like(source, shape, scale=layer.inner.scale, zero_point=layer.inner.zero_point + shift)
            self._operator(operands, inner)
            self.requantise(inner, unclamped)
        if layer.bounds:
            self._clamp(unclamped, result)

    def requantise(self, source: int, result: int) -> None:
        """TFLite has no kernel between uint8 and int16."""
        if {self._dtype(source), self._dtype(result)} == {"uint8", "int16"}:
            narrow = source if self._dtype(source) == "uint8" else result
            signed = self._like(narrow, dtype="int8", zero_point=self._zero_point(narrow) - 128)
            self._graph.operator("QUANTIZE", [source], [source := signed])
        self._graph.operator("QUANTIZE", [source], [result])

    def _would_round_twice(self, source: int, result: int) -> bool:
        """Whether rounding to the input's scale first could cost the result more than a step."""
        return self._dtype(source) != "int16" and self._scale(source) > 2 * self._scale(result)

    def _at_scale_of(self, result: int, tensor: int) -> int:
        if (self._scale(tensor), self._zero_point(tensor)) == (self._scale(result), self._zero_point(result)):
            return tensor
        self.requantise(tensor, rescaled := self._like(result, self._shape(tensor)))
        return rescaled

    def _operator(self, operands: list[int], result: int) -> None:
        graph, layer, source = self._graph, self._layer, operands[0]
        if layer.margins:
            top, left, bottom, right = layer.margins
            widths = np.array([(0, 0), (top, bottom), (left, right), (0, 0)], np.int32)
            operands = [self._like(source, (widths.sum(axis=1) + self._shape(source)).tolist()), *operands[1:]]
            value = np.iinfo(self._dtype(source)).min if layer.kind == "MAX_POOL_2D" else self._zero_point(source)
            self._pad(source, graph.constant(widths), value, operands[0])
        if layer.kind == "PAD":
            self._pad(
                source, operands[1], self._stored(layer.options["value"], source, layer.inputs[0].variable), result
            )
        elif layer.kind == "SLICE":
            self._slice(source, layer.picks, result)
        elif layer.kind == "RESHAPE":
            graph.operator("RESHAPE", [source, self._integers(self._shape(result))], [result])
        elif layer.kind == "QUANTIZE":
            self.requantise(source, result)
        elif layer.kind == "LINEAR":
            self._linear(source, layer.options["slope"], layer.options["offset"], result)
        elif layer.kind == "TRANSPOSE_CONV":
            self._transposed_convolution(operands, result)
        elif layer.is_real:  # a lowering makes one table of the three
            given, made = (graph.tensor(self._shape(result), "float32", name=self._new_name()) for _ in range(2))
            graph.operator("DEQUANTIZE", [source], [given])
            graph.operator(layer.kind, [given], [made])
            graph.operator("QUANTIZE", [made], [result])
        else:
            graph.operator(layer.kind, operands, [result], self._options())

    def _options(self) -> Any:
        layer = self._layer
        fused = (
            {"fusedActivationFunction": _ACTIVATION_CODES[layer.activation]} if layer.kind in FUSES_ACTIVATION else {}
        )
        return builtin_options(OPTIONS[layer.kind], **layer.options, **fused) if layer.kind in OPTIONS else None

    def _pad(self, source: int, widths: int, value: int, result: int) -> None:
        if value == self._zero_point(source):
            self._graph.operator("PAD", [source, widths], [result])
        else:
            self._graph.operator("PADV2", [source, widths, self._level(value, source)], [result])

    def _slice(self, source: int, picks: Sequence[range], result: int) -> None:
        starts = self._integers([each.start for each in picks])
        if all(each.step == 1 for each in picks):
            self._graph.operator("SLICE", [source, starts, self._integers(list(map(len, picks)))], [result])
            return
        ends = [each[-1] + np.sign(each.step) for each in picks]
        to_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
        operands = [source, starts, self._integers(ends), self._integers([each.step for each in picks])]
        options = builtin_options("StridedSliceOptions", endMask=to_the_front)
        self._graph.operator("STRIDED_SLICE", operands, [result], options)

    def _transposed_convolution(self, operands: list[int], result: int) -> None:
        """It makes every output that an input reaches, and the layer picks from those."""
        (source, weights, bias), options, shape = operands, self._layer.options, self._shape(result)
        for axis, stride in ((1, options["strideH"]), (2, options["strideW"])):
            shape[axis] = (self._shape(source)[axis] - 1) * stride + self._shape(weights)[axis]
        whole = result if shape == self._shape(result) else self._like(result, shape)
        self._graph.operator("TRANSPOSE_CONV", [self._integers(shape), weights, source, bias], [whole], self._options())
        if whole != result:
            self._slice(whole, self._layer.picks, result)

    def _linear(self, source: int, slope: float, offset: float, result: int) -> None:
        """The sum is stored in the result's own steps, so the product after it does not round again."""
        if offset:
            total = self._like(result, scale=self._scale(result) / abs(slope))
            constant = self._scalar(offset / abs(slope), source)
            kind, operands = ("ADD", [source, constant]) if slope > 0 else ("SUB", [constant, source])
            self._graph.operator(kind, operands, [total], builtin_options(OPTIONS[kind], potScaleInt16=False))
            source, slope = total, abs(slope)
        self._graph.operator("MUL", [source, self._scalar(slope, source)], [result], builtin_options("MulOptions"))

    def _clamp(self, source: int, result: int) -> None:
        assert self._layer.bounds
        low, high = (self._stored(each, result, self._layer.output) for each in self._layer.bounds)
        if high < np.iinfo(self._dtype(result)).max:
            self._graph.operator("MINIMUM", [source, self._level(high, source)], [source := self._like(source)])
        self._graph.operator("MAXIMUM", [source, self._level(low, source)], [result])

    def _stored(self, value: int, tensor: int, variable: Any) -> int:
        """Returns a variable's value as the tensor has it, which may be int8 for uint8."""
        return int(value + np.iinfo(self._dtype(tensor)).min - np.iinfo(dtype_of(variable)).min)

    def _level(self, value: int, like: int) -> int:
        return self._graph.constant(np.array([value], self._dtype(like)), self._scale(like), self._zero_point(like))

    def _scalar(self, real: float, like: int) -> int:
        zero_point, steps = 128 * (self._dtype(like) == "uint8"), 64
        values = np.array([zero_point + np.copysign(steps, real)]).astype(self._dtype(like))
        return self._graph.constant(values, abs(real) / steps, zero_point)

    def _integers(self, values: Sequence[int]) -> int:
        return self._graph.constant(np.array(values, np.int32))

    def _like(self, tensor: int, shape: Sequence[int] | None = None, **changes: Any) -> int:
        own = {"dtype": self._dtype(tensor), "scale": self._scale(tensor), "zero_point": self._zero_point(tensor)}
        return self._graph.tensor(shape or self._shape(tensor), name=self._new_name(), **{**own, **changes})

    def _shape(self, tensor: int) -> list[int]:
        return list(self._graph.tensors[tensor].shape)

    def _dtype(self, tensor: int) -> str:
        return tensor_dtype(self._graph.tensors[tensor]).name

    def _scale(self, tensor: int) -> float:
        return float(self._graph.tensors[tensor].quantization.scale[0])

    def _zero_point(self, tensor: int) -> int:
        return int(self._graph.tensors[tensor].quantization.zeroPoint[0])
