"""The views of `inspect` as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from npu_encode.cycles.cpu_assumptions import CPU_ASSUMPTIONS
from npu_encode.report.figures import arena_sentences, cpu_range, cpu_rows, cycle_figures, memory_figures, profiles
from npu_encode.report.results import Inspection, LayerCost, NpuOperator
from npu_encode.report.text import missing_kernels_notice, notes, printable, table

_READERS_SHOWN = 6


def inspection_text(result: Inspection, model: str) -> Iterator[str]:
    """The summary, which fits on a screen."""
    yield printable(f"{model}: {result.format} for {result.accelerator}")
    yield from table(
        [
            ("bytes (counted)", ""),
            *((f"  {kind}", size) for kind, size in result.bytes_by_kind.items() if size),
            *memory_figures(result).items(),
            *([] if result.pools else [("arena", result.arena_bytes)]),
            *cycle_figures(result).items(),
            *cpu_rows(result),
        ]
    )
    if len(result.methods) > 1:
        yield "Loaded together, the methods need the sum of their planned bytes, and the largest scratch:"
        rows = [(each.name, each.planned_bytes, each.scratch_bytes) for each in result.methods]
        yield from table([("method", "planned", "scratch"), *rows])
    yield _memory_system(result)
    yield from [CPU_ASSUMPTIONS] if result.cpu_cycles else []
    count = sum(len(operator.costs) for operator in result.npu_operators)
    left = ", ".join(f"{n} x {kind}" for kind, n in Counter(each.kind for each in result.cpu_operators).items())
    yield printable(
        f"{len(result.npu_operators)} NPU operator(s) with {count:,} operations. "
        + (f"Left on the CPU ({len(result.cpu_operators)}): {left}." if left else "Every operator runs on the NPU.")
    )
    if result.resolver:
        yield printable(
            f"For TFLite Micro, a MicroMutableOpResolver<{len(result.resolver)}> with: {' '.join(result.resolver)}"
        )
    yield from arena_sentences(result)
    if result.has_dedicated_sram and not result.pools:
        yield f"Besides the arena, the driver's ethosu_init needs fast memory of {result.sram_bytes:,} bytes."
    yield from notes([*result.notices, *missing_kernels_notice(result)])
    yield "For more, add --layers, --constants or --operations."


def _memory_system(result: Inspection) -> str:
    return printable(f"Cycles assume the memory system of {result.memory_system}.")


def layers_text(result: Inspection, model: str) -> Iterator[str]:
    hertz = result.clock_hertz or 1
    for suffix, cycles, _, layers in profiles(result):
        milliseconds = 1000 * cycles / hertz
        yield printable(f"{model}{suffix}: {cycles:,} modelled cycles, {milliseconds:.3f} ms at {hertz / 1e6:g} MHz")
        yield _memory_system(result)
        rows = [
            (e.cycles, f"{e.share:.1%}", f"{e.milliseconds:.3f}", e.flash_bytes, bound_of(e), e.name) for e in layers
        ]
        yield from table([("cycles", "share", "ms", "flash bytes", "bound by", "layer"), *rows], left=(4, 5))
    for title, figure in cpu_rows(result):
        yield f"{title}, besides: {figure}. {CPU_ASSUMPTIONS}"
        costliest = sorted(result.cpu_operators, key=lambda each: -(each.cycles or 0))
        yield from table([(cpu_range(each.cycles), each.kind, each.output) for each in costliest], left=(1, 2))
    yield from notes(result.notices)


def bound_of(layer: LayerCost) -> str:
    return layer.bound if layer.bound == layer.busiest else f"{layer.bound} ({layer.busiest})"


def constants_text(result: Inspection) -> Iterator[str]:
    for operator in result.npu_operators:
        yield _title(operator)
        rows = [
            (c.kind, c.offset, c.size_bytes, len(c.readers), c.flash_read_bytes, _some(c.readers))
            for c in operator.constants
        ]
        yield from table([("constant", "offset", "bytes", "reads", "from flash", "by operations"), *rows], left=(0, 5))


def operations_text(result: Inspection) -> Iterator[str]:
    yield _memory_system(result)
    titles = ("operation", "", "cycles (modelled)", "bound by", "AXI0 read", "written", "AXI1 read", "written")
    for operator in result.npu_operators:
        yield _title(operator)
        yield from table([titles, *((number, *cost) for number, cost in enumerate(operator.costs))], left=(1, 3))
    yield "Beats in all: " + ", ".join(
        f"{count:,} {name.replace('_', ' ')[:-6]}" for name, count in result.beats.items()
    ).replace("axi", "AXI")


def _title(operator: NpuOperator) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in operator.operations.items())
    return printable(f"NPU operator {operator.name}: {kinds}")


def _some(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:_READERS_SHOWN]))
    return shown if len(numbers) <= _READERS_SHOWN else f"{shown}, ... {numbers[-1]}"
