"""The block that TVM 0.18 chose for a kernel, and did not write down."""

from dataclasses import replace
from itertools import product

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, with_block
from npu_encode.npu.u55.blocks import lanes_by_traversal


def with_deepest_block(kernel: ops.Kernel, accelerator: Accelerator) -> ops.Kernel:
    """Takes the deepest block that fits, then the largest, then the tallest."""
    if not isinstance(kernel, ops.WeightedKernel) or kernel.traversal is not None:
        return kernel
    in_parts, in_depth = lanes_by_traversal(kernel)
    is_part_kernel = isinstance(kernel, ops.Convolution) and (kernel.ifm.depth <= 8 or in_parts <= in_depth)
    kernel = replace(kernel, traversal=ops.Traversal(int(is_part_kernel)))
    if kernel.block:
        return kernel
    *plane, depth_step = accelerator.micro_block
    steps = *(max(step, 2 if kernel.upscale else 1) for step in plane), depth_step
    limits = list(map(min, kernel.ofm.shape, accelerator.family.block_range(kernel, accelerator)[1]))
    sizes = (range(step, most + step, step) for step, most in zip(steps, limits, strict=True))
    blocks = Blocks.of(*(each for each in product(*sizes) if each[2] >= limits[2] or each[2] % ops.BRICK_DEPTH == 0))
    fits = accelerator.family.blocks_fit(kernel, blocks, accelerator)
    best = int(np.lexsort([blocks.height, blocks.height * blocks.width, blocks.depth, fits])[-1])
    return replace(kernel, block=blocks.at(best)) if fits[best] else with_block(kernel, accelerator)
