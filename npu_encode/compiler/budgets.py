"""Promises about SRAM and flash, and what to say when they cannot be kept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from npu_encode.report.results import Inspection, MemoryUse
from npu_encode.vela.options import VelaOptions

# Vela treats its cache size as a wish, and what it leaves free can hold constants, so smaller wishes may win.
_CACHE_SHARES = (1.0, 0.85, 0.6)
_SHOWN = 4


class Budgets(NamedTuple):
    sram_bytes: int | None
    flash_bytes: int | None

    def allow_sram(self, size: int) -> bool:
        return self.sram_bytes is None or size <= self.sram_bytes

    def allow(self, result: Inspection) -> bool:
        return self.allow_sram(result.sram_bytes) and (
            self.flash_bytes is None or result.file_bytes <= self.flash_bytes
        )


def alternatives(options: VelaOptions, sram_bytes: int) -> Iterator[VelaOptions]:
    for share in _CACHE_SHARES:
        yield replace(options, optimise="Performance", arena_cache_size=int(sram_bytes * share))
    yield replace(options, optimise="Performance", arena_cache_size=None)
    yield replace(options, optimise="Size", arena_cache_size=None)


def _largest(sizes: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in sorted(sizes, key=lambda item: -item[1])[:_SHOWN] if size)


def sram_failure(budget: int, smallest: int, use: MemoryUse, from_source: bool) -> str:
    remedy = (
        "shrink those layers or the input" if from_source else "compile the source model, which can be scheduled anew"
    )
    gaps = smallest - sum(size for _, size in use.peak_holders)
    layout = f", and Vela's layout leaves {gaps:,} more bytes idle there" if gaps > 0 else ""
    return (
        f"nothing fits --sram-budget {budget:,}: the smallest reached is {smallest:,} bytes. "
        f"The peak is at {use.peak_layer}, which needs {_largest(use.peak_holders)}{layout}; "
        f"raise the budget, or {remedy}"
    )


def flash_failure(budget: int, smallest: Inspection, layers: Sequence[tuple[str, int]], has_searched: bool) -> str:
    remedy = "prune those layers" if has_searched else "try --encoder search"
    return (
        f"nothing fits --flash-budget {budget:,}: the smallest reached is {smallest.file_bytes:,} bytes, mostly "
        f"{_largest(list(smallest.bytes_by_kind.items()))}. The largest constants are those of {_largest(layers)}; "
        f"raise the budget, or {remedy}"
    )
