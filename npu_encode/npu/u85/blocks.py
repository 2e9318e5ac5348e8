"""Which blocks fit the buffers of Ethos-U85. Arm publishes no rule, so this is the range that Vela chooses from."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, input_area, rounded_up
from npu_encode.npu.memory import aligned
from npu_encode.npu.u85.convention import from_convention
from npu_encode.npu.u85.weights import input_slice_depth, micro_block

_LARGEST = ops.Block(128, 128, 1024)  # along the axes as they are stored
_GRANULE = ops.BRICK_DEPTH  # of the accumulators' depth
_Plane = tuple[int, int]


class _Buffers(NamedTuple):
    input_bytes: int
    sum_bytes: int
    output_bytes: int
    link_bytes: int  # of each of the chain's slots, which also hold an operand that is broadcast
    deep_planes: tuple[_Plane, ...]  # the micro-blocks with 16 channels
    other_planes: tuple[_Plane, ...]
    # Input is allotted in units of these rows and columns, where a pixel has up to 16 bytes, up to 32, or more.
    units: tuple[_Plane, _Plane, _Plane]
    row_units: tuple[_Plane, _Plane, _Plane]  # the same for a micro-block of 1x4


_SMALL_UNITS, _SMALL_ROW_UNITS = ((2, 2), (1, 2), (1, 1)), ((1, 4), (1, 2), (1, 1))
_BUFFERS = {
    128: _Buffers(8192, 8192, 2048, 128, ((1, 1),), ((1, 2),), ((1, 2), (1, 1), (1, 1)), _SMALL_ROW_UNITS),
    256: _Buffers(16384, 16384, 2048, 256, ((1, 2),), ((1, 4), (2, 2)), _SMALL_UNITS, _SMALL_ROW_UNITS),
    512: _Buffers(16384, 32768, 4096, 512, ((2, 2), (1, 4)), (), _SMALL_UNITS, _SMALL_ROW_UNITS),
    1024: _Buffers(
        16384, 65536, 4096, 1024, ((2, 4),), ((2, 2), (1, 4)), ((2, 4), (2, 2), (1, 2)), ((2, 4), (1, 4), (1, 2))
    ),
    2048: _Buffers(
        32768, 131072, 8192, 2048, ((4, 4),), ((2, 2), (1, 4)), ((4, 4), (2, 4), (2, 2)), ((4, 4), (2, 4), (1, 4))
    ),
}


def block_range(kernel: ops.Kernel, accelerator: Accelerator) -> tuple[ops.Block, ops.Block]:
    micro, stored_axes = micro_block(kernel, accelerator), kernel.routing.transpose.name
    step = micro._replace(depth=max(micro.depth, _GRANULE))
    largest = ops.Block(*(_LARGEST[stored_axes.index(axis)] for axis in "HWC"))
    return step, largest._replace(depth=_GRANULE) if kernel.routing.reverse is ops.Reverse.C else largest


def blocks_fit(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    """A chain has the block of its first member."""
    micro, (step, largest) = micro_block(kernel, accelerator), block_range(kernel, accelerator)
    if micro[:2] not in planes_for(kernel, accelerator):
        return np.zeros(len(blocks.depth), bool)
    if isinstance(kernel, ops.Resize):
        return _resize_fits(kernel, blocks, accelerator)
    is_whole = (blocks.depth % _GRANULE == 0) | (blocks.depth >= kernel.ofm.depth)
    is_in_range = blocks.keep_to(step._replace(depth=min(micro.depth, _GRANULE)), largest) & is_whole
    if isinstance(kernel, ops.Elementwise):
        return is_in_range & _elementwise_fits(kernel, blocks, accelerator)
    if isinstance(kernel, ops.Convolution | ops.MatrixProduct):
        return is_in_range & (blocks.depth % micro.depth == 0) & _product_fits(kernel, blocks, accelerator)
    return is_in_range & _channelwise_fits(kernel, blocks, accelerator)


def with_block(kernel: ops.Kernel, block: ops.Block, _accelerator: Accelerator) -> ops.Kernel:
    return replace(kernel, block=block, chain=tuple(replace(member, block=block) for member in kernel.chain))


def with_defaults(kernel: ops.Kernel, accelerator: Accelerator) -> ops.Kernel:
    """Translates a hand-written call, and chooses the traversal and the micro-block that leave fewest MACs idle."""
    is_open = isinstance(kernel, ops.WindowKernel) and kernel.traversal is None
    if is_open:
        is_part_kernel = isinstance(kernel, ops.Convolution) and _is_better_in_parts(kernel)
        kernel = replace(kernel, traversal=ops.Traversal(int(is_part_kernel)))  # type: ignore[call-arg]
    if kernel.engine and not is_open:
        return kernel
    if not kernel.engine:
        kernel = from_convention(kernel)
        is_wide = kernel.ifm.element_bytes == 2 and not isinstance(kernel, ops.Pooling)
        accumulator = ops.Accumulator.INT48 if is_wide else ops.Accumulator.INT32
        kernel = replace(kernel, engine=ops.Engine(accumulator, ops.Start.ZERO, 1, 0, 0))
    options = [_with_plane(kernel, plane) for plane in planes_for(kernel, accelerator)]
    return min(options, key=lambda each: math.prod(map(aligned, each.ofm.shape, micro_block(each, accelerator))))


def _with_plane(kernel: ops.Kernel, plane: _Plane) -> ops.Kernel:
    assert kernel.engine
    engine = kernel.engine._replace(micro_height=plane[0], micro_width=plane[1])
    return replace(kernel, engine=engine, chain=tuple(_with_plane(member, plane) for member in kernel.chain))


def _is_better_in_parts(kernel: ops.Convolution) -> bool:
    """By parts, a round takes 16 channels of 5 elements of the window, or of at least 2. By depth, 64 of one."""
    depth, area = kernel.ifm.depth, kernel.window.width * kernel.window.height
    return aligned(depth, 16) * (area - area % 5 + max(area % 5, 2)) <= aligned(depth, 64) * area


def planes_for(kernel: ops.Kernel, accelerator: Accelerator) -> tuple[_Plane, ...]:
    """Lists the rows and columns of each micro-block with which the NPU can compute a kernel."""
    buffers, mode = _BUFFERS[accelerator.macs], getattr(kernel, "mode", None)
    deep, others = buffers.deep_planes, buffers.other_planes
    only_loads_sums = mode is ops.PoolingMode.PASS and kernel.engine and not kernel.engine.has_output
    if isinstance(kernel, ops.Elementwise) or not others or only_loads_sums:
        return others + deep
    if isinstance(kernel, ops.MatrixProduct):
        return others
    if accelerator.macs > 512:
        return others + deep if isinstance(kernel, ops.Convolution) else deep
    if not isinstance(kernel, ops.WindowKernel):
        return others + deep
    if isinstance(kernel, ops.Convolution):
        is_pointwise = kernel.window[:2] == (1, 1) and kernel.traversal is ops.Traversal.DEPTH_FIRST
        return others + deep if is_pointwise and kernel.ifm.element_bytes == 2 else others
    is_narrow = kernel.ifm.element_bytes == 1 or mode is ops.PoolingMode.PASS
    return deep if is_narrow and not ops.sums_channels(kernel) else others


def _input_bytes(kernel: ops.Kernel, blocks: Blocks, upscale: ops.Upscale, accelerator: Accelerator) -> np.ndarray:
    buffers, size = _BUFFERS[accelerator.macs], kernel.ifm.element_bytes
    held = taken = blocks.depth * size
    if ops.sums_channels(kernel):
        held = np.full_like(held, input_slice_depth(kernel, accelerator) * size)
        taken = held if isinstance(kernel, ops.Pooling) else np.minimum(held, kernel.ifm.depth * size)
    kind = (held > 16).astype(np.int64) + (held > 32)
    units = np.array(buffers.row_units if micro_block(kernel, accelerator)[:2] == (1, 4) else buffers.units)[kind]
    pixel_bytes = rounded_up(taken, np.minimum(16 << kind, 32 if accelerator.macs == 128 else 64))
    rows, columns = input_area(kernel, blocks, upscale)
    return rounded_up(rows, units[:, 0]) * rounded_up(columns, units[:, 1]) * pixel_bytes


def _sum_bytes(kernel: ops.Kernel, blocks: Blocks) -> np.ndarray:
    assert kernel.engine
    size = 8 if kernel.engine.accumulator is ops.Accumulator.INT48 else 4
    return blocks.height * blocks.width * rounded_up(blocks.depth, _GRANULE) * size


def _product_fits(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    """The buffers hold two blocks at a time, unless they cannot hold two of the smallest."""
    buffers = _BUFFERS[accelerator.macs]

    def fit(each: Blocks, count: int) -> np.ndarray:
        inputs = _input_bytes(kernel, each, kernel.upscale, accelerator)
        return (count * inputs <= buffers.input_bytes) & (count * _sum_bytes(kernel, each) <= buffers.sum_bytes)

    smallest = Blocks.of(block_range(kernel, accelerator)[0])
    return fit(blocks, 2 if fit(smallest, 2)[0] else 1)


def _channelwise_fits(kernel: ops.Kernel, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    """The buffers hold one block, and the input for the first rows of the next, if there is a next."""
    buffers, micro = _BUFFERS[accelerator.macs], micro_block(kernel, accelerator)
    first_rows = blocks._replace(height=np.full_like(blocks.height, micro.height))
    own, ahead = (_input_bytes(kernel, each, ops.Upscale.NONE, accelerator) for each in (blocks, first_rows))
    has_next = np.prod(blocks.counts(kernel.ofm.shape), axis=0) > 1
    needed = np.where(has_next, own + ahead, np.minimum(own, math.prod(kernel.ifm.shape) * kernel.ifm.element_bytes))
    return (needed <= buffers.input_bytes) & (_sum_bytes(kernel, blocks) <= buffers.sum_bytes)


def _link_bricks(kernel: ops.Kernel, accelerator: Accelerator) -> int:
    return _BUFFERS[accelerator.macs].link_bytes // (ops.BRICK_DEPTH * kernel.ifm.element_bytes)


def _elementwise_fits(kernel: ops.Elementwise, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    """A row of the block lies in the output buffer. An operand that is broadcast waits in a slot of the chain's."""
    micro, bricks = micro_block(kernel, accelerator), -(-blocks.depth // _GRANULE)
    shapes = [kernel.ifm.shape, kernel.ifm2.shape] if isinstance(kernel, ops.Binary) else []
    is_scalar = any(math.prod(shape) == 1 for shape in shapes)
    down, across, deep = (
        not is_scalar and any(shape[axis] < kernel.ofm.shape[axis] for shape in shapes) for axis in range(3)
    )
    columns = _link_bricks(kernel, accelerator) // micro.height
    if deep:
        room = columns // np.maximum(1 if down or across else blocks.height // micro.height, 1)
    elif down:
        room = columns // np.maximum(bricks, 1)
    else:
        room = _BUFFERS[accelerator.macs].output_bytes // kernel.ifm.element_bytes // _GRANULE // np.maximum(bricks, 1)
    return blocks.width <= rounded_up(np.asarray(room), micro.width)


def _resize_fits(kernel: ops.Resize, blocks: Blocks, accelerator: Accelerator) -> np.ndarray:
    """The part of an input row that a block reads lies in a slot of the chain's."""
    reach = (_link_bricks(kernel, accelerator) - 2) * kernel.across.parts + 1
    widest = min(max(-(-reach // kernel.across.step), 1), _LARGEST.width)
    return blocks.keep_to(ops.Block(1, 1, 8), ops.Block(1, widest, _GRANULE))
