"""Spares a run of passes from reading back what the pass before has just written.

Reading an argument from TVM costs far more than any pass does with it. TIR is immutable, so a function that
is still the very object that a pass wrote is still that pass's program.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tvm import tirx

from npu_encode.npu.program import Program

_written: ContextVar[dict[str, tuple[tirx.PrimFunc, Program]] | None] = ContextVar("written", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    token = _written.set({})
    try:
        yield
    finally:
        _written.reset(token)


def remember(function: tirx.PrimFunc, program: Program) -> None:
    if (written := _written.get()) is not None:
        written[program.name] = function, program


def recall(name: str, function: tirx.PrimFunc) -> Program | None:
    known = (_written.get() or {}).get(name)
    return known[1] if known and known[0].same_as(function) else None
