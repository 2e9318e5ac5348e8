"""Promises about SRAM and flash, and the schedules of Vela's that may keep them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from npu_encode.cycles.model import is_slower
from npu_encode.report.results import Inspection
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import LEAST

# Vela treats its cache size as a wish, and what it leaves free can hold constants, so smaller wishes may win.
_CACHE_SHARES = (1.0, 0.85, 0.6)
_SRAM_WEIGHT, _SPENDABLE_WEIGHT = 0.04, 0.01  # beside the cycles, as shares of the input's


class Cost(NamedTuple):
    file_bytes: int
    sram_bytes: int
    cycles: int

    @staticmethod
    def of(inspection: Inspection) -> "Cost":
        return Cost(inspection.file_bytes, inspection.sram_bytes, inspection.cycles)


class Budgets(NamedTuple):
    sram_bytes: int | None  # `LEAST` asks for as little as can be reached
    flash_bytes: int | None

    def allow_sram(self, size: int) -> bool:
        return self.sram_bytes in (None, LEAST) or size <= (self.sram_bytes or 0)

    def allow(self, cost: Cost) -> bool:
        return self.allow_sram(cost.sram_bytes) and (self.flash_bytes is None or cost.file_bytes <= self.flash_bytes)

    def limits(self, given: Cost) -> Cost:
        """Where there is no budget, the input's own cost is the limit."""
        sram_bytes = given.sram_bytes if self.sram_bytes is None else self.sram_bytes
        return Cost(given.file_bytes if self.flash_bytes is None else self.flash_bytes, sram_bytes, given.cycles)

    def rank(self, cost: Cost, given: Cost) -> tuple[float, ...]:
        """The one cost function: orders files, best first, for an input of the `given` cost."""
        limits = self.limits(given)
        size, sram, cycles = (own / max(*bases, 1) for own, *bases in zip(cost, given, limits, strict=True))
        is_larger, is_least = cost.file_bytes > limits.file_bytes, self.sram_bytes == LEAST
        sram_excess = max(cost.sram_bytes - limits.sram_bytes, 0)
        flash_excess = 0 if self.flash_bytes is None else max(cost.file_bytes - self.flash_bytes, 0)
        is_needlessly_slow = self.allow(given) and not is_least and is_slower(cost.cycles, given.cycles)
        # What has a budget may be spent freely.
        size *= 1 if self.flash_bytes is None else _SPENDABLE_WEIGHT
        sram *= _SRAM_WEIGHT if self.sram_bytes is None else _SPENDABLE_WEIGHT
        excesses = (flash_excess, sram_excess) if is_least else (sram_excess, flash_excess)
        return *excesses, is_larger, is_needlessly_slow, cycles + size + sram


def alternatives(options: VelaOptions, sram_bytes: int) -> Iterator[VelaOptions]:
    for share in _CACHE_SHARES if sram_bytes != LEAST else ():
        yield replace(options, optimise="Performance", arena_cache_size=int(sram_bytes * share))
    yield replace(options, optimise="Performance", arena_cache_size=None)
    yield replace(options, optimise="Size", arena_cache_size=None)
