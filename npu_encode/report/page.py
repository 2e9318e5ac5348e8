"""The report of a compile, as one HTML page."""

from collections.abc import Iterator, Mapping, Sequence

from npu_encode.cycles.cpu_assumptions import CPU_ASSUMPTIONS
from npu_encode.report.charts import COLOURS, curve, stacked_bars, steps_over_time
from npu_encode.report.figures import (
    CPU_TITLE,
    Profile,
    arena_sentences,
    cpu_range,
    cpu_rows,
    cycle_figures,
    pool_figures,
    profiles,
)
from npu_encode.report.fronts import Exploration, front_parts
from npu_encode.report.inspection import bound_of
from npu_encode.report.markup import Markup, folded, page_start, safe, table_of
from npu_encode.report.results import Compilation, Inspection, Loss, MemoryUse, Provenance
from npu_encode.report.text import UNKNOWN_REASON, compilation_notices, gain_rows, loss_sentences, score_rows, verdict

Labels = Mapping[str, Sequence[str]]  # by NPU operator: each operation's layer
_HOLDERS_SHOWN, _READERS_SHOWN, _LAYERS_SHOWN = 8, 3, 10


def _change(before: int, after: int) -> tuple[object, ...]:
    return before, after, f"{after / before - 1:+.1%}" if before and after != before else ""


def _totals(result: Inspection) -> dict[str, int]:
    return {
        "File, bytes (counted)": result.file_bytes,
        **{f"Flash read per inference, bytes (counted){e.suffix}": e.flash_read_bytes for e in profiles(result)},
        "SRAM, bytes (counted)": result.sram_bytes,
        **pool_figures(result),
        **cycle_figures(result),
    }


def report_page(
    result: Compilation, model: str, labels: Labels, use: MemoryUse, rival: Inspection, front: Exploration | None
) -> str:
    """`rival` has the layers of what the result is compared with."""
    before, after = result.rival, result.after
    start = "Vela" if result.from_source else "input"
    old, new = _totals(before), _totals(after)
    details = [
        _flash(result, start),
        _sram(result, use),
        *(_cycles(after, profile) for profile in profiles(after)),
        _rereads(result, labels),
        _cpu(result),
        _provenance(result.provenance),
    ]
    parts = [
        page_start(model),
        f"<p>Compiled for {after.accelerator}, {verdict(result)}. Bytes are counted. Cycles are modelled, not "
        f"measured, with the memory system of {safe(after.memory_system)}.</p>",
        *(f"<p>Note: {safe(notice)}.</p>" for notice in compilation_notices(result)),
        table_of(
            ("", start, "output", "change"),
            [
                *((title, *_change(old.get(title, 0), figure)) for title, figure in new.items()),
                *((*row, "") for row in cpu_rows(before, after)),
            ],
        ),
        *(f"<p>{safe(each)}</p>" for each in arena_sentences(after)),
        *(_loss(result.loss, after.file_bytes) if result.loss else ()),
        *(_front(front, after) if front else ()),
        *_gains(result),
        *(part for pair in zip(profiles(rival), profiles(after), strict=True) for part in _costliest(*pair, start)),
        *(folded(heading, body) for heading, *body in details),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _front(front: Exploration, after: Inspection) -> Iterator[str]:
    yield "<h2>What each size of SRAM gives</h2>"
    plot, *rest = front_parts(front, [(after.sram_bytes, after.cycles, "this file")])
    yield plot
    yield folded("<b>The budget for each point</b>", rest)


def _gains(result: Compilation) -> Iterator[str]:
    if result.gains:
        titles, *rows = gain_rows(result.gains)
        yield "<h2>What each change saved</h2>"
        yield table_of([str(title) for title in titles], rows)


def _costliest(before: Profile, after: Profile, start: str) -> Iterator[str]:
    """A layer that was merged, or that came from the CPU, has no namesake before."""
    old = {layer.name: layer.cycles for layer in before.layers}
    rows = [
        (
            each.name,
            *(_change(old[each.name], each.cycles) if each.name in old else ("", each.cycles, "")),
            f"{each.share:.1%}",
        )
        for each in after.layers[:_LAYERS_SHOWN]
    ]
    yield f"<h2>The costliest layers{safe(after.suffix)}</h2>"
    yield table_of(("modelled cycles", start, "output", "change", "share"), rows)


def _cpu(result: Compilation) -> Iterator[str]:
    rows = [
        (each.kind, each.output, cpu_range(each.cycles), each.reason or UNKNOWN_REASON, each.advice or "")
        for each in result.cpu_operators
    ]
    yield "<h2>Left on the CPU</h2>"
    if not rows:
        yield "<p>Nothing: every operator runs on the NPU.</p>"
        return
    yield table_of(("operator", "output", CPU_TITLE, "why", "to move it"), rows)
    yield f"<p>{safe(CPU_ASSUMPTIONS)}</p>"


def _provenance(record: Provenance) -> Iterator[str]:
    yield "<h2>How it was made</h2>"
    if record.command:
        yield f"<p><code>{safe(record.command)}</code></p>"
    yield table_of(("package", "version"), record.versions.items())
    yield table_of(("file", "SHA-256"), [*record.input_sha256.items(), *record.output_sha256.items()])


def _flash(result: Compilation, start: str) -> Iterator[str]:
    before, after = result.rival.bytes_by_kind, result.after.bytes_by_kind
    yield "<h2>Where the flash goes</h2>"
    yield stacked_bars({start: before, "output": after}, "Bytes of the file by kind, before and after")
    keys = {
        kind: Markup(f'<span class="key" style="background:{c}"></span>{safe(kind)}')
        for kind, c in zip(before, COLOURS, strict=True)
    }
    rows = [(keys[kind], *_change(before[kind], after[kind])) for kind in before if before[kind] or after[kind]]
    yield table_of(("bytes (counted)", start, "output", "change"), rows)


def _sram(result: Compilation, use: MemoryUse) -> Iterator[str]:
    durations = [cost.cycles for operator in result.after.npu_operators for cost in operator.costs]
    yield "<h2>SRAM over time</h2>"
    yield steps_over_time(durations, use.in_use, result.after.sram_bytes, "Bytes of SRAM that hold needed data")
    peak = max(use.in_use, default=0)
    yield f"<p>At most {peak:,} bytes hold needed data at once, during {safe(use.peak_layer)}.</p>"
    yield table_of(("at the peak", "bytes"), use.peak_holders[:_HOLDERS_SHOWN])


def _bar(share: float) -> Markup:
    return Markup(f'<span class="bar" style="width:{share:.1%}"></span>')


def _cycles(result: Inspection, profile: Profile) -> Iterator[str]:
    longest = max([1, *(layer.cycles for layer in profile.layers)])
    yield f"<h2>Modelled cycles by layer{safe(profile.suffix)}</h2>"
    yield f"<p>At {(result.clock_hertz or 0) / 1e6:g} MHz, with the memory system of {safe(result.memory_system)}.</p>"
    yield table_of(
        ("layer", "cycles", "", "share", "ms", "flash bytes", "bound by"),
        [
            (
                e.name,
                e.cycles,
                _bar(e.cycles / longest),
                f"{e.share:.1%}",
                f"{e.milliseconds:.3f}",
                e.flash_bytes,
                bound_of(e),
            )
            for e in profile.layers
        ],
    )


def _loss(loss: Loss, file_bytes: int) -> Iterator[str]:
    titles, *rows = score_rows(loss.outputs)
    yield "<h2>What changed in the outputs</h2>"
    yield f"<p>{safe(' '.join(loss_sentences(loss)))}</p>"
    yield table_of([str(title) for title in titles], rows)
    yield "<h2>Error against bytes</h2>"
    yield curve([(point.file_bytes, point.divergence) for point in loss.curve], file_bytes, loss.measure)
    yield "<p>Each point is a fit for another budget, judged on the held-out inputs. Its size is an estimate.</p>"
    yield "<h2>What each layer gave up</h2>"
    saved = max([1, *(layer.bytes_before - layer.bytes_after for layer in loss.layers)])
    yield table_of(
        ("layer", "times coarser", "bytes of weights", "now", "saved", "share of the error"),
        [
            (
                layer.name,
                f"{layer.step:.1f}",
                layer.bytes_before,
                layer.bytes_after,
                _bar(max(layer.bytes_before - layer.bytes_after, 0) / saved),
                f"{layer.share_of_error:.1%}",
            )
            for layer in loss.layers
        ],
    )


def _rereads(result: Compilation, labels: Labels) -> Iterator[str]:
    rows = []
    for operator in result.after.npu_operators:
        for each in operator.constants:
            if len(each.readers) > 1 or each.flash_read_bytes > each.size_bytes:
                readers = list(dict.fromkeys(labels[operator.name][reader] for reader in each.readers))
                more = f" and {len(readers) - _READERS_SHOWN} more" * (len(readers) > _READERS_SHOWN)
                rows.append(
                    (
                        each.kind,
                        each.size_bytes,
                        len(each.readers),
                        each.flash_read_bytes,
                        ", ".join(readers[:_READERS_SHOWN]) + more,
                    )
                )
    yield "<h2>Constants that are read again</h2>"
    rows.sort(key=lambda row: (row[1] - row[3], -row[1] * row[2]))
    yield "<p>One that comes from flash only once is kept in SRAM between its reads.</p>" if rows else "<p>None.</p>"
    if rows:
        yield table_of(("constant", "bytes", "reads", "from flash", "read by"), rows)
