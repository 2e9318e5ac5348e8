"""Walks through a program with two clocks, the MACs' and the flash's, and starts a copy whenever the flash is idle.

Constants are fetched in the order in which they are needed, each as early as a hole allows. A layer's weights are cut
where only a part of them fits a hole, or arrives in time. What is not fetched ahead is read straight from flash.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from npu_encode.constants.usage import stream_passes
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import TABLES, Space, aligned
from npu_encode.npu.program import tables
from npu_encode.schedule.fetching.holes import Holes, Stretch
from npu_encode.schedule.fetching.loads import Load, Slice
from npu_encode.schedule.fetching.streams import STREAM_OVERHEAD_BYTES, LayerStreams
from npu_encode.schedule.thresholds import (
    COPY_CYCLES,
    EASY_SHARE,
    SHORTEST_IDLE_CYCLES,
)


@dataclass
class Transfer:
    """One copy of loads that lie end to end."""

    loads: list[Load] = field(default_factory=list)
    end: int = 0
    needed_at: float = 0


class Timeline:
    def __init__(
        self,
        slices: list[Slice],
        loads: list[Load],
        holes: Holes,
        streams: LayerStreams,
        rate: float,
        least_bytes: int,
        leaves_easy_weights: bool,
    ) -> None:
        """`rate` is the flash's cycles for a byte. No slice is cut that has fewer than `least_bytes`.

        With `leaves_easy_weights`, those that the flash delivers in time stay there, and leave room to later layers.
        """
        self._leaves_easy_weights = leaves_easy_weights
        self._holes, self._streams, self._rate, self._least = holes, streams, rate, least_bytes
        self._slices, self.result = deque(slices), list[Slice | Transfer]()
        order = {piece: number for number, piece in enumerate(slices)}
        self._queue = deque(sorted(loads, key=lambda load: order[load.slices[0]]))
        self.loads = list(self._queue)
        for load in self._queue:
            for piece in load.slices:
                piece.loads.append(load)
        # When each piece would start if nothing ever waited.
        self._starts = dict(zip(slices, accumulate((piece.cycles for piece in slices), initial=0.0), strict=False))
        self._latest = self._latest_starts()
        self._barriers = deque(piece for piece in slices if not isinstance(piece.operation, ops.Kernel))
        self._table_free = _table_free_from(slices, streams.accelerator.kernels_destroy_tables)
        self._hoisted: set[Slice] = set()
        self._held: list[Load] = []
        self._now = self._flash_free = self._delay = 0.0

    def run(self) -> None:
        while self._slices:
            piece = self._slices[0]
            while self._queue and self._queue[0].slices[0] is piece:
                self._settle(self._queue.popleft())
            self._slices.popleft()
            if piece not in self._hoisted:
                self._start(piece)
            self._held = [load for load in self._held if load.slices[-1] is not piece]

    def _latest_starts(self) -> dict[Load, float]:
        """Finds when each load must start so that neither it nor a later one is late, if room were no object."""
        latest, time = {}, np.inf
        for load in reversed(self._queue):
            latest[load] = time = min(time, self._starts[load.slices[0]]) - self._size(load) * self._rate
        return latest

    def _size(self, load: Load) -> float:
        if load.parts:
            return load.size_bytes
        [piece] = load.slices
        sizes = piece.sizes
        return sizes[piece.end] - sizes[piece.first] + STREAM_OVERHEAD_BYTES

    def _direct_cycles(self, load: Load) -> float:
        """Returns how long the flash is busy if the load's readers go there."""
        flash_bytes = sum(reader.flash_bytes for reader in load.readers)
        return self._rate * (flash_bytes or self._size(load) * stream_passes(load.slices[0].operation))

    def _can_stream(self, load: Load) -> bool:
        """Whether reading it from flash takes hardly longer than a copy would."""
        return load.offset is None and self._direct_cycles(load) <= self._size(load) * self._rate + COPY_CYCLES

    def _start(self, piece: Slice) -> None:
        start = max([self._now, *(load.ready for load in piece.loads)])
        self._now = start + piece.cycles
        if direct := sum(self._direct_cycles(load) for load in piece.loads if load.offset is None):
            self._flash_free = max(self._flash_free, start) + direct
            self._now = max(self._now, self._flash_free)
        self.result.append(piece)
        if self._barriers and self._barriers[0] is piece:
            self._barriers.popleft()
            self._now = max(self._now, self._flash_free)
        self._delay = self._now - piece.cycles - self._starts[piece]
        if isinstance(piece.operation, ops.Kernel):
            self._flash_free = max(self._flash_free, start)
            self._fetch_ahead(piece)

    def _fetch_ahead(self, running: Slice) -> None:
        while self._hoist_table(running) or (self._queue and self._prefetch(self._queue[0], running)):
            pass
        # A double buffer keeps two copies in flight. With more, a table can pass weights that still wait for room.
        while self._streams.accelerator.copies_in_flight > 2 and self._hoist_table(running, may_overtake=True):
            pass

    def _hoist_table(self, running: Slice, may_overtake: bool = False) -> bool:
        if not self._barriers or self._flash_free > self._now - SHORTEST_IDLE_CYCLES:
            return False
        piece = self._barriers[0]
        is_next = not self._queue or self._queue[0].slices[0].index >= piece.index
        if (
            not (is_next or may_overtake)
            or self._table_free.get(piece, piece.index) > running.index
            or any(each.offset is not None for each in piece.loads)
        ):
            return False
        for load in (each for each in piece.loads if each.slices[0] is piece and each in self._queue):
            self._queue.remove(load)
        self._hoisted.add(self._barriers.popleft())
        self.result.append(piece)
        self._flash_free += piece.operation.length * self._rate + COPY_CYCLES
        return True

    def _prefetch(self, load: Load, running: Slice) -> bool:
        """Starts to copy the load, or its first channels, beside the running kernel. Returns whether to go on."""
        piece, size = load.slices[0], self._size(load)
        is_tiny = load.parts and not piece.end and self._direct_cycles(load) < COPY_CYCLES
        if (isinstance(piece.operation, ops.Copy) or is_tiny) and load.offset is None:
            self._read_directly(self._queue.popleft())  # a table's own copy is all that it needs
            return True
        if self._leaves_easy_weights and not load.parts and self._direct_cycles(load) < EASY_SHARE * piece.cycles:
            self._read_directly(self._queue.popleft())
            return True
        last = self.result[-1] if isinstance(self.result[-1], Transfer) else None
        is_idle = self._flash_free < self._now - SHORTEST_IDLE_CYCLES
        if not is_idle and not last:
            return False
        needed_at = self._starts[piece] + self._delay
        # A copy that another must queue behind has to be done by then.
        deadline = min(needed_at, self._starts[self._barriers[0]] + self._delay if self._barriers else needed_at)
        in_time = (deadline - self._flash_free) / self._rate
        if load.offset is not None:
            is_free = self._is_free(load, running.index) and is_idle and (in_time >= size or deadline == needed_at)
            return is_free and self._copy(self._queue.popleft(), load.offset, needed_at)
        holes = self._holes.during(running.index, piece.index, self._held_bytes())
        if not is_idle:  # it may only ride on the copy before it
            assert last
            room = next((end - start for start, end in holes if start == last.end), 0)
            fits = size <= min(room, in_time, (last.needed_at - self._flash_free) / self._rate)
            return (
                fits and self._can_join(last, load) and self._take(load, size, [(last.end, last.end + room)], needed_at)
            )
        wanted = size
        if size > in_time + self._least:
            must_copy = not self._can_stream(load) and deadline == needed_at
            wanted = max(in_time, self._smallest_slice(load)) if must_copy else in_time
        largest = max((end - start for start, end in holes), default=0)
        if wanted > largest and self._now - self._delay < self._latest[load] and piece.index > running.index + 1:
            return False  # there is time to wait for a larger hole
        return self._take(load, min(wanted, self._double_buffered(load)), holes, needed_at)

    def _settle(self, load: Load) -> None:
        """Decides about a load whose first reader is next."""
        piece, size = load.slices[0], self._size(load)
        self._queue.appendleft(load)
        wanted = min(self._smallest_slice(load), self._double_buffered(load)) if not load.parts else size
        copied, room = self._copied_cycles(load, min(wanted, size)), self._holes.largest(piece.index, piece.index)
        pays = isinstance(piece.operation, ops.Kernel) and (
            self._direct_cycles(load) > copied
            or (not self._can_stream(load) and size <= room and self._direct_cycles(load) > 0.6 * copied)
        )
        # A table's copy that has overtaken this load stands last, though it belongs to a later layer.
        done = (each for each in reversed(self.result) if isinstance(each, Slice) and each.index <= piece.index)
        previous = next(done, piece)
        if load.offset is not None or pays:
            for since in (previous.index, piece.index):
                if since == piece.index:
                    self._flash_free = max(self._flash_free, self._now)
                if load.offset is not None and since == piece.index:
                    self._copy(self._queue.popleft(), load.offset, 0)
                    return
                if load.offset is None and self._take(
                    load, wanted, self._holes.during(since, piece.index, self._held_bytes()), 0
                ):
                    return
        self._read_directly(self._queue.popleft())

    def _copied_cycles(self, load: Load, first_bytes: float) -> float:
        """Returns how long a load's reader takes if it is copied only now, in slices if the room asks for them."""
        piece, size = load.slices[0], self._size(load)
        cycles, room = piece.cycles, self._holes.largest(piece.index, piece.index)
        if not load.parts and size > room:
            depth = piece.end - piece.first
            count = depth / max(depth * room / 2 / size // ops.BRICK_DEPTH * ops.BRICK_DEPTH, ops.BRICK_DEPTH)
            cycles += count * (piece.loss_by_slices(depth / count) + COPY_CYCLES)
            if 2 * size / count > room:  # each slice waits for its own copy
                return cycles + size * self._rate
        return max(size * self._rate, cycles + first_bytes * self._rate) + COPY_CYCLES

    def _smallest_slice(self, load: Load) -> float:
        """Returns the bytes of the first slice of a load that has to be copied, even if late."""
        piece, size = load.slices[0], self._size(load)
        if load.parts:
            return size
        sizes = piece.sizes
        brick = sizes[min(piece.first + ops.BRICK_DEPTH, piece.end)] - sizes[piece.first] + STREAM_OVERHEAD_BYTES
        return max(self._least, size / 4, brick)

    def _double_buffered(self, load: Load) -> float:
        """Returns the most bytes of a slice that leave room for the next one, where the rest has to be copied too."""
        if load.parts or self._can_stream(load):
            return np.inf
        [piece] = load.slices
        room = self._holes.largest(piece.index, piece.index)
        return np.inf if piece.sizes[-1] * 1.05 < room else room / 2

    def _held_bytes(self) -> list[Stretch]:
        return [(load.offset, load.offset + load.size_bytes) for load in self._held if load.offset is not None]

    def _is_free(self, load: Load, since: int) -> bool:
        """Whether a load's own place is free from an earlier operation on. It has it for one before its readers."""
        assert load.offset is not None
        until, end = load.slices[0].index - 1, load.offset + load.size_bytes
        if any(low < end and load.offset < high for low, high in self._held_bytes()):
            return False
        last = until - (load.reserved_from <= until)
        return since > last or any(low <= load.offset and end <= high for low, high in self._holes.during(since, last))

    def _take(self, load: Load, wanted: float, holes: list[Stretch], needed_at: float) -> bool:
        """Copies about so many bytes of the load to the lowest hole that has room, or fewer if none has."""
        largest = max((end - start for start, end in holes), default=0)
        piece, end = load.slices[0], load.slices[0].end
        if not load.parts:
            if not (end := self._fitting_end(piece, wanted, largest)):
                return False
            if end < piece.end:
                self._split(load, end)
            load.encode(self._streams)
        elif load.size_bytes > min(largest, wanted):
            return False
        last = self.result[-1] if self.result and isinstance(self.result[-1], Transfer) else None
        starts = [start for start, stop in holes if stop - start >= load.size_bytes]
        self._queue.popleft()
        return self._copy(load, last.end if last and last.end in starts else starts[0], needed_at)

    def _fitting_end(self, piece: Slice, wanted: float, hole: int) -> int:
        """Returns the channel at which the slice ends, or 0 if no slice that is worth its commands fits."""
        kernel, sizes = piece.operation, piece.sizes
        sizes = sizes - sizes[piece.first] + STREAM_OVERHEAD_BYTES
        room = min(wanted, hole * (1.05 if sizes[piece.end] <= wanted else 1))
        while True:
            end = min(int(np.searchsorted(sizes, room + 0.5)) - 1, piece.end)
            if end < piece.end:
                block = aligned(kernel.block.depth, ops.BRICK_DEPTH)
                step = block if end - piece.first >= block else ops.BRICK_DEPTH
                end -= (end - piece.first) % step
                is_worthwhile = end > piece.first and (
                    sizes[end] >= self._least or not self._can_stream(piece.loads[0])
                )
                saving = sizes[max(end, 0)] * self._rate * stream_passes(kernel)
                if not is_worthwhile or piece.loss_by_slices(end - piece.first) > saving:
                    return 0
            exact = sum(map(len, self._streams.encoded(kernel, piece.first, end).values()))
            if exact <= hole:
                return end
            room = min(sizes[end] * hole / exact, sizes[end] - 1)

    def _split(self, load: Load, end: int) -> None:
        [piece] = load.slices
        rest = piece.cut(end)
        rest.loads = [tail := Load([rest])]
        self._slices.insert(self._slices.index(piece) + 1, rest)
        self._queue.insert(1, tail)
        self.loads.append(tail)
        self._starts[rest], self._latest[tail] = (
            self._starts[piece] + piece.cycles,
            self._latest[load] + self._size(load) * self._rate,
        )

    def _can_join(self, transfer: Transfer, load: Load) -> bool:
        return not load.is_shared and not transfer.loads[0].is_shared

    def _copy(self, load: Load, offset: int, needed_at: float) -> bool:
        last = self.result[-1] if self.result and isinstance(self.result[-1], Transfer) else None
        arrival = self._flash_free + load.size_bytes * self._rate
        if not (last and last.end == offset and self._can_join(last, load) and arrival <= last.needed_at):
            self.result.append(last := Transfer(needed_at=needed_at))
            arrival += COPY_CYCLES
        last.loads.append(load)
        last.end, load.offset, self._flash_free = offset + load.size_bytes, offset, arrival
        for each in last.loads:
            each.ready = arrival
        self._held.append(load)
        return True

    def _read_directly(self, load: Load) -> None:
        if not load.parts:
            load.encode(self._streams)


def _table_free_from(slices: list[Slice], kernels_destroy_tables: bool) -> dict[Slice, int]:
    """Finds, for each copy of a constant table, the first kernel beside which it could run."""
    last_use, found = np.full(TABLES.size_bytes, -1), {}
    for piece in slices:
        operation = piece.operation
        if isinstance(operation, ops.Copy) and operation.destination.buffer is TABLES:
            cells = last_use[operation.destination.offset :][: operation.length]
            if operation.source.buffer.space is Space.CONSTANT:
                found[piece] = int(cells.max()) + 1
            cells[:] = piece.index
        elif isinstance(operation, ops.Kernel) and tables(operation):
            for table in tables(operation).values():
                last_use[table.offset : table.end] = piece.index
        elif kernels_destroy_tables or isinstance(operation, ops.HostStep):
            last_use[:] = piece.index
    return found
