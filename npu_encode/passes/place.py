"""The PlaceConstants pass."""

import math
from functools import partial

import tvm

from npu_encode.arguments import checked
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.passes.program_pass import program_pass
from npu_encode.schedule.place import Placement, place_programs
from npu_encode.vela.sizes import parse_size


@checked
def PlaceConstants(  # noqa: N802
    fast_region: int | None = None, sram_budget: float | str | None = None, *, memory_system: MemorySystem | None = None
) -> tvm.transform.Pass:
    """Copies constants that are read again into holes of the fast memory, unless modelled cycles would rise.

    `fast_region` is 1 for an arena in SRAM and 2 for a dedicated SRAM. Without it, only a region to which the
    module copies weights already counts as fast. That region may grow to `sram_budget` bytes, or a size like "64K".
    """
    if isinstance(sram_budget, str) or not math.isfinite(sram_budget or 0):
        sram_budget = parse_size(str(sram_budget), "sram_budget")
    placement = Placement(fast_region, None if sram_budget is None else int(sram_budget), memory_system)
    return program_pass("PlaceConstants", partial(place_programs, placement=placement), None)
