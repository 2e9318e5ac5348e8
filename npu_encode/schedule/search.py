"""Searches the plans for programs that share their constants, and keeps those that no other beats."""

import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from npu_encode.constants.store import StreamStore
from npu_encode.cycles.alone import FastMemory
from npu_encode.layers.rewrites.table import OF_SUMS
from npu_encode.npu.joining import joined
from npu_encode.npu.program import Program
from npu_encode.progress import track
from npu_encode.schedule.costs import Budgets, Cost, front, pick
from npu_encode.schedule.ladder import Ladder, best_for
from npu_encode.schedule.plan import Part
from npu_encode.schedule.planner import Planner, Strategy, Stripes
from npu_encode.schedule.points import Point, given_point
from npu_encode.schedule.thresholds import (
    FEW_READS,
    QUICK_PLAN_BYTES,
    READS_WEIGHT,
    ROOMY,
)


class _Choice(NamedTuple):
    field: str  # of `Strategy`
    values: Sequence[Any]
    most_bytes: float = math.inf  # of commands and constants, up to which it is worth the time of its plans


_SLICES = _Choice("slice_bytes", (1536, 512, 4096, 16384, 1 << 30), QUICK_PLAN_BYTES)
# Each is tried in turn, with the best of those before it.
_CHOICES = (
    _SLICES,
    _Choice("fuses", (False,), QUICK_PLAN_BYTES),
    _Choice("copies_weights", (False,)),
    _Choice("chooses_blocks", (False,), QUICK_PLAN_BYTES),
    _Choice("leaves_easy_weights", (True,)),
    _Choice("gain_of_new_streams", (0.1, 0.03, 0)),
    _Choice("stripes", (Stripes.OWN,), QUICK_PLAN_BYTES),
    _SLICES,
    _Choice("room_share", (0, 0.33, 0.66)),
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
        usual_rooms: Collection[int] = (),
    ) -> None:
        """The bytes of `limits` hold where there is no budget. The `kept_parts` stay as the input has them.

        Budgets are likely to be one of the `usual_rooms`, so each of those gets a plan of its own.
        """
        self.given = given_point(programs, memory)
        self._limits, self._is_fixed = limits._replace(cycles=self.given.cost.cycles), set(kept_parts) == set(Part)
        self._usual_rooms = {limits.sram_bytes, *usual_rooms}
        given = self.given.cost._replace(sram_bytes=limits.sram_bytes)
        self._planner = Planner(joined(programs), memory, given, store, kept_parts, self.given.cycles_elsewhere)
        self._first = Strategy(slice_bytes=self._planner.slice_bytes(Strategy.slice_bytes))
        self.savings: dict[str, Cost] = {}  # by the title of each rewrite that pays, what it saves of each cost

    def front(self, budgets: Budgets) -> list[Point]:
        """Returns the input's own plan, and the best of those for the input's SRAM and for what the budgets allow."""
        points = [self.given]
        if not self._is_fixed:
            points += [*self._rewriting[1], *self._usual[1], *self._with_given_stripes]
            points += self._ladder.points(budgets) if budgets.sram_bytes is not None else []
        return front(list(dict.fromkeys(points)))

    def likely_cycles(self, room_bytes: int) -> float:
        """Guesses at the best plan's, without finishing any. It is infinite if none fits."""
        return math.inf if self._is_fixed else self._ladder.rough_cycles(room_bytes)

    def least_sram_within(self, cycles: int, most_bytes: int) -> int | None:
        """Makes a quick try at a room of at most so many bytes that does for so many cycles. It may miss the least."""
        return None if self._is_fixed else self._ladder.likely_least(cycles, most_bytes)

    @cached_property
    def _rewriting(self) -> tuple[Strategy, list[Point]]:
        """Tries each rewrite of sums on top of those that paid, with room for whole layers and some weights."""
        best = self._first
        room = max(self._limits.sram_bytes, int(ROOMY * self._planner.whole_bytes(best)))
        points: dict[Strategy, Point] = {}
        for rewrite in track(OF_SUMS, "rewriting layers"):
            if rewrite.title in self.savings or not self._planner.applies(rewrite, best.rewrites):
                continue
            trial = replace(best, rewrites=(*best.rewrites, rewrite))
            old, new = (points.setdefault(each, self._planner.point(each, room)) for each in (best, trial))
            if pick([old, new], self._limits._replace(sram_bytes=room), Budgets()) is not old:
                best, self.savings[rewrite.title] = trial, Cost(*map(operator.sub, old.cost, new.cost))
        return best, list(points.values())

    @cached_property
    def _usual(self) -> tuple[Strategy, list[Point]]:
        """For the input's SRAM."""
        first, room = self._rewriting[0], self._limits.sram_bytes
        if self._planner.whole_bytes(first) > room:
            first = best_for(room, self._planner.with_cascades(first), self._planner)
        is_tight = room < ROOMY * self._planner.whole_bytes(self._first)
        fewer = [each.rewrites for each in self._planner.with_cascades(first)[1:]] if is_tight else []
        return self._descent(first, [_Choice("rewrites", fewer), *_CHOICES])

    @cached_property
    def _with_given_stripes(self) -> list[Point]:
        """The input's stripes and streams suit its own layout, and no rewrite."""
        given = replace(self._first, stripes=Stripes.GIVEN)
        if self._planner.has_stripes:
            return self._descent(given, [each for each in _CHOICES if each.field != "stripes"])[1]
        if self._planner.has_small_streams:
            return self._descent(replace(given, gain_of_new_streams=0), [_SLICES])[1]
        return []

    @cached_property
    def _ladder(self) -> Ladder:
        return Ladder(self._planner, replace(self._usual[0], rewrites=self._rewriting[0].rewrites), self._usual_rooms)

    def _descent(self, best: Strategy, choices: Sequence[_Choice]) -> tuple[Strategy, list[Point]]:
        """Makes one choice after another. Returns the best strategy, and every plan that was tried."""
        size, room = self.given.cost.file_bytes, self._limits.sram_bytes
        points = {best: self._planner.point(best, room)}
        for choice in track([each for each in choices if size <= each.most_bytes], "planning"):
            for strategy in (replace(best, **{choice.field: value}) for value in choice.values):
                point = points.get(strategy) or self._planner.point(strategy, room)
                if _pays_for_its_reads(point, points[best]):
                    points[strategy] = point
            winner = pick(list(points.values()), self._limits, Budgets())
            best = next(strategy for strategy, point in points.items() if point is winner)
        return best, list(points.values())


def _pays_for_its_reads(point: Point, other: Point) -> bool:
    """Reading more from flash costs energy, and more time than is modelled if the board's flash is slower."""
    more_reads = point.flash_beats / max(other.flash_beats, 1) - 1
    gain = 2 - point.cost.cycles / max(other.cost.cycles, 1) - point.cost.file_bytes / other.cost.file_bytes
    return more_reads <= FEW_READS or gain >= READS_WEIGHT * more_reads
