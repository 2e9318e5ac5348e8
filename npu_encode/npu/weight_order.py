"""All that decides the order in which the NPU reads a stream of weights."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from npu_encode.npu.memory import aligned
from npu_encode.npu.operations import Depthwise, WeightedKernel

IFM_MICRO_BLOCK = 8
_SUB_KERNEL_SIDE = 8


class WeightOrder(NamedTuple):
    """Everything that decides a stream's order on Ethos-U55 and U65. Strides and the block's plane do not."""

    shape: tuple[int, int, int, int]  # the core's weights, OHWI
    block_depth: int
    micro_block_depth: int
    is_depthwise: bool
    is_part_kernel: bool
    ifm_bytes: int
    dilation_y: int
    dilation_x: int

    @property
    def is_fast(self) -> bool:
        return False

    @property
    def is_sparse(self) -> bool:
        return False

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
        return aligned(self.shape[3], IFM_MICRO_BLOCK if self.is_part_kernel else self.ifm_block_depth)

    @property
    def stream_length(self) -> int:
        """The number of weights in the stream, padding included."""
        blocks, rest = divmod(self.shape[0], self.block_depth)
        channels = blocks * aligned(self.block_depth, self.micro_block_depth) + aligned(rest, self.micro_block_depth)
        elements = sum(self.padded_elements(len(rows) * len(columns)) for rows, columns in self.sub_kernels())
        return channels * elements * self.padded_ifm_depth


class RoundsOrder(NamedTuple):
    """Everything that decides a stream's order on Ethos-U85, whose MACs take kernel elements in rounds."""

    shape: tuple[int, int, int, int]  # the stream's own weights, OHWI
    depth: int  # the output channels of the whole kernel
    decoder: int  # whose share it is, unless it is fast: that is one stream for all
    decoders: int
    block_depth: int
    micro_block_depth: int
    ifm_block_depth: int
    ifm_micro_block_depth: int
    round_elements: int
    round_gap: int  # the blank elements after each round
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    is_depthwise: bool
    is_part_kernel: bool
    is_sparse: bool
    is_fast: bool

    def sub_kernels(self) -> Iterator[tuple[range, range]]:
        _, height, width, _ = self.shape
        step_y, step_x = _SUB_KERNEL_SIDE // self.dilation_y, _SUB_KERNEL_SIDE // self.dilation_x
        for left, top in product(range(0, width, step_x), range(0, height, step_y)):
            yield range(top, min(top + step_y, height)), range(left, min(left + step_x, width))

    @property
    def stream_length(self) -> int:
        blocks, rest = divmod(self.depth, self.block_depth)
        channels = blocks * aligned(self.block_depth, self.micro_block_depth) + aligned(rest, self.micro_block_depth)
        rounds = sum(-(-len(rows) * len(columns) // self.round_elements) for rows, columns in self.sub_kernels())
        inputs = aligned(self.shape[3], self.ifm_micro_block_depth)
        return (
            channels
            * rounds
            * (self.round_elements + self.round_gap)
            * inputs
            // (1 if self.is_fast else self.decoders)
        )


StreamOrder = WeightOrder | RoundsOrder
Channels = range | np.ndarray
DECODER_TURN = 4  # the output channels that one decoder of Ethos-U85 takes before the next


def decoder_channels(depth: int, decoder: int, decoders: int) -> np.ndarray:
    return np.flatnonzero(np.arange(depth) // DECODER_TURN % decoders == decoder)


class RecordLayout(NamedTuple):
    """A scale record holds a bias, a multiplier and then a byte for the shift."""

    bias_bytes: int = 5
    multiplier_bytes: int = 4
    multiple: int = 1  # a stream is filled up with blank records to a multiple of so many


def weight_shape(kernel: WeightedKernel) -> tuple[int, int, int, int]:
    ifm_depth = 1 if isinstance(kernel, Depthwise) else kernel.ifm.depth
    return kernel.ofm.depth, kernel.window.height, kernel.window.width, ifm_depth


def order_key(kernel: WeightedKernel) -> tuple[object, ...]:
    """Returns a key that is equal for kernels that read weights of one shape in the same order."""
    depth = kernel.block and min(kernel.block.depth, kernel.ofm.depth)
    reach = (kernel.window, kernel.engine) if kernel.engine else (kernel.window.dilation_x, kernel.window.dilation_y)
    return type(kernel), depth, kernel.traversal, kernel.ifm.element_bytes, reach
