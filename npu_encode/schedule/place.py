"""Where PlaceConstants starts and ends: what it may use, and whether its result is better than its input."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from npu_encode.constants.trace import trace_constants
from npu_encode.cycles.memory_system import MemorySystem, board_memories
from npu_encode.cycles.model import NOISE, is_slower
from npu_encode.npu.joining import split
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, FAST_REGION, Space
from npu_encode.npu.operations import Kernel
from npu_encode.npu.program import Program, addresses
from npu_encode.schedule.costs import LARGE_MODEL_BYTES, Cost, Target, cost_of, is_too_large

Module = TypeVar("Module")
_LEAST_GAIN_IF_LARGE = 0.015


class Placement(NamedTuple):
    fast_region: int | None = None  # None: the one to which the programs copy weights already
    region_bytes: int | None = None  # the size to which that region may grow, or must shrink
    system: MemorySystem | None = None  # None: the Corstone board's
    stored_bytes: int | None = None  # a limit on commands and constants; None: what their file had


def target_for(programs: Sequence[Program], placement: Placement) -> Target | None:
    """Returns None for programs that lack addresses or blocks, as hand-written ones do."""
    if not programs or not all(map(_is_scheduled, programs)):
        return None
    fast = _staging_region(programs) if placement.fast_region is None else placement.fast_region
    used = {address.buffer.region for program in programs for each in program.operations for address in addresses(each)}
    region = fast or (FAST_REGION if FAST_REGION in used else ARENA_REGION)
    system = placement.system or board_memories(programs[0].accelerator, region == FAST_REGION)
    size = max((b.size_bytes for program in programs for b in program.parameters if b.region == region), default=0)
    limit = size if placement.region_bytes is None else placement.region_bytes
    dependencies = [
        each.block_dependency for program in programs for each in program.operations if isinstance(each, Kernel)
    ]
    return Target(
        region,
        limit,
        system,
        may_copy=fast is not None and not system.has_fast_constants(region),
        may_reuse_inputs=limit < size,
        most_block_dependency=max(dependencies, default=0),  # Vela may have been told a limit
        stored_bytes=placement.stored_bytes or programs[0].stored_bytes,
    )


def settled(
    module: Module,
    programs: list[Program],
    place: Callable[[Module, Target], tuple[Module, list[Program]]],
    placement: Placement,
    first_round: Placement,
) -> Module:
    """Calls `place` until that gains nothing more, so that compiling the result changes nothing either.

    A result that is faster but too large is returned if no other is better. The caller decides about it.
    """
    if not (target := target_for(programs, first_round)):
        return module
    cost, offers, tried = cost_of(programs, target), list[Module](), list[Target]()
    if target.stored_bytes > cost.stored_bytes and not placement.stored_bytes:
        padding = ALIGNMENT * sum(len(split(program)) for program in programs)  # that the file may add to the streams
        target = target._replace(stored_bytes=max(target.stored_bytes - padding, cost.stored_bytes))
    while target:
        tried.append(target)
        placed, after = place(module, target._replace(saves_sram=placement.region_bytes is None))
        new = cost_of(after, target)
        is_for_budget = cost.region_bytes > max(target.region_bytes, new.region_bytes) and not placement.stored_bytes
        must_shrink = is_too_large(new, target) and not is_for_budget
        if _is_better(new, cost, target):
            offers = [*offers, placed] if must_shrink else [placed]
            if not must_shrink:
                module, programs, cost, tried = placed, after, new, []
        # What a compile of the result would be told.
        afresh = target_for(programs, placement._replace(stored_bytes=placement.stored_bytes or cost.stored_bytes))
        ways = [*_other_ways(programs, target, must_shrink), afresh] if tried else [] if _is_large(cost) else [afresh]
        target = next((way for way in ways if way not in tried), None)
    return offers[0] if offers else module


def _is_better(new: Cost, old: Cost, target: Target) -> bool:
    """Only a limit on SRAM that the input misses excuses more cycles."""
    if old.region_bytes > target.region_bytes and new.region_bytes < old.region_bytes:
        return True
    fits = new.region_bytes <= max(old.region_bytes, target.region_bytes)
    gain = -new._replace(region_bytes=min(new.region_bytes, old.region_bytes)).relative_to(old)
    is_offer = is_too_large(new, target) and is_slower(old.cycles, new.cycles)
    least = _LEAST_GAIN_IF_LARGE if _is_large(old) else NOISE
    return fits and not is_slower(new.cycles, old.cycles) and (gain > least or is_offer)


def _other_ways(programs: Sequence[Program], target: Target, was_too_large: bool) -> Iterator[Target]:
    """Yields what else to try after a result that was no better, or too large."""
    if was_too_large:
        yield target._replace(is_thrifty=True)
    if target.may_copy and _staging_region(programs) is None:
        yield target._replace(may_copy=False, is_thrifty=False)  # other blocks suit weights that stay in flash


def _is_large(cost: Cost) -> bool:
    """A large model is placed once. The gain must then be more than a second try could find by luck."""
    return cost.stored_bytes > LARGE_MODEL_BYTES


def _staging_region(programs: Sequence[Program]) -> int | None:
    """Finds the region to which the programs copy weights."""
    reads = (read for program in programs for read in trace_constants(program).streams if read.copies)
    return max(filter(None, (read.span.buffer.region for read in reads)), default=None)


def _is_scheduled(program: Program) -> bool:
    return all(op.block and (op.shram or op.engine) for op in program.operations if isinstance(op, Kernel)) and all(
        buffer.region is not None or (buffer.space in (Space.CONSTANT, Space.TABLES) and not buffer.is_raw)
        for buffer in program.buffers()
    )
