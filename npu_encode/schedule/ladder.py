"""The sizes of SRAM for which plans are finished. They do not depend on a budget, which only says how far to climb."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from npu_encode.npu.memory import aligned
from npu_encode.progress import track
from npu_encode.schedule.costs import Budgets
from npu_encode.schedule.planner import Planner, Strategy, Stripes
from npu_encode.schedule.points import Point
from npu_encode.schedule.thresholds import (
    FEWEST_RUNGS,
    QUICK_PLAN_BYTES,
    RESIDENT_ROOMS_TRIED,
    ROUGHNESS,
    RUNG_GAIN,
    RUNG_RATIO,
    RUNG_ROOM_STEP,
    THINNEST_SLICE_BYTES,
)
from npu_encode.vela.sizes import LEAST

_SIZES_PER_DOUBLING = 16
_HOPE, _MOST_TRIES = 1.03, 3
_MOST_PESSIMISM = 1.3  # of rough cycles, which also charge for the bytes of stripes, over true ones
_LABEL = "planning for each size of SRAM"


class Ladder:
    """Each rung has the plans for its room that need more than the room below. So a budget needs one above it."""

    def __init__(self, planner: Planner, usual: Strategy, rooms: Collection[int]) -> None:
        """Each of `rooms` is a rung."""
        self._planner, self._given_rooms = planner, rooms
        self._whole = replace(
            usual, stripes=Stripes.NONE, room_share=1, gain_of_new_streams=math.inf, copies_weights=True
        )
        self._strategies = planner.with_cascades(
            replace(self._whole, slice_bytes=planner.slice_bytes(THINNEST_SLICE_BYTES))
        )

    def points(self, budgets: Budgets) -> list[Point]:
        """Finishes the plans among which the best for these budgets must be."""
        if budgets.sram_bytes == LEAST:
            return self._smallest if budgets.cycles is None else self._up_to_the_first(budgets.cycles)
        rooms = self._rooms[: bisect_left(self._rooms, budgets.sram_bytes or 0) + 1]
        if budgets.wants_every_size:
            points = [*self._smallest, *(point for room in track(rooms, _LABEL) for point in self._rung(room))]
        else:
            points = self._down_from(rooms, budgets)
        if budgets.keeps_constants:
            sizes = rooms if budgets.wants_every_size else [budgets.sram_bytes or 0]
            points += [point for size in track(sizes, _LABEL) for point in self._with_residents(size)]
        return points

    def _down_from(self, rooms: list[int], budgets: Budgets) -> list[Point]:
        """Stops where even the most flattering ratio of true to rough cycles so far leaves a rung no chance."""
        points, ratios, fewest = list[Point](), list[float](), math.inf
        for room in track(rooms[::-1], _LABEL):
            if len(ratios) >= FEWEST_RUNGS and min(ratios) * self.rough_cycles(room) > ROUGHNESS * fewest:
                return points
            if own := self._rung(room):
                points += own
                ratios.append(min(each.cost.cycles for each in own) / self.rough_cycles(room))
                fewest = min([fewest, *(each.cost.cycles for each in own if budgets.allow_sram(each.cost.sram_bytes))])
        return points + self._smallest

    def likely_least(self, cycles: int, most_bytes: int) -> int | None:
        """Returns bytes of SRAM that do for so many cycles. It finishes plans where rough cycles are promising.

        A large model's plans take seconds, and its rough cycles are close to the true ones, so those must do.
        """
        rooms = [each for each in self._rooms if each <= most_bytes]
        if self._planner.given.file_bytes > QUICK_PLAN_BYTES:
            return next((room for room in rooms if 1 < self.rough_cycles(room) <= cycles / _HOPE), None)
        bias, tries = 1 / _HOPE, 0  # of true cycles over rough ones
        for room in rooms:
            if tries < _MOST_TRIES and bias * self.rough_cycles(room) <= cycles and (points := self._rung(room)):
                if (best := min(points, key=lambda each: each.cost.cycles)).cost.cycles <= cycles:
                    return best.cost.sram_bytes
                bias, tries = min(best.cost.cycles / self.rough_cycles(room), _HOPE ** (2 * tries + 2)), tries + 1
        return None

    def _up_to_the_first(self, cycles: int) -> list[Point]:
        is_near = self.rough_cycles(self._rooms[0]) <= _MOST_PESSIMISM * cycles
        found = list(self._smallest) if is_near else []
        for room in track(
            [each for each in self._rooms if self.rough_cycles(each) <= _MOST_PESSIMISM * cycles], _LABEL
        ):
            if any(each.cost.cycles <= cycles for each in found):
                break
            found += self._rung(room)
        return found

    @cached_property
    def _smallest(self) -> list[Point]:
        sizes = {each: self._planner.least_bytes(each) for each in self._strategies}
        return [self._planner.point(each, size) for each, size in sizes.items() if size == min(sizes.values())]

    def _rung(self, room: int) -> list[Point]:
        strategies = [best_for(room, self._strategies, self._planner)]
        if room >= self._planner.whole_bytes(self._whole):
            strategies.append(self._whole)
        below = max((each for each in self._rooms if each < room), default=0)
        points = (self._planner.point(each, room) for each in strategies)
        return [each for each in points if below < each.cost.sram_bytes <= room]

    def _with_residents(self, sram_bytes: int) -> list[Point]:
        """Tries the most promising rooms for the tensors, and gives all the rest to constants that stay."""
        planner, whole = self._planner, self._planner.whole_bytes(self._whole)

        def promise(room: int) -> float:
            kept_bytes = min(sram_bytes - room, planner.given.file_bytes)
            return self.rough_cycles(room) - planner.flash_cycles(kept_bytes)

        rooms = sorted((each for each in self._rooms if each < sram_bytes), key=promise)[:RESIDENT_ROOMS_TRIED]
        options = [(best_for(room, self._strategies, planner), room) for room in rooms]
        options += [
            (self._whole, room) for room in (whole, (3 * whole + sram_bytes) // 4) if whole <= room < sram_bytes
        ]
        return [planner.point(replace(each, resident_bytes=sram_bytes - aligned(room)), room) for each, room in options]

    def rough_cycles(self, room: int) -> float:
        return min(self._planner.rough_cycles(each, room) for each in self._strategies)

    @cached_property
    def _rooms(self) -> list[int]:
        """They lie close together where the cycles fall steeply."""
        whole, least = (
            self._planner.whole_bytes(self._whole),
            min(map(self._planner.rough_least_bytes, self._strategies)),
        )
        most = 2 * (whole + self._planner.given.file_bytes)  # beyond this, every constant and every batch has room
        rooms, fixed = [least], {whole, *self._given_rooms}
        for room in sorted({*_round_sizes(least, most), *fixed}):
            last = rooms[-1]
            is_faster = self.rough_cycles(room) < (1 - RUNG_GAIN) * self.rough_cycles(last)
            is_larger = room >= max(RUNG_RATIO * last, last + RUNG_ROOM_STEP * (last - least))
            if room > last and (is_faster or is_larger or room in fixed):
                rooms.append(room)
        return rooms


def best_for(room: int, strategies: Sequence[Strategy], planner: Planner) -> Strategy:
    return min(strategies, key=lambda each: (planner.rough_cycles(each, room), planner.rough_least_bytes(each)))


def _round_sizes(least: int, most: int) -> Iterator[int]:
    size = least
    while size < most:
        step = max(1 << (size // _SIZES_PER_DOUBLING).bit_length() >> 1, 64)
        yield (size := size + step - size % step)
