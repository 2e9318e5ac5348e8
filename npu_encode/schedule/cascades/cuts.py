"""Cuts a network into cascades and single layers, in the best way for each size of SRAM, by dynamic programming.

Its cycles are sums of prices, which leave out what prefetching gains across layers. They only decide which plans are
worth finishing.

A group's input and output lie towards the two ends of the SRAM, and what the group holds besides lies beyond one of
them. That can push its output away from the end, which the next group has to live with. So two ways to each cut are
kept: the best that leaves the output at the end, and the best of all.
"""

from typing import NamedTuple

import numpy as np

from npu_encode.layers.cascading.writing import Cascade
from npu_encode.schedule.cascades.groups import Group, Groups
from npu_encode.schedule.thresholds import CUT_ROOM_RATIO

_FLUSH, _ANYWHERE = range(2)
_WAY = np.dtype([(name, "f8") for name in ("cycles", "least_gap", "most_gap", "group", "height", "kept", "earlier")])


class Choice(NamedTuple):
    cascades: tuple[Cascade, ...] = ()
    in_flash: frozenset[int] = frozenset()  # the layers whose weights find no room
    in_sram: frozenset[int] = frozenset()  # those whose weights gain from the room that they find


class Cuts:
    def __init__(self, groups: Groups, order: list[int]) -> None:
        self.prefetching_gain = groups.prefetching_gain
        steps = np.log(2 * groups.peak_bytes / groups.least_bytes) / np.log(CUT_ROOM_RATIO)
        self.rooms = np.ceil(groups.least_bytes * CUT_ROOM_RATIO ** np.arange(steps + 1))
        # By cut, kind of way and room. The gaps bound how far the last output lies from its end of the SRAM.
        self._ways = np.zeros((len(order) + 1, 2, len(self.rooms)), _WAY)
        self._ways["cycles"][1:] = np.inf
        self._groups: list[Group] = []
        self._choices: dict[int, Choice] = {}
        for place in range(1, len(order) + 1):
            for group in groups.ending_with(order[:place]):
                self._extend(self._ways[place - len(group.layers)], group, self._ways[place])
        self.cycles = self._ways["cycles"][-1, _ANYWHERE]  # infinite where nothing fits

    def _extend(self, before: np.ndarray, group: Group, after: np.ndarray) -> None:
        """Its arrays have these axes: the kind of way that it leads to, the kind that it comes from, heights, rooms."""
        taken, given, both, inner, others = group.footprint
        room, both, inner = self.rooms - others, both[:, None], inner[:, None]
        slack, least, most = np.broadcast_arrays(room - both, before["least_gap"][:, None], before["most_gap"][:, None])
        least = np.where((least < given) & (taken > 0), least, 0)  # or else the output fits into the gap
        gap = np.minimum(most, slack) if taken else slack
        between = np.where(least + taken + given <= room, room - taken - given, -1)  # where nothing overlaps
        spare = np.stack([np.maximum(gap, between) if group.heights else slack, slack]) - inner
        timing = group.timing(np.maximum(spare, 0).astype(np.int64))
        cycles = np.where((spare >= 0) & (least <= slack), before["cycles"][:, None] + timing.cycles, np.inf)
        is_in_place = not taken and not given
        if is_in_place:
            cycles[_FLUSH, _ANYWHERE] = np.inf
        options = cycles.reshape(2, -1, len(self.rooms))
        kinds, rooms = np.nonzero(options.min(axis=1) < after["cycles"])
        if not len(kinds):
            return
        earlier, heights = np.divmod(options.argmin(axis=1)[kinds, rooms], len(both))
        best, ways = (kinds, earlier, heights, rooms), np.empty(len(kinds), _WAY)
        held, own = inner[heights, 0] + timing.held_bytes[best], best[1:]
        pushed = np.where(held <= between[own], 0, np.maximum(held - gap[own], 0))
        ways["cycles"], ways["kept"], ways["group"] = cycles[best], timing.kept[best], len(self._groups)
        ways["height"], ways["earlier"] = heights, earlier
        ways["least_gap"] = before["least_gap"][earlier, rooms] if is_in_place else pushed
        ways["most_gap"] = np.minimum(most, slack)[own] if is_in_place else (slack - least)[own]
        after[kinds, rooms] = ways
        self._groups.append(group)

    def number_for(self, room_bytes: float) -> int:
        """Returns the number of the best room within so many bytes, or of the least that any cuts fit."""
        least = int(np.isfinite(self.cycles).argmax())
        within = self.cycles[least : max(int(np.searchsorted(self.rooms, room_bytes, "right")), least + 1)]
        return least + len(within) - 1 - int(within[::-1].argmin())

    def least_room_like(self, number: int) -> int:
        """Returns the number of the least room from which on the choice is that of this one."""
        own = self.choice(number)
        while number and self.cycles[number - 1] < np.inf and self.choice(number - 1) == own:
            number -= 1
        return number

    def choice(self, number: int) -> Choice:
        if number not in self._choices:
            self._choices[number] = self._traced_back(number)
        return self._choices[number]

    def _traced_back(self, number: int) -> Choice:
        cascades, in_flash, in_sram = list[Cascade](), set[int](), set[int]()
        place, kind = len(self._ways) - 1, _ANYWHERE
        while place:
            way = self._ways[place, kind, number]
            group, kept = self._groups[int(way["group"])], int(way["kept"])
            if group.heights:
                cascades.insert(0, Cascade(group.layers, group.heights[int(way["height"])]))
            in_sram.update(group.by_saving[:kept])
            in_flash.update(group.by_saving[kept:])
            place, kind = place - len(group.layers), int(way["earlier"])
        return Choice(tuple(cascades), frozenset(in_flash), frozenset(in_sram))
