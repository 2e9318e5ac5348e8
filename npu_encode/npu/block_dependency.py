"""Works out how far a kernel may overlap the one before it, from their blocks and addresses.

The NPU computes a kernel as a series of jobs: its output blocks, by depth, then column, then row, and for a
convolution each block in slices of the input's depth. BLOCKDEP is how many jobs of the previous kernel may be
unfinished as this one starts. As in Vela, only reads of the previous output count, since jobs finish in order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, byte_addresses
from npu_encode.npu.chains import is_regular, last_member, members, output_map
from npu_encode.npu.loops import iteration
from npu_encode.npu.program import Program, input_maps

_Box = tuple[range, range, range]  # rows, columns and channels


def is_covered(previous: ops.Kernel, kernel: ops.Kernel, accelerator: Accelerator) -> bool:
    """Whether the kernel's BLOCKDEP alone keeps it from reading what `previous` has yet to write."""
    return safe_block_dependency(previous, kernel, accelerator, kernel.block_dependency) == kernel.block_dependency


def with_dependencies(program: Program, most: int) -> Program:
    """Works out every kernel's BLOCKDEP."""
    operations, previous = list(program.operations), None
    for index, kernel in enumerate(operations):
        if isinstance(kernel, ops.Kernel):
            value = block_dependency(previous, kernel, program.accelerator, most) if previous else 0
            operations[index] = kernel if value == kernel.block_dependency else replace(kernel, block_dependency=value)
            previous = kernel
        elif isinstance(kernel, ops.HostStep):
            previous = None
    return replace(program, operations=tuple(operations))


def block_dependency(previous: ops.Kernel, kernel: ops.Kernel, accelerator: Accelerator, most: int) -> int:
    """Returns a BLOCKDEP that is safe, and no looser than Vela's new core would give (`CalcBlockDep`).

    Vela gives 0 where a kernel reads the previous output in another shape, and never more than either kernel's jobs
    where both use one tensor. A stream does not name its tensors, so whatever may be one counts as one.
    """
    return _block_dependency(_Pair(iteration(previous, -1), iteration(kernel, 0)), accelerator, most)


class _Pair:
    """Two kernels. Pairs are equal if they differ only in where all their feature maps lie, as many stripes do."""

    def __init__(self, previous: ops.Kernel, kernel: ops.Kernel) -> None:
        self.previous, self.kernel = previous, kernel
        output = output_map(previous)
        buffer, origin = output.tiles[0] or (None, 0)
        maps = [
            (name, each[:-1], *(tile and (tile.buffer is buffer and (tile.offset - origin,)) for tile in each.tiles))
            for name, each in (("", output), *input_maps(kernel).items())
        ]
        self._key = *maps, _shape_of(previous), _shape_of(kernel)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pair) and self._key == other._key


def _shape_of(kernel: ops.Kernel) -> tuple[object, ...]:
    """Returns all but its feature maps that its jobs depend on."""
    details = [getattr(kernel, name, None) for name in ("window", "padding", "traversal", "mode")]
    links = [(member.routing, member.ofm.shape) for member in members(kernel)]
    return type(kernel), kernel.ifm[:4], kernel.block, kernel.upscale, kernel.engine, not kernel.table, *details, *links


@lru_cache(maxsize=4096)
def _block_dependency(pair: _Pair, accelerator: Accelerator, most: int) -> int:
    previous, kernel = pair.previous, pair.kernel
    if not most or (accelerator.kernels_destroy_tables and previous.table and not kernel.table):
        return 0
    if last_member(previous).routing.transpose or last_member(previous).routing.reverse:
        return 0
    output, names = output_map(previous), _reading_output(previous, kernel)
    for name, feature_map in input_maps(kernel).items():
        if name not in names and not _may_be_stripes_of_one(output, feature_map):
            continue
        if _is_broadcast(kernel, name) or not _have_one_shape(output, feature_map):
            return 0
        if not _are_jobs_known(previous, kernel):
            return 0
        jobs = list(islice(_tiling_jobs(kernel, name, accelerator), most))
        most = len(list(islice(_blocks(previous), len(jobs))))
        most = _most_unfinished(previous, feature_map, jobs, most)
    return safe_block_dependency(previous, kernel, accelerator, most)


def _is_broadcast(kernel: ops.Kernel, operand: str) -> bool:
    """On Ethos-U55 and U65, Vela takes the smaller of two tensors for one, even if a slice of the other is read."""
    maps = input_maps(kernel)
    if (operand != "ifm" or isinstance(kernel, ops.Elementwise)) and maps[operand].shape != kernel.ofm.shape:
        return True
    return not kernel.engine and any(each.stride_y_bytes > maps[operand].stride_y_bytes for each in maps.values())


def _may_be_stripes_of_one(output: ops.FeatureMap, other: ops.FeatureMap) -> bool:
    """Whether the output could be other rows of the same tensor: all their channels, or the last slice of those."""
    written, read = output.tiles[0], other.tiles[0]
    if not written or not read or written.buffer is not read.buffer or not _have_one_shape(output, other):
        return False
    forms = {(each.width, each.stride_y_bytes, each.zero_point) for each in (output, other)}
    if len(forms) > 1 or output.width == 1 or output.depth > other.depth:
        return False
    bricks, lanes = divmod(other.depth - output.depth, ops.BRICK_DEPTH)
    if output.layout is ops.Layout.NHCWB16:
        slice_bytes = None if lanes else bricks * output.stride_c_bytes
    else:
        slice_bytes = (other.depth - output.depth) * output.element_bytes
    return (written.offset - read.offset) % max(output.stride_y_bytes, 1) == slice_bytes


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
    if not _are_jobs_known(previous, kernel):
        return 0
    for name, feature_map in input_maps(kernel).items():
        if name in names:
            jobs = _jobs(kernel, accelerator) if name == "ifm" else _blocks(kernel)
            most = _most_unfinished(previous, feature_map, jobs, most)
    return most


def _are_jobs_known(previous: ops.Kernel, kernel: ops.Kernel) -> bool:
    return is_regular(previous) and is_regular(kernel) and not isinstance(kernel, ops.Resize | ops.MatrixProduct)


def _most_unfinished(previous: ops.Kernel, feature_map: ops.FeatureMap, jobs: Iterable[_Box], most: int) -> int:
    """Counts the jobs of `previous`, up to `most`, that may be unfinished as these start to read the feature map."""
    output = output_map(previous)
    written = [byte_addresses(output, *box) for box in islice(_blocks(previous, last_first=True), most)]
    for number, job in enumerate(islice(jobs, most)):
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


def _tiling_jobs(kernel: ops.Kernel, operand: str, accelerator: Accelerator) -> Iterator[_Box]:
    """Yields what Vela's new core takes each job to read (`CalcBlockDep`).

    It lays whole windows side by side from the input's first element, and so counts no padding, overlap or upscaling.
    """
    if operand != "ifm" or not isinstance(kernel, ops.WindowKernel):
        return _blocks(kernel)
    assert kernel.block
    window, (rows, columns, channels) = kernel.window, kernel.block
    rows = (rows - 1) * window.stride_y + window.dilated_height
    columns = (columns - 1) * window.stride_x + window.dilated_width
    if ops.sums_channels(kernel):
        channels = accelerator.family.input_slice_depth(kernel, accelerator)
    else:
        channels = accelerator.family.input_block_depth(channels, kernel.ifm.element_bytes, accelerator)
    height, width, depth = ops.needed_ifm_shape(kernel)
    return product(_cuts(height, rows), _cuts(width, columns), _cuts(depth, channels))


def _reach(outputs: range, stride: int, window: int, padding: int, upscale: int, size: int) -> range:
    first, last = outputs[0] * stride - padding, outputs[-1] * stride - padding + window - 1
    return range(max(first // upscale, 0), min(last // upscale + 1, size))
