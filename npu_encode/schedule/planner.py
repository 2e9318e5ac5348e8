"""Makes the one plan that follows from a strategy and a size of SRAM."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.cycles.alone import FastMemory, cycles_per_byte
from npu_encode.cycles.model import is_slower
from npu_encode.layers.inputs import reusing_inputs
from npu_encode.layers.network import Network
from npu_encode.layers.recovery.recover import Recovered, numbered_kernels, recover
from npu_encode.layers.rewrites.table import ALWAYS, Rewrite, with_rolling_tensors
from npu_encode.npu.operations import Kernel
from npu_encode.npu.program import Program, reads_constants
from npu_encode.schedule.arena.arranging import Layouts, Workshop
from npu_encode.schedule.arena.layouts import Layout, given_layout
from npu_encode.schedule.blocks import BlockChooser
from npu_encode.schedule.costs import Cost
from npu_encode.schedule.fetching.prefetch import Prefetcher
from npu_encode.schedule.fetching.streams import LayerStreams
from npu_encode.schedule.memories import staging_region
from npu_encode.schedule.plan import Arrangement, Part, Plan, Run, write
from npu_encode.schedule.points import Point, planned_point
from npu_encode.schedule.thresholds import LEAST_SPARE_SHARE, MOST_FIRST_SLICES, USUAL_SLICE_BYTES


class Stripes(Enum):
    GIVEN = "the input's"
    NONE = "each layer is whole"
    OWN = "as the room asks for"


@dataclass(frozen=True)
class Strategy:
    stripes: Stripes = Stripes.NONE
    rewrites: tuple[Rewrite, ...] = ()
    slice_bytes: int = (
        USUAL_SLICE_BYTES  # the fewest of a slice. Finer cuts keep the flash busier, but take more commands.
    )
    # The share of its cycles that a layer is taken to gain from new streams, which may be larger than the input's.
    # With 0, the input's streams stay, and so do the holes that they fit.
    gain_of_new_streams: float = math.inf
    fuses: bool = True  # whether whole layers get the changes of movement
    copies_weights: bool = True  # or else they stay in flash, which other blocks suit
    chooses_blocks: bool = True
    leaves_easy_weights: bool = False  # whether those that the flash delivers in time leave the room to later layers
    room_share: float = 1  # of what lies above the tensors, that constants may use
    resident_bytes: int = 0  # above the room, for constants that stay between inferences


class Planner:
    """Plans have much in common, so it remembers each part of its work."""

    def __init__(
        self,
        programs: Sequence[Program],
        memory: FastMemory,
        given: Cost,
        store: StreamStore,
        kept_parts: Collection[Part],
        cycles_elsewhere: Sequence[int] = (),
    ) -> None:
        """The programs share their constants. The `kept_parts` of each plan are as the input has them."""
        self._programs, self._memory, self.given, self._store, self._kept = programs, memory, given, store, kept_parts
        self._cycles_elsewhere = cycles_elsewhere
        self._keeps_copies = Part.UNSTAGING in kept_parts and any(trace_constants(p).constant_copies for p in programs)
        self._keeps_layers = self._keeps_copies or Part.ADDRESSES in kept_parts
        self._rewrites_layers = not self._keeps_layers and not {Part.REWRITES, Part.BLOCKS} & set(kept_parts)
        may_fuse = not self._keeps_layers and Part.REWRITES not in kept_parts
        worth = given.cycles / max(given.file_bytes, 1)
        self._workshop = Workshop(programs[0].accelerator, memory, worth, may_fuse, self._rewrites_layers)
        self._reusing: dict[Network, Network] = {}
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
            point = planned_point(plans, written, self._memory)
            is_slow = any(map(is_slower, point.cycles_elsewhere, self._cycles_elsewhere))
            self._points[key] = replace(point, is_slower_elsewhere=is_slow)
        return self._points[key]

    def flash_cycles(self, size_bytes: int) -> float:
        return size_bytes * cycles_per_byte(self._programs[0].accelerator, self._memory)

    @cached_property
    def has_stripes(self) -> bool:
        return not self._keeps_layers and any(each.whole for each in self._recovered)

    @property
    def has_small_streams(self) -> bool:
        """Whether some of the input's streams are smaller than new ones would be."""
        return not self._keeps_copies and bool(self._streams.cuts_to_keep(0))

    def slice_bytes(self, least: int) -> int:
        return max(least, 1 << (self.given.file_bytes // MOST_FIRST_SLICES).bit_length() >> 1)

    def applies(self, rewrite: Rewrite, after: tuple[Rewrite, ...]) -> bool:
        if rewrite.is_lowering and not all(any(map(reads_constants, each.operations)) for each in self._programs):
            return False  # a file may then have no place for its weights
        old, new = (self._networks(Strategy(rewrites=each)) for each in (after, (*after, rewrite)))
        return old != new

    def with_cascades(self, strategy: Strategy) -> list[Strategy]:
        """Returns the strategy with cascades, and again with only such rewrites as let tensors roll."""
        options = [strategy.rewrites]
        if any(each.hinders_rolling for each in self._networks(strategy)):
            options.append(with_rolling_tensors(strategy.rewrites))
        return [Strategy(Stripes.OWN, each, strategy.slice_bytes) for each in options]

    def whole_bytes(self, strategy: Strategy) -> int:
        """Returns the SRAM that the tensors need without cascades."""
        return max(self._fused(each, strategy, 0).size_bytes for each in self._networks(strategy))

    def least_bytes(self, strategy: Strategy) -> int:
        return max(each.smallest.size_bytes for each in self._layouts(strategy, 0))

    def rough_least_bytes(self, strategy: Strategy) -> int:
        """It is found without packing any cascades."""
        return max(each.rough_least_bytes for each in self._layouts(strategy, 0))

    def rough_cycles(self, strategy: Strategy, room_bytes: int) -> float:
        """Only for comparing rooms and strategies with cascades. It is infinite if nothing fits."""
        return 1 + sum(each.rough_cycles(room_bytes) for each in self._layouts(strategy, room_bytes))

    def _layouts(self, strategy: Strategy, room_bytes: int) -> list[Layouts]:
        return list(map(self._workshop.layouts, self._networks_within(strategy, room_bytes)))

    def _networks(self, strategy: Strategy) -> list[Network]:
        if strategy.stripes is Stripes.GIVEN or self._keeps_layers:
            return [each.striped for each in self._recovered]
        changes = [*ALWAYS, *(each.change for each in strategy.rewrites)] if self._rewrites_layers else []
        return [self._workshop.changed(each.whole or each.striped, *changes) for each in self._recovered]

    def _networks_within(self, strategy: Strategy, room_bytes: int) -> list[Network]:
        """Inputs stay whole unless the room is less than the input's, and than whole layers need with them."""
        networks = self._networks(strategy)
        if Part.ADDRESSES in self._kept or room_bytes >= min(self.given.sram_bytes, self.whole_bytes(strategy)):
            return networks
        self._reusing |= {each: reusing_inputs(each) for each in networks if each not in self._reusing}
        return [self._reusing[each] for each in networks]

    def _arranged(self, strategy: Strategy, room_bytes: int, memory: FastMemory) -> list[Arrangement]:
        key = (
            replace(strategy, slice_bytes=0, leaves_easy_weights=False, room_share=1, resident_bytes=0),
            room_bytes,
            memory,
        )
        if key not in self._arrangements:
            pairs = zip(self._recovered, self._networks_within(strategy, room_bytes), strict=True)
            found = [self._laid_out(recovered, network, strategy, room_bytes) for recovered, network in pairs]
            if strategy.chooses_blocks and Part.BLOCKS not in self._kept and not self._keeps_copies:
                cuts = self._streams.cuts_to_keep(strategy.gain_of_new_streams)
                blocks = self._blocks.choose([each.fused for each in found], memory, cuts)
                found = [each._replace(blocks=own) for each, own in zip(found, blocks, strict=True)]
            self._arrangements[key] = found
        return self._arrangements[key]

    def _laid_out(self, recovered: Recovered, network: Network, strategy: Strategy, room_bytes: int) -> Arrangement:
        given = self._given_layouts[recovered]
        if Part.ADDRESSES in self._kept:
            return Arrangement(given, given, given)
        packed = self._workshop.layouts(recovered.striped).packed
        if strategy.stripes is Stripes.OWN:
            return Arrangement(given, packed, self._workshop.layouts(network).cascaded(room_bytes))
        has_the_given_holes = not strategy.gain_of_new_streams and network is given.network
        start = given if has_the_given_holes and given.size_bytes <= room_bytes else None
        return Arrangement(given, packed, self._fused(network, strategy, room_bytes, start))

    def _fused(self, network: Network, strategy: Strategy, room_bytes: int, start: Layout | None = None) -> Layout:
        layouts = self._workshop.layouts(network)
        if not strategy.fuses:
            return start or layouts.packed
        return layouts.fused(start or layouts.packed, room_bytes)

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
        details = strategy.slice_bytes, strategy.leaves_easy_weights, strategy.resident_bytes if limit else 0
        if (key := (arrangement, limit, len(cuts), details)) not in self._plans:
            self._plans[key] = replace(
                self._prefetcher(arrangement).plan(limit, cuts, *details), rewrites=strategy.rewrites
            )
        return self._plans[key]

    def _prefetcher(self, arrangement: Arrangement) -> Prefetcher:
        if arrangement not in self._prefetchers:
            self._prefetchers[arrangement] = Prefetcher(
                arrangement, self._streams, self._workshop.prices, self._memory, self._most_dependency
            )
        return self._prefetchers[arrangement]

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
