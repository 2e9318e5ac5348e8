"""Runs reference kernels in a process of their own, since an odd operator can make them corrupt the heap.

The worker keeps nothing that a later request needs, so a new one can always take over.
"""

import atexit
import importlib
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np

from npu_encode.errors import InputError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_LENGTH_BYTES = 8
_Packed = tuple[str, tuple[int, ...], bytes]  # an array's type, shape and content


class KernelError(InputError):
    """A reference refused an operator, or crashed on it."""


def run_isolated(
    function: Callable[..., Sequence[np.ndarray]], model: bytes, inputs: Sequence[np.ndarray], *settings: object
) -> list[np.ndarray]:
    """Has the worker call a module's function with these arguments. `settings` are plain numbers and lists."""
    request = function.__module__, function.__name__, model, [_packed(each) for each in inputs], settings
    with _worker.lock:
        # An earlier operator may have done the damage, so only the death of a fresh worker counts.
        answer = _worker.ask(request) if _worker.is_running else None
        answer = _worker.ask(request) if answer is None else answer
    if not isinstance(answer, list):
        raise KernelError(answer or "its kernel crashed")
    return [_unpacked(each) for each in answer]


class _Worker:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._processes: dict[int, subprocess.Popen] = {}  # by our own id, since a fork must not share its parent's

    @property
    def is_running(self) -> bool:
        return os.getpid() in self._processes

    def ask(self, request: object) -> Any:
        """Returns the answer, or None if the worker died."""
        process, answer = self._processes.get(os.getpid()) or self._start(), None
        assert process.stdin and process.stdout
        try:
            with suppress(OSError):
                _send(process.stdin, request)
                answer = _receive(process.stdout)
        finally:
            if answer is None:  # also after Ctrl-C, which leaves an answer unread
                self.stop()
        return answer

    def _start(self) -> subprocess.Popen:
        try:
            self._processes[os.getpid()] = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        except OSError as error:
            raise InputError(
                f"cannot start a process for the reference kernels: {error.strerror}", "free some memory"
            ) from None
        return self._processes[os.getpid()]

    def stop(self) -> None:
        if process := self._processes.pop(os.getpid(), None):
            with suppress(OSError), process:
                process.kill()


_worker = _Worker()
atexit.register(_worker.stop)


def serve() -> None:
    """Answers requests on standard input until it is closed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # kernels may print
    while request := _receive(sys.stdin.buffer):
        try:
            answer: object = _run(*request)
        except (RuntimeError, ValueError, MemoryError, ImportError) as error:
            answer = " ".join(str(error).split())[:200] or type(error).__name__
        _send(answers, answer)


def _run(module: str, name: str, model: bytes, inputs: list[_Packed], settings: Sequence[object]) -> list[_Packed]:
    function = getattr(importlib.import_module(module), name)
    return [_packed(each) for each in function(model, [_unpacked(each) for each in inputs], *settings)]


def _packed(array: np.ndarray) -> _Packed:
    if array.dtype.hasobject:
        raise ValueError("a tensor holds no numbers")
    return array.dtype.str, array.shape, array.tobytes()


def _unpacked(packed: _Packed) -> np.ndarray:
    dtype, shape, content = packed
    return np.frombuffer(bytearray(content), dtype).reshape(shape)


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
