"""The PlaceConstants pass, and the passes that it is made of."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial

import tvm

from npu_encode.arguments import checked
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.npu.joining import joined
from npu_encode.npu.program import Program
from npu_encode.passes.program_pass import is_enabled, program_pass
from npu_encode.schedule.arena import plan_arena
from npu_encode.schedule.blocks import choose_blocks
from npu_encode.schedule.costs import Target
from npu_encode.schedule.fusing import fuse_kernels
from npu_encode.schedule.place import Placement, settled
from npu_encode.schedule.prefetch import prefetch_constants
from npu_encode.schedule.unstaging import unstage_programs
from npu_encode.tir.dialect import in_dialect_errors
from npu_encode.tir.reader import to_programs
from npu_encode.vela.sizes import parse_budget

_STEPS: dict[str, Callable[[list[Program], Target], Sequence[Program]]] = {
    "UnstageConstants": lambda programs, target: unstage_programs(programs, target.is_thrifty),
    "PlanArena": lambda programs, target: [plan_arena(each, target) for each in programs],
    "FuseKernels": lambda programs, target: [fuse_kernels(each, target) for each in programs],
    "ChooseBlocks": choose_blocks,
    "PrefetchConstants": prefetch_constants,
}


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
    """
    if isinstance(sram_budget, str) or not math.isfinite(sram_budget or 0):
        sram_budget = parse_budget(str(sram_budget), "sram_budget")
    return placing(
        Placement(
            fast_region,
            None if sram_budget is None else min(int(sram_budget), sys.maxsize >> 8),
            memory_system,
            flash_budget,
        )
    )


def placing(placement: Placement, first_round: Placement | None = None) -> tvm.transform.Pass:
    """`first_round` has other limits to start with, for a module that stands in for another file."""

    def run(module: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        with in_dialect_errors():
            for pool, programs in _pools(module).items():
                module = settled(module, programs, partial(_round, pool=pool), placement, first_round or placement)
        return module

    return tvm.transform.module_pass(run, opt_level=0, name="PlaceConstants")


def _round(module: tvm.IRModule, target: Target, pool: int) -> tuple[tvm.IRModule, list[Program]]:
    for step in filter(is_enabled, (_step(name, pool, target) for name in _STEPS)):
        module = step(module)
    return module, _pools(module)[pool]


def _step(name: str, pool: int, target: Target) -> tvm.transform.Pass:
    def rewrite(programs: list[Program]) -> Sequence[Program]:
        return _STEPS[name](programs, target) if programs[0].pool == pool else programs

    return program_pass(name, rewrite, moves_memory=True)


def _pools(module: tvm.IRModule) -> dict[int, list[Program]]:
    programs = to_programs(module)
    return {pool: joined([each for each in programs if each.pool == pool]) for pool in {each.pool for each in programs}}
