"""What common layers compute, over real numbers. Each operand has a leading axis of samples."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npu_encode.fitting.windows import windows
from npu_encode.graph.editing import Layer
from npu_encode.graph.products import axes_of

Formula = Callable[..., Any]  # it takes the layer and then its operands

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
_WITH_PARAMETERS = (*RESHAPES, "MEAN", "PAD")  # their later inputs say what to do with the first


def _broadcast(operation: np.ufunc) -> Formula:
    def apply(_layer: Layer, *operands: np.ndarray) -> Any:
        rank = max(each.ndim for each in operands)
        return operation(*(each.reshape(len(each), *[1] * (rank - each.ndim), *each.shape[1:]) for each in operands))

    return apply


def _pool(layer: Layer, x: np.ndarray) -> Any:
    axes, x = axes_of(layer, (layer.options.filterHeight, layer.options.filterWidth)), x.reshape(-1, *x.shape[2:])
    if layer.kind == "MAX_POOL_2D":
        return windows(x, axes, -np.inf).max((3, 4))
    return windows(x, axes).sum((3, 4)) / windows(np.ones_like(x[:1, :, :, :1]), axes).sum((3, 4))


def _parameter(layer: Layer) -> np.ndarray:
    values = layer.graph.values(layer.inputs[1])
    assert values is not None
    return values


def _concatenate(layer: Layer, *operands: np.ndarray) -> np.ndarray:
    count, axis = max(map(len, operands)), layer.options.axis % (operands[0].ndim - 1) + 1
    return np.concatenate([np.broadcast_to(each, (count, *each.shape[1:])) for each in operands], axis)


FORMULAS: dict[str, Formula] = {
    **dict.fromkeys((*RESHAPES, *CLAMPS, "QUANTIZE", "DEQUANTIZE"), lambda _, x: x),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    "ADD": _broadcast(np.add),
    "SUB": _broadcast(np.subtract),
    "MUL": _broadcast(np.multiply),
    "LOGISTIC": lambda _, x: 0.5 + 0.5 * np.tanh(x / 2),
    "TANH": lambda _, x: np.tanh(x),
    "HARD_SWISH": lambda _, x: x * np.clip(x + 3, 0, 6) / 6,
    "LEAKY_RELU": lambda layer, x: np.where(x < 0, x * np.float32(layer.options.alpha), x),
    "MEAN": lambda layer, x: x.mean(tuple({int(axis) % (x.ndim - 1) + 1 for axis in _parameter(layer).ravel()})),
    "PAD": lambda layer, x: np.pad(x, [(0, 0), *_parameter(layer).tolist()]),
    "CONCATENATION": _concatenate,
}


def operands_of(layer: Layer) -> list[int]:
    """Returns the tensors that the layer's formula takes."""
    return layer.inputs[:1] if layer.kind in _WITH_PARAMETERS else layer.inputs


def has_formula(layer: Layer) -> bool:
    if layer.kind not in FORMULAS:
        return False
    graph, operands = layer.graph, operands_of(layer)
    parameters = [] if layer.kind in RESHAPES else layer.inputs[len(operands) :]
    infos = [graph.info(tensor) for tensor in (*operands, *layer.outputs)]
    are_numbers = any if layer.kind in ("QUANTIZE", "DEQUANTIZE") else all
    return are_numbers(info.scale for info in infos) and all(graph.values(each) is not None for each in parameters)
