"""Which blocks fit SHRAM, and how that is divided. The figures are those of Vela's allocator."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, input_area, rounded_up
from npu_encode.npu.memory import aligned

_LARGEST = ops.Block(32, 64, 128)
_BANK_BYTES, _OUTPUT_BANKS, _TABLE_BANKS = 1024, 2, 2
_BITS = {ops.Accumulator.FLOAT16: 16, ops.Accumulator.INT32: 32, ops.Accumulator.INT40: 40}
# Banks are allotted so many at a time: by the MACs of a core, and then by the bits of an element.
_INPUT_GRANULES = {
    32: {8: 2, 16: 2, 32: 4},
    64: {8: 2, 16: 2, 32: 4},
    128: {8: 4, 16: 4, 32: 8},
    256: {8: 8, 16: 8, 32: 16},
}
_ACCUMULATOR_GRANULES = {
    32: {16: 4, 32: 4, 40: 4},
    64: {16: 4, 32: 4, 40: 8},
    128: {16: 4, 32: 8, 40: 12},
    256: {16: 8, 32: 16, 40: 20},
}


class _Banks(NamedTuple):
    first_input_end: np.ndarray
    inputs_end: np.ndarray
    accumulator_start: np.ndarray


def micro_block(_kernel: ops.Kernel, accelerator: Accelerator) -> ops.Block:
    """Both cores together."""
    height, width, depth = accelerator.micro_block
    return ops.Block(height, width, depth * accelerator.cores)


def block_range(kernel: ops.Kernel, accelerator: Accelerator) -> tuple[ops.Block, ops.Block]:
    return micro_block(kernel, accelerator), _LARGEST


def blocks_fit(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    banks = _banks(kernel, blocks, accelerator)
    return blocks.keep_to(ops.Block(*accelerator.micro_block), _LARGEST) & (banks.inputs_end <= banks.accumulator_start)


def with_block(kernel: ops.Kernel, block: ops.Block, accelerator: Accelerator) -> ops.Kernel:
    first_end, _, start = (int(each[0]) for each in _banks(kernel, Blocks.of(block), accelerator))
    ifm_end = start if isinstance(kernel, ops.Elementwise) else first_end
    result = replace(kernel, block=block, shram=ops.Shram(ifm_end, start, _accumulator(kernel)))
    if isinstance(result, ops.Binary) and result.scalar is None:
        return replace(result, ifm2_start=first_end)
    return result


def with_defaults(kernel: ops.Kernel, _accelerator: Accelerator) -> ops.Kernel:
    if not isinstance(kernel, ops.WindowKernel) or kernel.traversal is not None:
        return kernel
    in_parts, in_depth = lanes_by_traversal(kernel)
    is_part_kernel = isinstance(kernel, ops.Convolution) and (kernel.ifm.depth <= 8 or in_parts < in_depth)
    return replace(kernel, traversal=ops.Traversal(int(is_part_kernel)))


def lanes_by_traversal(kernel: ops.WindowKernel) -> tuple[int, int]:
    """Counts the MAC lanes, busy or idle, that one output takes by parts of the window, and by depth."""
    depth, area, size = kernel.ifm.depth, kernel.window.width * kernel.window.height, min(kernel.ifm.element_bytes, 2)
    return aligned(depth, 8) * aligned(area, 4 // size), aligned(depth, 32 // size) * area


def _accumulator(kernel: ops.Kernel) -> ops.Accumulator:
    if kernel.shram:
        return kernel.shram.accumulator
    only_pools = isinstance(kernel, ops.Pooling) and kernel.mode is not ops.PoolingMode.SUM
    return ops.Accumulator.INT40 if kernel.ifm.element_bytes == 2 and not only_pools else ops.Accumulator.INT32


def _banks(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> _Banks:
    macs, size = accelerator.macs // accelerator.cores, kernel.ifm.element_bytes
    (micro_height, micro_width, _), (rows, columns) = (
        accelerator.micro_block,
        input_area(kernel, blocks, kernel.upscale),
    )
    depth = np.full_like(blocks.depth, _job_depth(kernel)) if ops.sums_channels(kernel) else blocks.depth
    input_bytes = rounded_up(rows, micro_height) * rounded_up(columns, micro_width) * rounded_up(depth * size, 8)
    input_banks = _double_buffer(input_bytes, _INPUT_GRANULES[macs][8 * size])
    first_end, end = _OUTPUT_BANKS + input_banks, accelerator.shram_bytes_per_core // _BANK_BYTES
    if kernel.table or not accelerator.kernels_destroy_tables:
        end -= _TABLE_BANKS
    if not isinstance(kernel, ops.WindowKernel):
        has_scalar = isinstance(kernel, ops.Binary) and kernel.scalar is not None  # a unary kernel too has two buffers
        return _Banks(first_end, first_end if has_scalar else first_end + input_banks, np.full_like(first_end, end))
    # The MACs of two rows work on one, if the output and the window have only one.
    is_flat = kernel.ofm.height == kernel.window.height == 1 and micro_height == 2
    bits, pixels = _BITS[_accumulator(kernel)], blocks.width if is_flat else blocks.height * blocks.width
    sum_banks = _double_buffer(pixels * rounded_up(blocks.depth, 8) * bits // 8, _ACCUMULATOR_GRANULES[macs][bits])
    return _Banks(first_end, first_end, end - sum_banks)


def _job_depth(kernel: ops.Kernel) -> int:
    """The input channels that SHRAM holds at a time, where all of them are summed."""
    if kernel.ifm.element_bytes == 2:
        return aligned(min(kernel.ifm.depth, 16), 4)
    is_part_kernel = getattr(kernel, "traversal", None) is ops.Traversal.PART_KERNEL_FIRST
    return aligned(min(kernel.ifm.depth, 16 if is_part_kernel else 32), 8)


def _double_buffer(size_bytes: np.ndarray, granule: int) -> np.ndarray:
    return rounded_up(2 * -(-size_bytes // _BANK_BYTES), granule)
