"""Quantised layers in TFLite's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from tvm import ir

from npu_encode.frontend.graph import Quantisation, dtype_of

ACTIVATION_BOUNDS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "ADD": "AddOptions",
    "SUB": "SubOptions",
    "MUL": "MulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "SOFTMAX": "SoftmaxOptions",
    "MEAN": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
}
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
FUSES_ACTIVATION = frozenset([*_WEIGHTED, "AVERAGE_POOL_2D", "MAX_POOL_2D", "ADD", "SUB", "MUL"])

Order = tuple[int, ...]  # a tensor's axes, from the outermost in memory to the innermost


class Activations(NamedTuple):
    """A tensor that is computed at run time, and how the layer reads it. None if it only moves its integers."""

    variable: ir.Var
    quantisation: Quantisation | None


class Constant(NamedTuple):
    values: np.ndarray
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str  # a TFLite operator, or CLIP, or LINEAR for a slope and an offset
    operands: tuple[Activations | Constant, ...]
    output: ir.Var
    quantisation: Quantisation | None = None  # None is the input's
    options: Mapping[str, Any] = field(default_factory=dict)
    activation: str = "NONE"
    margins: tuple[int, int, int, int] | None = None  # padding that is neither SAME nor VALID: top, left, bottom, right
    order: Order | None = None  # that in which it must find its input, if the input's own will not do
    inner: Quantisation | None = None  # that of the operator's own result, if it must be quantised once more
    axes: tuple[int, ...] = ()  # that it reduces, normalises or joins along, or a transpose's
    copies: int = 1  # of its input, which it reads side by side along the channels
    picks: tuple[range, ...] = ()  # along each axis, of a slice's input or of all that a transposed convolution makes
    bounds: tuple[int, int] | None = None  # of its result's integers, where no activation stands for them
    is_real: bool = False  # whether its operator works on floats

    def clamped(self, low: float, high: float) -> "Layer":
        """Returns it with real bounds on its result, as far as they are narrower than the type's."""
        assert self.quantisation
        limits = np.iinfo(dtype_of(self.output))
        lowest, highest = self.bounds or (limits.min, limits.max)
        levels = np.round(np.array([low, high]) / self.quantisation.scale) + self.quantisation.zero_point
        bounds = int(levels[0].clip(lowest, highest)), int(levels[1].clip(lowest, highest))
        return self if bounds == (limits.min, limits.max) else replace(self, bounds=bounds)

    @property
    def inputs(self) -> list[Activations]:
        return [operand for operand in self.operands if isinstance(operand, Activations)]

    @property
    def weights(self) -> Constant | None:
        is_weighted = self.kind in (*_WEIGHTED, "TRANSPOSE_CONV")
        return self.operands[1] if is_weighted and isinstance(self.operands[1], Constant) else None
