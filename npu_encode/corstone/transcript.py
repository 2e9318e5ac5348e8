"""Reads what the firmware printed; firmware/report.c is the other end."""

import base64
import zlib
from typing import NamedTuple

from npu_encode.cycles.counters import Counters
from npu_encode.errors import CheckError, InputError, NpuEncodeError

PREFIX = "firmware: "
EXIT_TAG = "EXITTHESIM"  # the machine stops when the firmware prints this

_WRONG_BOARD = "use the FVP for the model's accelerator"
_REMEDIES = {
    "no NPU": (InputError, _WRONG_BOARD),
    "wrong NPU": (InputError, _WRONG_BOARD),
    "NPU fault": (CheckError, "run it with --backend sim to find the command, and compile it again from its source"),
}
LOOK_CLOSER = "run again with --keep DIR to save the firmware and all that was printed"


class Transcript(NamedTuple):
    text: str
    trouble: str | None = None  # how the machine failed, with a remedy
    detail: str | None = None  # what the machine knows about an NPU fault beyond its name


class Change(NamedTuple):
    region: int
    offset: int
    content: bytes


class RunReport(NamedTuple):
    counters: Counters
    changes: list[Change]


class Report(NamedTuple):
    runs: list[RunReport]
    unset_adapters: list[int]


def read_report(transcript: Transcript, run_count: int) -> Report:
    """Raises the firmware's own error if there is one, since that says more than the way the machine ended."""
    lines = _firmware_lines(transcript.text)
    if error := next((line.removeprefix("error ") for line in lines if line.startswith("error ")), None):
        raise _firmware_error(error, transcript.detail)
    if transcript.trouble:
        raise CheckError(transcript.trouble)
    if not lines:
        raise CheckError("the firmware printed nothing, so it did not start", LOOK_CLOSER)
    if not lines[-1].startswith("end "):
        done = sum(line.startswith("run ") for line in lines)
        raise CheckError(f"the firmware's output is cut off, with {done} of {run_count} run(s) counted", LOOK_CLOSER)
    checksum = zlib.crc32("".join(f"{PREFIX}{line}\n" for line in lines[:-1]).encode())
    if lines[-1] != f"end {checksum:#x}":
        raise CheckError("the firmware's output is damaged: its checksum does not match", LOOK_CLOSER)
    report = _parsed(lines[:-1])
    if len(report.runs) != run_count:
        raise CheckError(f"the firmware reported {len(report.runs)} run(s), not {run_count}", LOOK_CLOSER)
    return report


def _firmware_lines(text: str) -> list[str]:
    """Whole lines only, up to the first end: a board that is slow to stop may boot again."""
    lines = []
    for line in text.split("\n")[:-1]:
        if PREFIX in line:
            lines.append(line.partition(PREFIX)[2].rstrip("\r"))
            if lines[-1].startswith("end "):
                break
    return lines


def _firmware_error(message: str, detail: str | None) -> NpuEncodeError:
    kind, remedy = _REMEDIES.get(message.partition(":")[0], (CheckError, LOOK_CLOSER))
    return kind(f"{message} ({detail})" if detail else message, remedy)


def _parsed(lines: list[str]) -> Report:
    report = Report([], [])
    for line in lines:
        match line.split():
            case ["unset-adapter", port]:
                report.unset_adapters.append(int(port, 16))
            case ["run", *values]:
                report.runs.append(RunReport(Counters(*(int(value, 16) for value in values)), []))
            case ["data", region, offset, content]:
                data = base64.b64decode(content.replace("_", "X"))
                report.runs[-1].changes.append(Change(int(region, 16), int(offset, 16), data))
    return report
