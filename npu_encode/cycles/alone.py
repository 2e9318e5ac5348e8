"""Times one kernel or one copy by itself, before its constants are encoded or have a place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.cycles.memory_system import MemorySystem, board_memories
from npu_encode.cycles.model import estimate
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS, Accelerator
from npu_encode.npu.loops import iteration
from npu_encode.npu.memory import Address, Buffer, Space, Span, aligned, encoded_constant
from npu_encode.npu.program import feature_maps, with_operands
from npu_encode.npu.stream import Assembly, assemble_steps
from npu_encode.npu.waits import KERNELS_DONE

_BUFFERS = {region: Buffer("", Space.CALLER, (1,), region=region) for region in range(1, 8)}
_FLASH = encoded_constant("", b"", 0)
_SAMPLE_BYTES = 1 << 16


class FastMemory(NamedTuple):
    region: int  # the one that counts as SRAM
    system: MemorySystem
    holds_constants: bool  # whether constants may be copied there, since it is known to be faster than theirs
    possible_systems: tuple[MemorySystem, ...] = ()  # that the board may have in place of `system`


def other_systems(memory: FastMemory) -> Iterator[MemorySystem]:
    """Yields the memories with slower flash and fewer outstanding reads from SRAM, and with faster flash and more."""
    system = memory.system
    for reads, speed in ((4, 0.5), (8, 2)):
        ports = list(system.ports)
        flash, sram = system.constants_port, system.port_of(memory.region)
        ports[flash] = ports[flash].with_bandwidth_times(speed)._replace(rlatency=int(ports[flash].rlatency / speed))
        ports[sram] = ports[sram]._replace(maxr=reads)
        yield system._replace(ports=(ports[0], ports[1]))


def stand_in(kernel: ops.Kernel, stream_bytes: int, memory: FastMemory) -> ops.Kernel:
    """Returns a kernel that takes as long, with its streams in SRAM. Layers of one shape have equal stand-ins."""
    kernel = iteration(kernel, 0)
    changes: dict[str, Any] = {"block_dependency": 0, "awaits_previous": False, "table_slot": 0}
    for name, each in feature_maps(kernel).items():
        buffer = _BUFFERS.get(each.tiles[0].buffer.region or 0, _FLASH) if each.tiles[0] else _FLASH
        changes[name] = each._replace(
            zero_point=0,
            tiles=(Address(buffer, 0), None, None, None),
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
        changes["scales"] = Span(_BUFFERS[memory.region], 0, scale_bytes)
        changes["weights"] = Span(_BUFFERS[memory.region], 0, max(stream_bytes - scale_bytes, 16))
    return with_operands(kernel, changes)


def cycles_alone(
    kernels: Sequence[ops.Kernel], accelerator: Accelerator, system: MemorySystem, is_direct: bool = False
) -> np.ndarray:
    """Models each stand-in with no other running. With `is_direct`, its weights come from flash."""
    steps = tuple(step for kernel in kernels for step in (KERNELS_DONE, _streamed(kernel, accelerator, is_direct)))
    return estimate(Assembly(b"", accelerator, steps, tuple(range(len(steps)))), system).cycles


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


@cache
def cycles_per_byte(accelerator: Accelerator, memory: FastMemory) -> float:
    """Models one long copy from flash."""
    near = Buffer("", Space.CALLER, (_SAMPLE_BYTES,), region=memory.region)
    copy = ops.Copy(source=Address(_FLASH, 0), length=_SAMPLE_BYTES, destination=Address(near, 0))
    return estimate(assemble_steps([copy], accelerator), memory.system).counters.active_cycles / _SAMPLE_BYTES


def warm_up() -> bool:
    """Has Numba compile the cycle model into its cache."""
    accelerator = next(iter(ACCELERATORS.values()))
    return cycles_per_byte(accelerator, FastMemory(1, board_memories(accelerator, False), True)) > 0
