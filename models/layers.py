"""Quantised layers with seeded random weights. Scales are chosen so that outputs spread without saturating."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options

SAME, VALID = 0, 1
NONE, RELU, RELU6 = 0, 1, 3
Pair = tuple[int, int]


class Tensor(NamedTuple):
    number: int
    shape: tuple[int, ...]
    scale: float
    zero_point: int


def _output_size(size: int, window: int, stride: int, padding: int) -> int:
    return -(-(size if padding == SAME else size - window + 1) // stride)


class Network:
    def __init__(self, seed: int, dtype: str = "int8") -> None:
        self.graph, self.random, self.dtype = GraphBuilder(), np.random.default_rng(seed), dtype
        self.inputs: list[Tensor] = []

    def tensor(self, shape: Sequence[int], scale: float, zero_point: int | None = None, **details: Any) -> Tensor:
        if zero_point is None:
            middle = 128 if self.dtype == "uint8" else 0
            zero_point = 0 if self.dtype == "int16" else middle + int(self.random.integers(-20, 20))
        scale = float(np.float32(scale))
        return Tensor(
            self.graph.tensor(shape, self.dtype, scale, zero_point, **details), tuple(shape), scale, zero_point
        )

    def input(self, *shape: int, name: str | None = None) -> Tensor:
        scale = self.random.uniform(0.02, 0.05) / (256 if self.dtype == "int16" else 1)
        self.inputs.append(self.tensor(shape, scale, name=name or f"input_{len(self.inputs)}"))
        return self.inputs[-1]

    def apply(self, kind: str, inputs: Sequence[Tensor | int], output: Tensor, options: Any = None) -> Tensor:
        self.graph.operator(kind, [t.number if isinstance(t, Tensor) else t for t in inputs], [output.number], options)
        return output

    def like(self, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        return self.tensor(x.shape if shape is None else shape, x.scale, x.zero_point)

    def integers(self, values: Any) -> int:
        return self.graph.constant(np.array(values, np.int32))

    def parameters(
        self, x: Tensor, shape: Sequence[int], axis: int, per_channel: bool = True
    ) -> tuple[int, int, float]:
        """Weights, biases, and a scale for the output. Channels differ in spread, as in trained networks."""
        channels = shape[axis]
        spread = self.random.uniform(8, 40, [channels if n == axis else 1 for n in range(len(shape))])
        weights = np.clip(np.round(self.random.laplace(size=shape) * spread / 1.4), -127, 127)
        is_unsigned = self.dtype == "uint8"
        scales = self.random.uniform(0.003, 0.006, channels if per_channel and not is_unsigned else 1).astype(
            np.float32
        )
        zero_point = 128 * is_unsigned
        number = self.graph.constant(
            (weights + zero_point).astype("uint8" if is_unsigned else "int8"), scales, zero_point, axis
        )
        biases = self.random.integers(-2000, 2000, channels).astype(np.int64 if self.dtype == "int16" else np.int32)
        gain = 0.0045 * 28 * math.sqrt(weights.size / channels)
        return number, self.graph.constant(biases, scales * np.float32(x.scale)), x.scale * gain

    def conv(
        self,
        x: Tensor,
        channels: int | None,
        size: Pair = (3, 3),
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
        padding: int = SAME,
        activation: int = NONE,
    ) -> Tensor:
        """Depthwise if `channels` is None."""
        depth = x.shape[3]
        weights, biases, scale = self.parameters(
            x, (channels, *size, depth) if channels else (1, *size, depth), 0 if channels else 3
        )
        sizes = [_output_size(x.shape[1 + n], (size[n] - 1) * dilation[n] + 1, stride[n], padding) for n in range(2)]
        common = {"strideH": stride[0], "strideW": stride[1], "padding": padding, "fusedActivationFunction": activation}
        common |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        output = self.tensor((1, *sizes, channels or depth), scale)
        if channels:
            return self.apply("CONV_2D", [x, weights, biases], output, builtin_options("Conv2DOptions", **common))
        options = builtin_options("DepthwiseConv2DOptions", depthMultiplier=1, **common)
        return self.apply("DEPTHWISE_CONV_2D", [x, weights, biases], output, options)

    def dense(self, x: Tensor, units: int, per_channel: bool = False) -> Tensor:
        weights, biases, scale = self.parameters(x, (units, x.shape[-1]), 0, per_channel)
        output = self.tensor((math.prod(x.shape[:-1]), units), scale)
        return self.apply("FULLY_CONNECTED", [x, weights, biases], output, builtin_options("FullyConnectedOptions"))

    def pool(self, kind: str, x: Tensor, size: Pair, stride: Pair = (1, 1), padding: int = VALID) -> Tensor:
        sizes = [_output_size(x.shape[1 + n], size[n], stride[n], padding) for n in range(2)]
        options = builtin_options(
            "Pool2DOptions",
            filterHeight=size[0],
            filterWidth=size[1],
            strideH=stride[0],
            strideW=stride[1],
            padding=padding,
        )
        return self.apply(f"{kind}_POOL_2D", [x], self.like(x, (1, *sizes, x.shape[3])), options)

    def add(self, a: Tensor, b: Tensor, kind: str = "ADD") -> Tensor:
        output = self.tensor(np.broadcast_shapes(a.shape, b.shape), math.hypot(a.scale, b.scale))
        extra = {"potScaleInt16": False} if self.dtype == "int16" else {}
        return self.apply(kind, [a, b], output, builtin_options(f"{kind.capitalize()}Options", **extra))

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.apply(
            "RESHAPE",
            [x, self.integers(shape)],
            self.like(x, shape),
            builtin_options("ReshapeOptions", newShape=list(shape)),
        )

    def unit_interval(self, kind: str, x: Tensor) -> Tensor:
        """SOFTMAX or LOGISTIC, whose output quantisation TFLite fixes."""
        scale, zero_point = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}[self.dtype]
        options = builtin_options("SoftmaxOptions", beta=1.0) if kind == "SOFTMAX" else None
        return self.apply(kind, [x], self.tensor(x.shape, scale, zero_point), options)

    def serialise(self, *outputs: Tensor) -> bytes:
        return self.graph.serialise([x.number for x in self.inputs], [x.number for x in outputs])
