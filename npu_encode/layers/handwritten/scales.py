"""Integer scales from the real scales of feature maps, in the forms that Vela emits."""

import math
from dataclasses import replace

import numpy as np

from npu_encode.errors import InputError
from npu_encode.layers.views import PLAIN_OPERANDS, UNSCALED
from npu_encode.npu import operations as ops
from npu_encode.sim.arithmetic import quantise_multiplier

_CURVE_STEP = 1 / 12288  # the unit in which the built-in tanh and sigmoid take their input
_CURVE_MULTIPLIER_BITS = 15


def integer_scale(factor: float) -> ops.Scale:
    if not 0 <= factor < 2**31 - 1:
        raise InputError(f"the scales give a factor of {factor:g}, but the NPU takes 0 to 2^31", "check them")
    return ops.Scale(*quantise_multiplier(factor))


def with_scales(kernel: ops.Kernel) -> ops.Kernel:
    """Keeps those that are given. Convolutions have theirs in scale records."""
    if kernel.activation.function in ops.CURVES and kernel.ofm.dtype != "int16":
        raise InputError(f"activation: the built-in {kernel.activation.function.name} is for int16", "use a LUT")
    if isinstance(kernel, ops.Pooling) and not kernel.ofm_scale and not kernel.scales:
        return _scaled_pooling(kernel)
    if isinstance(kernel, ops.Binary) and kernel.mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB):
        return _scaled_sum(kernel)
    if isinstance(kernel, ops.Unary | ops.Binary) and not kernel.ofm_scale:
        return replace(kernel, ofm_scale=_elementwise_scale(kernel))
    return kernel


def result_step(activation: ops.Activation, ofm_scale: float) -> float:
    """The real value of one step of what a kernel hands to its activation."""
    return _CURVE_STEP if activation.function in ops.CURVES else ofm_scale


def _step(kernel: ops.Kernel) -> float:
    return result_step(kernel.activation, kernel.ofm.scale)


def _factor(kernel: ops.Kernel, step: float) -> float:
    """From a value in units of `step` to the result. The convention writes "not quantised" as a scale of 0."""
    return step / _step(kernel) if step and _step(kernel) else 1.0


def _require_one_scale(kernel: ops.Kernel, *inputs: ops.FeatureMap) -> None:
    if any(not math.isclose(_factor(kernel, each.scale), 1, rel_tol=1e-6) for each in inputs):
        raise InputError(
            f"ofm: this {ops.kind_name(kernel)} cannot rescale",
            "give its feature maps one scale, and follow it with an identity",
        )


def _scaled_pooling(kernel: ops.Pooling) -> ops.Pooling:
    factor, area = _factor(kernel, kernel.ifm.scale), kernel.window.width * kernel.window.height
    divisor = area if kernel.mode is ops.PoolingMode.AVG else 1
    keeps_quantisation = factor == 1 and kernel.ifm.zero_point == kernel.ofm.zero_point
    if divisor > 1 and keeps_quantisation and kernel.rounding is not ops.Rounding.TRUNCATE:
        # TFLite averages the stored values, which decides the direction of ties.
        kernel = replace(kernel, ifm=kernel.ifm._replace(zero_point=0), ofm=kernel.ofm._replace(zero_point=0))
    if kernel.mode is ops.PoolingMode.MAX or any(kernel.padding):
        _require_one_scale(kernel, kernel.ifm)
        scale = UNSCALED  # the hardware divides a padded average itself
    elif kernel.activation.function in ops.CURVES:
        multiplier, shift = integer_scale(factor / divisor)
        dropped = min(31 - _CURVE_MULTIPLIER_BITS, shift)
        scale = ops.Scale(multiplier >> dropped, shift - dropped)
    elif factor != 1:
        scale = integer_scale(factor / divisor)
    elif divisor > 1:
        # Slightly more than the reciprocal, so that ties round away from zero.
        bits = (divisor - 1).bit_length()
        scale = ops.Scale((2**31 + 1 << bits) // divisor, 31 + bits)
    else:
        scale = UNSCALED
    return replace(kernel, ofm_scale=scale)


def _is_wide(kernel: ops.Kernel) -> bool:
    return 4 in (kernel.ifm.element_bytes, kernel.ofm.element_bytes)


def _output_scale(kernel: ops.Kernel, factor: float) -> ops.Scale:
    if not _is_wide(kernel):
        return integer_scale(factor)
    shift = -round(math.log2(factor)) if factor > 0 else -1
    if not 0 <= shift < 64 or not math.isclose(factor, 2.0**-shift, rel_tol=1e-6):
        raise InputError(
            f"ofm: with int32 the NPU can only divide by a power of two, but the scales give a factor of {factor:g}",
            "change the OFM's scale",
        )
    return ops.Scale(1, shift)


def _elementwise_scale(kernel: ops.Unary | ops.Binary) -> ops.Scale:
    if isinstance(kernel, ops.Unary):
        if kernel.mode is ops.UnaryMode.LRELU:
            raise InputError("LRELU needs its slope", 'add the keyword "ofm_scale" with a multiplier and a shift')
        return _output_scale(kernel, _factor(kernel, kernel.ifm.scale)) if kernel.is_scaled else UNSCALED
    if kernel.mode is ops.BinaryMode.MUL:
        # TFLite works this one out in single precision.
        product, step = np.float32(kernel.ifm.scale) * np.float32(kernel.ifm2.scale), np.float32(_step(kernel))
        return _output_scale(kernel, float(product / step) if product and step else 1.0)
    if kernel.mode in (ops.BinaryMode.MIN, ops.BinaryMode.MAX):
        _require_one_scale(kernel, kernel.ifm, kernel.ifm2)
    return UNSCALED


def _scaled_sum(kernel: ops.Binary) -> ops.Binary:
    a, b = (kernel.ifm.scale, kernel.ifm2.scale)[:: -1 if kernel.reversed_operands else 1]
    if kernel.ofm_scale or kernel.operand_scales or not (a and b and _step(kernel)):
        operands, scale = kernel.operand_scales or PLAIN_OPERANDS, kernel.ofm_scale or UNSCALED
    elif _is_wide(kernel):
        if a != b:
            raise InputError("ifm2: with int32 the NPU cannot rescale an operand", "give both inputs one scale")
        operands, scale = PLAIN_OPERANDS, _output_scale(kernel, _factor(kernel, a))
    else:
        # As in TFLite, both go up by some bits of headroom, and then to twice the larger scale.
        headroom = 20 if kernel.ifm.element_bytes == 1 else 15
        step = 2 * max(a, b) / 2**headroom
        scale = integer_scale(_factor(kernel, step))
        if a == b and kernel.ifm.element_bytes == 2:
            operands = ops.OperandScales(ops.ScaledOperand.BOTH, 1 << headroom - 1, 0, 1 << headroom - 1)
        else:
            finer = ops.ScaledOperand.A if a <= b else ops.ScaledOperand.B
            operands = ops.OperandScales(finer, *integer_scale(min(a, b) / step), 0)
    return replace(kernel, operand_scales=operands, ofm_scale=scale)
