"""Chooses the constants that stay in SRAM from one inference to the next."""

import numpy as np

from npu_encode.npu.operations import BRICK_DEPTH
from npu_encode.schedule.fetching.loads import Load, Slice
from npu_encode.schedule.fetching.streams import STREAM_OVERHEAD_BYTES, LayerStreams


def take_residents(slices: list[Slice], loads: list[Load], room_bytes: int, streams: LayerStreams) -> list[Load]:
    """Moves those out of `loads` for which the flash is busy longest beside their readers' own work.

    The others are the easiest to fetch while the MACs are busy. Where only some channels of a layer fit, it is cut.
    """
    taken = []
    for load in sorted(loads, key=_haste, reverse=True):
        if room_bytes <= STREAM_OVERHEAD_BYTES:
            break
        if not load.parts and not _cut_to(room_bytes, load, slices, loads, streams):
            continue
        if load.size_bytes <= room_bytes:
            loads.remove(load)
            taken.append(load)
            room_bytes -= load.size_bytes
    return taken


def _haste(load: Load) -> float:
    """Returns the bytes for each cycle of its readers."""
    size = load.size_bytes or load.slices[0].sizes[-1]
    return float(size / (1 + sum(piece.cycles for piece in load.slices)))


def _cut_to(room_bytes: int, load: Load, slices: list[Slice], loads: list[Load], streams: LayerStreams) -> bool:
    """Encodes as many of a layer's channels as fit, and leaves the rest to a new load. Returns whether any do."""
    [piece] = load.slices
    likely = int(np.searchsorted(piece.sizes - piece.sizes[piece.first], 1.05 * room_bytes))
    ends = [end for end in (*range(piece.first + BRICK_DEPTH, piece.end, BRICK_DEPTH), piece.end) if end <= likely]
    sizes = ((end, sum(map(len, streams.encoded(piece.operation, piece.first, end).values()))) for end in ends[::-1])
    if not (end := next((end for end, size in sizes if size <= room_bytes), 0)):
        return False
    if end < piece.end:
        slices.insert(slices.index(piece) + 1, rest := piece.cut(end))
        loads.insert(loads.index(load) + 1, Load([rest]))
    load.encode(streams)
    return True
