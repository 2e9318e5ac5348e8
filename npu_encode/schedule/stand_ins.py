"""Times a kernel by itself, before its constants are encoded or have a place."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.loops import iteration
from npu_encode.npu.memory import Buffer, Space, Span, aligned, encoded_constant
from npu_encode.npu.program import feature_maps
from npu_encode.npu.stream import Assembly
from npu_encode.npu.waits import KERNELS_DONE
from npu_encode.schedule.costs import Target
from npu_encode.schedule.layers import Layers

_BUFFERS = {region: Buffer("", Space.CALLER, (1,), region=region) for region in range(1, 8)}
_FLASH = encoded_constant("", b"", 0)


def stand_in(kernel: ops.Kernel, stream_bytes: int, target: Target) -> ops.Kernel:
    """Returns a stand-in that takes as long as the kernel, with its streams in SRAM."""
    kernel = iteration(kernel, 0)
    changes: dict[str, Any] = {"block_dependency": 0, "awaits_previous": False, "table_slot": 0}
    for name, each in feature_maps(kernel).items():
        buffer = _BUFFERS.get(each.tiles[0].buffer.region or 0, _FLASH) if each.tiles[0] else _FLASH
        changes[name] = each._replace(
            zero_point=0,
            tiles=(Span(buffer, 0, 0).start, None, None, None),
            tile_height_0=each.height,
            tile_height_1=each.height,
            tile_width_0=each.width,
        )
    changes["activation"] = kernel.activation._replace(low=0, high=0)
    if getattr(kernel, "ofm_scale", None):
        changes["ofm_scale"] = ops.Scale(1, 0)
    if isinstance(kernel, ops.Binary) and kernel.operand_scales:
        changes["operand_scales"] = ops.OperandScales(kernel.operand_scales.operand, 1, 0, 1)
    if isinstance(kernel, ops.WeightedKernel):
        scale_bytes = aligned(RECORD_BYTES * kernel.ofm.depth)
        changes["scales"] = (Span(_BUFFERS[target.region], 0, scale_bytes),)
        changes["weights"] = (Span(_BUFFERS[target.region], 0, max(stream_bytes - scale_bytes, 16)),)
    return replace(kernel, **changes)


def _streamed(kernel: ops.Kernel, accelerator: Accelerator, is_direct: bool) -> ops.Kernel:
    if not isinstance(kernel, ops.WeightedKernel):
        return kernel
    [weights], [scales], cores = kernel.weights, kernel.scales, len(accelerator.stream_channels(kernel.ofm.depth))
    buffer = _FLASH if is_direct else weights.buffer
    return replace(
        kernel,
        weights=(Span(buffer, 0, aligned(weights.length // cores)),) * cores,
        scales=(scales._replace(buffer=buffer),),
    )


def rough_stream_bytes(kernel: ops.Kernel, layers: Layers) -> int:
    """Rounds to a quarter of an octave, so that layers of one shape are timed once."""
    if not isinstance(kernel, ops.WeightedKernel):
        return 0
    size = layers.estimated_bytes(kernel)[-1]
    return aligned(round(2 ** (round(4 * math.log2(size + 16)) / 4)))


def cycles_alone(
    kernels: Sequence[ops.Kernel], accelerator: Accelerator, system: MemorySystem, is_direct: bool = False
) -> np.ndarray:
    """Models each stand-in with no other running. With `is_direct`, its weights come from flash."""
    steps = tuple(step for kernel in kernels for step in (KERNELS_DONE, _streamed(kernel, accelerator, is_direct)))
    return estimate(Assembly(b"", accelerator, steps, tuple(range(len(steps)))), system).cycles
