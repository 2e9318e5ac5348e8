"""Results as text for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace

from npu_encode.cycles.cpu_assumptions import CPU_ASSUMPTIONS
from npu_encode.report.figures import arena_sentences, cpu_range, cpu_rows, cycle_figures, memory_figures, profiles
from npu_encode.report.results import Compilation, CpuOperator, Gain, Inspection, Loss, OutputScore, Verification

UNKNOWN_REASON = "the compiled file does not say why"
_BOARD_OFFER = (
    "The file does not say which memories it is for, so these cycles assume Corstone's; give yours with --board."
)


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


def verdict(result: Compilation) -> str:
    """Says "proved" only of what the proof covers: from Vela's commands on, and not the changes before Vela."""
    if result.loss:
        return "with CHANGED VALUES, to fit the flash budget"
    if not result.from_source:
        return "proved to compute the same values"
    if result.tested_against is None:
        return (
            "proved equal to Vela's build, which was not tested"
            if result.is_proved
            else "not tested against the source"
        )
    if result.tested_against != "the source":
        return f"tested against {result.tested_against}, to a step in each layer"
    return (
        "proved equal to Vela's build, and tested against the source"
        if result.is_proved
        else "tested to compute the same values"
    )


def loss_sentences(loss: Loss) -> list[str]:
    changed = sum(layer.step > 1 for layer in loss.layers)
    return [
        f"The weights of {changed} layer(s) are coarser, so the outputs are no longer the source's.",
        f"{loss.fitting_inputs:,} inputs chose them. On {loss.held_out_inputs:,} others, the {loss.measure} is "
        f"{loss.divergence:.3g}, and:",
    ]


def score_rows(scores: Sequence[OutputScore]) -> list[Sequence[object]]:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.1%}"

    def error(value: float, score: OutputScore) -> str:
        return f"{value:.3g} steps ({value * score.scale:.3g})" if score.scale else f"{value:.3g}"

    rows = [
        (s.name, share(s.agreement), error(s.mean_error, s), error(s.largest_error, s), share(s.relative_error))
        for s in scores
    ]
    return [("output", "top class agrees", "mean error", "largest error", "RMS error / spread"), *rows]


def gain_rows(gains: Sequence[Gain]) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = [("", "flash", "SRAM", "cycles", "the CPU's (estimated)"), *map(astuple, gains)]
    return rows if any(each.cpu_cycles for each in gains) else [row[:-1] for row in rows]


def _loss(loss: Loss | None) -> Iterator[str]:
    if loss:
        yield from loss_sentences(loss)
        yield from table(score_rows(loss.outputs))


def build_heading(condition: str) -> list[str]:
    return [printable(f"The build under `{condition}`:")] if condition else []


def compilation_text(result: Compilation, model: str, output: str | None = None) -> Iterator[str]:
    for build in result.builds or [result]:
        yield from build_heading(build.condition)
        yield from _build_text(build, model, output or " and ".join(map(str, result.files)))


def _build_text(result: Compilation, model: str, output: str) -> Iterator[str]:
    before, after = result.rival, result.after
    before = replace(before, first_cycles=before.first_cycles or before.cycles)
    old, new = (memory_figures(each) | cycle_figures(each) for each in (before, after))
    yield printable(f"{model} -> {output} for {after.accelerator}, {verdict(result)}")
    kinds = [kind for kind, size in before.bytes_by_kind.items() if size or after.bytes_by_kind[kind]]
    yield from table(
        [
            ("bytes (counted)", "Vela" if result.from_source else "input", "output", "change"),
            *(_change(f"  {kind}", before.bytes_by_kind[kind], after.bytes_by_kind[kind]) for kind in kinds),
            *(_change(title, old.get(title, 0), figure, with_share=True) for title, figure in new.items()),
            *((*row, "") for row in cpu_rows(before, after)),
        ]
    )
    if result.gains:
        yield "What each change saved:"
        yield from table(gain_rows(result.gains))
    if enough := result.enough_sram_bytes:
        share, whose = enough / result.before.sram_bytes, "Vela's" if result.from_source else "the input's"
        flags = "--sram-budget min --cycle-budget vela"
        yield f"At {whose} speed, about {enough:,} bytes of SRAM would do ({share:.0%}): {flags}"
    yield from arena_sentences(after)
    yield from [_BOARD_OFFER] if result.assumes_memories else []
    yield from _loss(result.loss)
    yield from cpu_operators_text(result.cpu_operators)
    yield from notes(compilation_notices(result))


def replacement_text(result: Compilation | None, reason: str, mended: Sequence[str] | None) -> Iterator[str]:
    """Says in a line or two what became of Vela's model."""
    if not result:
        state = "as Vela made it" if mended is None else "Vela's with only its faults mended"
        yield printable(f"the model is {state}, since {reason}")
        yield from notes(mended or ())
        return
    costs = {"flash": "file_bytes", "SRAM": "sram_bytes", "modelled cycles": "cycles"}
    pairs = {title: (getattr(result.rival, name), getattr(result.after, name)) for title, name in costs.items()}
    changes = ", ".join(f"{title} {new:,} ({(new - old) / max(old, 1):+.1%})" for title, (old, new) in pairs.items())
    yield f"{changes}, {verdict(result)}"
    yield from _loss(result.loss)
    yield from notes(compilation_notices(result))


def batch_text(outcomes: Sequence[tuple[str, Compilation | None]]) -> Iterator[str]:
    results: list[tuple[str, Compilation | None]] = []
    for model, result in outcomes:
        builds = result.builds if result else ()
        results += [(f"{model} under `{each.condition}`", each) for each in builds] or [(model, result)]
    rows: list[Sequence[object]] = [
        ("model", "bytes before", "after", "change", "SRAM", "cycles (modelled)", "on the CPU", "output")
    ]
    for model, result in results:
        if result is None:
            rows.append((model, *[""] * 6, "failed"))
        else:
            sizes = _change(model, result.rival.file_bytes, result.after.file_bytes, with_share=True)
            cycles = " / ".join(f"{each.cycles:,}" for each in profiles(result.after))
            rows.append((*sizes, result.after.sram_bytes, cycles, len(result.cpu_operators), result.files[0]))
    yield from table(rows, left=(0, 7))
    for model, result in results:
        if result and result.loss:
            yield printable(f"{model} was compiled {verdict(result)}.")
            yield from _loss(result.loss)
    yield from notes(f"{model}: {each}" for model, result in results if result for each in compilation_notices(result))


def compilation_notices(result: Compilation) -> list[str]:
    return [*result.notices, *missing_kernels_notice(result.after)]


def missing_kernels_notice(result: Inspection) -> Iterator[str]:
    if result.missing_kernels:
        yield (
            f"TFLite Micro has no kernel for {', '.join(result.missing_kernels)}, so it cannot run this model as it "
            "is; use other operators, or add kernels of your own"
        )


def cpu_operators_text(operators: Sequence[CpuOperator]) -> Iterator[str]:
    if not operators:
        yield "Every operator runs on the NPU."
        return
    yield f"Left on the CPU ({len(operators)}):"
    groups: dict[tuple[str, str, str | None], list[int | None]] = {}
    for each in operators:
        groups.setdefault((each.kind, each.reason or UNKNOWN_REASON, each.advice), []).append(each.cycles)
    for (kind, reason, advice), cycles in groups.items():
        cost = "not estimated" if None in cycles else f"{cpu_range(sum(filter(None, cycles)))} cycles"
        yield printable(f"  {len(cycles)} x {kind}, {cost}: {reason}")
        yield from [printable(f"    To move it: {advice}.")] if advice else []
    yield from [CPU_ASSUMPTIONS] if any(each.cycles for each in operators) else []


def _scope(result: Verification) -> Iterator[str]:
    """Says in one line what was compared and what was not."""
    inputs = f"{result.inputs_tried:,} {'samples' if result.scores else 'random and extreme inputs'}"
    parts = f" of {', '.join(result.compared)}" if result.compared else ""
    same = f"every output{parts} is the same, bit for bit, on {inputs}"
    if result.equal:
        yield f"equal: {same}"
    elif result.uncompared:
        if not result.inputs_tried:
            same = "nothing was run"
        elif result.differences:
            same = f"the outputs{parts} were compared"
        yield f"incomplete: {same}, but {'; '.join(result.uncompared)}"


def verification_text(result: Verification) -> Iterator[str]:
    yield from map(printable, _scope(result))
    yield from (printable(f"different: {mismatch}") for mismatch in result.mismatches)
    for each in result.differences:
        error = "" if each.largest_error is None else f", by up to {each.largest_error:g}"
        counts = f"{each.differing:,} of {each.elements:,} values"
        output = f"output {each.output} {each.name!r}" + (f" of {each.part}" if each.part else "")
        yield printable(f"different: {output} differs in {counts}{error}, on {each.trial}")
    if result.first_differing_kernel:
        yield f"The first that differs is {result.first_differing_kernel}."
    if result.first_differing_layer is not None:
        yield printable(f"The first layer that differs is the one that writes {result.first_differing_layer!r}.")
    if result.scores:
        yield f"Over all {result.inputs_tried:,} samples:"
        yield from table(score_rows(result.scores))
    if result.accuracy:
        first, second = result.accuracy
        change = f"{100 * (second - first):+.1f} points"
        yield f"Accuracy: {first:.1%} for the first model and {second:.1%} for the second ({change})."
    yield from notes(result.notices)


def notes(notices: Iterable[str]) -> Iterator[str]:
    return (printable(f"note: {notice}") for notice in notices)
