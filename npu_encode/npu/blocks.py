"""Finds blocks that fit the NPU's own memories, by its family's rule."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import aligned

AnyKernel = TypeVar("AnyKernel", bound=ops.Kernel)
_LARGEST_SUBWINDOW = 8  # a larger window is taken in several passes
_BLOCK_OVERHEAD_BYTES = 64  # what starting a block is worth, beside the bytes that it reads


class Blocks(NamedTuple):
    """Many blocks at once. Each array has one element for each."""

    height: np.ndarray
    width: np.ndarray
    depth: np.ndarray

    @staticmethod
    def of(*blocks: tuple[int, ...]) -> "Blocks":
        return Blocks(*np.array(blocks, np.int64).reshape(-1, 3).T)

    def at(self, number: int) -> ops.Block:
        return ops.Block(*(int(axis[number]) for axis in self))

    def counts(self, shape: tuple[int, int, int]) -> list[np.ndarray]:
        """Returns how many of them an output takes along each axis."""
        return [-(-length // size) for length, size in zip(shape, self, strict=True)]

    def keep_to(self, step: ops.Block, largest: ops.Block) -> np.ndarray:
        axes = zip(self, step, largest, strict=True)
        return np.all([(size > 0) & (size % unit == 0) & (size <= most) for size, unit, most in axes], axis=0)


def rounded_up(sizes: np.ndarray, step: int | np.ndarray) -> np.ndarray:
    return -(-sizes // step) * step


def input_area(kernel: ops.Kernel, blocks: Blocks, upscale: ops.Upscale) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and the columns of input that each block needs at once."""
    window = kernel.window if isinstance(kernel, ops.WindowKernel) else ops.Window()
    factor, spare = 2 if upscale else 1, int(upscale is ops.Upscale.NEAREST)
    rows = (blocks.height - 1) * window.stride_y + min(window.dilated_height, _LARGEST_SUBWINDOW) + spare
    columns = (blocks.width - 1) * window.stride_x + min(window.dilated_width, _LARGEST_SUBWINDOW) + spare
    return -(-rows // factor), -(-columns // factor)


def fitting_blocks(kernel: ops.Kernel, accelerator: Accelerator, block_depth: int | None = None) -> Blocks:
    """Lists the least block for each number of blocks along the rows and the columns, with whole bricks of depth."""
    (height, width, depth), (step, largest) = kernel.ofm.shape, accelerator.family.block_range(kernel, accelerator)
    brick = max(step.depth, ops.BRICK_DEPTH)
    depths = {*range(brick, min(depth, largest.depth + 1), brick), min(aligned(depth, step.depth), largest.depth)}
    axes = (
        _least_sizes(height, step.height),
        _least_sizes(width, step.width),
        [block_depth] if block_depth else sorted(depths),
    )
    blocks = Blocks(*(each.ravel() for each in np.meshgrid(*axes, indexing="ij")))
    fits = accelerator.family.blocks_fit(kernel, blocks, accelerator)
    return Blocks(*(axis[fits] for axis in blocks))


def _least_sizes(length: int, step: int) -> np.ndarray:
    return np.unique(-(-length // (step * np.arange(1, length + 1))) * step)


def reblocked(kernel: AnyKernel, block: ops.Block, accelerator: Accelerator) -> AnyKernel | None:
    """Returns the kernel with a block, and with the NPU's memory divided for it. Returns None if it does not fit."""
    family = accelerator.family
    if not family.blocks_fit(kernel, Blocks.of(block), accelerator)[0]:
        return None
    return family.with_block(kernel, block, accelerator)  # type: ignore[return-value]


def has_block(kernel: ops.Kernel) -> bool:
    """Whether its block and the division of the NPU's memory are chosen, as those of a lifted kernel are."""
    return bool(kernel.block and (kernel.shram or kernel.engine))


def is_fitted(kernel: ops.Kernel, accelerator: Accelerator) -> bool:
    """Whether the kernel's block fits, and the NPU's memory is divided as that block needs."""
    return kernel.block is not None and reblocked(kernel, kernel.block, accelerator) == kernel


def with_block(kernel: AnyKernel, accelerator: Accelerator) -> AnyKernel:
    """Makes the choices that decide the order of a kernel's weights. It keeps those that are given."""
    settled: AnyKernel = accelerator.family.with_defaults(kernel, accelerator)  # type: ignore[assignment]
    if (
        settled.block and has_block(settled) and not has_block(kernel)
    ):  # nothing is left to choose, so this is its check
        return fitted(settled, accelerator)
    return settled if settled.block else replace(settled, block=_block_that_reads_least(settled, accelerator))


def fitted(kernel: AnyKernel, accelerator: Accelerator) -> AnyKernel:
    """Does what `with_block` does, and divides the NPU's memory. Raises `InputError` if a given block does not fit."""
    chosen = with_block(kernel, accelerator)
    assert chosen.block
    if result := reblocked(chosen, chosen.block, accelerator):
        return result
    raise InputError(
        f"block: {tuple(chosen.block)} does not suit the micro-block or the memories of {accelerator.name}",
        "give 0, 0, 0 to have one chosen",
    )


def _block_that_reads_least(kernel: ops.Kernel, accelerator: Accelerator) -> ops.Block:
    blocks = fitting_blocks(kernel, accelerator)
    if not len(blocks.depth):
        raise InputError(f"block: none fits the memories of {accelerator.name}", "use a smaller kernel")
    (rows, columns, slices), (tall, wide) = blocks.counts(kernel.ofm.shape), input_area(kernel, blocks, kernel.upscale)
    read = tall * wide * kernel.ifm.element_bytes * (kernel.ifm.depth if ops.sums_channels(kernel) else blocks.depth)
    if isinstance(kernel, ops.WeightedKernel):
        inputs = kernel.ifm.depth if ops.sums_channels(kernel) else 1
        read = read + kernel.window.width * kernel.window.height * inputs * blocks.depth
    return blocks.at(int(np.argmin((read + _BLOCK_OVERHEAD_BYTES) * rows * columns * slices)))
