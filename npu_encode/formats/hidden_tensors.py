"""Tensors that pass from one NPU operator to a later one without appearing in the file.

Vela's new core lists only what the CPU needs. The rest is known only from what later command streams read
before they write it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from npu_encode.formats.container import NpuCall
from npu_encode.npu.addressing import accesses

Spans = list[tuple[int, int]]


class LazySpans(Sequence[tuple[int, int]]):
    """Worked out on first use, since that takes the streams, and reading a stream takes its regions."""

    def __init__(self, find: Callable[[], Spans]) -> None:
        self._find = find

    @cached_property
    def _spans(self) -> Spans:
        return sorted(set(self._find()))

    def __getitem__(self, index: Any) -> Any:
        return self._spans[index]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)


def read_by_later_calls(steps: Sequence[NpuCall | Spans], region: int) -> dict[NpuCall, Spans]:
    """For each call, the bytes that a later one takes from it. Between calls stand the spans that the CPU writes."""
    calls = [step for step in steps if isinstance(step, NpuCall) and region in step.regions]
    needed = np.zeros(max((call.regions[region].size_bytes for call in calls), default=0), bool)
    found: dict[NpuCall, Spans] = {}
    for step in reversed(steps):
        if not isinstance(step, NpuCall):
            for start, end in step:
                needed[start:end] = False
        elif region in step.regions:
            edges = np.flatnonzero(np.diff(needed, prepend=False, append=False)).tolist()
            found[step] = list(zip(edges[::2], edges[1::2], strict=True))
            for operation in reversed(step.stream.program().operations) if step is not calls[0] else ():
                for access in reversed(accesses(operation)):
                    if access.buffer.region == region:
                        access.view(needed)[...] = not access.writes
    return found
