"""Decides about constants that several operations read: how their weights are cut, and which stay in the SRAM."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.constants.usage import stream_passes
from npu_encode.npu.memory import aligned
from npu_encode.npu.operations import BRICK_DEPTH
from npu_encode.schedule.holes import Holes
from npu_encode.schedule.layers import STREAM_OVERHEAD_BYTES, Layers, weights_key
from npu_encode.schedule.loads import Load, Unit

SLICE_COMMAND_BYTES = 56
LEAST_SAVING_BYTES = 128  # a copy's own commands come from flash too


def with_fixed_cuts(units: list[Unit], layers: Layers, holes: Holes, least_bytes: int) -> list[Unit]:
    """Cuts all kernels that share their weights alike, so that the slices are shared too."""
    groups: dict[object, list[Unit]] = defaultdict(list)
    for unit in units:
        if unit.end and not (unit.operation.loop or layers.must_keep(unit.operation)):
            groups[weights_key(unit.operation)].append(unit)
    cuts: dict[Unit, list[int]] = {}
    promised: list[tuple[int, int, float]] = []
    for group in sorted(groups.values(), key=len, reverse=True):
        sizes, first, last = layers.estimated_bytes(group[0].operation), group[0].index, group[-1].index
        found = _cuts_for_equal_scales(group, layers)
        if len(group) > 1 and not found:
            room = holes.largest(first, last) - sum(
                size for since, until, size in promised if since <= last and first <= until
            )
            found = _cuts_for_room(group, sizes + STREAM_OVERHEAD_BYTES, room, holes, least_bytes)
            promised.append((first, last, min(sizes[-1], max(room, 0))))
        cuts |= dict.fromkeys(group, found)
    result = []
    for unit in units:
        result.append(unit)
        for end in cuts.get(unit, ()):
            result.append(result[-1].cut(end))
    return result


def _cuts_for_equal_scales(group: list[Unit], layers: Layers) -> list[int]:
    """Where all channels have one scale and one bias, slices of equal depth can read one short run of records."""
    depth, records = group[0].end, [layers.records(unit.operation) for unit in group]
    runs = len({each[0].tobytes() for each in records if (each == each[0]).all()})
    steps = np.arange(BRICK_DEPTH, depth, BRICK_DEPTH)
    savings = runs * RECORD_BYTES * (depth - steps) - (depth - 1) // steps * (
        len(group) * SLICE_COMMAND_BYTES + STREAM_OVERHEAD_BYTES
    )
    if savings.max(initial=0) < LEAST_SAVING_BYTES:
        return []
    step = int(steps[savings >= 0.97 * savings.max()][-1])
    return list(range(step, depth, step))


def _cuts_for_room(group: list[Unit], sizes: np.ndarray, room: float, holes: Holes, least_bytes: int) -> list[int]:
    depth = group[0].end
    if sizes[-1] <= room:
        return []
    if stream_passes(group[0].operation) == 1:  # the first slice can stay, and the rest streams in as before
        end = (int(np.searchsorted(sizes * 1.03, room)) - 1) // BRICK_DEPTH * BRICK_DEPTH
        return [end] if 0 < end < depth and sizes[end] >= least_bytes else []
    hole = min(holes.largest(unit.index, unit.index) for unit in group)
    step = int(depth * hole / 2.1 / sizes[-1]) // BRICK_DEPTH * BRICK_DEPTH  # one slice arrives while another is read
    if sizes[-1] <= hole or not step or sizes[step] < least_bytes:
        return []
    even = aligned(-(-depth // -(-depth // step)), BRICK_DEPTH)
    return list(range(even, depth, even))


def with_residents(loads: list[Load], holes: Holes) -> list[Load]:
    """Gives a place to each run of readers that one hole can serve. Other readers get a load of their own."""

    def saving(load: Load) -> float:
        return sum(reader.flash_bytes for reader in load.readers) - load.size_bytes

    result = [load for load in loads if len(load.units) == 1]
    for load in sorted(
        (each for each in loads if len(each.units) > 1), key=lambda each: -saving(each) / each.size_bytes
    ):
        by_unit: dict[Unit, Load] = {unit: Load([unit], load.parts, [], True) for unit in load.units}
        for reader in load.readers:
            by_unit[reader.unit].readers.append(reader)
        done = 0
        while done < len(load.units):
            units = load.units[done : max(_end_of_run(load, done, holes), done + 1)]
            run = Load(units, load.parts, [reader for unit in units for reader in by_unit[unit].readers], True)
            if len(units) > 1 and saving(run) >= LEAST_SAVING_BYTES:
                _place(run, holes)
                result.append(run)
            else:
                result += [by_unit[unit] for unit in units]
            done += len(units)
    return result


def _end_of_run(load: Load, start: int, holes: Holes) -> int:
    """Doubles and then bisects, so that the time is in proportion to the run's length."""

    def is_too_long(end: int) -> bool:
        return holes.largest(load.units[start].index, load.units[end - 1].index) < load.size_bytes

    fitting, step = start, 1
    while fitting + step <= len(load.units) and not is_too_long(fitting + step):
        fitting, step = fitting + step, 2 * step
    return fitting + bisect_left(range(fitting + 1, min(fitting + step, len(load.units) + 1)), True, key=is_too_long)


def _place(load: Load, holes: Holes) -> None:
    """A hole that is free an operation earlier lets the copy run beside that operation."""
    first, last = load.units[0].index, load.units[-1].index
    for since in (max(first - 1, 0), first):
        if starts := [start for start, end in holes.during(since, last) if end - start >= load.size_bytes]:
            load.offset, load.reserved_from = starts[0], since
            holes.take(since, last, starts[0], starts[0] + load.size_bytes)
            return
