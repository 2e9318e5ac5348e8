"""Proves that two files compute the same in every inference, whichever way their branches and loops go.

Each segment of both files runs over symbols, from any contents of memory. Whatever leaves the NPU must be the same
symbols, and so must each byte that a later segment needs. By induction the files then agree for ever.
It shares no code with what the passes take for live.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, product

import numpy as np

from npu_encode.errors import CheckError, located
from npu_encode.npu.memory import ARENA_REGION, CONSTANT_REGION
from npu_encode.proof.prints import fingerprint, mixed
from npu_encode.proof.routes import CpuStep, NpuStep, Place, Route, Segment
from npu_encode.proof.rules import check_rules
from npu_encode.proof.symbols import Machine, initial_symbols
from npu_encode.proof.weights import Weights

Marks = dict[int, np.ndarray]  # for each byte of each region


class _Run:
    """One segment of one file, run over symbols."""

    def __init__(self, segment: Segment, sizes: Mapping[int, int], weights: Weights) -> None:
        self.machine = Machine(sizes, weights)
        self._writers: dict[Place, str] = {}
        self.seen: list[tuple[str, bytes]] = []  # a digest of all that leaves the NPU, and what to say if it differs
        for step in segment.steps:
            if isinstance(step, NpuStep):
                with located(step.name):
                    self.machine.run(step.stream, step.arena_start)
                continue
            for place in step.reads:
                self._see(place, f"{place.name}, which {step.name} reads, ends up different")
            for place in step.writes:
                self._writers[place] = step.name
                self._cells(place)[:] = self._as_given(place)

    def leaves_whole(self, place: Place) -> bool:
        return np.array_equal(self._cells(place), self._as_given(place))

    def see_inputs(self, kept: Sequence[Place]) -> "_Run":
        for place in kept:
            self._see(place, f"{place.name}, an input that was left whole, is overwritten")
        return self

    def left_in(self, marks: Marks) -> list[bytes]:
        return [self.machine.regions[region][own].tobytes() for region, own in marks.items()]

    def _cells(self, place: Place) -> np.ndarray:
        return self.machine.regions[place.region][place.start : place.end]

    def _as_given(self, place: Place) -> np.ndarray:
        """Returns the symbols that the CPU last wrote to a place, or else its first contents."""
        offsets = np.arange(len(self._cells(place)), dtype=np.uint64)
        if place in self._writers:
            return mixed(offsets + fingerprint(self._writers[place], place.name))
        return initial_symbols(place.region, place.start + len(offsets))[place.start :]

    def _see(self, place: Place, complaint: str) -> None:
        self.machine.consume(cells := self._cells(place))
        self.seen.append((complaint, hashlib.sha1(cells.data, usedforsecurity=False).digest()))


def prove_same_inference(old: Route, new: Route, may_reuse_inputs: bool, changes_sums: bool) -> None:
    """Raises `CheckError` unless both compute the same, and `new` is safe to run."""
    for before, after in zip(_npu_steps(old), _npu_steps(new), strict=True):
        with located(before.name):
            check_rules(before.stream, after.stream)
    if _overlaps(new, may_reuse_inputs) - _overlaps(old, False):
        raise CheckError("a CPU operator's output overlaps another of its tensors")
    sizes, weights = _region_sizes(old, new), Weights(keeps_values=changes_sums)
    runs = {segment: _Run(segment, sizes, weights) for segment in old.segments if segment.steps}
    is_kept = [not may_reuse_inputs and all(run.leaves_whole(place) for run in runs.values()) for place in old.inputs]
    runs[old.last].see_inputs(list(compress(old.inputs, is_kept)))
    needed = _needed_after(old.segments, runs, sizes)
    # Symbols take eight times the arena's memory, so only what is compared is kept.
    expected = {each: (own.seen, own.machine.kernels, own.left_in(needed[each])) for each, own in runs.items()}
    runs.clear()
    weights.is_strict = True
    for segment, twin in zip(old.segments, new.segments, strict=True):
        if segment in expected:
            kept = list(compress(new.inputs, is_kept)) if twin is new.last else []
            _require_same(_Run(twin, sizes, weights).see_inputs(kept), needed[segment], *expected[segment])


def _require_same(
    run: _Run, needed: Marks, seen: list[tuple[str, bytes]], kernels: list[tuple[int, str]], left: list[bytes]
) -> None:
    complaints = [complaint for (complaint, old), (_, new) in zip(seen, run.seen, strict=True) if old != new]
    if run.left_in(needed) != left:
        complaints.append("something that is read later, or by the next inference, ends up different")
    if complaints:
        pairs = zip(kernels, run.machine.kernels, strict=True) if len(kernels) == len(run.machine.kernels) else ()
        first = next((f": {name} is the first to compute other values" for (a, _), (b, name) in pairs if a != b), "")
        raise CheckError(complaints[0] + first)


def _needed_after(segments: list[Segment], runs: dict[Segment, _Run], sizes: Mapping[int, int]) -> dict[Segment, Marks]:
    """Finds the bytes whose contents at the end of each segment can reach a result."""
    after = {each: {region: np.zeros(size, bool) for region, size in sizes.items()} for each in segments}
    # A machine notes which first contents it needs. A segment without steps needs just what its successors do.
    before = {each: runs[each].machine.consumed if each in runs else after[each] for each in segments}
    count, earlier_count = 0, -1
    while count != earlier_count:
        for segment, region in product(reversed(segments), sizes):
            for successor in segment.successors:
                after[segment][region] |= before[successor][region]
            if run := runs.get(segment):
                run.machine.consume(run.machine.regions[region][after[segment][region]])
        marks = (own for each in (before, after) for by_region in each.values() for own in by_region.values())
        count, earlier_count = sum(map(np.count_nonzero, marks)), count
    return after


def _npu_steps(route: Route) -> Iterator[NpuStep]:
    return (step for segment in route.segments for step in segment.steps if isinstance(step, NpuStep))


def _cpu_steps(route: Route) -> Iterator[CpuStep]:
    return (step for segment in route.segments for step in segment.steps if isinstance(step, CpuStep))


def _region_sizes(*routes: Route) -> dict[int, int]:
    """Both files get the larger size, since a region that grew may now cover a tensor that lay beyond it."""
    ends = [(ARENA_REGION, 0)]
    for route in routes:
        ends += [(place.region, place.end or 0) for step in _cpu_steps(route) for place in (*step.reads, *step.writes)]
        for step in _npu_steps(route):
            regions = step.stream.regions.items()
            ends += [(n, each.size_bytes + (step.arena_start if n == ARENA_REGION else 0)) for n, each in regions]
    return {region: end for region, end in sorted(ends) if region != CONSTANT_REGION}


def _overlaps(route: Route, may_write_in_place: bool) -> set[tuple[str, str, str, int]]:
    """Lists the tensors of each CPU operator that share bytes with one that it writes, and how far apart they start."""
    found = set()
    for step in _cpu_steps(route):
        for one, other in product([*step.reads, *step.writes], step.writes):
            meet = one.region == other.region and max(one.start, other.start) < min(one.end or 0, other.end or 0)
            if meet and not (may_write_in_place and step.may_write_in_place and one.start == other.start):
                found.add((step.name, one.name, other.name, one.start - other.start))
    return found
