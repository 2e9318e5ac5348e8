"""Kernels that Vela has written, and that Ethos-U85 is reported to compute wrongly."""

from dataclasses import replace

import numpy as np

from npu_encode.npu import operations as ops

_WIDE_MULTIPLIER_BITS = 16  # all that a scale record holds beside a 48-bit accumulator


def fault_of(kernel: ops.Kernel) -> str | None:
    """Vela 5.0's int16 sum over channels gives zeros on Arm's FVP (pytorch/executorch PR 19319).

    Later releases differ only in using the 32-bit accumulator. That the multiplier's width is the cause is inferred.
    """
    if not (isinstance(kernel, ops.Pooling) and kernel.mode is ops.PoolingMode.SUM and kernel.ofm_scale):
        return None
    bits = int(kernel.ofm_scale.multiplier).bit_length()
    if kernel.engine and kernel.engine.accumulator is ops.Accumulator.INT48 and bits > _WIDE_MULTIPLIER_BITS:
        return (
            f"it scales a 48-bit sum by a multiplier of {bits} bits, as Vela 5.0 does, which is reported to give zeros"
        )
    return None


def without_fault(kernel: ops.Kernel) -> ops.Kernel:
    """Takes the 32-bit accumulator, as Vela 5.1 does, if no input can overflow it. A block then needs less room."""
    if not fault_of(kernel):
        return kernel
    assert isinstance(kernel, ops.Pooling) and kernel.engine
    limits, terms = np.iinfo(kernel.ifm.dtype), kernel.ifm.depth * kernel.window.height * kernel.window.width
    low, high = (terms * (limit - kernel.ifm.zero_point) for limit in (limits.min, limits.max))
    is_whole = kernel.engine.start is ops.Start.ZERO and kernel.engine.has_output
    if not is_whole or low < -(2**31) or high >= 2**31:
        return kernel
    return replace(kernel, engine=kernel.engine._replace(accumulator=ops.Accumulator.INT32))
