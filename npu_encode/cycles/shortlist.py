"""A rough formula for a kernel's time with each block. It only decides which blocks are worth modelling."""

import numpy as np

from npu_encode.cycles.alone import FastMemory, cycles_per_byte, stand_in
from npu_encode.cycles.hardware import output_cycles
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, fitting_blocks, input_area, rounded_up
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import input_maps

_BLOCK_CYCLES = 10  # to start a block


def rough_cycles(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator, memory: FastMemory) -> np.ndarray:
    """The MACs, the output unit and the bus work side by side, but for the first block."""
    micro_depth = accelerator.family.micro_block(kernel, accelerator).depth
    outputs = kernel.ofm.height * kernel.ofm.width * aligned(kernel.ofm.depth, micro_depth)
    times = (
        _mac_cycles(kernel, blocks, accelerator),
        outputs * output_cycles(kernel, accelerator),
        _bus_cycles(kernel, blocks, accelerator, memory),
    )
    units, count = np.stack(np.broadcast_arrays(*times)), np.prod(blocks.counts(kernel.ofm.shape), axis=0)
    return (units**4).sum(axis=0) ** 0.25 + (units.sum(axis=0) - units.max(axis=0)) / count + _BLOCK_CYCLES * count


def with_likely_block(kernel: ops.Kernel, accelerator: Accelerator, memory: FastMemory) -> ops.Kernel | None:
    """Gives a kernel of a new shape its first block. Returns None if none fits."""
    kernel = accelerator.family.with_defaults(kernel, accelerator)
    blocks = fitting_blocks(kernel, accelerator)
    if not len(blocks.depth):
        return None
    sized = stand_in(kernel, 0, memory)
    best = int(rough_cycles(sized, blocks, accelerator, memory).argmin())
    return accelerator.family.with_block(kernel, blocks.at(best), accelerator)


def flash_cycles(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator, memory: FastMemory) -> np.ndarray:
    """Returns how long the kernel's streams would take from flash."""
    return _stream_bytes(kernel, blocks) * cycles_per_byte(accelerator, memory)


def _stream_bytes(kernel: ops.Kernel, blocks: Blocks) -> np.ndarray:
    """They are read again for each block of the plane."""
    rows, columns, _ = blocks.counts(kernel.ofm.shape)
    once = kernel.weights[0].length + kernel.scales[0].length if isinstance(kernel, ops.WeightedKernel) else 0
    return rows * columns * once


def _mac_cycles(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    if not isinstance(kernel, ops.WindowKernel):
        return np.zeros(1)
    (height, width, depth), size = kernel.ofm.shape, kernel.ifm.element_bytes
    micro, elements = accelerator.family.micro_block(kernel, accelerator), kernel.window.width * kernel.window.height
    rows = height - height % blocks.height + rounded_up(height % blocks.height, micro.height)
    columns = width - width % blocks.width + rounded_up(width % blocks.width, micro.width)
    micro_blocks = rows * columns / (micro.height * micro.width) * aligned(depth, micro.depth) / micro.depth
    if not ops.sums_channels(kernel):
        return micro_blocks * aligned(elements, 4) * size
    if kernel.traversal is ops.Traversal.PART_KERNEL_FIRST:
        cycles = aligned(elements, 4) * size * -(-kernel.ifm.depth // 8)
    else:
        cycles = 4 * elements * -(-kernel.ifm.depth * size // 32)
    # Small blocks wait for the weight decoder.
    return micro_blocks * cycles * np.maximum(8 * micro.height * micro.width / (blocks.height * blocks.width), 1)


def _bus_cycles(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator, memory: FastMemory) -> np.ndarray:
    ifm, size, scale = kernel.ifm, kernel.ifm.element_bytes, 2 if kernel.upscale else 1
    window = kernel.window if isinstance(kernel, ops.WindowKernel) else ops.Window()
    (rows, columns, slices), (tall, wide) = blocks.counts(kernel.ofm.shape), input_area(kernel, blocks, kernel.upscale)
    job_depth, passes = blocks.depth, np.ones_like(slices)
    if ops.sums_channels(kernel):
        depth = min(aligned(ifm.depth, 8), accelerator.family.input_slice_depth(kernel, accelerator))
        job_depth, passes = np.full_like(slices, depth), slices if ifm.depth > 2 * depth else passes
    spare_rows, spare_columns = rows * blocks.height - kernel.ofm.height, columns * blocks.width - kernel.ofm.width
    read_rows = np.minimum(tall, ifm.height) * rows - spare_rows * window.stride_y // scale
    read_columns = np.minimum(wide, ifm.width) * columns - spare_columns * window.stride_x // scale
    if ifm.layout is ops.Layout.NHCWB16:
        run_bytes, pixel_bytes = np.minimum(wide, ifm.width) * ops.BRICK_DEPTH * size, aligned(ifm.depth) * size
    else:
        run_bytes, pixel_bytes = job_depth * size * np.where(job_depth >= ifm.depth, wide, 1), ifm.depth * size
    read_bytes = read_rows * read_columns * pixel_bytes * passes * len(input_maps(kernel))
    burst_bytes, port = 8 * accelerator.beat_bytes, memory.system.ports[memory.system.port_of(memory.region)]
    bursts = (read_bytes * (run_bytes + burst_bytes - 16) / run_bytes + _stream_bytes(kernel, blocks)) / burst_bytes
    return bursts * max((port.rlatency + 12) / (port.maxr or 32), 8)
