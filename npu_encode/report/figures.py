"""The figures that every summary shows, under the same titles."""

from typing import NamedTuple

from npu_encode.cycles.cpu_assumptions import UNCERTAINTY
from npu_encode.report.results import Inspection, LayerCost

CPU_TITLE = "CPU cycles (estimated)"


class Profile(NamedTuple):
    """What one inference costs."""

    suffix: str  # for a title: it names the method, if there are several
    cycles: int
    flash_read_bytes: int
    layers: tuple[LayerCost, ...]


def profiles(result: Inspection) -> list[Profile]:
    """Methods run apart, so their figures are never added up."""
    if len(result.methods) > 1:
        return [Profile(f", method {m.name}", m.cycles, m.flash_read_bytes, m.layers) for m in result.methods]
    return [Profile("", result.cycles, result.flash_read_bytes, result.layers)]


def pool_figures(result: Inspection) -> dict[str, int]:
    """The rows that follow that of the SRAM: its parts, and then the pools that lie elsewhere."""
    return {
        **{f"  {pool.name}": pool.size_bytes for pool in result.pools if pool.is_sram},
        **{f"{pool.name} (not SRAM)": pool.size_bytes for pool in result.pools if not pool.is_sram},
    }


def memory_figures(result: Inspection) -> dict[str, int]:
    return {
        "file": result.file_bytes,
        **{f"flash reads per inference{each.suffix}": each.flash_read_bytes for each in profiles(result)},
        "SRAM": result.sram_bytes,
        **pool_figures(result),
    }


def arena_sentences(result: Inspection) -> list[str]:
    if result.runtime_arena_bytes is None:
        return []
    if result.runtime_arena_is_exact:
        return [f"TFLite Micro needs an arena of {result.runtime_arena_bytes:,} bytes."]
    return [f"TFLite Micro needs an arena of at least {result.runtime_arena_bytes:,} bytes; its CPU kernels add more."]


def cycle_figures(result: Inspection) -> dict[str, int]:
    first = {} if result.first_cycles is None else {"  in the first inference": result.first_cycles}
    return {f"NPU cycles (modelled){each.suffix}": each.cycles for each in profiles(result)} | first


def cpu_range(cycles: int | None) -> str:
    """Gives an estimate as a range, to two digits."""
    if not cycles:
        return "not estimated" if cycles is None else "0"
    return " to ".join(f"{float(f'{each:.2g}'):,.0f}" for each in (cycles / UNCERTAINTY, cycles * UNCERTAINTY))


def cpu_figure(result: Inspection) -> str:
    unknown = sum(each.cycles is None for each in result.cpu_operators)
    if unknown and not result.cpu_cycles:
        return cpu_range(None)
    return cpu_range(result.cpu_cycles) + (f", and {unknown} not estimated" if unknown else "")


def cpu_rows(*results: Inspection) -> list[tuple[str, ...]]:
    """Returns a row with a cell for each, if any has an operator on the CPU."""
    has_work = any(each.cpu_cycles or any(own.cycles is None for own in each.cpu_operators) for each in results)
    return [(CPU_TITLE, *map(cpu_figure, results))] if has_work else []
