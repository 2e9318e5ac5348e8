"""Finds the layouts that a network can have in a given room, and rewrites its layers as far as they then fit."""

import math
from collections.abc import Iterator
from functools import cached_property

from npu_encode.cycles.alone import FastMemory
from npu_encode.layers.cascading.writing import Cuttable
from npu_encode.layers.network import Network
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.table import FOR_CASCADES, Change, within_room
from npu_encode.npu.accelerators import Accelerator
from npu_encode.schedule.arena.layouts import Layout, packed_layout
from npu_encode.schedule.cascades.cuts import Cuts
from npu_encode.schedule.cascades.groups import Groups
from npu_encode.schedule.cascades.laying_out import cascaded_layout
from npu_encode.schedule.prices import Prices
from npu_encode.schedule.thresholds import LEAST_ROOMS_TRIED, PREFETCHING_SHARE, STRIPE_FLASH_WEIGHT


class Workshop:
    """What the layouts of all of a model's networks share."""

    def __init__(
        self, accelerator: Accelerator, memory: FastMemory, cycles_per_flash_byte: float, may_fuse: bool, may_cut: bool
    ) -> None:
        self.prices, self.memory, self.cycles_per_flash_byte = (
            Prices(accelerator, memory),
            memory,
            cycles_per_flash_byte,
        )
        self.may_fuse, self.may_cut = may_fuse, may_cut
        self._changed: dict[tuple[Network, Change], Network] = {}
        self._layouts: dict[Network, Layouts] = {}

    def changed(self, network: Network, *changes: Change) -> Network:
        """Returns the very network that it was given if nothing applies."""
        for change in changes:
            if (network, change) not in self._changed:
                change(draft := Draft(network, self.memory, self.cycles_per_flash_byte))
                self._changed[network, change] = draft.finished()
            network = self._changed[network, change]
        return network

    def layouts(self, network: Network) -> "Layouts":
        if network not in self._layouts:
            self._layouts[network] = Layouts(network, self)
        return self._layouts[network]


class Layouts:
    """It remembers its work, since a search asks about many sizes of room."""

    def __init__(self, network: Network, workshop: Workshop) -> None:
        self.network, self._workshop = network, workshop
        self._fused: dict[tuple[Layout, int], Layout] = {}
        self._cascaded: dict[int, Layout] = {}

    @cached_property
    def packed(self) -> Layout:
        return packed_layout(self.network)

    def fused(self, layout: Layout, room_bytes: int) -> Layout:
        """Applies each change of movement for which the region need not grow beyond the room."""
        if (key := (layout, room_bytes)) not in self._fused:
            for forms in within_room(room_bytes) if self._workshop.may_fuse else ():
                most = max(room_bytes, layout.size_bytes)
                layout = next((each for each in self._results(layout, forms) if each.size_bytes <= most), layout)
            self._fused[key] = layout
        return self._fused[key]

    def _results(self, layout: Layout, forms: list[Change]) -> Iterator[Layout]:
        for change in forms:
            if (changed := self._workshop.changed(layout.network, change)) is layout.network:
                return
            yield self._workshop.layouts(changed).packed

    def cascaded(self, room_bytes: int) -> Layout:
        """Returns the best cascades that fit the room once they are packed, or the smallest if none do."""
        if not self._cuts:
            return self.fused(self.packed, room_bytes)
        number, least = self._cuts.number_for(room_bytes), self._cuts.number_for(0)
        while number > least:
            if (layout := self._laid_out(number, room_bytes)).needed_bytes <= room_bytes:
                return layout
            # Part of what packing lost is lost again with less room.
            tighter = self._cuts.rooms[number] * (room_bytes / layout.needed_bytes) ** 0.5
            number = self._cuts.number_for(min(tighter, self._cuts.rooms[number - 1]))
        return self.smallest

    @cached_property
    def smallest(self) -> Layout:
        if not self._cuts:
            return self.fused(self.packed, 0)
        least, most = self._cuts.number_for(0), len(self._cuts.rooms)
        layouts = (
            self._laid_out(each, 0)
            for each in [n for n in range(least, most) if self._cuts.cycles[n] < math.inf][::2][:LEAST_ROOMS_TRIED]
        )
        return min([*layouts, self.fused(self.packed, 0)][::-1], key=lambda layout: layout.size_bytes)

    @cached_property
    def rough_least_bytes(self) -> int:
        whole = self.fused(self.packed, 0).size_bytes
        return min(int(self._cuts.rooms[self._cuts.number_for(0)]), whole) if self._cuts else whole

    def rough_cycles(self, room_bytes: int) -> float:
        if room_bytes < self.rough_least_bytes:
            return math.inf
        if not self._cuts:
            return 0
        gain = self._cuts.prefetching_gain(PREFETCHING_SHARE * (room_bytes - self.rough_least_bytes))
        return float(self._cuts.cycles[self._cuts.number_for(room_bytes)]) - gain

    def _laid_out(self, number: int, room_bytes: int) -> Layout:
        assert self._cuts
        choice = self._cuts.choice(number)
        if not choice.cascades and not choice.in_flash:
            return self.fused(self.packed, room_bytes)
        if (number := self._cuts.least_room_like(number)) not in self._cascaded:
            room = self._cuts.rooms[number]
            self._cascaded[number] = cascaded_layout(self._cuttable, choice, self._workshop.prices, room)
        return self._cascaded[number]

    @cached_property
    def _cuttable(self) -> Cuttable:
        return Cuttable(self._workshop.changed(self.network, *FOR_CASCADES))

    @cached_property
    def _cuts(self) -> Cuts | None:
        shop = self._workshop
        if not shop.may_cut or not self._cuttable.layers or not self.network.tensors:
            return None
        groups = Groups(self._cuttable, shop.prices, shop.memory, STRIPE_FLASH_WEIGHT * shop.cycles_per_flash_byte)
        return Cuts(groups, self._cuttable.tables.layers)
