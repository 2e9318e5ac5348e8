"""Makes the files that one compiled model could become, and picks the best that is no worse than it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from npu_encode.api.inspect import describe
from npu_encode.compiler.budgets import Budgets
from npu_encode.compiler.emitting import emit
from npu_encode.constants.fills import tile_fills
from npu_encode.constants.pack import pack_constants
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import is_slower
from npu_encode.files import FilePath
from npu_encode.npu.operations import Layout
from npu_encode.npu.program import Program
from npu_encode.npu.u55.idle_registers import reuse_idle_registers
from npu_encode.proof.files import read_back
from npu_encode.report.results import Inspection

_NOTABLE_SAVING = 0.01  # of the cycles
_LAST_RESORT = (
    "to meet --flash-budget, the file uses tiled fills or idle registers in forms that Vela never emits and no NPU "
    "has run; test it on your board"
)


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


class Optimiser:
    """Nothing that it gives has been proved yet."""

    def __init__(self, start: Result, system: MemorySystem, settings: Settings) -> None:
        self._start, self._system, self._settings = start, system, settings

    @cached_property
    def best(self) -> Result:
        """The first candidate that improves on the input within the budgets, or else the fastest that fits them."""
        before, budgets, tried = self._start.inspection, self._settings.budgets, []
        budgets = budgets._replace(flash_bytes=budgets.flash_bytes or before.file_bytes)
        for candidate in self._candidates():
            if budgets.allow(candidate.inspection) and _improves(candidate.inspection, before):
                break
            tried.append(candidate)
        else:
            candidate = _fastest_within(budgets, [self._start, *tried])
        return candidate._replace(notices=_offers(candidate.inspection, tried, budgets))

    @cached_property
    def last_resort(self) -> Result:
        """The same with the forms that have no precedent, for a flash budget that nothing else meets."""
        stages = [*reversed(self._stages)]
        tiled = [pack_constants(tile_fills(programs, Layout.NHWC)) for programs in stages]
        results = [
            self._result([reuse_idle_registers(each, False) for each in programs]) for programs in tiled + stages
        ]
        return _fastest_within(self._settings.budgets, results)._replace(notices=(_LAST_RESORT,))

    @cached_property
    def _stages(self) -> list[list[Program]]:
        """The programs after each pass that changed them."""
        from npu_encode.compiler.rewriting import transform
        from npu_encode.passes import EncodeConstants, PlaceConstants  # TVM takes seconds to import

        container, settings = self._start.container, self._settings
        passes = [EncodeConstants(encoder=settings.encoder)]
        if settings.placement:
            # A budget is for the whole plan, which may start before the region does.
            region = container.sram_region
            room = container.room_for(region, settings.budgets.sram_bytes or container.sram_bytes)
            passes.append(PlaceConstants(region if settings.knows_memories else None, room, memory_system=self._system))
        first, *rest = transform(container, passes, settings.dump_tir)
        return [first, *(programs for programs in rest if programs != first)]

    def _candidates(self) -> Iterator[Result]:
        for programs in reversed(self._stages):
            yield self._result([reuse_idle_registers(each, self._settings.encoder != "search") for each in programs])
        yield self._result(self._stages[0])

    def _result(self, programs: list[Program]) -> Result:
        container = read_back(emit(self._start.container, programs))
        return Result(container, describe(container, self._system))


def _improves(after: Inspection, before: Inspection) -> bool:
    gains = after.file_bytes < before.file_bytes or after.flash_read_bytes < before.flash_read_bytes
    return gains and not is_slower(after.cycles, before.cycles)


def _fastest_within(budgets: Budgets, results: list[Result]) -> Result:
    """If none fits, the smallest."""
    if fitting := [result for result in results if budgets.allow(result.inspection)]:
        return min(fitting, key=lambda result: result.inspection.cycles)
    return min(results, key=lambda result: result.inspection.file_bytes)


def _offers(chosen: Inspection, others: list[Result], budgets: Budgets) -> tuple[str, ...]:
    """Says what more flash would buy."""
    larger = [each.inspection for each in others if not budgets.allow(each.inspection)]
    fastest = min(larger, key=lambda each: each.cycles, default=chosen)
    if fastest.cycles >= (1 - _NOTABLE_SAVING) * chosen.cycles:
        return ()
    return (
        f"{fastest.file_bytes - chosen.file_bytes:,} more bytes of flash would save "
        f"{1 - fastest.cycles / chosen.cycles:.0%} of the modelled cycles; allow them with "
        f"--flash-budget {fastest.file_bytes}",
    )
