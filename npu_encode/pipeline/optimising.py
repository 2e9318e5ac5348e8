"""Runs the passes over one compiled model, and keeps the best result that is no worse than it."""

from typing import NamedTuple

from npu_encode.formats.container import Container
from npu_encode.formats.files import FilePath
from npu_encode.pipeline.budgets import Budgets
from npu_encode.pipeline.inspecting import describe
from npu_encode.pipeline.proving import read_back_and_prove
from npu_encode.report.results import Inspection
from npu_encode.sim.cycles.memory_system import MemorySystem

# Less to read can still cost a few cycles, where a transfer now just misses a period of the flash's bandwidth.
# Leaving some commands unshortened shifts that timing, for a few bytes, so these counts are tried in turn.
_UNSHORTENED = (0, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 1 << 30)


class Settings(NamedTuple):
    encoder: str
    placement: bool
    knows_memories: bool  # whether Vela's flags say which memory is fast
    budgets: Budgets
    dump_tir: FilePath | None


class Result(NamedTuple):
    container: Container
    inspection: Inspection
    notices: tuple[str, ...] = ()


def optimise(start: Result, system: MemorySystem, settings: Settings) -> Result:
    """Whatever it returns has been read back and proved, and would come through here again unchanged."""
    result, is_settled = start, False
    # Moving constants can expose bytes that nothing reads, and dropping those can open new holes.
    while not is_settled and (better := _improved(result, system, settings)):
        result, is_settled = better
        settings = settings._replace(dump_tir=None)
    if result is start:
        return start._replace(container=read_back_and_prove(start.container, start.container.data))
    return result


def _improved(start: Result, system: MemorySystem, settings: Settings) -> tuple[Result, bool] | None:
    """A proved result and whether another round would leave it as it is, or None if there is no better one."""
    from npu_encode.passes import EncodeConstants, PlaceConstants  # TVM takes seconds to import
    from npu_encode.pipeline.rewriting import emit, transform

    container, before, _ = start
    region = container.sram_region
    encode = EncodeConstants(encoder=settings.encoder)
    attempts = [[encode]]
    if settings.placement and not system.has_fast_constants(region):
        # A budget is for the whole plan, which may start before the region does.
        room = container.room_for(region, settings.budgets.sram_bytes or container.sram_bytes)
        attempts.insert(
            0, [encode, PlaceConstants(region if settings.knows_memories else None, room, memory_system=system)]
        )
    kept = None
    for passes in attempts:
        linked, is_settled = transform(container, passes, settings.dump_tir)
        for unshortened in _UNSHORTENED:
            result = read_back_and_prove(container, emit(container, linked, unshortened))
            after = describe(result, system)
            if after.cycles <= before.cycles:
                break
        if _improves(after, before, settings.budgets):
            kept = Result(result, after), is_settled and not unshortened
            if settings.budgets.allow(after):
                break
        elif after.flash_read_bytes == before.flash_read_bytes and after.cycles == before.cycles:
            break  # placement moved nothing, so leaving it out would give the same
    return kept


def _improves(after: Inspection, before: Inspection, budgets: Budgets) -> bool:
    if after.cycles > before.cycles or after.sram_bytes > max(before.sram_bytes, budgets.sram_bytes or 0):
        return False
    return after.file_bytes < before.file_bytes or after.flash_read_bytes < before.flash_read_bytes
