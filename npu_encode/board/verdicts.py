"""What a board's log says about each model, and about `--encoder search`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from npu_encode.board.cases import Build, Purpose
from npu_encode.board.log import Log, Result, Status
from npu_encode.report.text import notes, printable, table

PASS, FAIL, NOT_RUN = "PASS", "FAIL", "NOT RUN"
_CAUSES = {
    Status.WRONG: "gave other outputs than it must",
    Status.DAMAGED: "does not have the bytes that were written; flash it again",
    Status.FAILED: "made the driver or the interpreter fail; check the NPU, and that it can reach the kit's memory",
    Status.UNLOADED: "did not load; give it a larger arena, or the kernels that it lacks",
    Status.SKIPPED: "has operators for the CPU, and so needs the adapter for TFLite Micro",
}
_TITLES = {Build.VELA: "Vela's build", Build.INPUT: "the input", Build.OURS: "our build"}


@dataclass(frozen=True)
class ModelVerdict:
    """Cycles are the NPU's, for one inference. They are None for a build that did not run."""

    name: str
    verdict: str
    remark: str
    cycles_before: int | None
    cycles: int | None
    measured_speed_up: float | None
    modelled_speed_up: float | None


@dataclass(frozen=True)
class BoardReport:
    accelerator: str
    models: tuple[ModelVerdict, ...]
    probes: tuple[ModelVerdict, ...]
    search_is_safe: bool | None  # None unless all of its probes ran, or one failed
    notices: tuple[str, ...] = ()
    fit_error: float | None = None  # the largest by which the fitted memories miss a probe's cycles, as a share

    @property
    def verdict(self) -> str:
        """A failure of `--encoder search` counts only where a model has it, and then fails that model."""
        found = [each.verdict for each in self.models]
        if FAIL in (*found, *(each.verdict for each in self.probes)):
            return FAIL
        return PASS if set(found) == {PASS} else NOT_RUN

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}


def report_of(log: Log) -> BoardReport:
    searches = [each for each in log.results if each.label.purpose is Purpose.SEARCH]
    memories = [each for each in log.results if each.label.purpose is Purpose.MEMORY]
    notices = [
        f"the probe {each.label.name!r} {_CAUSES[each.status]}"
        for each in memories + searches
        if each.status is not Status.OK
    ]
    if len(log.results) < log.case_count:
        notices.append(f"the log has {len(log.results)} of the kit's {log.case_count} cases")
    ran = {each.label.number for each in log.results}
    # They are the last cases, so all ran if the one before the first did.
    are_all = bool(searches) and ran >= set(range(searches[0].label.number - 1, log.case_count))
    is_safe = False if any(each.status in (Status.WRONG, Status.FAILED) for each in searches) else None
    if are_all and all(each.status is Status.OK for each in searches):
        is_safe = True
    models, probes = (tuple(_verdicts(log, purpose)) for purpose in (Purpose.MODEL, Purpose.SPEED))
    return BoardReport(log.target.accelerator, models, probes, is_safe, tuple(notices))


def _verdicts(log: Log, purpose: Purpose) -> Iterator[ModelVerdict]:
    results = [each for each in log.results if each.label.purpose is purpose]
    for name in dict.fromkeys(each.label.name for each in results):
        builds = {each.label.build is Build.OURS: each for each in results if each.label.name == name}
        before, ours = builds.get(False), builds.get(True)
        old, new = (
            each.cycles if each and each.status in (Status.OK, Status.WRONG) else None for each in (before, ours)
        )
        modelled = before.label.modelled_cycles / max(ours.label.modelled_cycles, 1) if before and ours else None
        yield ModelVerdict(name, *_judged(before, ours), old, new, old / new if old and new else None, modelled)


def _judged(before: Result | None, ours: Result | None) -> tuple[str, str]:
    remarks = [
        f"{_TITLES[each.label.build]} {_CAUSES[each.status]}"
        for each in (ours, before)
        if each and each.status is not Status.OK
    ]
    if not ours or ours.status is Status.SKIPPED:
        return NOT_RUN, remarks[0] if ours else "the log lacks our build"
    if before and before.status is ours.status is Status.WRONG and before.digest == ours.digest:
        if ours.label.has_cpu_operators:
            return PASS, "both builds agree on the board, whose CPU kernels round otherwise than the reference ones"
        return FAIL, "both builds gave the same wrong outputs; check the caches and where the arena lies"
    if not remarks and not ours.cycles:
        remarks.append("the NPU's counter stayed at 0; see whether your ethosu_inference_begin changes it")
    is_failed = ours.status is not Status.OK or (before and before.status is Status.DAMAGED)
    return FAIL if is_failed else PASS, ", and ".join(remarks)


def report_text(report: BoardReport) -> Iterator[str]:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    named = [*((each.name, each) for each in report.models), *((f"probe: {each.name}", each) for each in report.probes)]
    rows = [
        (
            name,
            each.verdict,
            each.cycles_before or "",
            each.cycles or "",
            figure(each.measured_speed_up),
            figure(each.modelled_speed_up),
        )
        for name, each in named
    ]
    yield printable(f"{report.verdict} on {report.accelerator}")
    yield from table([("", "", "cycles before", "ours", "measured speed-up", "modelled"), *rows], left=(0, 1))
    yield from (printable(f"{name}: {each.remark}") for name, each in named if each.remark)
    yield {
        True: "--encoder search is safe on this chip, as far as its probes show.",
        False: "--encoder search is NOT safe on this chip.",
        None: "Whether --encoder search is safe is not known, since not all of its probes ran.",
    }[report.search_is_safe]
    yield from notes(report.notices)
