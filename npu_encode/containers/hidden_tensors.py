"""Finds the bytes that must survive an NPU call although the file does not list them.

Vela's new core lists only the tensors that the CPU needs. Those that pass from one NPU operator to another are
known only from what later command streams read before they write it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.npu.liveness import Spans, accesses_in, backwards, spans_of

Step = NpuCall | Spans  # a call, or what the CPU writes


def merged(spans: Spans) -> Spans:
    """Returns the same bytes in order, with spans that meet joined."""
    found: Spans = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        elif start < end:
            found.append((start, end))
    return found


def overlaps(ours: Spans, theirs: Spans) -> bool:
    return any(start < other_end and other_start < end for start, end in ours for other_start, other_end in theirs)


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


class RegionUse:
    """What some calls read and write in one region."""

    def __init__(self, calls: Iterable[NpuCall], region: int) -> None:
        own = [call for call in calls if region in call.regions]
        size = max((call.regions[region].size_bytes for call in own), default=0)
        self._read_first = {call: np.zeros(size, bool) for call in own}
        self._written = {call: np.zeros(size, bool) for call in own}
        self._size = size
        for call in own:
            operations = call.stream.operations
            for index, _ in backwards(operations, region, self._read_first[call]):
                for access in (each for each in accesses_in(operations[index], region) if each.writes):
                    access.view(self._written[call])[...] = True

    def read_later(self, steps: Sequence[Step]) -> dict[NpuCall, Spans]:
        """Finds the bytes that a later call reads from what each call leaves, in this inference or the next."""
        needed = np.zeros(self._size, bool)
        found: dict[NpuCall, Spans] = {}
        for step in reversed([*steps, *steps]):
            if not isinstance(step, NpuCall):
                for start, end in step:
                    needed[start:end] = False
            elif step in self._written:
                found[step] = spans_of(needed)
                needed = needed & ~self._written[step] | self._read_first[step]
        return found

    def written_by(self, call: NpuCall) -> Spans:
        return spans_of(self._written[call])

    def left_whole(self, spans: Spans) -> Spans:
        """Returns the spans of which no call writes a byte."""
        return [(start, end) for start, end in spans if not any(w[start:end].any() for w in self._written.values())]
