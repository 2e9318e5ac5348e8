"""Plans when each constant of an arranged network is fetched, and to where."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.cycles.alone import FastMemory, cycles_per_byte
from npu_encode.cycles.model import estimate
from npu_encode.layers.weights import estimated_bytes
from npu_encode.npu import operations as ops
from npu_encode.npu.block_dependency import with_dependencies
from npu_encode.npu.joining import split
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ARENA_REGION, Address, Buffer, Space, aligned, encoded_constant
from npu_encode.npu.program import relocated
from npu_encode.npu.stream import assemble
from npu_encode.schedule.fetching.holes import Holes
from npu_encode.schedule.fetching.loads import Load, Slice, find_loads
from npu_encode.schedule.fetching.rereads import with_fixed_cuts, with_places
from npu_encode.schedule.fetching.residents import take_residents
from npu_encode.schedule.fetching.streams import Cuts, LayerStreams
from npu_encode.schedule.fetching.timeline import Timeline, Transfer
from npu_encode.schedule.plan import Arrangement, Fetch, Plan, Run, arranged
from npu_encode.schedule.prices import Prices


class Prefetcher:
    def __init__(
        self, arrangement: Arrangement, streams: LayerStreams, prices: Prices, memory: FastMemory, most_dependency: int
    ) -> None:
        self._arrangement, self._streams, self._memory = arrangement, streams, memory
        self._most_dependency, self._layout = most_dependency, arrangement.fused
        self._prices = prices
        self.layers = arranged(arrangement.fused, arrangement.blocks)

    def plan(
        self, room_bytes: int, kept_cuts: Cuts, slice_bytes: int, leaves_easy_weights: bool, resident_bytes: int
    ) -> Plan:
        """Constants may use what the tensors leave free below `room_bytes`. `resident_bytes` of them stay above.

        See `Timeline` for the two arguments between.
        """
        accelerator, system = self.layers.accelerator, self._memory.system
        holes, rate = self._holes(room_bytes), cycles_per_byte(accelerator, self._memory)
        slices = [
            Slice.of(index, each, (cycles, self._prices.thinnest_slice(each)), accelerator, kept_cuts)
            for index, (each, cycles) in enumerate(zip(self.layers.operations, self._cycles, strict=True))
        ]
        slices = with_fixed_cuts(slices, kept_cuts, holes, slice_bytes)
        loads = find_loads(slices, self._streams, system.ports[system.constants_port].rlatency / rate)
        residents = take_residents(slices, loads, resident_bytes, self._streams)
        timeline = Timeline(
            slices, with_places(loads, holes), holes, self._streams, rate, slice_bytes, leaves_easy_weights
        )
        timeline.run()
        plan = Plan(self._arrangement, self._steps(timeline), self._most_dependency)
        return self._with_residents(plan, residents, timeline) if residents else plan

    def _with_residents(self, plan: Plan, residents: list[Load], timeline: Timeline) -> Plan:
        """They lie above all else, and one copy at the very start brings them."""
        start = end = aligned(plan.sram_bytes)
        for load in residents:
            load.point_at(
                [Address(self._layout.network.sram, at) for at in accumulate(map(len, load.parts), initial=end)]
            )
            end += load.size_bytes
        steps, operations = list(self._steps(timeline)), self.layers.operations
        opening = next(n for n, each in enumerate(operations) if isinstance(each, ops.HostStep) and each.starts)
        first = next(n for n, each in enumerate(steps) if isinstance(each, Run) and each.layer == opening)
        steps.insert(first + 1, Fetch(b"".join(part for load in residents for part in load.parts), start))
        return replace(plan, steps=tuple(steps), has_residents=True)

    def _holes(self, limit: int) -> Holes:
        # Another model may use a dedicated SRAM between two of our streams, so only the arena keeps constants then.
        starts = [n for n, each in enumerate(self.layers.operations) if isinstance(each, ops.HostStep) and each.starts]
        walls = np.array([(n, n, 0, limit) for n in starts if self._memory.region != ARENA_REGION], np.int64)
        return Holes(np.concatenate([self._layout.rectangles, walls.reshape(-1, 4)]), limit)

    def _steps(self, timeline: Timeline) -> tuple[Run | Fetch, ...]:
        for load in timeline.loads:
            if load.offset is not None:
                offsets = accumulate(map(len, load.parts), initial=load.offset)
                load.point_at([Address(self._layout.network.sram, offset) for offset in offsets])
            elif load.slices[0].end:
                load.point_at([Address(encoded_constant("stream", part), 0) for part in load.parts])
        steps: list[Run | Fetch] = []
        for each in timeline.result:
            if isinstance(each, Transfer):
                content = b"".join(part for load in each.loads for part in load.parts)
                steps.append(Fetch(content, each.end - len(content)))
            else:
                steps.append(Run(each.index, range(each.first, each.end) or None, each.constants))
        return tuple(steps)

    @cached_property
    def _cycles(self) -> list[float]:
        """Models each layer with all its constants in SRAM."""
        near, accelerator = Buffer("", Space.CALLER, (1,), region=self._memory.region), self.layers.accelerator

        def unhindered(layer: ops.Operation) -> ops.Operation:
            if isinstance(layer, ops.WeightedKernel):
                count, scale_bytes = (
                    len(accelerator.family.weight_shares(layer, accelerator)),
                    RECORD_BYTES * layer.ofm.depth,
                )
                sizes = estimated_bytes(layer, accelerator)[-1] - scale_bytes + 1, scale_bytes
                weights, scales = ((Address(near, 0).span(aligned(int(size / count) + 1)),) * count for size in sizes)
                layer = replace(layer, weights=weights, scales=scales[: accelerator.cores])
            return relocated(layer, lambda at: Address(near, at.offset) if at.buffer.space is Space.CONSTANT else at)

        program = replace(self.layers, operations=tuple(map(unhindered, self.layers.operations)))
        parts = split(with_dependencies(program, self._most_dependency))
        rows = iter(np.concatenate([estimate(assemble(part), self._memory.system).cycles for part in parts]).tolist())
        return [
            0 if isinstance(each, ops.HostStep) else sum(next(rows) for _ in range(times_of(each)))
            for each in self.layers.operations
        ]
