"""Promises about SRAM and flash, and the schedules of Vela's that may keep them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from npu_encode.report.results import Inspection
from npu_encode.vela.options import VelaOptions

# Vela treats its cache size as a wish, and what it leaves free can hold constants, so smaller wishes may win.
_CACHE_SHARES = (1.0, 0.85, 0.6)


class Cost(NamedTuple):
    file_bytes: int
    sram_bytes: int
    cycles: int

    @staticmethod
    def of(inspection: Inspection) -> "Cost":
        return Cost(inspection.file_bytes, inspection.sram_bytes, inspection.cycles)


class Budgets(NamedTuple):
    sram_bytes: int | None
    flash_bytes: int | None

    def allow_sram(self, size: int) -> bool:
        return self.sram_bytes is None or size <= self.sram_bytes

    def allow(self, cost: Cost) -> bool:
        return self.allow_sram(cost.sram_bytes) and (self.flash_bytes is None or cost.file_bytes <= self.flash_bytes)


def alternatives(options: VelaOptions, sram_bytes: int) -> Iterator[VelaOptions]:
    for share in _CACHE_SHARES:
        yield replace(options, optimise="Performance", arena_cache_size=int(sram_bytes * share))
    yield replace(options, optimise="Performance", arena_cache_size=None)
    yield replace(options, optimise="Size", arena_cache_size=None)
