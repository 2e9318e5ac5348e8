"""The work of the PlaceConstants pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npu_encode.constants.encode import repack_programs
from npu_encode.constants.fills import tile_fills
from npu_encode.constants.link import link_constants
from npu_encode.constants.pack import pack_constants
from npu_encode.constants.trace import Trace, trace_constants
from npu_encode.cycles.memory_system import MemorySystem, corstone_300
from npu_encode.cycles.model import Estimate, estimate, is_slower
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import FAST_REGION, Buffer, Space
from npu_encode.npu.operations import Kernel, Layout
from npu_encode.npu.program import Program, reads_constants
from npu_encode.npu.stream import assemble
from npu_encode.schedule.fetches import find_fetches
from npu_encode.schedule.moves import LEAST_SAVING_BYTES, Move, Planner, apply_moves, saving

_MOST_TOP_UPS, _MOST_RETREATS = 4, 8


class Placement(NamedTuple):
    fast_region: int | None = None  # None: the one to which the programs copy weights already
    region_bytes: int | None = None  # to which that region may grow
    system: MemorySystem | None = None  # None: Corstone-300


def place_programs(programs: Sequence[Program], placement: Placement) -> list[Program]:
    """Reads less from flash, in no more modelled cycles. Programs that lack addresses or schedules stay as they are."""
    ready = [
        program for program in programs if _is_scheduled(program) and any(map(reads_constants, program.operations))
    ]
    region = _staging_region(ready) if placement.fast_region is None else placement.fast_region
    if not ready:
        return list(programs)
    system = placement.system or corstone_300(ready[0].accelerator, region == FAST_REGION)
    placed = _with_tiled_fills(ready, system)
    if region is not None and not system.has_fast_constants(region):
        settled = Placement(region, placement.region_bytes, system)
        # Each round reads less than the one before, and what it frees may make room for the next.
        while (moved := [_improved(program, settled) for program in placed]) != placed:
            placed = repack_programs(moved)
    if placed == ready:
        return list(programs)
    by_name = {program.name: program for program in placed}
    return pack_constants([by_name.get(program.name, program) for program in programs])


def _staging_region(programs: Sequence[Program]) -> int | None:
    """The region to which the programs copy weights."""
    reads = (read for program in programs for read in trace_constants(program).streams if read.copies)
    return max(filter(None, (read.span.buffer.region for read in reads)), default=None)


def _with_tiled_fills(programs: list[Program], system: MemorySystem) -> list[Program]:
    tiled = tile_fills(programs, Layout.NHCWB16)
    if tiled == programs:
        return programs
    before, after = (sum(_timing(each, system).cycles.sum() for each in side) for side in (programs, tiled))
    return programs if is_slower(after, before) else pack_constants(tiled)


def _is_scheduled(program: Program) -> bool:
    return all(op.block and op.shram for op in program.operations if isinstance(op, Kernel)) and all(
        buffer.region is not None or (buffer.space in (Space.CONSTANT, Space.TABLES) and not buffer.is_raw)
        for buffer in program.buffers()
    )


def _timing(program: Program, system: MemorySystem) -> Estimate:
    """Models the commands as they would be emitted. A loop counts as one operation."""
    [linked] = link_constants([program])[1]
    timing = estimate(assemble(program.accelerator.family.reuse_idle_registers(linked)), system)
    firsts = np.cumsum([0, *map(times_of, program.operations)])[:-1]
    return Estimate(*(np.add.reduceat(rows, firsts) for rows in (timing.cycles, timing.beats, timing.busy)))


def _improved(program: Program, placement: Placement) -> Program:
    if all(buffer.region != placement.fast_region for buffer in program.parameters):
        return program
    trace = trace_constants(program)
    return _without_repeats(program, trace, placement) or _with_moves(program, trace, placement) or program


def _without_repeats(program: Program, trace: Trace, placement: Placement) -> Program | None:
    if not trace.repeats:
        return None
    assert placement.system
    fewer = replace(program, operations=tuple(op for n, op in enumerate(program.operations) if n not in trace.repeats))
    loss = _timing(fewer, placement.system).cycles.sum() - _timing(program, placement.system).cycles.sum()
    return None if loss > 0 else fewer


def _with_moves(program: Program, trace: Trace, placement: Placement) -> Program | None:
    fast: Buffer = next(buffer for buffer in program.parameters if buffer.region == placement.fast_region)
    found = find_fetches(program, trace, fast)
    candidates = [source for source, fetches in found.items() if saving(source, fetches) >= LEAST_SAVING_BYTES]
    if not candidates:
        return None
    system = placement.system
    assert system
    before, limit = _timing(program, system), max(fast.size_bytes, placement.region_bytes or 0)
    cycles_per_byte = system.ports[system.constants_port].cycles_per_beat / program.accelerator.beat_bytes
    planner = Planner(program, fast, limit, found, before, cycles_per_byte)
    moves, top_ups = planner.moves(candidates), _MOST_TOP_UPS
    for _ in range(_MOST_TOP_UPS + _MOST_RETREATS):
        if not any(move.saved_bytes for move in moves):
            break
        moved = apply_moves(program, fast, moves)
        after = _timing(moved, system)
        loss = int(after.cycles.sum() - before.cycles.sum())
        if loss <= 0:
            return moved
        # A layer that is bound by its MACs gains nothing from SRAM and pays a little for the copy. Before giving
        # up reads that could be saved, try to win those cycles back where the NPU does wait for flash.
        harms = _harms(moves, program, _kernel_ends(moved, after) - _kernel_ends(program, before))
        if top_ups and (extra := planner.prefetches(2 * loss)):
            moves = [move for move, harm in zip(moves, harms, strict=True) if move.saved_bytes or harm < 0] + extra
            top_ups -= 1
        else:
            moves = _less_harmful(moves, harms, loss)
    return None


def _kernel_ends(program: Program, timing: Estimate) -> np.ndarray:
    is_kernel = [isinstance(operation, Kernel) for operation in program.operations]
    return np.concatenate([[0], np.cumsum(timing.cycles)[is_kernel]])


def _harms(moves: list[Move], program: Program, delays: np.ndarray) -> list[int]:
    """The cycles that were lost while each move was in force, from the delay of each kernel's end."""
    kernels_before = np.cumsum([0, *(isinstance(operation, Kernel) for operation in program.operations)])
    return [int(delays[kernels_before[move.last + 1]] - delays[kernels_before[move.issued]]) for move in moves]


def _less_harmful(moves: list[Move], harms: list[int], loss: int) -> list[Move]:
    """Drops the moves that cost most cycles for the bytes that they save, until the loss should be made up."""
    worst_first = sorted(range(len(moves)), key=lambda n: harms[n] / (moves[n].saved_bytes + 1), reverse=True)
    recovered = np.cumsum([max(harms[n], 0) for n in worst_first])
    count = int(np.searchsorted(recovered, loss)) + 1
    dropped = set(worst_first[: count if count <= len(moves) else (len(moves) + 1) // 2])
    return [move for n, move in enumerate(moves) if n not in dropped]
