"""Runs reference kernels in a process of their own, since an odd operator can make them corrupt the heap."""

import importlib
from collections.abc import Callable, Sequence

import numpy as np

from npu_encode.errors import InputError
from npu_encode.workers import in_worker

_Packed = tuple[str, tuple[int, ...], bytes]  # an array's type, shape and content


class KernelError(InputError):
    """A reference refused an operator, or crashed on it."""


def run_isolated(
    function: Callable[..., Sequence[np.ndarray]], model: bytes, inputs: Sequence[np.ndarray], *settings: object
) -> list[np.ndarray]:
    """Has a worker call a module's function with these arguments. `settings` are plain numbers and lists."""
    packed = [_packed(each) for each in inputs]
    answer = in_worker(_outputs_or_refusal, function.__module__, function.__name__, model, packed, settings)
    if not isinstance(answer, list):
        raise KernelError(answer or "its kernel crashed")
    return [_unpacked(each) for each in answer]


def _outputs_or_refusal(
    module: str, name: str, model: bytes, inputs: list[_Packed], settings: Sequence[object]
) -> list[_Packed] | str:
    try:
        function = getattr(importlib.import_module(module), name)
        return [_packed(each) for each in function(model, [_unpacked(each) for each in inputs], *settings)]
    except (RuntimeError, ValueError, MemoryError, ImportError) as error:
        return " ".join(str(error).split())[:200] or type(error).__name__


def _packed(array: np.ndarray) -> _Packed:
    if array.dtype.hasobject:
        raise ValueError("a tensor holds no numbers")
    return array.dtype.str, array.shape, array.tobytes()


def _unpacked(packed: _Packed) -> np.ndarray:
    dtype, shape, content = packed
    return np.frombuffer(bytearray(content), dtype).reshape(shape)
