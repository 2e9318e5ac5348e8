"""What a process of our own needs beyond a call of `main`: its streams, its signals, and its memory limit."""

import _thread
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from npu_encode.cli.console import BAD_INPUT, CHECK_FAILED, DONE, INTERRUPTED, report_error, report_interrupt
from npu_encode.errors import InputError

_REPEAT_SECONDS = 0.05
_OWN_CHECK_FAILED = 101  # stands for 1 in a watched process, where a library that gives up also exits with 1


def run_process(program: str, main: Callable[[], int]) -> NoReturn:
    _replace_closed_streams()
    # A large model is millions of small objects without cycles, which the collector would scan again and again.
    gc.set_threshold(200_000, 50, 100)
    sys.setswitchinterval(2e-4)  # a thread that talks to another process would wait for the GIL after every message
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    limit_bytes = _memory_limit_bytes()
    code = _interruptible(program, main) if limit_bytes is None else _watched(program, main, limit_bytes)
    gc.freeze()
    sys.exit(code)


def _replace_closed_streams() -> None:
    """Otherwise the next file to be opened would take the stream's number, and get what libraries print."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # Read-only, so that a model sent to a closed /dev/stdout is an error and does not vanish.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115


def _stop_signals() -> list[signal.Signals]:
    """A build system's kill cleans up as Ctrl-C does. A job in the background keeps ignoring Ctrl-C."""
    return [signal.SIGTERM, *[signal.SIGINT] * (signal.getsignal(signal.SIGINT) != signal.SIG_IGN)]


def _interruptible(program: str, main: Callable[[], int]) -> int:
    """Runs `main` so that a signal ends it with one line, whatever becomes of the `KeyboardInterrupt`.

    Native code that calls back into Python may turn it into another error, or print it and go on. So the signal is
    remembered, such complaints are dropped, and it is repeated until `main` ends.
    """
    errors = os.dup(2)
    was_signalled = has_ended = False

    def repeat() -> None:
        while not has_ended:
            _thread.interrupt_main(signal.SIGTERM)
            time.sleep(_REPEAT_SECONDS)

    def on_signal(*_: object) -> None:
        nonlocal was_signalled
        is_cleaning_up = was_signalled and sys.exc_info()[1] is not None
        if has_ended or is_cleaning_up:
            return
        if not was_signalled:
            was_signalled = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            _thread.start_new_thread(repeat, ())  # `threading` takes locks, which the interrupted code may hold
        raise KeyboardInterrupt

    try:
        for number in _stop_signals():
            signal.signal(number, on_signal)
        code = main()
        has_ended = True
    except BaseException:
        has_ended = True
        if not was_signalled:
            raise
    if not was_signalled:
        return code
    sys.stderr.flush()
    os.dup2(errors, 2)
    return report_interrupt(program)


def _memory_limit_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    return min(limits - {resource.RLIM_INFINITY}, default=None)


def _watched(program: str, main: Callable[[], int], limit_bytes: int) -> int:
    """Runs `main` in a child process, and passes on its standard error only if it ends in one of our own ways.

    At a memory limit, native libraries abort, exit or load by halves, which the process itself cannot catch.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread reserves tens of megabytes
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(writing, 2)
        code = _interruptible(program, main)
        return _OWN_CHECK_FAILED if code == CHECK_FAILED else code
    os.close(writing)

    def forward(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _stop_signals():
        signal.signal(number, forward)
    with open(reading, "rb") as pipe:
        printed = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code in (DONE, _OWN_CHECK_FAILED, BAD_INPUT, INTERRUPTED):
        with suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as errors:
            errors.write(printed)
        return CHECK_FAILED if code == _OWN_CHECK_FAILED else code
    last = printed.decode(errors="replace").strip().rpartition("\n")[2][:200] or f"exit status {code}"
    cause = f"probably out of memory, under a limit of {limit_bytes >> 20:,} MiB ({last})"
    return report_error(program, InputError(f"{cause}", "raise the limit, which `ulimit -v` or `ulimit -d` sets"))
