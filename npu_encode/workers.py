"""Helper processes for native code that may crash. They stay for the next call, since starting one is slow."""

import atexit
import importlib
import marshal
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from npu_encode.errors import InputError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_LENGTH_BYTES = 8

# Both are by our own process id, since a fork must not share its parent's workers.
_running: dict[int, set[subprocess.Popen]] = defaultdict(set)
_idle: dict[tuple[int, str], list[subprocess.Popen]] = defaultdict(list)  # and by the module that they serve


def in_worker(function: Callable[..., Any], *arguments: object, meanwhile: Callable[[], object] = lambda: None) -> Any:
    """Has a worker call a module's function with plain data, and returns the result, or None if the worker died."""
    request, idle = (function.__module__, function.__name__, arguments), _idle[os.getpid(), function.__module__]
    try:
        used = idle.pop()
    except IndexError:
        return _answer(_started(), request, idle, meanwhile)
    answer = _answer(used, request, idle, meanwhile)
    # An earlier call may have done the damage, so only the death of a fresh worker counts.
    return _answer(_started(), request, idle, lambda: None) if answer is None else answer


def _answer(
    worker: subprocess.Popen, request: object, idle: list[subprocess.Popen], meanwhile: Callable[[], object]
) -> Any:
    assert worker.stdin and worker.stdout
    answer = None
    try:
        with suppress(OSError):
            _send(worker.stdin, request)
        meanwhile()
        answer = _receive(worker.stdout)
    finally:
        if answer is None:  # also after Ctrl-C, which leaves an answer unread
            _stop(worker)
        else:
            idle.append(worker)
    return answer


def _started() -> subprocess.Popen:
    """Ctrl-C reaches only the main thread. There it could come between a worker's start and its entry in the list."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_start).result()


def _start() -> subprocess.Popen:
    try:
        worker = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    except OSError as error:
        raise InputError(f"cannot start a helper process: {error.strerror}", "free some memory") from None
    _running[os.getpid()].add(worker)
    return worker


def _stop(worker: subprocess.Popen) -> None:
    with suppress(OSError), worker:
        worker.terminate()
    _running[os.getpid()].discard(worker)


@atexit.register
def _stop_all() -> None:
    for worker in list(_running[os.getpid()]):
        _stop(worker)


def serve() -> None:
    """Answers requests on standard input until it is closed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code may print
    while request := _receive(sys.stdin.buffer):
        module, name, arguments = request
        _send(answers, getattr(importlib.import_module(module), name)(*arguments))


def _send(pipe: IO[bytes], message: Any) -> None:
    data = marshal.dumps(message)
    pipe.write(len(data).to_bytes(_LENGTH_BYTES, "little"))
    pipe.write(data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    """Returns None if the other end is gone."""
    length = int.from_bytes(pipe.read(_LENGTH_BYTES), "little")
    data = pipe.read(length)
    return marshal.loads(data) if data and len(data) == length else None
