"""TFLite's rules for scaling sums and clamping results."""

from typing import Any

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.schema import tensor_info
from npu_encode.npu.operations import Rounding
from npu_encode.npu.scaling import rescale
from npu_encode.sim.arithmetic import quantise_multiplier

# The real bounds of each activation, in the order of the schema's codes.
ACTIVATIONS = {"NONE": (None, None), "RELU": (0.0, None), "RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0)}


def sum_factors(x: TensorInfo, scales: Any, y: TensorInfo, is_dense: bool) -> np.ndarray:
    """Returns the real factor from a layer's sums to its output, for each scale of its weights.

    TFLite multiplies in single precision for uint8, and for a fully connected layer with one scale; else in double.
    """
    scales = np.asarray(scales, np.float32)
    if len(scales) == 1 and (is_dense or x.dtype == np.uint8):
        return (np.float32(x.scale) * scales).astype(np.float64) / y.scale
    return x.scale * scales.astype(np.float64) / y.scale


def fused_activation(operator: Any) -> str | None:
    code = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
    return list(ACTIVATIONS)[code] if 0 <= code < len(ACTIVATIONS) else None


def is_quantised(tensor: Any) -> bool:
    info = tensor_info(tensor)
    return info.dtype.name in ("int8", "uint8", "int16") and info.scale > 0 and not tensor.sparsity


def multipliers_of(factors: Any, is_wide: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the multiplier and the right shift for each real factor. With 64-bit sums TFLite keeps only 16 bits."""
    multipliers, shifts = np.array(quantise_multiplier(np.ravel(factors)))
    if is_wide:
        return np.minimum(multipliers + 0x8000 >> 16, 0x7FFF), np.maximum(shifts - 16, 0)
    return multipliers, np.maximum(shifts, 0)


def scaled(sums: np.ndarray, factors: Any, is_wide: bool = False) -> np.ndarray:
    """Times one real factor, or one for each channel."""
    return rescale(sums, *multipliers_of(factors, is_wide), Rounding.NATURAL if is_wide else Rounding.TFL)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product of integers. Doubles reach BLAS, and hold every sum of 16-bit products exactly."""
    return (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)


def bounds(info: TensorInfo, activation: str = "NONE") -> tuple[int, int]:
    """Returns the lowest and the highest value that both the activation and the type allow."""

    def quantised(bound: float) -> float:
        steps = float(np.float32(bound) / np.float32(info.scale))
        return info.zero_point + np.copysign(np.floor(abs(steps) + 0.5), steps)

    limits, (low, high) = np.iinfo(info.dtype), ACTIVATIONS[activation]
    lowest = limits.min if low is None else int(max(limits.min, quantised(low)))
    return lowest, limits.max if high is None else int(min(limits.max, quantised(high)))


def finished(values: np.ndarray, info: TensorInfo, activation: str = "NONE") -> np.ndarray:
    """Adds the zero point, and clamps to the activation's range and the type's."""
    return np.clip(values + info.zero_point, *bounds(info, activation)).astype(info.dtype)
