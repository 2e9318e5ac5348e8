"""Translates a call from the dialect's convention, which is Ethos-U55's, into the form that Vela gives Ethos-U85."""

from dataclasses import replace
from typing import Any

from npu_encode.npu import operations as ops

_UNSCALED, _PLAIN = ops.Scale(1, 0), ops.InputScale(1, 0, 0, ops.Rounding.TFL)
_HALF = 1 << 30  # the multiplier that stands for one half


def from_convention(kernel: ops.Kernel) -> ops.Kernel:
    """The result computes the same. The kernel must have its integer scales."""
    height, width, depth = ops.needed_ifm_shape(kernel)
    kernel = replace(kernel, ifm=kernel.ifm._replace(height=height, width=width, depth=depth))
    if kernel.ofm.dtype == "int32" and kernel.clip_range is ops.ClipRange.OFM and not kernel.table:
        kernel = replace(kernel, ofm=kernel.ofm._replace(zero_point=0), routing=ops.Routing(is_clamped=0))
    if isinstance(kernel, ops.Pooling):
        return _pooling(kernel)
    if isinstance(kernel, ops.Unary):
        return _unary(kernel)
    return _binary(kernel) if isinstance(kernel, ops.Binary) else kernel


def _pooling(kernel: ops.Pooling) -> ops.Pooling:
    """An average here divides by itself. Without padding, the convention has the divisor in the scale."""
    if kernel.mode is ops.PoolingMode.AVG and not any(kernel.padding):
        kernel = replace(kernel, mode=ops.PoolingMode.WINDOW_SUM)
    return kernel if kernel.scales else replace(kernel, ofm_scale=_in_31_bits(kernel.ofm_scale or _UNSCALED))


def _unary(kernel: ops.Unary) -> ops.Unary:
    scale = _output_scale(kernel)
    if kernel.mode is not ops.UnaryMode.LRELU:
        return replace(kernel, ofm_scale=scale, ifm_scale=_PLAIN)
    positive, negative = ops.InputScale(_HALF, 30, 0, kernel.rounding), ops.InputScale(*scale, 0, kernel.rounding)
    return replace(kernel, ofm_scale=_UNSCALED, ifm_scale=positive, ifm2_scale=negative)


def _binary(kernel: ops.Binary) -> ops.Binary:
    """Either operand can be broadcast here, so they are never reversed."""
    first, second = _input_scales(kernel)
    changes: dict[str, Any] = {"ifm_scale": first, "ifm2_scale": second, "ofm_scale": _output_scale(kernel)}
    if kernel.reversed_operands:
        changes |= {"ifm": kernel.ifm2, "ifm2": kernel.ifm, "ifm_scalar": kernel.scalar, "scalar": None}
    unset: dict[str, Any] = {
        "operand_scales": None,
        "reversed_operands": False,
        "unit_broadcast": 0,
        "ifm2_start": None,
    }
    return replace(kernel, ifm_rounding=ops.Rounding.TFL, **unset, **changes)


def _input_scales(kernel: ops.Binary) -> tuple[ops.InputScale, ops.InputScale]:
    if not kernel.operand_scales or kernel.ifm.element_bytes == 4:
        return _PLAIN, _PLAIN
    operand, multiplier, shift, b_multiplier = kernel.operand_scales
    if operand is ops.ScaledOperand.BOTH:
        return _PLAIN._replace(multiplier=multiplier & 0xFFFF), _PLAIN._replace(multiplier=b_multiplier & 0xFFFF)
    headroom = 20 if kernel.ifm.element_bytes == 1 else 15
    finer = ops.InputScale(*_in_31_bits(ops.Scale(multiplier, shift)), headroom, kernel.ifm_rounding)
    halved = ops.InputScale(_HALF, 31 - headroom, headroom, ops.Rounding.TFL)
    return (finer, halved) if operand is ops.ScaledOperand.A else (halved, finer)


def _output_scale(kernel: ops.Unary | ops.Binary) -> ops.Scale:
    if not kernel.is_scaled or not kernel.ofm_scale:
        return _UNSCALED
    is_wide = 4 in (kernel.ifm.element_bytes, kernel.ofm.element_bytes)  # the convention then only shifts
    return ops.Scale(1, kernel.ofm_scale.shift) if is_wide else _in_31_bits(kernel.ofm_scale)


def _in_31_bits(scale: ops.Scale) -> ops.Scale:
    """It rounds up, since the reciprocal of an average's area must not be less than the true one."""
    return scale if scale.multiplier < 1 << 31 else ops.Scale((scale.multiplier + 1) // 2, scale.shift - 1)
