"""What Ethos-U85 can do, but no model that Vela lowers has confirmed. The simulator refuses it, and never guesses."""

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.chains import members
from npu_encode.npu.stream import Stream

_MODES = (ops.BinaryMode.LSR, ops.PoolingMode.ARGMAX_Y, ops.ResizeMode.REPLICATE)
_ROUNDINGS = (ops.Rounding.TRUNCATE, ops.Rounding.ASYMMETRIC)


def refuse_unconfirmed(name: str, stream: Stream) -> None:
    for word, step in zip(stream.positions, stream.steps, strict=True):
        for kernel in members(step) if isinstance(step, ops.Kernel) and step.engine else ():
            if feature := _unconfirmed_feature(kernel):
                raise InputError(
                    f"{name}, word {word}: the simulator cannot run {feature} on {stream.accelerator.name}, since no"
                    " reference confirms what the NPU computes",
                    "run it with --backend fvp",
                )


def _unconfirmed_feature(kernel: ops.Kernel) -> str | None:
    assert kernel.engine
    start, mode = kernel.engine.start, getattr(kernel, "mode", None)
    if any(mode is each for each in _MODES):
        return ops.kind_name(kernel)
    if kernel.upscale:
        return f"upscaling by {kernel.upscale.name}"
    if kernel.rounding in _ROUNDINGS:
        return f"the rounding {kernel.rounding.name}"
    if kernel.table and (kernel.clip_range, kernel.ofm.dtype) == (ops.ClipRange.INT8, "int16"):
        return "a table from int8 to int16"
    if start and not isinstance(kernel, ops.WeightedKernel) and mode is not ops.PoolingMode.PASS:
        return f"{ops.kind_name(kernel)} whose sums start from {start.name}"
    return None
