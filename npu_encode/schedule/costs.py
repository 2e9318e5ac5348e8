"""What programs cost as they would be emitted, and what the passes are told about the memory."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from npu_encode.constants.link import assemble_pool
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.joining import split
from npu_encode.npu.memory import Address, Buffer, Space, aligned, encoded_constant
from npu_encode.npu.operations import Copy
from npu_encode.npu.program import Program
from npu_encode.npu.stream import assemble_steps

LARGE_MODEL_BYTES = 1 << 20  # fewer ways are tried beyond it, since each takes seconds
_SAMPLE_BYTES = 1 << 16
_SRAM_WEIGHT, _READS_WEIGHT = 0.25, 0.05  # beside cycles and flash, which count 1 each


class Target(NamedTuple):
    region: int  # the one that counts as SRAM
    region_bytes: int  # the size to which it may grow, or must shrink
    system: MemorySystem
    may_copy: bool  # whether that region is known to be faster than the constants' memory
    may_reuse_inputs: bool = False
    most_block_dependency: int = 3
    stored_bytes: int = 0  # a limit on commands and constants together; 0 is none
    saves_sram: bool = False  # whether to leave room unused that gains next to nothing
    is_thrifty: bool = False  # whether to keep the streams that would grow if they were encoded again

    def buffer_of(self, program: Program) -> Buffer | None:
        return next((buffer for buffer in program.parameters if buffer.region == self.region), None)


class Cost(NamedTuple):
    cycles: int
    stored_bytes: int
    region_bytes: int
    flash_beats: int

    def relative_to(self, other: "Cost", sram_weight: float = _SRAM_WEIGHT) -> float:
        """Returns one figure for all four, which is below 0 if this is the better."""
        weights = 1, 1, sram_weight, _READS_WEIGHT
        return sum(weight * (own - base) / max(base, 1) for weight, own, base in zip(weights, self, other, strict=True))


def is_too_large(cost: Cost, target: Target) -> bool:
    return 0 < target.stored_bytes < cost.stored_bytes


def cost_of(programs: Sequence[Program], target: Target) -> Cost:
    constants, assemblies = assemble_pool([part for program in programs for part in split(program)])
    counters = [estimate(each, target.system).counters for each in assemblies]
    return Cost(
        sum(each.active_cycles for each in counters),
        len(constants) + sum(aligned(len(each.commands)) for each in assemblies),
        max((buffer.size_bytes for program in programs if (buffer := target.buffer_of(program))), default=0),
        sum(each.axi1_read_beats if target.system.constants_port else each.axi0_read_beats for each in counters),
    )


@cache
def cycles_per_byte(accelerator: Accelerator, system: MemorySystem, region: int) -> float:
    """Models one long copy from flash."""
    flash, near = encoded_constant("", b"", 0), Buffer("", Space.CALLER, (_SAMPLE_BYTES,), region=region)
    copy = Copy(source=Address(flash, 0), length=_SAMPLE_BYTES, destination=Address(near, 0))
    return estimate(assemble_steps([copy], accelerator), system).counters.active_cycles / _SAMPLE_BYTES
