"""Makes the one plan that follows from a strategy and a size of SRAM."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.cycles.alone import FastMemory
from npu_encode.layers.recover import Recovered, numbered_kernels, recover
from npu_encode.npu.operations import Kernel
from npu_encode.npu.program import Program
from npu_encode.schedule.arranging import Layouts
from npu_encode.schedule.blocks import BlockChooser
from npu_encode.schedule.layouts import Layout, given_layout
from npu_encode.schedule.memories import staging_region
from npu_encode.schedule.plan import Arrangement, Part, Plan, Run, write
from npu_encode.schedule.points import Point, planned_point
from npu_encode.schedule.prefetch import Prefetcher
from npu_encode.schedule.streams import LayerStreams
from npu_encode.schedule.thresholds import LEAST_SPARE_SHARE


@dataclass(frozen=True)
class Strategy:
    joins_stripes: bool = False
    slice_bytes: int = 1536  # the fewest of a slice. Finer cuts keep the flash busier, but take more commands.
    # The share of its cycles that a layer is taken to gain from new streams, which may be larger than the input's.
    # With 0, the input's streams stay, and so do the holes that they fit.
    gain_of_new_streams: float = math.inf
    rewrites_layers: bool = True
    copies_weights: bool = True  # or else they stay in flash, which other blocks suit
    chooses_blocks: bool = True
    leaves_easy_weights: bool = False  # whether those that the flash delivers in time leave the room to later layers
    room_share: float = 1  # of what lies above the tensors, that constants may use


class Planner:
    """Plans have much in common, so it remembers each part of its work."""

    def __init__(
        self, programs: Sequence[Program], memory: FastMemory, store: StreamStore, kept_parts: Collection[Part]
    ) -> None:
        """The programs share their constants. The `kept_parts` of each plan are as the input has them."""
        self._programs, self._memory, self._store, self._kept = programs, memory, store, kept_parts
        self._keeps_copies = Part.UNSTAGING in kept_parts and any(trace_constants(p).constant_copies for p in programs)
        kernels = (each for program in programs for each in program.operations if isinstance(each, Kernel))
        self._most_dependency = max((each.block_dependency for each in kernels), default=0)  # Vela may have had a limit
        self._blocks = BlockChooser(programs[0].accelerator)
        self._arrangements: dict[Hashable, list[Arrangement]] = {}
        self._prefetchers: dict[Arrangement, Prefetcher] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._points: dict[Hashable, Point] = {}

    def point(self, strategy: Strategy, room_bytes: int) -> Point:
        # Where the input copies weights, leaving all of them in flash has no chance.
        wants_copies = strategy.copies_weights or self._stages_weights
        copies = wants_copies and self._memory.holds_constants and Part.FETCHES not in self._kept
        arrangements = self._arranged(strategy, room_bytes, self._memory._replace(holds_constants=copies))
        plans = [self._plan(each, strategy, room_bytes if copies else None) for each in arrangements]
        if (key := tuple(plan.outline for plan in plans)) not in self._points:
            written = (write(plan, self._prefetcher(plan.arrangement).layers) for plan in plans)
            self._points[key] = planned_point(plans, written, self._memory)
        return self._points[key]

    def layout_sizes(self, joins_stripes: bool) -> list[int]:
        """Lists each size of SRAM at which the tensors get another layout, from the least on."""
        if Part.ADDRESSES in self._kept:
            return [max(each.size_bytes for each in self._given_layouts.values())]
        sizes = [[each.size_bytes for each in own.ever_smaller] for own in self._layouts(joins_stripes)]
        least = max(map(min, sizes))
        return sorted({max(size, least) for own in sizes for size in own})

    @cached_property
    def least_bytes_without_stripes(self) -> int | None:
        """No layout of the whole layers is lower. None if there are no stripes to join."""
        if self._keeps_copies or Part.ADDRESSES in self._kept or not any(each.whole for each in self._recovered):
            return None
        return max(int(each.network.bytes_in_use.max(initial=0)) for each in self._layouts(True))

    def _arranged(self, strategy: Strategy, room_bytes: int, memory: FastMemory) -> list[Arrangement]:
        key = replace(strategy, slice_bytes=0, leaves_easy_weights=False, room_share=1), room_bytes, memory
        if key not in self._arrangements:
            pairs = zip(self._recovered, self._layouts(strategy.joins_stripes), strict=True)
            found = [self._laid_out(recovered, layouts, strategy, room_bytes) for recovered, layouts in pairs]
            if strategy.chooses_blocks and Part.BLOCKS not in self._kept and not self._keeps_copies:
                cuts = self._streams.cuts_to_keep(strategy.gain_of_new_streams)
                blocks = self._blocks.choose([each.fused.network for each in found], memory, cuts)
                found = [each._replace(blocks=own) for each, own in zip(found, blocks, strict=True)]
            self._arrangements[key] = found
        return self._arrangements[key]

    def _laid_out(self, recovered: Recovered, layouts: Layouts, strategy: Strategy, room_bytes: int) -> Arrangement:
        given = self._given_layouts[recovered]
        if Part.ADDRESSES in self._kept:
            return Arrangement(given, given, given)
        has_the_given_holes = not strategy.gain_of_new_streams and layouts.network is given.network
        packed = given if has_the_given_holes and given.size_bytes <= room_bytes else layouts.within(room_bytes)
        if self._keeps_copies or Part.REWRITES in self._kept or not strategy.rewrites_layers:
            return Arrangement(given, packed, packed)
        return Arrangement(given, packed, layouts.fused(packed, room_bytes))

    def _plan(self, arrangement: Arrangement, strategy: Strategy, room_bytes: int | None) -> Plan:
        """Without `room_bytes`, no constant is copied."""
        layout = arrangement.fused
        if self._keeps_copies:
            steps = tuple(Run(index, None, {}) for index in range(len(layout.program.operations)))
            return Plan(arrangement, steps, self._most_dependency)
        limit = 0
        if room_bytes is not None and layout.network.sram in layout.program.parameters:
            spare = max(room_bytes - layout.size_bytes, 0)
            share = strategy.room_share if spare > LEAST_SPARE_SHARE * room_bytes else 1
            limit = layout.size_bytes + int(share * spare)
        cuts = self._streams.cuts_to_keep(strategy.gain_of_new_streams)
        details = strategy.slice_bytes, strategy.leaves_easy_weights
        if (key := (arrangement, limit, len(cuts), details)) not in self._plans:
            self._plans[key] = self._prefetcher(arrangement).plan(limit, cuts, *details)
        return self._plans[key]

    def _prefetcher(self, arrangement: Arrangement) -> Prefetcher:
        if arrangement not in self._prefetchers:
            self._prefetchers[arrangement] = Prefetcher(arrangement, self._streams, self._memory, self._most_dependency)
        return self._prefetchers[arrangement]

    def _layouts(self, joins_stripes: bool) -> list[Layouts]:
        return self._whole_layouts if joins_stripes else self._striped_layouts

    @cached_property
    def _striped_layouts(self) -> list[Layouts]:
        return [Layouts(each.striped, self._memory) for each in self._recovered]

    @cached_property
    def _whole_layouts(self) -> list[Layouts]:
        return [Layouts(each.whole or each.striped, self._memory) for each in self._recovered]

    @cached_property
    def _given_layouts(self) -> dict[Recovered, Layout]:
        return {each: given_layout(each.striped) for each in self._recovered}

    @cached_property
    def _recovered(self) -> list[Recovered]:
        if self._keeps_copies:
            return [Recovered(program, self._memory.region) for program in numbered_kernels(self._programs)]
        return recover(self._programs, self._memory.region, self._store)

    @cached_property
    def _streams(self) -> LayerStreams:
        given, first = [layer for each in self._recovered for layer in each.given_layers], self._programs[0]
        return LayerStreams(given, first.accelerator, self._store, searches=not first.needs_precedent)

    @cached_property
    def _stages_weights(self) -> bool:
        return staging_region(self._programs) is not None
