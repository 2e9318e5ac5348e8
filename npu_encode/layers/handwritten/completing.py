"""Completes kernels, so that each has all that its registers need."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from npu_encode.constants.defaults import with_blocks
from npu_encode.errors import InputError
from npu_encode.layers.handwritten.scales import with_scales
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, buffer_of, parts
from npu_encode.npu.block_dependency import block_dependency
from npu_encode.npu.blocks import fitted, has_block
from npu_encode.npu.chains import output_map
from npu_encode.npu.loops import iteration, unrolled
from npu_encode.npu.memory import Space
from npu_encode.npu.program import Program, blaming, input_maps
from npu_encode.proof.rules import layout_of

_LARGEST_PADDED_AVERAGE = 8


def complete_kernels(program: Program) -> Program:
    accelerator, operations = program.accelerator, list(program.operations)
    is_open = [isinstance(each, ops.Kernel) and not _is_complete(each) for each in operations]
    for index, kernel in _kernels(program).items():
        with blaming(program, index):
            if is_open[index]:
                _require_precedent(cropped := _cropped(kernel), accelerator)
                operations[index] = with_scales(cropped)
            if is_open[index] or isinstance(kernel, ops.WeightedKernel):
                _require_separate_output(_cropped(kernel))
    program = with_blocks(replace(program, operations=tuple(operations)))
    operations = list(program.operations)
    for index, kernel in _kernels(program).items():
        if is_open[index]:
            with blaming(program, index):
                operations[index] = fitted(kernel, accelerator)
                accelerator.family.check_operation(operations[index], accelerator)
    return replace(program, operations=tuple(operations))


def is_scheduled(program: Program) -> bool:
    """Whether it has its blocks and its addresses, as a lifted program has and a hand-written one has not."""
    kernels = (each for each in program.operations if isinstance(each, ops.Kernel))
    return all(map(has_block, kernels)) and all(
        buffer.region is not None or (buffer.space in (Space.CONSTANT, Space.TABLES) and not buffer.is_raw)
        for buffer in program.buffers()
    )


def _is_complete(kernel: ops.Kernel) -> bool:
    """As every lifted kernel is."""
    if not has_block(kernel) or not kernel.shram:
        return has_block(kernel)
    if isinstance(kernel, ops.Binary):
        if kernel.mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB) and not kernel.operand_scales:
            return False
        if kernel.scalar is None and kernel.ifm2_start is None:
            return False
    if isinstance(kernel, ops.Unary | ops.Binary):
        return bool(kernel.ofm_scale) or not kernel.is_scaled
    if isinstance(kernel, ops.Pooling):
        return bool(kernel.ofm_scale or kernel.scales or any(kernel.padding)) or kernel.mode is ops.PoolingMode.MAX
    return True


def _cropped(kernel: ops.Kernel) -> ops.Kernel:
    """A call may name a larger IFM than it reads, but the depth register must hold what is read."""
    height, width, depth = ops.needed_ifm_shape(kernel)
    return replace(kernel, ifm=kernel.ifm._replace(height=height, width=width, depth=depth))


def _require_precedent(kernel: ops.Kernel, accelerator: Accelerator) -> None:
    """The limits that Vela keeps, beyond those of the registers."""
    name = ops.kind_name(kernel)
    if isinstance(kernel, ops.Binary) and kernel.ifm.dtype != kernel.ifm2.dtype:
        raise InputError(f"ifm2: it is {kernel.ifm2.dtype}, but the IFM is {kernel.ifm.dtype}", "give both one type")
    if name in ("unary CLZ", "binary SHL", "binary SHR") and kernel.ifm.dtype != "int32":
        raise InputError(f"ifm: {name} takes int32, not {kernel.ifm.dtype}", "widen it first, by adding 0")
    if not isinstance(kernel, ops.Pooling):
        return
    window = kernel.window
    if window.dilation_x > 1 or window.dilation_y > 1:
        raise InputError("window: pooling has no dilation", "set it to 1")
    if kernel.mode is ops.PoolingMode.SUM:
        if (window.width, window.height, kernel.ofm.depth) != (1, 1, 1) or any(kernel.padding):
            raise InputError("SUM adds up channels", "give it an unpadded 1x1 window and an OFM of depth 1")
        if kernel.ifm.layout is not ops.Layout.NHWC and (kernel.ifm.dtype == "int32" or accelerator.cores > 1):
            raise InputError("ifm: SUM of int32, or on two cores, needs the layout NHWC")
    elif kernel.ifm.dtype == "int32":
        raise InputError(f"ifm: {name} takes 8-bit or 16-bit input", "use an elementwise call for int32")
    elif name.endswith("AVG") and any(kernel.padding) and max(window.width, window.height) > _LARGEST_PADDED_AVERAGE:
        raise InputError("window: a padded average is at most 8x8", "use a smaller one, or no padding")


def _require_separate_output(kernel: ops.Kernel) -> None:
    """The NPU writes one block while it reads the next, so only an element's own place is safe to overwrite."""
    is_pointwise = not isinstance(kernel, ops.WindowKernel) or (
        isinstance(kernel, ops.Pooling) and kernel.window == ops.Window()
    )
    touched = accesses(kernel)
    for name, feature_map in input_maps(kernel).items():
        if is_pointwise and _place(feature_map) == _place(kernel.ofm):
            continue
        for read, write in product((each for each in touched if each.operand == name), touched):
            is_near = write.writes and read.extent.overlaps(write.extent)
            if is_near and np.isin(read.box.byte_addresses(read.base), write.box.byte_addresses(write.base)).any():
                raise InputError(f"ofm: it overwrites the {name.upper()} while that is read", "write to other memory")


def without_stale_layouts(program: Program, original: Program) -> Program:
    """A SHRAM layout holds only for the block and the window that it was made for. Any other kernel gets a new one.

    Where there is no SHRAM, a block that `original` does not have is checked.
    """
    proven = {(_demand(kernel), kernel.shram) for kernel in _kernels(original).values()}
    inherited, layouts = {shram for _, shram in proven}, set(map(layout_of, _kernels(original).values()))
    operations = list(program.operations)
    for index, kernel in _kernels(program).items():
        if not kernel.shram and has_block(kernel) and layout_of(kernel) not in layouts:
            with blaming(program, index):
                operations[index] = fitted(kernel, program.accelerator)
        if kernel.shram and kernel.shram in inherited and (_demand(kernel), kernel.shram) not in proven:
            operations[index] = replace(kernel, shram=None)
    return replace(program, operations=tuple(operations))


def _demand(kernel: ops.Kernel) -> tuple[object, ...]:
    """What decides how much SHRAM a kernel needs."""
    reach = (kernel.window, kernel.traversal) if isinstance(kernel, ops.WindowKernel) else len(input_maps(kernel))
    return kernel.block, reach, kernel.upscale, kernel.ifm.element_bytes, kernel.table is not None


def without_stale_dependencies(program: Program, original: Program) -> Program:
    """BLOCKDEP holds for the pair of kernels that it was worked out for. Any other pair gets 0, unless it is safe."""
    proven = {_pairing(*pair) for pair in pairwise([None, *_kernels(original).values()])}
    if any(kernel.loop for kernel in _kernels(original).values()) and not any(
        k.loop for k in _kernels(program).values()
    ):
        proven = {_pairing(*pair) for pair in pairwise([None, *unrolled(_kernels(original).values())])}
    operations, previous = list(program.operations), None
    for index, kernel in _kernels(program).items():
        is_new = kernel.block_dependency and _pairing(previous, kernel) not in proven
        safe = previous and is_new and block_dependency(previous, kernel, program.accelerator, kernel.block_dependency)
        if is_new and safe != kernel.block_dependency:
            operations[index] = replace(kernel, block_dependency=0)
        previous = kernel
    return replace(program, operations=tuple(operations))


def _kernels(program: Program) -> dict[int, ops.Kernel]:
    return {index: each for index, each in enumerate(program.operations) if isinstance(each, ops.Kernel)}


def _pairing(previous: ops.Kernel | None, kernel: ops.Kernel | None) -> tuple[object, ...]:
    assert kernel is not None
    reach = (kernel.window, kernel.padding) if isinstance(kernel, ops.WindowKernel) else ()
    reads = [_place(feature_map) for feature_map in input_maps(kernel).values()]
    before = previous and (_place(output_map(iteration(previous, -1))), previous.block, previous.shram, previous.table)
    return before, *reads, *reach, kernel.ofm.shape, kernel.upscale, kernel.block, kernel.block_dependency


def _place(feature_map: ops.FeatureMap) -> tuple[object, ...]:
    """Where it lies in its region. Constants move freely, as no kernel writes them."""
    tiles = [tile and tile.buffer.values is None and (tile.buffer.region, tile.offset) for tile in feature_map.tiles]
    is_constant = buffer_of(feature_map).values is not None
    return (
        feature_map.dtype,
        feature_map.shape,
        is_constant or tuple((part.box, tiles[part.tile]) for part in parts(feature_map)),
    )
