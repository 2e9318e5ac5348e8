"""The lines that the kit prints, and how they are found again among noise."""

import re
import zlib
from enum import Enum
from typing import NamedTuple
from urllib.parse import quote, unquote

from npu_encode.board.cases import Build, Case, Purpose
from npu_encode.errors import InputError

_LINE = re.compile(r"(@npu-kit (\w{8}) ([^@;\r\n]*)) ([0-9a-f]{8});")
_LONGEST_NAME = 80  # as it is quoted, so that a line fits the kit's buffer


class Status(Enum):
    OK = "ok"
    WRONG = "wrong"
    DAMAGED = "damaged"
    FAILED = "failed"
    UNLOADED = "unloaded"
    SKIPPED = "skipped"


class Target(NamedTuple):
    """What a kit was written for."""

    accelerator: str
    memory_mode: str  # one of Arm's three
    clock_hertz: int
    cache_bytes: int  # of a dedicated SRAM

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Label(NamedTuple):
    number: int
    name: str
    purpose: Purpose
    build: Build
    modelled_cycles: int
    has_cpu_operators: bool
    model_checksum: int


class Result(NamedTuple):
    label: Label
    status: Status
    cycles: int  # measured
    digest: int  # of all outputs


class Log(NamedTuple):
    target: Target
    case_count: int  # of the whole kit
    results: list[Result]  # in order. A case that ran more than once has its worst.


def _quoted(name: str) -> str:
    return quote(name, safe="", errors="replace")


def shortened(name: str) -> str:
    while len(_quoted(name)) > _LONGEST_NAME:
        name = name[:-1]
    return name


def label_text(number: int, case: Case) -> str:
    fields = case.purpose.value, case.build.value, case.cycles, int(bool(case.model.cpu_operators))
    return " ".join(map(str, (number, _quoted(case.name), *fields, zlib.crc32(case.model.data))))


def _label(words: list[str]) -> Label:
    number, name, purpose, build, cycles, has_cpu, checksum = words
    return Label(int(number), unquote(name), Purpose(purpose), Build(build), int(cycles), has_cpu == "1", int(checksum))


def read_log(text: str) -> Log:
    """A log may have several boots of one kit. Raises `InputError` unless each of them is whole."""
    lines = [each for each in _LINE.finditer(text) if zlib.crc32(each[1].encode()) == int(each[4], 16)]
    if not lines:
        raise InputError("it has no line of the kit's", "save all that npu_kit_run() prints, and check the baud rate")
    if len({each[2] for each in lines}) > 1:
        raise InputError("it has lines of several kits", "save each kit's output in a file of its own")
    try:
        return _gathered([each[3].split(" ") for each in lines])
    except ValueError:
        raise InputError(
            "its lines are from another release of the kit", "read it with the one that wrote it"
        ) from None


def _gathered(lines: list[list[str]]) -> Log:
    target, count, running, has_ended = None, 0, None, False
    results: dict[int, Result] = {}
    due: set[int] = set()
    for line in lines:
        match line:
            case ["begin", accelerator, mode, hertz, cache_bytes, cases]:
                _require_finished(running)
                target, count, has_ended = Target(accelerator, mode, int(hertz), int(cache_bytes)), int(cases), False
            case ["start", *label]:
                running, has_ended = _label(label), False
            case ["case", *label, status, cycles, digest]:
                result, running = Result(_label(label), Status(status), int(cycles, 16), int(digest, 16)), None
                earlier = results.get(result.label.number)
                if not earlier or earlier.status is Status.SKIPPED or result.status not in (Status.OK, Status.SKIPPED):
                    results[result.label.number] = result
            case ["end", first, last]:
                due, running, has_ended = due | set(range(int(first, 16), int(last, 16) + 1)), None, True
            case _:
                raise ValueError
    _require_finished(running)
    if not has_ended or not target:
        raise InputError(
            f"it is cut off at its {'end' if target else 'start'}", "save all of it, and run the kit again"
        )
    if lost := due - set(results):
        raise InputError(f"noise has destroyed both lines of case {min(lost)}", "run the kit again")
    return Log(target, count, [results[number] for number in sorted(results)])


def _require_finished(running: Label | None) -> None:
    if running:
        raise InputError(
            f"it is cut off in case {running.number}, {running.name!r} ({running.build.value})",
            "save all of it; if the board hangs or resets there, that case fails, and NPU_KIT_LAST leaves it out",
        )
