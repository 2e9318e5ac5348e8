"""The PlaceConstants pass, and the passes that it is made of."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import tvm

from npu_encode.arguments import checked
from npu_encode.constants.orders import with_orders
from npu_encode.constants.store import StreamStore
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.presets import possible_systems
from npu_encode.layers.handwritten.completing import is_scheduled
from npu_encode.npu.joining import joined, pools_of, rewritten_together
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, FAST_REGION
from npu_encode.npu.program import Program
from npu_encode.passes.program_pass import is_enabled
from npu_encode.schedule.costs import UNLIMITED, Budgets, Cost, pick
from npu_encode.schedule.memories import fast_memory
from npu_encode.schedule.plan import Part, write_parts
from npu_encode.schedule.points import Point
from npu_encode.schedule.search import Search
from npu_encode.tir.dialect import in_dialect_errors
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import to_module
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.sizes import parse_budget

NAME = "PlaceConstants"


@checked
def PlaceConstants(  # noqa: N802
    fast_region: int | None = None,
    sram_budget: float | str | None = None,
    *,
    memory_system: MemorySystem | None = None,
    flash_budget: int | None = None,
) -> tvm.transform.Pass:
    """Schedules a lifted model anew, and keeps the result only if it is better and takes no more modelled cycles.

    `fast_region` is 1 for an arena in SRAM and 2 for a dedicated SRAM. Without it, only a region to which the
    module copies weights already counts as fast. That region may grow, or must shrink, to `sram_budget` bytes, a size
    like "64K", or "min". `flash_budget` is the bytes that commands and constants should keep within.
    `memory_system` comes from `npu_encode.memory_system`. Without it, cycles are those of the Corstone board,
    and the result is also no slower on any known board with that NPU.
    """
    if isinstance(sram_budget, str) or not math.isfinite(sram_budget or 0):
        sram_budget = parse_budget(str(sram_budget), "sram_budget")
    budgets = Budgets(None if sram_budget is None else min(int(sram_budget), UNLIMITED), flash_budget)

    def run(module: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        with in_dialect_errors():
            programs = to_programs(module)
            pools = {number: own for number, own in pools_of(programs).items() if all(map(is_scheduled, own))}
            points = {number: _best_point(own, fast_region, memory_system, budgets) for number, own in pools.items()}
        return _written(programs, points, module)

    return tvm.transform.module_pass(run, opt_level=0, name=NAME)


def writing(programs: list[Program], points: Mapping[int, Point]) -> tvm.transform.Pass:
    """`PlaceConstants` for a module of these programs, where a point has been picked for each pool already."""
    return tvm.transform.module_pass(lambda module, _: _written(programs, points, module), opt_level=0, name=NAME)


def disabled_parts() -> list[Part]:
    return [part for part in Part if not (is_enabled(NAME) and is_enabled(part.value))]


def _best_point(programs: list[Program], region: int | None, system: MemorySystem | None, budgets: Budgets) -> Point:
    memory = fast_memory(programs, region, system)
    if system is None:
        name = {ARENA_REGION: "Shared_Sram", FAST_REGION: "Dedicated_Sram"}.get(region or 0)
        mode = VelaConfig(()).section("Memory_Mode", name) if name else None
        memory = memory._replace(possible_systems=possible_systems(programs[0].accelerator, mode))
    sizes = (each.size_bytes for whole in joined(programs) for each in whole.parameters if each.region == memory.region)
    stored = programs[0].stored_bytes - ALIGNMENT * len(programs) if programs[0].stored_bytes else UNLIMITED
    search = Search(programs, memory, limits := Cost(stored, max(sizes, default=0), 0), StreamStore(), disabled_parts())
    points, given = search.front(budgets), search.given.cost
    best = pick(points, given._replace(file_bytes=max(limits.file_bytes, given.file_bytes)), budgets)
    if best is search.given and budgets.flash_bytes is None:  # more commands are better than no gain at all
        return pick(points, given, budgets._replace(flash_bytes=UNLIMITED))
    return best


def _written(programs: list[Program], points: Mapping[int, Point], module: tvm.IRModule) -> tvm.IRModule:
    """Runs a pass for each part of the plans. Only an instrument could see what any but the last one writes."""
    planned = {pool: point for pool, point in points.items() if point.plans}
    enabled = [part for part in Part if is_enabled(part.value)]
    for part in enabled if tvm.transform.PassContext.current().instruments else enabled[-1:]:
        stage = partial(_stage, planned, None if part is enabled[-1] else part)

        def run(before: tvm.IRModule, _context: tvm.transform.PassContext, stage: partial = stage) -> tvm.IRModule:
            return to_module(rewritten_together(stage, programs, moves_memory=True), like=before) if planned else before

        module = tvm.transform.module_pass(run, opt_level=0, name=part.value)(module)
    return module


def _stage(points: Mapping[int, Point], last: Part | None, programs: list[Program]) -> Sequence[Program]:
    """Returns one pool's programs with their plans written up to some part, or whole."""
    if not (point := points.get(programs[0].pool)):
        return programs
    return [write_parts(plan, last) for plan in point.plans] if last else list(map(with_orders, point.programs))
