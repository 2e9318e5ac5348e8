"""Turns what the builder is told about a layer into weights, scale records and an activation."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from npu_encode.codec.scales import pack_records
from npu_encode.errors import InputError
from npu_encode.layers.handwritten.scales import integer_scale
from npu_encode.npu import operations as ops
from npu_encode.tir.views import Tensor

# A name, the least and the greatest stored value, or a lookup table.
ActivationChoice = Literal["RELU", "RELU6", "TANH", "SIGMOID"] | tuple[int, int] | np.ndarray | None


def ohwi_weights(weights: ArrayLike, channels: int, depth: int) -> np.ndarray:
    values = np.array(weights)
    if values.dtype.kind not in "iu":
        raise InputError(f"the weights are {values.dtype}", "quantise them to integers")
    shaped = values[:, None, None, :] if values.ndim == 2 else values
    if shaped.ndim != 4 or shaped.shape[::3] != (channels, depth) or not shaped.size:
        raise InputError(f"the weights have shape {values.shape}, but this call needs ({channels}, H, W, {depth})")
    return np.ascontiguousarray(shaped, shaped.dtype.newbyteorder("="))


def scale_records(ifm: Tensor, result_scale: float, scale: ArrayLike, bias: ArrayLike, channels: int) -> np.ndarray:
    scales, biases = np.ravel(scale), np.ravel(bias)
    if scales.size not in (1, channels) or scales.dtype.kind not in "iuf":
        raise InputError(f"weight_scale must be one number, or one for each of the {channels} output channels")
    if biases.size not in (1, channels) or biases.dtype.kind not in "iu":
        raise InputError(f"bias must be one integer, or one for each of the {channels} output channels")
    factors = ifm.scale * np.broadcast_to(scales.astype(np.float32), channels).astype(np.float64) / result_scale
    multipliers, shifts = np.array([integer_scale(float(factor)) for factor in factors]).T
    if ifm.dtype == "int16":  # TFLite and Vela keep 16 bits of the multiplier beside 64-bit sums
        multipliers, shifts = np.minimum(multipliers + 0x8000 >> 16, 0x7FFF), shifts - 16
    return pack_records(np.broadcast_to(biases, channels), multipliers, shifts)


def activation_of(choice: ActivationChoice, ofm: Tensor) -> ops.Activation:
    low, high = ops.FULL_CLAMP[ofm.dtype]
    if choice is None:
        return ops.Activation(ops.Function.CLIP, low, high)
    if ofm.dtype == "int32":
        raise InputError("an int32 output has no activation", "use a binary MIN or MAX")
    if isinstance(choice, np.ndarray):
        shape, dtypes = ((256,), [ofm.dtype]) if high - low == 255 else ((512,), ["uint32", "int32"])
        if choice.shape != shape or choice.dtype not in dtypes:
            raise InputError(f"a table for {ofm.dtype} is {dtypes[0]} {shape}, not {choice.dtype} {choice.shape}")
        return ops.Activation(ops.Function.LUT, low, high)
    match choice:
        case "TANH" | "SIGMOID":
            if (ofm.dtype, ofm.scale, ofm.zero_point) != ("int16", 2**-15, 0):
                raise InputError(f"the built-in {choice} gives int16 of scale 2**-15", "for other outputs give a table")
            return ops.Activation(ops.Function[choice], low, high)
        case "RELU":
            return ops.Activation(ops.Function.CLIP, ofm.zero_point, high)
        case "RELU6":
            six = ofm.zero_point + math.floor(np.float32(6) / np.float32(ofm.scale) + 0.5)
            return ops.Activation(ops.Function.CLIP, ofm.zero_point, min(six, high))
        case (int() | np.integer() as least, int() | np.integer() as most) if low <= least <= most <= high:
            return ops.Activation(ops.Function.CLIP, int(least), int(most))
    raise InputError(
        f"activation must be RELU, RELU6, TANH, SIGMOID, a table, or two bounds within {low}..{high}, not {choice!r}"
    )
