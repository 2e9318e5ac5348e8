"""Finds the layouts that a network can have in a given room, and rewrites its layers as far as they then fit."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from npu_encode.cycles.alone import FastMemory
from npu_encode.cycles.model import NOISE
from npu_encode.layers.draft import Draft
from npu_encode.layers.network import Network
from npu_encode.layers.rewrites import Rewrite, rewrites_for
from npu_encode.layers.shrinking import shrunk
from npu_encode.schedule.layouts import Layout, packed_layout
from npu_encode.schedule.thresholds import MOST_SHRINKING_STEPS


class Layouts:
    """It remembers its work, since a search asks about many sizes of room."""

    def __init__(self, network: Network, memory: FastMemory) -> None:
        self.network, self._memory = network, memory
        self._fused: dict[tuple[Layout, int], Layout] = {}
        self._rewritten: dict[tuple[Network, Rewrite], Layout | None] = {}

    @cached_property
    def packed(self) -> Layout:
        return packed_layout(self.network)

    @cached_property
    def ever_smaller(self) -> list[Layout]:
        """The packed layout, and then those that give up more and more for SRAM."""
        layouts = [self.packed]
        for layout in map(packed_layout, islice(shrunk(self.network), MOST_SHRINKING_STEPS)):
            if layout.size_bytes < (1 - NOISE) * layouts[-1].size_bytes:
                layouts.append(layout)
        return layouts

    def within(self, room_bytes: int) -> Layout:
        """Returns the layout that gives up least, or the smallest if none fits."""
        if self.packed.size_bytes <= room_bytes:
            return self.packed
        return next((each for each in self.ever_smaller if each.size_bytes <= room_bytes), self.ever_smaller[-1])

    def fused(self, layout: Layout, room_bytes: int) -> Layout:
        """Applies each rewrite of layers for which the region need not grow beyond the room."""
        if (key := (layout, room_bytes)) not in self._fused:
            for forms in rewrites_for(self._memory, room_bytes):
                most = max(room_bytes, layout.size_bytes)
                layout = next(
                    (each for each in self._results(layout.network, forms) if each.size_bytes <= most), layout
                )
            self._fused[key] = layout
        return self._fused[key]

    def _results(self, network: Network, forms: list[Rewrite]) -> Iterator[Layout]:
        for rewrite in forms:
            if (network, rewrite) not in self._rewritten:
                rewrite(draft := Draft(network))
                changed = draft.finished()
                self._rewritten[network, rewrite] = None if changed is network else packed_layout(changed)
            if not (layout := self._rewritten[network, rewrite]):
                return
            yield layout
