"""Estimates the cycles of the operators that stay on the CPU. docs/internals/lowerings.md has the method."""

import math
from itertools import groupby
from typing import Any

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import NPU_OPERATOR, indices, operator_kind, schema, tensor_bytes
from npu_encode.cycles.cpu_assumptions import HAND_OVER_CYCLES

_CYCLES_PER_INSTRUCTION, _CALL_CYCLES = 1.15, 50
_COPY_INSTRUCTIONS = 0.56  # for each byte
_COPYING = "ASSIGN_VARIABLE BROADCAST_TO CONCATENATION EXPAND_DIMS FILL GATHER GATHER_ND PACK READ_VARIABLE RESHAPE"
_COPYING += " SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE UNPACK ZEROS_LIKE"
_IDLE = ("CALL_ONCE", "SHAPE", "VAR_HANDLE")
_OTHER_INSTRUCTIONS = 20
# For each element of the largest tensor, by the kinds that share a count.
_INSTRUCTIONS = {
    "RESIZE_NEAREST_NEIGHBOR TRANSPOSE": 4,
    "CAST SPACE_TO_DEPTH": 6.7,
    "ARG_MAX ARG_MIN": 9.1,
    "DEQUANTIZE": 10,
    "DEPTH_TO_SPACE": 11,
    "QUANTIZE": 17,
    "COS ELU EXP GELU LOG LOGISTIC POW SIN SOFTMAX TANH L2_NORMALIZATION": 52,
    "RESIZE_BILINEAR": 67,
    "MEAN SUM": 117,
}
_INTEGER_INSTRUCTIONS = {"MUL": 54, "ADD SUB SQUARED_DIFFERENCE": 100, "DIV": 197}
_MACS_PER_CYCLE = {"CONV_2D TRANSPOSE_CONV": 5, "BATCH_MATMUL FULLY_CONNECTED SVDF": 1.9, "DEPTHWISE_CONV_2D": 0.34}
_PLAIN_MACS_PER_CYCLE = 0.12  # for floats, which have only a reference kernel
_LSTM, _LSTM_WEIGHTS = "UNIDIRECTIONAL_SEQUENCE_LSTM", slice(1, 9)


def operator_cycles(model: Container) -> list[int | None]:
    """Returns a figure for each of `model.cpu_operators`. Custom operators, branches and loops have None."""
    if not isinstance(model, TfliteModel):
        return [None] * len(model.cpu_operators)
    once = {getattr(operator.builtinOptions, "initSubgraphIndex", None) for _, _, operator in model.operators()}
    found: list[int | None] = []
    for subgraph, position, operator in model.operators():
        kind = operator_kind(model.model, operator)
        if kind == NPU_OPERATOR or Site(subgraph, position) in model.holders:
            continue
        if subgraph:
            found.append(0 if subgraph in once else None)
        else:
            found.append(_cycles(kind, operator, model.model.subgraphs[0].tensors))
    return found


def hand_overs(model: Container) -> int:
    """Counts the runs of CPU operators before, between and after those of the NPU."""
    if not isinstance(model, TfliteModel):
        return 0
    main = ((at, operator) for subgraph, at, operator in model.operators() if not subgraph)
    kinds = (operator_kind(model.model, operator) for at, operator in main if Site(0, at) not in model.holders)
    return sum(on_cpu for on_cpu, _ in groupby(kind != NPU_OPERATOR for kind in kinds if kind != "CALL_ONCE"))


def cpu_cycles(model: Container) -> int:
    """Adds up all that can be estimated."""
    return sum(filter(None, operator_cycles(model))) + HAND_OVER_CYCLES * hand_overs(model)


def _rate(table: dict[str, Any], kind: str) -> float | None:
    return next((rate for kinds, rate in table.items() if kind in kinds.split()), None)


def _cycles(kind: str, operator: Any, tensors: list[Any]) -> int | None:
    if not hasattr(schema.BuiltinOperator, kind) or kind in ("IF", "WHILE"):
        return None
    inputs, outputs = ([tensors[t] for t in indices(side) if t >= 0] for side in (operator.inputs, operator.outputs))
    if kind in _IDLE or not inputs:
        return 0
    if kind in _COPYING.split():
        return _in_cycles(_COPY_INSTRUCTIONS * sum(map(tensor_bytes, outputs or inputs)))
    is_float = any(each.type == schema.TensorType.FLOAT32 for each in outputs)
    if macs := _macs(kind, operator, inputs, outputs):
        return _CALL_CYCLES + round(macs / (_PLAIN_MACS_PER_CYCLE if is_float else _rate(_MACS_PER_CYCLE, kind) or 1))
    rate = _rate(_INSTRUCTIONS, kind) or (None if is_float else _rate(_INTEGER_INSTRUCTIONS, kind))
    return _in_cycles((rate or _OTHER_INSTRUCTIONS) * max(map(_elements, inputs + outputs)))


def _in_cycles(instructions: float) -> int:
    return _CALL_CYCLES + round(_CYCLES_PER_INSTRUCTION * instructions)


def _elements(tensor: Any) -> int:
    return math.prod(indices(tensor.shape))


def _macs(kind: str, operator: Any, inputs: list[Any], outputs: list[Any]) -> int:
    """Returns 0 for an operator that forms no products."""
    if len(inputs) < 2 or not outputs or not (shape := indices(inputs[1].shape)) or not indices(outputs[0].shape):
        return 0
    weights, pixels = _elements(inputs[1]), _elements(outputs[0]) // max(indices(outputs[0].shape)[-1], 1)
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF"):
        return weights * pixels
    if kind == _LSTM:
        return sum(map(_elements, inputs[_LSTM_WEIGHTS])) * pixels
    if kind == "TRANSPOSE_CONV" and len(inputs) > 2:
        return weights * _elements(inputs[2]) // max(shape[-1], 1)
    if kind == "BATCH_MATMUL" and len(shape) > 1:
        return _elements(outputs[0]) * shape[-1 if getattr(operator.builtinOptions, "adjY", False) else -2]
    return 0
