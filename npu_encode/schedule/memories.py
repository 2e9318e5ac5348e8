"""Works out which memory counts as SRAM, and whether constants may be copied there."""

from collections.abc import Sequence

from npu_encode.constants.trace import trace_constants
from npu_encode.cycles.alone import FastMemory
from npu_encode.cycles.memory_system import MemorySystem, board_memories
from npu_encode.npu.joining import joined
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION
from npu_encode.npu.program import Program, addresses


def fast_memory(programs: Sequence[Program], fast_region: int | None, system: MemorySystem | None) -> FastMemory:
    """Without `fast_region`, only one to which weights are copied is fast. The default `system` is the board's."""
    fast = staging_region(programs) if fast_region is None else fast_region
    used = {address.buffer.region for program in programs for each in program.operations for address in addresses(each)}
    region = fast or (FAST_REGION if FAST_REGION in used else ARENA_REGION)
    system = system or board_memories(programs[0].accelerator, region == FAST_REGION)
    return FastMemory(region, system, holds_constants=fast is not None and not system.has_fast_constants(region))


def staging_region(programs: Sequence[Program]) -> int | None:
    """Finds the region to which the programs copy weights."""
    reads = (read for program in joined(programs) for read in trace_constants(program).streams if read.copies)
    return max(filter(None, (read.span.buffer.region for read in reads)), default=None)
