"""Decides about constants that several operations read: how their weights are cut, and which wait in the SRAM."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.constants.usage import stream_passes
from npu_encode.layers.weights import values_of, weights_key
from npu_encode.npu.memory import aligned
from npu_encode.npu.operations import BRICK_DEPTH
from npu_encode.schedule.fetching.holes import Holes
from npu_encode.schedule.fetching.loads import Load, Slice
from npu_encode.schedule.fetching.streams import STREAM_OVERHEAD_BYTES, Cuts
from npu_encode.schedule.thresholds import (
    LEAST_SAVING_BYTES,
    SLICE_COMMAND_BYTES,
)


def with_fixed_cuts(slices: list[Slice], kept_cuts: Cuts, holes: Holes, least_bytes: int) -> list[Slice]:
    """Cuts all kernels that share their weights alike, so that the slices are shared too."""
    groups: dict[object, list[Slice]] = defaultdict(list)
    for piece in slices:
        if piece.end and not piece.is_fixed:
            groups[weights_key(piece.operation)].append(piece)
    cuts = {piece: kept_cuts.get(weights_key(piece.operation), ()) for piece in slices if piece.is_fixed}
    promised: list[tuple[int, int, float]] = []
    for group in sorted(groups.values(), key=len, reverse=True):
        sizes, first, last = group[0].sizes, group[0].index, group[-1].index
        found = _cuts_for_equal_scales(group)
        if len(group) > 1 and not found:
            room = holes.largest(first, last) - sum(
                size for since, until, size in promised if since <= last and first <= until
            )
            found = _cuts_for_room(group, sizes + STREAM_OVERHEAD_BYTES, room, holes, least_bytes)
            promised.append((first, last, min(sizes[-1], max(room, 0))))
        cuts |= dict.fromkeys(group, found)
    result = []
    for piece in slices:
        result.append(piece)
        for end in cuts.get(piece, ()):
            result.append(result[-1].cut(end))
    return result


def _cuts_for_equal_scales(group: list[Slice]) -> list[int]:
    """Where all channels have one scale and one bias, slices of equal depth can read one short run of records."""
    depth, records = group[0].end, [values_of(piece.operation.scales) for piece in group]
    runs = len({each[0].tobytes() for each in records if (each == each[0]).all()})
    steps = np.arange(BRICK_DEPTH, depth, BRICK_DEPTH)
    savings = runs * RECORD_BYTES * (depth - steps) - (depth - 1) // steps * (
        len(group) * SLICE_COMMAND_BYTES + STREAM_OVERHEAD_BYTES
    )
    if savings.max(initial=0) < LEAST_SAVING_BYTES:
        return []
    step = int(steps[savings >= 0.97 * savings.max()][-1])
    return list(range(step, depth, step))


def _cuts_for_room(group: list[Slice], sizes: np.ndarray, room: float, holes: Holes, least_bytes: int) -> list[int]:
    depth = group[0].end
    if sizes[-1] <= room:
        return []
    if stream_passes(group[0].operation) == 1:  # the first slice can stay, and the rest streams in as before
        end = (int(np.searchsorted(sizes * 1.03, room)) - 1) // BRICK_DEPTH * BRICK_DEPTH
        return [end] if 0 < end < depth and sizes[end] >= least_bytes else []
    hole = min(holes.largest(piece.index, piece.index) for piece in group)
    step = int(depth * hole / 2.1 / sizes[-1]) // BRICK_DEPTH * BRICK_DEPTH  # one slice arrives while another is read
    if sizes[-1] <= hole or not step or sizes[step] < least_bytes:
        return []
    even = aligned(-(-depth // -(-depth // step)), BRICK_DEPTH)
    return list(range(even, depth, even))


def with_places(loads: list[Load], holes: Holes) -> list[Load]:
    """Gives a place to each run of readers that one hole can serve. Other readers get a load of their own."""

    def saving(load: Load) -> float:
        return sum(reader.flash_bytes for reader in load.readers) - load.size_bytes

    result = [load for load in loads if len(load.slices) == 1]
    for load in sorted(
        (each for each in loads if len(each.slices) > 1), key=lambda each: -saving(each) / each.size_bytes
    ):
        by_piece: dict[Slice, Load] = {piece: Load([piece], load.parts, [], True) for piece in load.slices}
        for reader in load.readers:
            by_piece[reader.piece].readers.append(reader)
        done = 0
        while done < len(load.slices):
            slices = load.slices[done : max(_end_of_run(load, done, holes), done + 1)]
            run = Load(slices, load.parts, [reader for piece in slices for reader in by_piece[piece].readers], True)
            if len(slices) > 1 and saving(run) >= LEAST_SAVING_BYTES:
                _place(run, holes)
                result.append(run)
            else:
                result += [by_piece[piece] for piece in slices]
            done += len(slices)
    return result


def _end_of_run(load: Load, start: int, holes: Holes) -> int:
    """Doubles and then bisects, so that the time is in proportion to the run's length."""

    def is_too_long(end: int) -> bool:
        return holes.largest(load.slices[start].index, load.slices[end - 1].index) < load.size_bytes

    fitting, step = start, 1
    while fitting + step <= len(load.slices) and not is_too_long(fitting + step):
        fitting, step = fitting + step, 2 * step
    return fitting + bisect_left(range(fitting + 1, min(fitting + step, len(load.slices) + 1)), True, key=is_too_long)


def _place(load: Load, holes: Holes) -> None:
    """A hole that is free an operation earlier lets the copy run beside that operation."""
    first, last = load.slices[0].index, load.slices[-1].index
    for since in (max(first - 1, 0), first):
        if starts := [start for start, end in holes.during(since, last) if end - start >= load.size_bytes]:
            load.offset, load.reserved_from = starts[0], since
            holes.take(since, last, starts[0], starts[0] + load.size_bytes)
            return
