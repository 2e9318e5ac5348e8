"""ExecuTorch's small CPU operators. Each is exact, so no maths library can change its result.

A function takes an instruction's operands in their order. Its result is then reshaped, or else broadcast, and cast to
the tensor that receives it, so copies, views and casts have nothing to do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Operator = Callable[..., Any]
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}
_DEFAULT_TYPES = np.bool_, np.int64, np.float32  # by category


def quantise(x: np.ndarray, scale: float, zero_point: int, low: int, high: int, *_: Any) -> np.ndarray:
    """Unlike TFLite, it multiplies by the inverse, and rounds ties to even."""
    steps = np.rint(x.astype(np.float32) * (np.float32(1) / np.float32(scale)))
    return np.clip(np.nan_to_num(steps) + zero_point, low, high)


def dequantise(x: np.ndarray, scale: float, zero_point: int, *_: Any) -> np.ndarray:
    return (x.astype(np.int64) - zero_point).astype(np.float32) * np.float32(scale)


def _promoted(*operands: Any) -> list[np.ndarray]:
    """PyTorch takes the highest category, and in it the type of the tensors that have axes, or else of any tensor."""
    arrays = [np.asarray(each) for each in operands]
    category = max(_CATEGORIES[each.dtype.kind] for each in arrays)
    tensors = [each for each in operands if isinstance(each, np.ndarray) and _CATEGORIES[each.dtype.kind] == category]
    deciding = [each.dtype for each in tensors if each.ndim] or [each.dtype for each in tensors]
    return [each.astype(np.result_type(*deciding or [_DEFAULT_TYPES[category]])) for each in arrays]


def _elementwise(function: Operator) -> Operator:
    return lambda *operands: function(*_promoted(*operands))


def _scaled_sum(function: Operator) -> Operator:
    def operator(a: Any, b: Any, alpha: Any) -> Any:
        a, b = _promoted(a, b)
        return function(a, b * np.asarray(alpha).astype(b.dtype))

    return operator


def _divide(a: Any, b: Any, rounding: str | None = None) -> np.ndarray:
    a, b = _promoted(a, b)
    if rounding is None:
        return np.divide(*_promoted(a, b, 1.0)[:2])
    if rounding == "floor":
        return np.floor_divide(a, b)
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _clamp(x: np.ndarray, low: Any, high: Any) -> np.ndarray:
    raised = x if low is None else np.maximum(*_promoted(x, low))
    return raised if high is None else np.minimum(*_promoted(raised, high))


def _reduction(function: Operator) -> Operator:
    return lambda x, axes=None, *_: function(x, axis=(tuple(axes) or None) if isinstance(axes, list) else axes)


def _along(axis: int, x: np.ndarray, key: Any) -> tuple[Any, ...]:
    return *[slice(None)] * range(x.ndim)[axis], key


def _slice(x: np.ndarray, axis: int, start: int | None, end: int | None, step: int) -> np.ndarray:
    return x[_along(axis, x, slice(start, end, step))]


def _scattered(x: np.ndarray, key: Any, values: np.ndarray, accumulates: bool = False) -> np.ndarray:
    result = x.copy()
    if accumulates:
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result


def _key(indices: Sequence[np.ndarray | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _pad(x: np.ndarray, widths: list[int], value: Any) -> np.ndarray:
    """The widths start at the last axis, and a negative one cuts."""
    pairs = np.array(widths + [0] * (2 * x.ndim - len(widths))).reshape(-1, 2)[::-1]
    padded = np.pad(x, pairs.clip(0), constant_values=value)
    cuts = zip((-pairs).clip(0), padded.shape, strict=True)
    return padded[tuple(slice(before, length - after) for (before, after), length in cuts)]


def _gather(x: np.ndarray, axis: int, index: np.ndarray, *_: Any) -> np.ndarray:
    key = list(np.indices(index.shape, sparse=True))
    key[axis] = index
    return x[tuple(key)]


def _unchanged(x: Any, *_: Any) -> Any:
    return x


_COPIES = (
    *("aten::clone", "aten::alias_copy", "aten::detach_copy", "aten::lift_fresh_copy", "aten::_to_copy"),
    *("aten::view_copy", "aten::squeeze_copy", "aten::unsqueeze_copy", "aten::expand_copy", "executorch_prim::et_view"),
    *("dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order"),
)
# Each value of their result is one of their first operand's.
MOVES: dict[str, Operator] = {
    **dict.fromkeys(_COPIES, _unchanged),
    **dict.fromkeys(("aten::permute_copy", "cortex_m::transpose"), np.transpose),
    "aten::transpose_copy": np.swapaxes,
    "aten::t_copy": np.transpose,
    "aten::flip": np.flip,
    "aten::repeat": np.tile,
    "aten::slice_copy": _slice,
    "aten::select_copy": lambda x, axis, index: x.take(index, axis),
    "aten::index_select": lambda x, axis, index: x.take(index, axis),
    "aten::embedding": lambda table, index, *_: table[index],
    "aten::index": lambda x, indices: x[_key(indices)],
    "aten::gather": _gather,
    "aten::split_with_sizes_copy": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
}
_ELEMENTWISE: dict[str, Operator] = {
    "mul": np.multiply,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "neg": np.negative,
    "round": np.rint,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    **{name: getattr(np, name) for name in ("abs", "minimum", "maximum", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")},
}
OPERATORS: dict[str, Operator] = {
    **MOVES,
    **{f"{family}::quantize_per_tensor": quantise for family in ("quantized_decomposed", "cortex_m")},
    **{f"{family}::dequantize_per_tensor": dequantise for family in ("quantized_decomposed", "cortex_m")},
    **dict.fromkeys(("aten::copy_", "aten::copy", "aten::full", "aten::full_like"), lambda _, value, *__: value),
    "aten::scalar_tensor": _unchanged,
    "aten::cat": lambda parts, axis: np.concatenate([each for each in parts if each.size], axis),
    "aten::constant_pad_nd": _pad,
    "aten::slice_scatter": lambda x, part, axis, *bounds: _scattered(x, _along(axis, x, slice(*bounds)), part),
    **dict.fromkeys(("aten::index_put", "aten::index_put_"), lambda x, at, *rest: _scattered(x, _key(at), *rest)),
    "aten::add": _scaled_sum(np.add),
    "aten::sub": _scaled_sum(np.subtract),
    "aten::div": _divide,
    **{f"aten::{name}": _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "aten::relu": lambda x: _clamp(x, 0, None),
    **dict.fromkeys(("aten::clamp", "aten::hardtanh"), _clamp),
    "aten::where": lambda condition, a, b: np.where(condition, *_promoted(a, b)),
    **{f"aten::{name}": _reduction(getattr(np, name)) for name in ("amax", "amin", "argmax", "argmin", "any")},
}
