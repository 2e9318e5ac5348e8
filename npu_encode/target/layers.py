"""Quantised layers in TFLite's terms, and a TFLite model of some of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tvm import ir

from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options
from npu_encode.target.graph import Quantisation, dtype_of, shape_of

_ACTIVATION_CODES = {"NONE": 0, "RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}
ACTIVATION_BOUNDS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
_OPTIONS = {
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
}
# TFLite's own CONCATENATION has the field, but refuses any activation in it.
FUSES_ACTIVATION = frozenset(_OPTIONS) - {"CONCATENATION", "SOFTMAX"}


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
    kind: str  # a TFLite operator, or CLIP
    operands: tuple[Activations | Constant, ...]
    output: ir.Var
    quantisation: Quantisation | None = None  # None is the input's
    options: Mapping[str, Any] = field(default_factory=dict)
    activation: str = "NONE"
    margins: tuple[int, int, int, int] | None = None  # padding that is neither SAME nor VALID: top, left, bottom, right

    @property
    def inputs(self) -> list[Activations]:
        return [operand for operand in self.operands if isinstance(operand, Activations)]


class ModelWriter:
    """Each tensor is named after its Relax variable, so that what Vela says of it can be traced back."""

    def __init__(self, quantisations: Mapping[ir.Var, Quantisation]) -> None:
        self.variables: dict[str, ir.Var] = {}
        self._quantisations, self._graph = quantisations, GraphBuilder()
        self._tensors: dict[ir.Var, int] = {}

    def model(self, layers: Sequence[Layer], inputs: Sequence[ir.Var], outputs: Sequence[ir.Var]) -> bytes:
        edge = [self._tensor(variable) for variable in inputs]
        for layer in layers:
            self._write(layer)
        return self._graph.serialise(edge, [self._tensor(variable) for variable in outputs])

    def _tensor(self, variable: ir.Var) -> int:
        if variable not in self._tensors:
            self._tensors[variable] = self._like(variable, shape_of(variable), variable)
        return self._tensors[variable]

    def _like(self, variable: ir.Var, shape: Sequence[int], owner: ir.Var) -> int:
        name = str(owner.name)
        while name in self.variables:
            name += "_"
        self.variables[name] = owner
        return self._graph.tensor(shape, dtype_of(variable), *self._quantisations[variable], name=name)

    def _write(self, layer: Layer) -> None:
        graph, source, output = self._graph, layer.inputs[0].variable, self._tensor(layer.output)
        operands = [
            self._tensor(each.variable) if isinstance(each, Activations) else graph.constant(*each)
            for each in layer.operands
        ]
        scale, zero_point = self._quantisations[source]

        def level(value: int) -> int:
            return graph.constant(np.array([value], dtype_of(source)), scale, zero_point)

        if layer.margins:
            top, left, bottom, right = layer.margins
            widths = np.array([(0, 0), (top, bottom), (left, right), (0, 0)], np.int32)
            padded = self._like(source, (widths.sum(axis=1) + shape_of(source)).tolist(), layer.output)
            graph.operator("PAD", [operands[0], graph.constant(widths)], [padded])
            operands[0] = padded
        if layer.kind == "CLIP":
            raised = self._like(source, shape_of(source), layer.output)
            graph.operator("MAXIMUM", [operands[0], level(layer.options["low"])], [raised])
            graph.operator("MINIMUM", [raised, level(layer.options["high"])], [output])
        elif layer.kind == "PAD" and layer.options["value"] != zero_point:
            graph.operator("PADV2", [*operands, level(layer.options["value"])], [output])
        elif layer.kind in _OPTIONS:
            fused = {"fusedActivationFunction": _ACTIVATION_CODES[layer.activation]}
            options = {**layer.options, **(fused if layer.kind in FUSES_ACTIVATION else {})}
            graph.operator(layer.kind, operands, [output], builtin_options(_OPTIONS[layer.kind], **options))
        else:
            graph.operator(layer.kind, operands, [output])
