"""Finds the copies that together transpose a tensor a byte at a time, and gives them a faster form from `tiles.py`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from npu_encode.cycles.alone import other_systems
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.tiles import Transposer
from npu_encode.layers.strided import Box, Step, independent_axes, merged
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, buffer_of, gather, repeat_of, scatter
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Address, Buffer, Space

_WORTHWHILE = 0.8  # of the cycles, with each of several memories
_FEWEST_ELEMENTS = 256
_TARGET_SHIFT = 32


def speed_up_transposes(draft: Draft, may_stage: bool = True) -> None:
    """Without `may_stage`, no form has a temporary tensor."""
    done = set[int]()
    for _, group in groupby(range(len(draft.operations)), lambda index: _bytewise_between(draft.operations[index])):
        slow = list(group)
        if not _bytewise_between(draft.operations[slow[0]]) or _elements(draft, slow) < _FEWEST_ELEMENTS:
            continue
        runs = (run for run in _runs_around(slow, draft) if not done.intersection(run))
        options = [(*found, run) for run in runs if (found := _faster_form(run, draft, may_stage))]
        if options:
            _, kernels, run = max(options, key=lambda option: option[0])
            draft.operations[run[0] : run[-1]] = [None] * (len(run) - 1)
            draft.replace(run[-1], kernels)
            draft.hinders_rolling |= any(buffer_of(each.ofm) in draft.new_tensors for each in kernels)
            done.update(run)


def _is_copy(operation: object) -> bool:
    if not isinstance(operation, ops.Kernel) or operation.awaits_previous or operation.chain:
        return False
    return ops.only_copies(operation) and buffer_of(operation.ifm).space is not Space.CONSTANT


def _bytewise_between(operation: object) -> tuple[Buffer, Buffer] | None:
    if isinstance(operation, ops.Kernel) and _is_copy(operation) and operation.ofm.depth == 1:
        return buffer_of(operation.ifm), buffer_of(operation.ofm)
    return None


def _elements(draft: Draft, run: Sequence[int]) -> int:
    return sum(each.ofm.height * each.ofm.width * times_of(each) for each in (draft.operations[n] for n in run))


def _runs_around(slow: list[int], draft: Draft) -> Iterator[range]:
    """Yields the slow copies alone, and with the copies before and after them that serve only them."""
    given, network = draft.network.program.operations, draft.network

    def readers(index: int) -> set[int]:
        write = network.use(index, "ofm")
        return {each.index for each in write.readers} if write else {-1}

    first, end = slow[0], slow[-1] + 1
    while first and _is_copy(given[first - 1]) and readers(first - 1) <= set(range(first, end)):
        first -= 1
    later = set().union(*map(readers, slow))
    is_passed_on = later == set(range(end, end + len(later))) and all(
        each < len(given) and _is_copy(given[each]) for each in later
    )
    for stop in dict.fromkeys([end, end + len(later) * is_passed_on]):
        yield from (range(start, stop) for start in dict.fromkeys([slow[0], first]))


def _faster_form(run: range, draft: Draft, may_stage: bool) -> tuple[float, list[ops.Kernel]] | None:
    """Returns the cycles that it saves, and its kernels."""
    old = [draft.operations[index] for index in run]
    if not (box := _as_one_box(run, draft)):
        return None
    ends = (Address(buffer_of(each), 0) for each in (old[0].ifm, old[-1].ofm))
    transposer = Transposer(draft, old[0].ifm.dtype, *ends)
    if not (new := transposer.best(box, may_stage)):
        return None
    for system in (draft.memory.system, *other_systems(draft.memory)):
        before, after = (draft.cycles(each, system) @ list(map(times_of, each)) for each in (old, new))
        if after > _WORTHWHILE * before:
            return None
    saving = transposer.cost(old) - transposer.cost(new)
    return (saving, [replace(each, origin=old[-1].origin) for each in new]) if saving > 0 else None


def _as_one_box(run: range, draft: Draft) -> Box | None:
    """Passes each byte's address through the copies, and describes what leaves them, in elements."""
    kernels = [draft.operations[index] for index in run]
    source, target, size = buffer_of(kernels[0].ifm), buffer_of(kernels[-1].ofm), kernels[0].ifm.element_bytes
    ends = {each.buffer: 0 for kernel in kernels for each in accesses(kernel)}
    for access in (each for kernel in kernels for each in accesses(kernel)):
        ends[access.buffer] = max(ends[access.buffer], access.extent.end)
    cells = {buffer: np.arange(end) if buffer is source else np.full(end, -1) for buffer, end in ends.items()}
    is_result = np.zeros(ends[target], bool)
    for index, kernel in zip(run, kernels, strict=True):
        moved, repeat = (
            gather(kernel.ifm, cells[buffer_of(kernel.ifm)], repeat_of(kernel, "ifm")),
            repeat_of(kernel, "ofm"),
        )
        scatter(kernel.ofm, cells[buffer_of(kernel.ofm)], moved, repeat)
        write = draft.network.use(index, "ofm")
        if not write or kernel.ifm.element_bytes != size:
            return None
        if any(each.index not in run for each in write.readers):
            if buffer_of(kernel.ofm) is not target:
                return None
            scatter(kernel.ofm, is_result, np.ones(moved.shape, bool), repeat)
    targets = np.flatnonzero(is_result)[::size]
    sources = cells[target][targets]
    if not len(targets) or sources.min() < 0 or (sources[0] | targets[0]) % size:
        return None
    if source is target and sources.min() <= targets.max() and targets.min() <= sources.max():
        return None
    return _box_of(sources // size, targets // size)


def _box_of(sources: np.ndarray, targets: np.ndarray) -> Box | None:
    steps = []
    for offsets in independent_axes(sources + (targets << _TARGET_SHIFT)):
        target, source = divmod(int(offsets[1]), 1 << _TARGET_SHIFT)
        if (offsets != offsets[1] * np.arange(len(offsets))).any() or not 0 < source < 1 << _TARGET_SHIFT - 1:
            return None
        steps.append(Step(len(offsets), source, target))
    return Box(int(sources[0]), int(targets[0]), tuple(merged(steps)))
