"""Runs Vela's compiler in a process of its own, since a bad model can crash it."""

import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from npu_encode.errors import InputError
from npu_encode.vela.config import VelaConfig, config_text
from npu_encode.vela.options import VelaOptions

VELA = (sys.executable, "-X", "utf8", "-m", "ethosu.vela")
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
    config = VelaConfig(options.config)
    for kind, name in (("System_Config", options.system_config), ("Memory_Mode", options.memory_mode)):
        if name not in (None, "internal-default"):
            config.section(kind, str(name))  # our message lists the choices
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
    command = [*VELA, model, *options.flags(), "--output-dir=."]
    for number, name in enumerate(options.config):
        (folder / f"config_{number}.ini").write_text(config_text(name) + "\n", encoding="utf-8")
        command.append(f"--config=./config_{number}.ini")
    with (folder / "log").open("wb") as log_file:
        code = run_to_its_end(
            partial(subprocess.Popen, command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file),
            meanwhile,
        )
    log, output = (
        (folder / "log").read_text(encoding="utf-8", errors="replace"),
        min(folder.glob("model_vela*"), default=None),
    )
    if code < 0:
        cause = signal.strsignal(-code)
        raise InputError(f"Vela crashed on this model ({cause})", "check that LiteRT loads it, and export it again")
    if code or output is None:
        lines = [line.strip() for line in log.splitlines() if line.strip()] or ["it gave no reason"]
        cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1]).removeprefix("vela: ")
        raise InputError(f"Vela failed ({cause.strip(chr(39))})", "check the model and Vela's flags")
    reasons = {match["tensor"]: match["reason"].strip() for pattern in _REFUSALS for match in pattern.finditer(log)}
    database = folder / "model_debug.xml"
    return VelaResult(
        output.read_bytes(), reasons, log, database.read_text("utf-8", "replace") if database.exists() else ""
    )


def run_to_its_end(start: Callable[[], subprocess.Popen], meanwhile: Callable[[], object]) -> int:
    """Starts the process in a thread, since a Ctrl-C in the middle of starting it would leave it running."""
    gate, started = threading.Lock(), []

    def start_unless_over() -> None:
        if gate.acquire(blocking=False):
            try:
                started.append(start())
            finally:
                gate.release()

    try:
        ThreadPoolExecutor(1).submit(start_unless_over).result()
        meanwhile()
        return int(started[0].wait())
    finally:
        gate.acquire()
        for process in started:
            process.kill()
            process.wait()
