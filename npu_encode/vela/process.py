"""Runs Vela's command line in a process of its own, since a bad model can crash it and it keeps global state.

Vela takes ten times as long to load as to compile a small model. So a worker loads it once, and forks for each run.
"""

import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from npu_encode.errors import InputError
from npu_encode.workers import in_worker


def vela_exit_code(
    arguments: Sequence[str], folder: Path, log: Path, errors: Path, meanwhile: Callable[[], object]
) -> int:
    """Runs Vela in `folder`, and calls `meanwhile` while it works. The code is negative for a signal."""
    log.touch()
    errors.touch()
    code = in_worker(_run_in_child, list(arguments), str(folder), str(log), str(errors), meanwhile=meanwhile)
    if code is None:
        raise InputError("Vela could not be started", "check that `vela --version` works")
    return code


def _run_in_child(*details: object) -> int | None:
    import ethosu.vela.vela  # noqa: F401

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the child ends with this process
    context = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
    child = context.Process(target=_run, args=details)
    child.start()
    try:
        child.join()
    finally:
        child.kill()
        child.join()
    return child.exitcode


def _run(arguments: list[str], folder: str, log: str, errors: str) -> None:
    from ethosu.vela.vela import main

    os.chdir(folder)
    for number, path in ((1, log), (2, errors)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    try:
        sys.exit(main(arguments))
    except Exception:
        traceback.print_exc()
        sys.exit(1)
