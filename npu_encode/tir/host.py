"""Writes what the CPU does around a command stream as a function attribute, and reads it back."""

from typing import Any

from npu_encode.errors import InputError
from npu_encode.npu.operations import HostStep, HostTensor, Role

HOST_STEPS = "ethosu.host_steps"
_NUMBERS = 4  # for each tensor
_Around = tuple[tuple[HostStep, ...], tuple[HostStep, ...]]


def host_attribute(around: _Around | None) -> list[Any]:
    """Nests lists: before and after, each step, its reads and its writes, and the numbers of each tensor."""
    return [
        [
            [
                [int(number) for t in tensors for number in (t.number, t.offset, t.size_bytes, t.role)]
                for tensors in (step.reads, step.writes)
            ]
            for step in side
        ]
        for side in around or ()
    ]


def host_steps(function: Any) -> _Around | None:
    def tensors(numbers: Any) -> tuple[HostTensor, ...]:
        rows = zip(*[map(int, numbers)] * _NUMBERS, strict=True)
        return tuple(HostTensor(number, offset, size, Role(role)) for number, offset, size, role in rows)

    if HOST_STEPS not in function.attrs:
        return None
    try:
        before, after = (
            tuple(HostStep(reads=tensors(r), writes=tensors(w)) for r, w in side) for side in function.attrs[HOST_STEPS]
        )
    except (TypeError, ValueError):
        raise InputError(f"the attribute {HOST_STEPS} is damaged", "leave it as it was written") from None
    return before, after
