"""The TFLite schema: which fields point elsewhere, and the names of operators and types."""

import math
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from npu_encode.containers.flatbuffer import OPAQUE, TableType
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # LiteRT's notice about the future of Python 3.10
    from ai_edge_litert import schema_py_generated

schema: Any = schema_py_generated

IDENTIFIER = b"TFL3"
NPU_OPERATOR = "ethos-u"
OWN_INPUTS = 4  # an NPU operator's commands, constants, arena and fast scratch come before its real inputs
TENSOR_BUFFER_SLOT = 2

_QUANTIZATION = TableType(
    7, {0: ("min", 4), 1: ("max", 4), 2: ("scale", 4), 3: ("zero_point", 8), 5: ("details", OPAQUE)}
)
_DIMENSION = TableType(6, {3: ("segments", OPAQUE), 5: ("indices", OPAQUE)})
_SPARSITY = TableType(3, {0: ("order", 4), 1: ("block_map", 4), 2: ("dimensions", [_DIMENSION])})
_TENSOR = TableType(
    11,
    {0: ("shape", 4), 3: ("name", 1), 4: ("quantization", _QUANTIZATION), 6: ("sparsity", _SPARSITY)}
    | {7: ("shape_signature", 4), 9: ("variants", [TableType(3, {0: ("shape", 4)})])},
)
_OPERATOR = TableType(
    14,
    {1: ("inputs", 4), 2: ("outputs", 4), 4: ("options", OPAQUE), 5: ("custom_options", 1)}
    | {7: ("mutating_inputs", 1), 8: ("intermediates", 4), 12: ("options_2", OPAQUE)},
)
_SUBGRAPH = TableType(
    6, {0: ("tensors", [_TENSOR]), 1: ("inputs", 4), 2: ("outputs", 4), 3: ("operators", [_OPERATOR]), 4: ("name", 1)}
)
_NAMED = TableType(2, {0: ("name", 1)})
_SIGNATURE = TableType(5, {0: ("inputs", [_NAMED]), 1: ("outputs", [_NAMED]), 2: ("key", 1), 3: ("tag", 1)})
MODEL = TableType(
    10,
    {1: ("operator_codes", [TableType(4, {1: ("custom_code", 1)})]), 2: ("subgraphs", [_SUBGRAPH])}
    | {3: ("description", 1), 4: ("buffers", [TableType(3, {0: ("data", 1)})]), 5: ("metadata_buffer", 4)}
    | {6: ("metadata", [_NAMED]), 7: ("signatures", [_SIGNATURE]), 8: ("buffer_groups", [_NAMED])}
    | {9: ("external_buffers", [TableType(5, {4: ("packing", 1)})])},
)


def _names(constants: type) -> dict[int, str]:
    return {code: name for name, code in vars(constants).items() if name.isupper()}


_OPERATOR_NAMES = _names(schema.BuiltinOperator)
_TYPE_NAMES = _names(schema.TensorType)


def text(name: bytes | str | None) -> str:
    return name if isinstance(name, str) else (name or b"").decode(errors="replace")


def indices(vector: Any) -> list[int]:
    """Turns a vector into a list. An absent vector is empty."""
    return [] if vector is None else [int(item) for item in vector]


def operator_kind(model: Any, operator: Any) -> str:
    return code_kind(model.operatorCodes[operator.opcodeIndex])


def code_kind(code: Any) -> str:
    builtin = max(code.builtinCode, code.deprecatedBuiltinCode)
    if builtin == schema.BuiltinOperator.CUSTOM:
        return text(code.customCode)
    return _OPERATOR_NAMES.get(builtin, f"operator {builtin}")


def tensor_dtype(tensor: Any) -> np.dtype:
    name = _TYPE_NAMES.get(tensor.type, f"type {tensor.type}").lower()
    if name in ("resource", "variant", "string", "bfloat16") or name not in np.sctypeDict:
        raise InputError(f"tensor {text(tensor.name)!r} is of type {name}, which is not supported here")
    return np.dtype(name)


def tensor_bytes(tensor: Any) -> int:
    """Returns a tensor's size, or an upper bound if its type has no fixed size."""
    try:
        element_bytes = tensor_dtype(tensor).itemsize
    except InputError:
        element_bytes = 8
    return math.prod(indices(tensor.shape)) * element_bytes


def tensor_info(tensor: Any) -> TensorInfo:
    """Describes a tensor. If it has a scale for each channel, only the first is kept."""
    info = TensorInfo(text(tensor.name), tuple(indices(tensor.shape)), tensor_dtype(tensor))
    quantization = tensor.quantization
    if quantization is None or quantization.scale is None or not len(quantization.scale):
        return info
    return info._replace(scale=float(quantization.scale[0]), zero_point=[*indices(quantization.zeroPoint), 0][0])


def called_subgraphs(operator: Any) -> list[int]:
    options = [vars(each) for each in (operator.builtinOptions, getattr(operator, "builtinOptions2", None)) if each]
    return [int(value) for fields in options for name, value in fields.items() if name.endswith("SubgraphIndex")]


def comparable(item: Any) -> Hashable:
    """Turns an object of the schema, with all that it holds, into one that equals another with the same content."""
    if isinstance(item, np.ndarray):
        return item.tobytes()
    if isinstance(item, list):
        return tuple(map(comparable, item))
    if isinstance(item, float):
        return item.hex()  # NaN must equal itself
    return comparable(list(vars(item).values())) if hasattr(item, "__dict__") else item
