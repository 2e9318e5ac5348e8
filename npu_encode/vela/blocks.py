"""Block configurations and SHRAM layouts for kernels that come without, chosen by Vela's allocator."""

import contextlib
import threading
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

from ethosu.vela import architecture_allocator as allocator
from ethosu.vela import architecture_features as features
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import resampling_mode
from ethosu.vela.operation import Kernel as VelaKernel
from ethosu.vela.operation import NpuBlockType
from ethosu.vela.shape4d import Shape4D

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import aligned

AnyKernel = TypeVar("AnyKernel", bound=ops.Kernel)
Shape = tuple[int, int, int]
_LARGEST_BLOCK = ops.Block(32, 64, 128)


class _Query(NamedTuple):
    """What the choice depends on, so that equal stripes are searched once."""

    accelerator: str
    kind: Any
    ofm: Shape
    ifm: Shape
    ifm2: Shape | None
    has_scalar: bool
    ifm_bits: int
    window: ops.Window
    has_table: bool
    upscale: ops.Upscale


def _kind(kernel: ops.Kernel) -> Any:
    if isinstance(kernel, ops.Pooling):
        return NpuBlockType.ReduceSum if kernel.mode is ops.PoolingMode.SUM else NpuBlockType.Pooling
    if isinstance(kernel, ops.WeightedKernel):
        is_depthwise = isinstance(kernel, ops.Depthwise)
        return NpuBlockType.ConvolutionDepthWise if is_depthwise else NpuBlockType.ConvolutionMxN
    return NpuBlockType.ElementWise


def with_block(kernel: AnyKernel, accelerator: Accelerator) -> AnyKernel:
    """Fills in the block and the traversal, which decide the order of the weights. Keeps those that are given."""
    lacks_traversal = isinstance(kernel, ops.WindowKernel) and kernel.traversal is None
    if kernel.block and not lacks_traversal:
        return kernel
    block, traversal = _best_block(_query(kernel, accelerator))
    chosen: dict[str, Any] = {"block": kernel.block or block}
    if lacks_traversal:
        chosen["traversal"] = traversal
    return replace(kernel, **chosen)


def with_deepest_block(kernel: AnyKernel, accelerator: Accelerator) -> AnyKernel:
    """Does what `with_block` does, but chooses as TVM 0.18 did: the deepest block, then the largest and the tallest."""
    if not isinstance(kernel, ops.WeightedKernel) or kernel.traversal is not None:
        return kernel
    depth, area, is_wide = kernel.ifm.depth, kernel.window.width * kernel.window.height, kernel.ifm.element_bytes > 1
    # The lanes that either traversal would keep busy or idle. A tie goes to the parts of the kernel.
    in_parts, in_depth = aligned(depth, 8) * aligned(area, 4 >> is_wide), aligned(depth, 32 >> is_wide) * area
    is_part_kernel = isinstance(kernel, ops.Convolution) and (depth <= 8 or in_parts <= in_depth)
    block = kernel.block or _deepest_block(_query(kernel, accelerator), accelerator.micro_block, is_part_kernel)
    chosen: dict[str, Any] = {"block": block, "traversal": ops.Traversal(int(is_part_kernel))}
    return replace(kernel, **chosen)


def with_shram(kernel: AnyKernel, accelerator: Accelerator) -> AnyKernel:
    """Divides SHRAM for the kernel's block. Keeps a layout that is given."""
    assert kernel.block is not None
    is_part_kernel = isinstance(kernel, ops.WindowKernel) and kernel.traversal is ops.Traversal.PART_KERNEL_FIRST
    shram, ifm2_start = _layout(_query(kernel, accelerator), kernel.block, is_part_kernel)
    chosen: dict[str, Any] = {"shram": kernel.shram or shram}
    if isinstance(kernel, ops.Binary) and (kernel.ifm2_start is None or kernel.shram is None):
        chosen["ifm2_start"] = ifm2_start
    return replace(kernel, **chosen)


def _query(kernel: ops.Kernel, accelerator: Accelerator) -> _Query:
    has_scalar = isinstance(kernel, ops.Binary) and kernel.scalar is not None
    return _Query(
        accelerator.name,
        _kind(kernel),
        kernel.ofm.shape,
        ops.needed_ifm_shape(kernel),
        kernel.ifm2.shape if isinstance(kernel, ops.Binary) and not has_scalar else None,
        has_scalar,
        8 * kernel.ifm.element_bytes,
        kernel.window if isinstance(kernel, ops.WindowKernel) else ops.Window(),
        kernel.table is not None,
        kernel.upscale,
    )


_STDOUT_LOCK = threading.Lock()


@lru_cache(maxsize=8)
def _architecture(name: str) -> Any:
    with _STDOUT_LOCK, contextlib.redirect_stdout(None):  # it warns about default memories, which play no part here
        return features.create_default_arch(features.Accelerator(name))


def _arguments(query: _Query) -> dict[str, Any]:
    return {
        "arch": _architecture(query.accelerator),
        "npu_op_type": query.kind,
        "ofm_shape": Shape4D(1, *query.ofm),
        "ifm_shape": Shape4D(1, *query.ifm),
        "ifm2_shape": query.ifm2 and Shape4D(1, *query.ifm2),
        "uses_scalar": query.has_scalar,
        "ifm_bits": query.ifm_bits,
        "kernel": VelaKernel(*query.window),
        "lut_banks": 2 * query.has_table,
        "scaled": True,
        "ifm_resampling": resampling_mode(query.upscale),
    }


@lru_cache(maxsize=1024)
def _best_block(query: _Query) -> tuple[ops.Block, ops.Traversal]:
    best = allocator.find_block_config(**_arguments(query))
    if best is None:
        raise InputError(f"block: none fits the SHRAM of {query.accelerator}", "use a smaller kernel")
    is_part_kernel = best.is_partkernel and query.kind is NpuBlockType.ConvolutionMxN
    block = ops.Block(int(best.ofm_block.height), int(best.ofm_block.width), int(best.ofm_block.depth))
    return block, ops.Traversal(int(is_part_kernel))


@lru_cache(maxsize=1024)
def _deepest_block(query: _Query, micro_block: Shape, is_part_kernel: bool) -> ops.Block:
    steps = *(max(step, 2 if query.upscale else 1) for step in micro_block[:2]), micro_block[2]
    limits = [min(pair) for pair in zip(query.ofm, _LARGEST_BLOCK, strict=True)]
    sizes = (range(step, most + step, step) for step, most in zip(steps, limits, strict=True))
    blocks = [ops.Block(*each) for each in product(*sizes) if each[2] >= limits[2] or each[2] % ops.BRICK_DEPTH == 0]
    for block in sorted(blocks, key=lambda each: (each.depth, each.height * each.width, each.height), reverse=True):
        with contextlib.suppress(InputError):
            _layout(query, block, is_part_kernel)
            return block
    return _best_block(query)[0]


@lru_cache(maxsize=1024)
def _layout(query: _Query, block: ops.Block, is_part_kernel: bool) -> tuple[ops.Shram, int]:
    """The layout, and the bank at which a second input starts."""
    vela_block = features.Block(block.width, block.height, block.depth)
    found = allocator.try_block_config(vela_block, is_partkernel=is_part_kernel, **_arguments(query))
    if found is None:
        raise InputError(
            f"block: {tuple(block)} does not suit the micro-block or the SHRAM of {query.accelerator}",
            "give 0, 0, 0 to have one chosen",
        )
    accumulator = ops.Accumulator.INT40 if found.acc_type == features.SHRAMElements.Acc40 else ops.Accumulator.INT32
    return ops.Shram(int(found.layout.ib_end), int(found.layout.ab_start), accumulator), int(found.layout.ib_start2)
