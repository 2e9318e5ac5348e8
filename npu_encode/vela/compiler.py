"""Has Vela compile a model, and reads its file, its log and its reasons."""

import re
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from npu_encode.errors import InputError, VelaError
from npu_encode.vela.config import config_text
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.process import vela_exit_code

_BAD_USAGE, _BAD_OPTION = 2, re.compile(r"Incorrect argument|Invalid configuration|Unrecognised")
_REFUSALS = (
    re.compile(
        r"^Warning \(supported operators\) operator: \w+, ofm: '(?P<tensor>.*)'\nReason: (?P<reason>.*)", re.MULTILINE
    ),
    re.compile(r"^Warning: \w+ '(?P<tensor>.*)' is not supported on the NPU.*\n - (?P<reason>.*)", re.MULTILINE),
    re.compile(r"^Info: \w+ '(?P<tensor>.*)' is (?P<reason>a CPU only op)", re.MULTILINE),
)


class VelaResult(NamedTuple):
    model: bytes
    cpu_reasons: dict[str, str]  # by the name of the operator's output
    log: str
    debug_database: str  # empty without --enable-debug-db


def run_vela(source: bytes, options: VelaOptions, meanwhile: Callable[[], object] = lambda: None) -> VelaResult:
    """`meanwhile` is called while Vela works."""
    try:
        with tempfile.TemporaryDirectory(prefix="npu-encode-") as name:
            return _run_in(Path(name), source, options, meanwhile)
    except OSError as error:
        raise InputError(
            f"cannot run Vela in a temporary folder: {error.strerror}", "make room, or set TMPDIR"
        ) from None


def _run_in(folder: Path, source: bytes, options: VelaOptions, meanwhile: Callable[[], object]) -> VelaResult:
    model = "model.tosa" if source[4:8] == b"TOSA" else "model.tflite"
    (folder / model).write_bytes(source)
    command = [model, *options.flags(), "--output-dir=."]
    for number, name in enumerate(options.config):
        (folder / f"config_{number}.ini").write_text(config_text(name) + "\n", encoding="utf-8")
        command.append(f"--config=./config_{number}.ini")
    code = vela_exit_code(command, folder, folder / "log", folder / "log", meanwhile)
    log, output = (
        (folder / "log").read_text(encoding="utf-8", errors="replace"),
        min(folder.glob("model_vela*"), default=None),
    )
    if code or output is None:
        raise _failure(code, log)
    reasons = {match["tensor"]: match["reason"].strip() for pattern in _REFUSALS for match in pattern.finditer(log)}
    database = folder / "model_debug.xml"
    return VelaResult(
        output.read_bytes(), reasons, log, database.read_text("utf-8", "replace") if database.exists() else ""
    )


def _failure(code: int, log: str) -> InputError:
    if code < 0:
        reason = str(signal.strsignal(-code))
        error = VelaError(f"Vela crashed on this model ({reason})", "check that LiteRT loads it, and export it again")
    else:
        lines = [line.strip() for line in log.splitlines() if line.strip()] or ["it gave no reason"]
        reason = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
        reason = reason.removeprefix("vela: ").strip("'")
        error = VelaError(f"Vela failed ({reason})", "check the model and Vela's flags")
    error.reason = reason
    # A bad flag is no fault of a layer's, so nothing should look for one.
    return InputError(error.cause, error.remedy) if code == _BAD_USAGE or _BAD_OPTION.search(reason) else error
