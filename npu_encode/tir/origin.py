"""What a model has and its calls cannot say: the file around it, its parameters' scales, its weights' orders."""

from collections.abc import Mapping

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from npu_encode.errors import InputError

MODEL = "ethosu.model"
UNCHANGED = "ethosu.unchanged"
QUANTISATION = "ethosu.quantisation"
WEIGHT_ORDERS = "ethosu.weight_orders"


def as_module(module: object) -> tvm.IRModule:
    if isinstance(module, tirx.PrimFunc):
        return tvm.IRModule({"main": module})
    if not isinstance(module, tvm.IRModule):
        raise InputError(f"a {type(module).__name__} is no IRModule", "get one from npu_encode.load or Builder.module")
    return module


def only_function(module: tvm.IRModule, name: str) -> tvm.IRModule:
    return tvm.IRModule({name: module[name]})


def with_model(module: tvm.IRModule, data: bytes) -> tvm.IRModule:
    return module.with_attr(MODEL, tvm.runtime.tensor(np.frombuffer(data, np.uint8)))


def with_model_unchanged(module: tvm.IRModule) -> tvm.IRModule:
    """Marks a lifted module that no pass improved. As long as it stays as it is, it builds to its own file."""
    return module.with_attr(UNCHANGED, 1)


def is_equal(first: tvm.IRModule, second: tvm.IRModule) -> bool:
    return bool(tvm_ffi.structural_equal(first, second))


def model_of(module: tvm.IRModule) -> bytes | None:
    tensor = (module.attrs or {}).get(MODEL)
    if tensor is not None and not isinstance(tensor, tvm.runtime.Tensor):
        raise InputError(f"the attribute {MODEL} must hold a model's bytes", "leave it as npu_encode.load set it")
    return None if tensor is None else bytes(tensor.numpy())


def declared_quantisation(function: tirx.PrimFunc) -> dict[str, tuple[float, int]]:
    entries = function.attrs.get(QUANTISATION, {})
    try:
        plain = {str(name): [getattr(item, "value", item) for item in pair] for name, pair in entries.items()}
        return {name: (float(scale), int(zero_point)) for name, (scale, zero_point) in plain.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the attribute {QUANTISATION} must map parameter names to [scale, zero point]") from None


def with_quantisation(function: tirx.PrimFunc, pairs: Mapping[str, tuple[float, int]]) -> tirx.PrimFunc:
    return function.with_attr(QUANTISATION, {name: list(pair) for name, pair in pairs.items()})


def weight_orders(function: tirx.PrimFunc) -> dict[str, tuple[int, ...]]:
    try:
        return {str(key): tuple(map(int, row)) for key, row in function.attrs.get(WEIGHT_ORDERS, {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"the attribute {WEIGHT_ORDERS} is damaged", "leave it as it was written") from None
