"""The rules of a valid operation on Ethos-U55 and Ethos-U65. Each error starts with the operand that breaks one."""

from typing import Any

from npu_encode import limits
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.checks import (
    SIXTEEN_BITS,
    SIZE,
    Bounds,
    check_bounds,
    check_feature_map,
    check_shape_and_activation,
    refuse,
    within,
)
from npu_encode.npu.loops import iteration
from npu_encode.npu.program import feature_maps, streams

_MULTIPLIER = (0, 2**32 - 1)
_SHIFT = (0, 63)
_BANK = (0, 48)
# The bounds of each field of a compound operand, in its order.
_RANGES: dict[str, tuple[tuple[int, int], ...]] = {
    "window": (SIZE, SIZE, (1, 4), (1, 4), (1, 2), (1, 2)),
    "padding": ((0, 127), (0, 127), (0, 128), (0, 128)),
    "block": ((1, 32), (1, 64), (1, 128)),
    "activation": ((0, 16), SIXTEEN_BITS, SIXTEEN_BITS),
    "shram": (_BANK, _BANK, (0, 2)),
    "ofm_scale": (_MULTIPLIER, _SHIFT),
    "operand_scales": ((0, 2), _MULTIPLIER, _SHIFT, _MULTIPLIER),
    "rows": ((1, 65535), (1, 2**31 - 1)),
    "planes": ((1, 65535), (1, 2**31 - 1)),
}
_SCALAR_RANGES = {
    "length": (1, 2**31 - 1),
    "table_slot": (0, 7),
    "block_dependency": (0, 3),
    "scalar": SIXTEEN_BITS,
    "ifm2_start": _BANK,
    "unit_broadcast": (0, 7),
    "weight_zero_point": (-255, 255),
}
_BOUNDS = Bounds(_RANGES, _SCALAR_RANGES)


def check_operation(operation: ops.Operation, accelerator: Accelerator) -> int:
    """Ranges, shapes and bounds: the rules that hold both before and after constants are encoded.

    Returns how many bytes the operation touches.
    """
    if lacking := _lacking(operation):
        refuse(lacking, 'only Ethos-U85 has this, in a call with the keyword "engine"')
    _BOUNDS.check(operation)
    if isinstance(operation, ops.Copy):
        _check_copy(operation, accelerator)
    elif isinstance(operation, ops.Kernel):
        _check_kernel(operation, accelerator)
    return check_bounds(operation)


def _lacking(operation: Any) -> str | None:
    """Names what the operation has that this family has not."""
    if type(operation) in (ops.IndexedCopy, ops.MatrixProduct, ops.Resize):
        return ops.kind_name(operation)
    if not isinstance(operation, ops.Kernel):
        return None
    if operation.engine or operation.chain or operation.routing is not ops.DIRECT:
        return "engine" if operation.engine else "routing"
    if max(operation.rounding, operation.ifm_rounding) > ops.Rounding.NATURAL:
        return "rounding"
    if isinstance(operation, ops.Elementwise):
        if operation.ifm_scale or operation.ifm2_scale or operation.ifm_scalar is not None:
            return "ifm_scale"
        return "mode" if getattr(operation, "mode", 0) > ops.BinaryMode.SHL else None
    if isinstance(operation, ops.Pooling) and operation.mode > ops.PoolingMode.SUM:
        return "mode"
    return "ifm2" if getattr(operation, "ifm2", None) else None


def _check_copy(copy: ops.Copy, accelerator: Accelerator) -> None:
    if copy.rows and accelerator.product == "U55":
        refuse("rows", f"{accelerator.name} has no strided copies")
    if copy.planes and not copy.rows:
        refuse("planes", "a copy with planes needs rows too")
    if copy.rows and copy.rows.stride_bytes < copy.length:
        refuse("rows", "the stride is less than the length, so the rows overlap")
    if copy.rows and copy.planes and copy.planes.stride_bytes < copy.length * copy.rows.times:
        refuse("planes", "the stride is less than the rows need")


def _check_kernel(kernel: ops.Kernel, accelerator: Accelerator) -> None:
    for name, feature_map in feature_maps(kernel).items():
        if feature_map.dtype in ("uint32", "int64"):
            refuse(name, f"{accelerator.name} has no {feature_map.dtype}")
        check_feature_map(name, feature_map)
        if kernel.loop:
            check_feature_map(name, getattr(iteration(kernel, 1), name))
    check_shape_and_activation(kernel)
    if kernel.block and kernel.block.depth % accelerator.micro_block[2]:
        refuse("block", f"the depth {kernel.block.depth} is no multiple of {accelerator.micro_block[2]}")
    if isinstance(kernel, ops.Binary):
        _check_second_operand(kernel)
    if isinstance(kernel, ops.WindowKernel):
        _check_streams(kernel, accelerator)


def _check_second_operand(kernel: ops.Binary) -> None:
    within("ifm2 zero_point", kernel.ifm2.zero_point, SIXTEEN_BITS)
    if any(length not in (1, full) for length, full in zip(kernel.ifm2.shape, kernel.ofm.shape, strict=True)):
        refuse("ifm2", f"its shape {kernel.ifm2.shape} does not broadcast to {kernel.ofm.shape}")
    if kernel.scalar is not None and any(kernel.ifm2.tiles):
        refuse("ifm2", "it has an address, although a scalar stands in for it")


def _check_streams(kernel: ops.WindowKernel, accelerator: Accelerator) -> None:
    if isinstance(kernel, ops.WeightedKernel):
        if kernel.ifm.element_bytes > 2:
            refuse("ifm", "a convolution takes 8-bit or 16-bit input")
        per_channel = (
            kernel.window.width * kernel.window.height * (kernel.ifm.depth if type(kernel) is ops.Convolution else 1)
        )
        limits.WEIGHTS.check(per_channel * kernel.ofm.depth)
        if not kernel.weights or not kernel.scales:
            refuse("scales" if kernel.weights else "weights", "a convolution cannot do without")
    elif kernel.scales:
        assert isinstance(kernel, ops.Pooling)
        if kernel.ofm_scale or kernel.mode is ops.PoolingMode.MAX or any(kernel.padding):
            refuse("scales", "only an unpadded AVG or SUM without ofm_scale reads scale records")
    for name, span in streams(kernel).items():
        within(f"{name} length", span.length, (1, 2**20 - 1 if name.startswith("scales") else 2**31 - 1))
        if name.endswith("1") and accelerator.cores == 1:
            refuse(name, f"{accelerator.name} has no second core")
