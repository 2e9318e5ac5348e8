"""The order in which one core consumes a kernel's weights."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import aligned
from npu_encode.npu.operations import Depthwise, Traversal, WeightedKernel

_IFM_MICRO_BLOCK = 8
_SUB_KERNEL_SIDE = 8


class WeightOrder(NamedTuple):
    """Everything that decides a stream's order. Strides and the block's height and width do not."""

    shape: tuple[int, int, int, int]  # the core's weights, OHWI
    block_depth: int
    micro_block_depth: int
    is_depthwise: bool
    is_part_kernel: bool
    ifm_bytes: int
    dilation_y: int
    dilation_x: int

    @property
    def ifm_block_depth(self) -> int:
        return 16 if self.is_part_kernel or self.ifm_bytes == 2 else 32

    def padded_elements(self, elements: int) -> int:
        """The kernel positions that the MACs step through for a sub-kernel of so many elements."""
        if self.is_depthwise:
            return aligned(elements, 4)
        return aligned(elements, 4 // self.ifm_bytes) if self.is_part_kernel else elements

    def sub_kernels(self) -> Iterator[tuple[range, range]]:
        _, height, width, _ = self.shape
        step_y, step_x = _SUB_KERNEL_SIDE // self.dilation_y, _SUB_KERNEL_SIDE // self.dilation_x
        for top in range(0, height, step_y):
            for left in range(0, width, step_x):
                yield range(top, min(top + step_y, height)), range(left, min(left + step_x, width))

    @property
    def padded_ifm_depth(self) -> int:
        if self.is_depthwise:
            return 1
        return aligned(self.shape[3], _IFM_MICRO_BLOCK if self.is_part_kernel else self.ifm_block_depth)

    @property
    def stream_length(self) -> int:
        """The number of weights in the stream, padding included."""
        blocks, rest = divmod(self.shape[0], self.block_depth)
        channels = blocks * aligned(self.block_depth, self.micro_block_depth) + aligned(rest, self.micro_block_depth)
        elements = sum(self.padded_elements(len(rows) * len(columns)) for rows, columns in self.sub_kernels())
        return channels * elements * self.padded_ifm_depth


def weight_shape(kernel: WeightedKernel) -> tuple[int, int, int, int]:
    ifm_depth = 1 if isinstance(kernel, Depthwise) else kernel.ifm.depth
    return kernel.ofm.depth, kernel.window.height, kernel.window.width, ifm_depth


def core_orders(kernel: WeightedKernel, accelerator: Accelerator) -> list[WeightOrder]:
    """An order for each core that has work. Core k takes channels k, k + cores, and so on."""
    assert kernel.block is not None
    channels, *rest = weight_shape(kernel)
    cores, is_depthwise = accelerator.cores, isinstance(kernel, Depthwise)
    return [
        WeightOrder(
            (len(range(core, channels, cores)), *rest),  # type: ignore[arg-type]
            len(range(core, kernel.block.depth, cores)),
            accelerator.micro_block[2],
            is_depthwise,
            kernel.traversal is Traversal.PART_KERNEL_FIRST and not is_depthwise,
            kernel.ifm.element_bytes,
            kernel.window.dilation_y,
            kernel.window.dilation_x,
        )
        for core in range(min(cores, channels))
    ]


@lru_cache(maxsize=64)
def _block_positions(order: WeightOrder) -> np.ndarray:
    """For one block of channels: each stream position's flat OHWI index, or -1 where it is padding."""
    channels, _, _, ifm_depth = order.shape
    micro = order.micro_block_depth
    index = np.arange(np.prod(order.shape), dtype=np.int32).reshape(order.shape)
    margins = ((0, -channels % micro), (0, 0), (0, 0), (0, order.padded_ifm_depth - ifm_depth))
    index = np.pad(index, margins, constant_values=-1)
    lanes = 1 if order.is_depthwise else _IFM_MICRO_BLOCK
    pieces = []
    for rows, columns in order.sub_kernels():
        piece = index[:, rows.start : rows.stop, columns.start : columns.stop].reshape(len(index), -1, index.shape[3])
        spare = order.padded_elements(piece.shape[1]) - piece.shape[1]
        piece = np.pad(piece, ((0, 0), (0, spare), (0, 0)), constant_values=-1)
        # OFM micro-block, channel, kernel element, IFM micro-block, lane
        pieces.append(piece.reshape(-1, micro, piece.shape[1], index.shape[3] // lanes, lanes))
    axes = (3, 0, 2, 1, 4) if order.is_part_kernel else (0, 2, 3, 1, 4)
    step = order.ifm_block_depth // _IFM_MICRO_BLOCK
    return np.concatenate(
        [
            piece[:, :, :, first : first + step].transpose(axes).ravel()
            for first in range(0, index.shape[3] // lanes, step)
            for piece in pieces
        ]
    )


def _blocks(order: WeightOrder) -> Iterator[tuple[slice, np.ndarray]]:
    channels, *rest = order.shape
    for first in range(0, channels, order.block_depth):
        depth = min(order.block_depth, channels - first)
        yield slice(first, first + depth), _block_positions(order._replace(shape=(depth, *rest)))  # type: ignore[arg-type]


def to_stream_order(weights: np.ndarray, order: WeightOrder) -> np.ndarray:
    """OHWI weights as the core reads them, with zeros as padding."""
    blocks = [np.append(weights[channels].ravel(), 0)[positions] for channels, positions in _blocks(order)]
    return np.concatenate(blocks).astype(np.int16)


def from_stream_order(values: np.ndarray, order: WeightOrder) -> np.ndarray:
    weights = np.empty(order.shape, np.int16)
    start = 0
    for channels, positions in _blocks(order):
        block = np.empty(weights[channels].size + 1, np.int16)  # padding lands in the last cell
        block[positions] = values[start : start + len(positions)]
        weights[channels] = block[:-1].reshape(weights[channels].shape)
        start += len(positions)
    return weights
