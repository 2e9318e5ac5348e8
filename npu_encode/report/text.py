"""Results as text for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple

from npu_encode.report.results import Compilation, CpuOperator, Inspection, NpuOperator, Verification

UNKNOWN_REASON = "the compiled file does not say why"
_READERS_SHOWN, _SLOWEST_SHOWN = 6, 10


def printable(text: str) -> str:
    """Names come from files, so their control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def table(rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> Iterator[str]:
    """Columns are right-aligned, except those in `left`."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pairs = enumerate(zip(row, widths, strict=True))
        yield "  " + "  ".join(cell.ljust(w) if n in left else cell.rjust(w) for n, (cell, w) in pairs).rstrip()


def _change(label: str, before: int, after: int, with_share: bool = False) -> tuple[object, ...]:
    share = f" ({(after - before) / before:+.1%})" if with_share and before else ""
    return label, before, after, f"{after - before:+,}{share}" if after != before else ""


def compilation_text(result: Compilation, model: str, output: str | None = None) -> Iterator[str]:
    before, after = result.rival, result.after
    output = output or " and ".join(map(str, result.files))
    yield printable(f"{model} -> {output} for {after.accelerator}, proved to compute the same values")
    kinds = [kind for kind, size in before.bytes_by_kind.items() if size or after.bytes_by_kind[kind]]
    yield from table(
        [
            ("bytes (counted)", "Vela" if result.from_source else "input", "output", "change"),
            *(_change(f"  {kind}", before.bytes_by_kind[kind], after.bytes_by_kind[kind]) for kind in kinds),
            _change("file", before.file_bytes, after.file_bytes, with_share=True),
            _change("flash reads per inference", before.flash_read_bytes, after.flash_read_bytes, with_share=True),
            _change("SRAM", before.sram_bytes, after.sram_bytes, with_share=True),
            _change("NPU cycles (modelled)", before.cycles, after.cycles, with_share=True),
        ]
    )
    if result.gains:
        yield "What each change saved:"
        yield from table([("", "flash", "SRAM", "cycles"), *map(astuple, result.gains)])
    yield from _cpu_operators(result.cpu_operators)
    yield from notes(compilation_notices(result))


def replacement_text(result: Compilation | None, reason: str) -> Iterator[str]:
    """Says in a line or two what became of Vela's model."""
    if not result:
        yield printable(f"the model is as Vela made it, since {reason}")
        return
    costs = {"flash": "file_bytes", "SRAM": "sram_bytes", "modelled cycles": "cycles"}
    pairs = {title: (getattr(result.rival, name), getattr(result.after, name)) for title, name in costs.items()}
    changes = ", ".join(f"{title} {new:,} ({(new - old) / max(old, 1):+.1%})" for title, (old, new) in pairs.items())
    yield f"{changes}, proved to compute the same values"
    yield from notes(compilation_notices(result))


def batch_text(results: Sequence[tuple[str, Compilation | None]]) -> Iterator[str]:
    rows: list[Sequence[object]] = [
        ("model", "bytes before", "after", "change", "SRAM", "cycles (modelled)", "on the CPU", "output")
    ]
    for model, result in results:
        if result is None:
            rows.append((model, *[""] * 6, "failed"))
        else:
            sizes = _change(model, result.rival.file_bytes, result.after.file_bytes, with_share=True)
            rows.append(
                (*sizes, result.after.sram_bytes, result.after.cycles, len(result.cpu_operators), result.files[0])
            )
    yield from table(rows, left=(0, 7))
    yield from notes(f"{model}: {each}" for model, result in results if result for each in compilation_notices(result))


def compilation_notices(result: Compilation) -> list[str]:
    return [*result.notices, *_missing_kernels(result.after)]


def _missing_kernels(result: Inspection) -> Iterator[str]:
    if result.missing_kernels:
        yield (
            f"TFLite Micro has no kernel for {', '.join(result.missing_kernels)}, so it cannot run this model as it "
            "is; use other operators, or add kernels of your own"
        )


def _cpu_operators(operators: Sequence[CpuOperator]) -> Iterator[str]:
    if not operators:
        yield "Every operator runs on the NPU."
        return
    yield f"Left on the CPU ({len(operators)}):"
    counts = Counter((operator.kind, operator.reason or UNKNOWN_REASON) for operator in operators)
    yield from table([(f"{count} x", kind, reason) for (kind, reason), count in counts.items()], left=(1, 2))


def inspection_text(result: Inspection, model: str, all_operations: bool = False) -> Iterator[str]:
    yield printable(f"{model}: {result.format} for {result.accelerator}")
    yield from table(
        [
            ("bytes (counted)", ""),
            *((f"  {kind}", size) for kind, size in result.bytes_by_kind.items() if size),
            ("file", result.file_bytes),
            ("flash reads per inference", result.flash_read_bytes),
            ("SRAM", result.sram_bytes),
            ("arena", result.arena_bytes),
            ("NPU cycles (modelled)", result.cycles),
            *((f"  {name.replace('_', ' ').replace('axi', 'AXI')}", beats) for name, beats in result.beats.items()),
        ]
    )
    yield from _cpu_operators(result.cpu_operators)
    if result.resolver:
        yield printable(
            f"For TFLite Micro, a MicroMutableOpResolver<{len(result.resolver)}> with: {' '.join(result.resolver)}"
        )
        yield f"Its arena needs {result.arena_bytes:,} bytes for the file's plan, and some more for its own records."
    if result.has_dedicated_sram:
        yield f"Besides the arena, the driver's ethosu_init needs fast memory of {result.sram_bytes:,} bytes."
    yield from notes(_missing_kernels(result))
    for operator in result.npu_operators:
        yield from _npu_operator(operator)
        yield from _costs(operator, all_operations)


def _npu_operator(operator: NpuOperator) -> Iterator[str]:
    yield ""
    yield f"NPU operator {operator.name}: " + ", ".join(
        f"{count:,} {kind}" for kind, count in operator.operations.items()
    )
    rows = [
        (c.kind, c.offset, c.size_bytes, len(c.readers), c.flash_read_bytes, _some(c.readers))
        for c in operator.constants
    ]
    if rows:
        yield from table([("constant", "offset", "bytes", "reads", "from flash", "by operations"), *rows], left=(0, 5))


def _costs(operator: NpuOperator, all_operations: bool) -> Iterator[str]:
    rows = [(number, *cost) for number, cost in enumerate(operator.costs)]
    if not all_operations and len(rows) > _SLOWEST_SHOWN:
        rows = sorted(sorted(rows, key=lambda row: -operator.costs[row[0]].cycles)[:_SLOWEST_SHOWN])
        yield f"  The {_SLOWEST_SHOWN} slowest operations; --operations lists all:"
    titles = ("operation", "", "cycles (modelled)", "bound by", "AXI0 read", "written", "AXI1 read", "written")
    yield from table([titles, *rows], left=(1, 3))


def _some(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:_READERS_SHOWN]))
    return shown if len(numbers) <= _READERS_SHOWN else f"{shown}, ... {numbers[-1]}"


def verification_text(result: Verification) -> Iterator[str]:
    if result.equal:
        yield f"equal: every output is the same, bit for bit, on {result.inputs_tried} random and extreme inputs"
    yield from (printable(f"different: {mismatch}") for mismatch in result.mismatches)
    for each in result.differences:
        error = "" if each.largest_error is None else f", by up to {each.largest_error:g}"
        counts = f"{each.differing:,} of {each.elements:,} values"
        yield printable(f"different: output {each.output} {each.name!r} differs in {counts}{error}, on {each.trial}")
    if result.first_differing_kernel:
        yield f"The first that differs is {result.first_differing_kernel}."
    yield from notes(result.notices)


def notes(notices: Iterable[str]) -> Iterator[str]:
    return (printable(f"note: {notice}") for notice in notices)
