"""The function attributes of the dialect. Those about parameters are keyed by the parameter's index, as text."""

from collections.abc import Mapping

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from npu_encode.errors import BoundsError, CallError, CheckError, InputError

ACCELERATOR = "ethosu.accelerator"
CONSTANTS = "ethosu.constants"
REGIONS = "ethosu.regions"
LIVE_OUT = "ethosu.live_out"
POOL = "ethosu.pool"
STORED_BYTES = "ethosu.stored_bytes"
ANY_FORM = "ethosu.any_form"
RUN = "ethosu.run"  # on a loop that stands for a run of calls
TABLE_SCOPE = "local"

# Without this, TVM turns each into a RuntimeError on its way out of a pass.
for _error in (InputError, BoundsError, CallError, CheckError, KeyboardInterrupt):
    tvm_ffi.register_error(_error)


def by_parameter(function: tirx.PrimFunc, attribute: str) -> dict[int, object]:
    entries = function.attrs.get(attribute, {})
    if not isinstance(entries, Mapping):
        raise InputError(f"the attribute {attribute} must map parameter indices to values")
    for key in entries:
        if not str(key).isdecimal() or int(key) >= len(function.params):
            raise InputError(
                f"{attribute} names parameter {key!r}, but the indices run from 0 to {len(function.params) - 1}"
            )
    return {int(key): value for key, value in entries.items()}


def attach_constants(function: tirx.PrimFunc, constants: Mapping[int, np.ndarray]) -> tirx.PrimFunc:
    tensors = {str(index): tensor for index, tensor in by_parameter(function, CONSTANTS).items()}
    for index, array in constants.items():
        values = np.ascontiguousarray(array.numpy() if hasattr(array, "numpy") else array)
        if values.dtype.kind not in "iuf" or not values.dtype.isnative or not values.size:
            raise InputError(f"the constant of parameter {index!r} must be a NumPy array of numbers that is not empty")
        tensors[str(index)] = tvm.runtime.tensor(values)
    return function.with_attr(CONSTANTS, tensors)


def detach_constants(function: tirx.PrimFunc) -> tuple[tirx.PrimFunc, dict[int, np.ndarray]]:
    tensors = sorted(by_parameter(function, CONSTANTS).items())
    return function.without_attr(CONSTANTS), {index: tensor.numpy() for index, tensor in tensors}  # type: ignore[attr-defined]
