"""Runs single operators of a model on LiteRT's reference kernels."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options, new_operator, operator_code, pack_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, operator_kind, schema
from npu_encode.sim.cpu.references import litert_results
from npu_encode.sim.cpu.worker import KernelError, run_isolated

_CONVOLUTIONS = {"CONV_2D": (0, 1), "DEPTHWISE_CONV_2D": (0, 1), "TRANSPOSE_CONV": (2, 1)}  # their input and weights


class LiteRtOperator:
    """An operator as a model of its own. Its variable tensors count among its inputs and its results."""

    def __init__(self, source: TfliteModel, subgraph: int, operator: Any) -> None:
        self._kind = operator_kind(source.model, operator)
        outputs = indices(operator.outputs)
        tensors = source.model.subgraphs[subgraph].tensors
        used = [
            t for t in dict.fromkeys(indices(operator.inputs) + outputs + indices(operator.intermediates)) if t >= 0
        ]
        self._local = {tensor: number for number, tensor in enumerate(used)}
        if max(used, default=0) >= len(tensors):
            raise ValueError("an intermediate tensor is missing")
        contents = [b"", *(source.buffer_content(tensors[tensor].buffer) for tensor in used)]
        self.inputs = [
            t for t in dict.fromkeys(indices(operator.inputs)) if t >= 0 and not contents[self._local[t] + 1]
        ]
        self._results = outputs + [tensor for tensor in self.inputs if tensors[tensor].isVariable]
        fed = [tensor for tensor in self.inputs if not tensors[tensor].isVariable]
        graph, own = schema.SubGraphT(), copy.copy(operator)
        graph.tensors = [_mended(tensors[tensor], number + 1) for number, tensor in enumerate(used)]
        if self._kind in _CONVOLUTIONS:
            x, weights = (graph.tensors[self._local[operator.inputs[n]]] for n in _CONVOLUTIONS[self._kind])
            _multiply_scales_in_float32(x, weights)
            _ignore_signed_zero_points(weights)
        own.opcodeIndex, graph.operators = 0, [own]
        own.inputs, own.outputs, own.intermediates, graph.inputs, graph.outputs = (
            [self._local.get(tensor, -1) for tensor in indices(vector)]
            for vector in (operator.inputs, operator.outputs, operator.intermediates, fed, outputs)
        )
        model = schema.ModelT()
        model.version, model.subgraphs = source.model.version, [graph]
        model.operatorCodes = [source.model.operatorCodes[operator.opcodeIndex]]
        if self._kind == "DEPTHWISE_CONV_2D" and _has_narrow_bias(graph):
            _make_grouped(model, contents)
        self._content = pack_model(model, contents)

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        given, wanted = ([self._local[tensor] for tensor in side] for side in (self.inputs, self._results))
        try:
            results = run_isolated(
                litert_results, self._content, [values[tensor] for tensor in self.inputs], given, wanted
            )
        except KernelError as error:
            raise KernelError(
                f"LiteRT cannot run the CPU operator {self._kind} ({error})", "cut it from the model"
            ) from None
        return dict(zip(self._results, results, strict=True))


def _mended(tensor: Any, buffer: int) -> Any:
    mended = copy.copy(tensor)
    mended.buffer = buffer
    if tensor.quantization and len(indices(tensor.shape)) == 1:
        # Old converters gave a bias its filter's channel axis. TFLite Micro ignores that; LiteRT refuses it.
        mended.quantization = copy.copy(tensor.quantization)
        mended.quantization.quantizedDimension = 0
    return mended


def _multiply_scales_in_float32(x: Any, weights: Any) -> None:
    """For uint8, LiteRT 1.2.0 and Vela round the product of the two scales to float32, and later releases do not."""
    if x.type == weights.type == schema.TensorType.UINT8 and x is not weights:
        x.quantization, weights.quantization = copy.copy(x.quantization), copy.copy(weights.quantization)
        x.quantization.scale = x.quantization.scale * weights.quantization.scale[:1]
        weights.quantization.scale = np.ones_like(weights.quantization.scale)


def _ignore_signed_zero_points(weights: Any) -> None:
    """TFLite Micro takes those of a convolution's int8 weights for 0. LiteRT refuses any other."""
    if weights.type == schema.TensorType.INT8 and weights.quantization and weights.quantization.zeroPoint is not None:
        weights.quantization = copy.copy(weights.quantization)
        weights.quantization.zeroPoint = np.zeros_like(weights.quantization.zeroPoint)


def _has_narrow_bias(graph: Any) -> bool:
    types = [graph.tensors[tensor].type for tensor in graph.operators[0].inputs if tensor >= 0]
    return types[::2] == [schema.TensorType.INT16, schema.TensorType.INT32]


def _make_grouped(model: Any, contents: list[bytes]) -> None:
    """Turns a depthwise layer into a convolution with a group for each channel, for which LiteRT has more kernels."""
    [graph] = model.subgraphs
    [operator], weights = graph.operators, graph.tensors[graph.operators[0].inputs[1]]
    values = np.frombuffer(contents[weights.buffer], np.int8).reshape(weights.shape).swapaxes(0, 3)
    contents[weights.buffer], weights.shape, weights.shapeSignature = values.tobytes(), values.shape, None
    weights.quantization = copy.copy(weights.quantization)
    weights.quantization.quantizedDimension = 0
    settings = {name: value for name, value in vars(operator.builtinOptions).items() if name != "depthMultiplier"}
    graph.operators = [new_operator(0, operator.inputs, operator.outputs, builtin_options("Conv2DOptions", **settings))]
    model.operatorCodes = [operator_code("CONV_2D")]
