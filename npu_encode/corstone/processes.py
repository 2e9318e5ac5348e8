"""Runs an outside program so that neither it nor its children outlive the call."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from npu_encode.errors import InputError


class Outcome(NamedTuple):
    exit_code: int | None  # None if the time ran out, and negative for a signal
    output: str
    errors: str


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="npu-encode-") as name:
            yield Path(name)
    except OSError as error:
        raise InputError(f"cannot work in a temporary folder: {error.strerror}", "make room, or set TMPDIR") from None


def run_program(
    command: Sequence[str], folder: Path, time_limit_seconds: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    # Files, because a pipe stays open for as long as any child of the program lives.
    with tempfile.TemporaryFile(dir=folder) as output, tempfile.TemporaryFile(dir=folder) as errors:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"cannot start {command[0]}: {error.strerror}", "check that it is a program for this computer"
            ) from None
        try:
            exit_code = process.wait(time_limit_seconds)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            _kill_with_children(process)
        output.seek(0)
        errors.seek(0)
        return Outcome(exit_code, output.read().decode(errors="replace"), errors.read().decode(errors="replace"))


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """The FVP is often started by a wrapper script, so ending the first process is not enough."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group whose members have all ended
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
