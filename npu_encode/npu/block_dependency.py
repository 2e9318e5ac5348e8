"""Works out how far a kernel may overlap the one before it, from their blocks and addresses.

The NPU computes a kernel as a series of jobs: its output blocks, by depth, then column, then row, and for a
convolution each block in slices of the input's depth. BLOCKDEP is how many jobs of the previous kernel may be
unfinished as this one starts. As in Vela, only reads of the previous output count, since jobs finish in order.
"""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, byte_addresses
from npu_encode.npu.chains import is_regular, last_member, output_map
from npu_encode.npu.loops import iteration
from npu_encode.npu.program import input_maps

_Box = tuple[range, range, range]  # rows, columns and channels


def is_covered(previous: ops.Kernel, kernel: ops.Kernel, accelerator: Accelerator) -> bool:
    """Whether the kernel's BLOCKDEP alone keeps it from reading what `previous` has yet to write."""
    return safe_block_dependency(previous, kernel, accelerator, kernel.block_dependency) == kernel.block_dependency


def block_dependency(previous: ops.Kernel, kernel: ops.Kernel, accelerator: Accelerator, most: int) -> int:
    """Returns a BLOCKDEP that is safe, and no looser than Vela's would be.

    Vela gives 0 where a kernel reads the previous output in another shape, and never more than either kernel's jobs.
    """
    previous, kernel = iteration(previous, -1), iteration(kernel, 0)
    if not most or (accelerator.kernels_destroy_tables and previous.table and not kernel.table):
        return 0
    if last_member(previous).routing.transpose or last_member(previous).routing.reverse:
        return 0
    if not (names := _reading_output(previous, kernel)):
        return most
    for name, feature_map in input_maps(kernel).items():
        is_broadcast = (name != "ifm" or getattr(kernel, "ifm_scale", None)) and feature_map.shape != kernel.ofm.shape
        if name in names and (is_broadcast or not _have_one_shape(output_map(previous), feature_map)):
            return 0
    jobs = min(len(list(islice(each, most))) for each in (_blocks(previous), _jobs(kernel, accelerator)))
    return safe_block_dependency(previous, kernel, accelerator, jobs)


def _have_one_shape(one: ops.FeatureMap, other: ops.FeatureMap) -> bool:
    """Whether both could be parts of one tensor: they step alike along every axis that both have."""
    pairs = [
        (min(one.height, other.height) > 1, one.stride_y_bytes, other.stride_y_bytes),
        (min(one.width, other.width) > 1, one.stride_x_bytes, other.stride_x_bytes),
    ]
    is_alike = (one.layout, one.dtype, one.width > 1) == (other.layout, other.dtype, other.width > 1)
    return is_alike and all(a == b > 0 for is_used, a, b in pairs if is_used)


def safe_block_dependency(previous: ops.Kernel, kernel: ops.Kernel, accelerator: Accelerator, most: int) -> int:
    """Returns the largest BLOCKDEP, up to `most`, under which no job reads bytes that are still to be written."""
    previous, kernel = iteration(previous, -1), iteration(kernel, 0)
    if not most or not (names := _reading_output(previous, kernel)):
        return most
    if not (is_regular(previous) and is_regular(kernel)) or isinstance(kernel, ops.Resize | ops.MatrixProduct):
        return 0
    output = output_map(previous)
    written = [byte_addresses(output, *box) for box in islice(_blocks(previous, last_first=True), most)]
    for name, feature_map in input_maps(kernel).items():
        jobs = _jobs(kernel, accelerator) if name == "ifm" else _blocks(kernel)
        for number, job in enumerate(islice(jobs, most) if name in names else ()):
            # An axis of length 1 is broadcast.
            box = (range(1) if size == 1 else axis for axis, size in zip(job, feature_map.shape, strict=True))
            read = byte_addresses(feature_map, *box)
            for age, block in enumerate(written[: max(most - number, 0)]):
                if len(read) and block.min() <= read.max() and read.min() <= block.max() and np.isin(block, read).any():
                    most = number + age
                    break
    return most


def _reading_output(previous: ops.Kernel, kernel: ops.Kernel) -> set[str]:
    written = [access.extent for access in accesses(previous) if access.writes]
    return {a.operand for a in accesses(kernel) if not a.writes and any(map(a.extent.overlaps, written))}


def _cuts(size: int, step: int) -> list[range]:
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _blocks(kernel: ops.Kernel, last_first: bool = False) -> Iterator[_Box]:
    assert kernel.block
    rows, columns, channels = (_cuts(*each) for each in zip(kernel.ofm.shape, kernel.block, strict=True))
    return product(rows[::-1], columns[::-1], channels[::-1]) if last_first else product(rows, columns, channels)


def _jobs(kernel: ops.Kernel, accelerator: Accelerator) -> Iterator[_Box]:
    """Yields the part of the input that each job reads."""
    height, width, depth = ops.needed_ifm_shape(kernel)
    for number, (rows, columns, channels) in enumerate(_blocks(kernel)):
        if not isinstance(kernel, ops.WindowKernel):
            yield rows, columns, channels
            continue
        window, padding, factor = kernel.window, kernel.padding, 2 if kernel.upscale else 1
        down = _reach(rows, window.stride_y, window.dilated_height, padding.top, factor, height)
        across = _reach(columns, window.stride_x, window.dilated_width, padding.left, factor, width)
        slices = [channels]
        if ops.sums_channels(kernel):
            slices = _cuts(depth, accelerator.family.input_slice_depth(kernel, accelerator))
            if kernel.engine and number:  # it goes to and fro through the slices, and Vela counts one pass only
                slices = [range(depth)] * len(slices) * (not channels.start)
        yield from ((down, across, each) for each in slices)


def _reach(outputs: range, stride: int, window: int, padding: int, upscale: int, size: int) -> range:
    first, last = outputs[0] * stride - padding, outputs[-1] * stride - padding + window - 1
    return range(max(first // upscale, 0), min(last // upscale + 1, size))
