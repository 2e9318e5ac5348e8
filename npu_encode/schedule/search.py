"""Searches the plans for programs that share their constants, and keeps those that no other beats."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from npu_encode.constants.store import StreamStore
from npu_encode.cycles.alone import FastMemory
from npu_encode.npu.joining import joined
from npu_encode.npu.program import Program
from npu_encode.progress import track
from npu_encode.schedule.costs import Budgets, Cost, front, pick
from npu_encode.schedule.plan import Part
from npu_encode.schedule.planner import Planner, Strategy
from npu_encode.schedule.points import Point, given_point
from npu_encode.schedule.thresholds import (
    FEW_READS,
    HOPELESS,
    LEAST_ROOM_STEP,
    MOST_FIRST_SLICES,
    READS_WEIGHT,
    ROOM_STEP,
)


class _Choice(NamedTuple):
    field: str  # of `Strategy`
    values: Sequence[Any]
    most_bytes: float = math.inf  # of commands and constants, up to which it is worth the time of its plans


_SLICES = _Choice("slice_bytes", (1536, 512, 4096, 16384, 1 << 30), 1 << 20)
# Each is tried in turn, with the best of those before it.
_CHOICES = (
    _SLICES,
    _Choice("rewrites_layers", (False,), 1 << 20),
    _Choice("copies_weights", (False,)),
    _Choice("chooses_blocks", (False,), 1 << 20),
    _Choice("leaves_easy_weights", (True,)),
    _Choice("room_share", (0,)),
    _Choice("room_share", (0.33,), 1 << 20),
    _Choice("gain_of_new_streams", (0.1, 0)),
    _SLICES,
)


class Search:
    """No plan depends on a budget. A looser budget only adds plans, and so cannot give a worse result."""

    def __init__(
        self,
        programs: Sequence[Program],
        memory: FastMemory,
        limits: Cost,
        store: StreamStore,
        kept_parts: Collection[Part] = (),
    ) -> None:
        """The bytes of `limits` hold where there is no budget. The `kept_parts` stay as the input has them."""
        self.given = given_point(programs, memory)
        self._limits, self._is_fixed = limits._replace(cycles=self.given.cost.cycles), set(kept_parts) == set(Part)
        self._planner = Planner(joined(programs), memory, store, kept_parts)
        self._descents: dict[tuple[bool, int], tuple[Strategy, list[Point]]] = {}

    def front(self, sram_budget: int | None = None) -> list[Point]:
        """Returns the input's own plan, and the best of those for the input's SRAM and for any up to the budget."""
        points, room = [self.given], self._limits.sram_bytes
        if self._is_fixed:
            return points
        whole_bytes = self._planner.least_bytes_without_stripes
        for joins_stripes, least_bytes in [(False, 0)] if whole_bytes is None else [(False, 0), (True, whole_bytes)]:
            if least_bytes <= room:
                points += self._descent(joins_stripes, room)[1]
            if sram_budget is not None and least_bytes <= HOPELESS * max(sram_budget, self.given.cost.sram_bytes):
                points += self._up_to(sram_budget, joins_stripes)
        return front(list(dict.fromkeys(points)))

    def _up_to(self, budget: int, joins_stripes: bool) -> list[Point]:
        """Plans for the least SRAM, and for each size above that. Those take the strategies that won at either end."""
        sizes = self._planner.layout_sizes(joins_stripes)
        tightest, points = self._descent(joins_stripes, sizes[0])
        usual = self._descent(False, self._limits.sram_bytes)[0]
        strategies = [replace(each, joins_stripes=joins_stripes, room_share=1) for each in (tightest, usual)]
        # Beyond this, every constant and every batch of a recurrent layer has room.
        rooms = list(_rooms(sizes, min(budget, 2 * (sizes[-1] + self.given.cost.file_bytes))))
        return points + [
            self._planner.point(strategy, room)
            for room in track(rooms, "planning for each size of SRAM")
            for strategy in dict.fromkeys(strategies)
        ]

    def _descent(self, joins_stripes: bool, room_bytes: int) -> tuple[Strategy, list[Point]]:
        """Makes one choice after another. Returns the best strategy, and every plan that was tried."""
        if (joins_stripes, room_bytes) not in self._descents:
            size, limits = self.given.cost.file_bytes, self._limits._replace(sram_bytes=room_bytes)
            best = Strategy(joins_stripes, max(Strategy.slice_bytes, _power_of_two(size / MOST_FIRST_SLICES)))
            points = {best: self._planner.point(best, room_bytes)}
            for choice in track([each for each in _CHOICES if size <= each.most_bytes], "planning"):
                for strategy in (replace(best, **{choice.field: value}) for value in choice.values):
                    point = points.get(strategy) or self._planner.point(strategy, room_bytes)
                    if _pays_for_its_reads(point, points[best]):
                        points[strategy] = point
                winner = pick(list(points.values()), limits, Budgets())
                best = next(strategy for strategy, point in points.items() if point is winner)
            self._descents[joins_stripes, room_bytes] = best, list(points.values())
        return self._descents[joins_stripes, room_bytes]


def _pays_for_its_reads(point: Point, other: Point) -> bool:
    """Reading more from flash costs energy, and more time than is modelled if the board's flash is slower."""
    more_reads = point.flash_beats / max(other.flash_beats, 1) - 1
    gain = 2 - point.cost.cycles / max(other.cost.cycles, 1) - point.cost.file_bytes / other.cost.file_bytes
    return more_reads <= FEW_READS or gain >= READS_WEIGHT * more_reads


def _rooms(layout_sizes: list[int], most: int) -> Iterator[int]:
    """Yields the size of each layout, and after it round sizes in steps that grow with the room for constants."""
    for size, next_size in zip(layout_sizes, [*layout_sizes[1:], most + 1], strict=True):
        room = size
        while room < min(next_size, most + 1):
            yield room
            step = _power_of_two(max(ROOM_STEP * (room - size), LEAST_ROOM_STEP * size, 64))
            room += step - room % step


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)
