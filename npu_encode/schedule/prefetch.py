"""The work of PrefetchConstants: plans every fetch of a constant, and writes the program that does so."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.constants.encode import repack_programs
from npu_encode.constants.orders import with_orders
from npu_encode.cycles.model import estimate
from npu_encode.npu import operations as ops
from npu_encode.npu.block_dependency import block_dependency
from npu_encode.npu.joining import split
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ARENA_REGION, Address, Buffer, Space, aligned, encoded_constant
from npu_encode.npu.program import Program, relocated
from npu_encode.npu.stream import assemble
from npu_encode.progress import track
from npu_encode.schedule.costs import LARGE_MODEL_BYTES, Cost, Target, cost_of, cycles_per_byte, is_too_large
from npu_encode.schedule.holes import Holes
from npu_encode.schedule.layers import Layers, is_unstaged, weighted_kernels, weights_key
from npu_encode.schedule.loads import Unit, find_loads
from npu_encode.schedule.residents import with_fixed_cuts, with_residents
from npu_encode.schedule.timeline import Timeline, Transfer
from npu_encode.schedule.webs import find_webs, needed_bytes, resized

# The fewest bytes of a slice. Finer cuts keep the flash busier, but take more commands. Each is tried.
_SLICE_BYTES = (1536, 512, 4096, 16384, 1 << 30)
_LARGE_SLICE_BYTES = (8192,)  # in a large model the choice matters little, and encoding takes long


_ROOM_SHARES = (0, 0.33)  # of the room above the feature maps, that are tried besides all of it
_SRAM_WEIGHT = 0.04  # a quarter of the SRAM is worth a percent of the cycles


class _Plan(NamedTuple):
    programs: list[Program]
    least_bytes: int
    is_choosy: bool
    cost: Cost


def prefetch_constants(programs: Sequence[Program], target: Target) -> list[Program]:
    """Returns the best plan that keeps the limit on stored bytes, or the best of all if none does."""
    if not all(map(is_unstaged, programs)):
        return list(programs)
    layers = Layers(programs, target.is_thrifty)
    kernels = {weights_key(k): k for program in programs for k in weighted_kernels(program.operations)}
    is_large = sum(layers.estimated_bytes(kernel)[-1] for kernel in kernels.values()) > LARGE_MODEL_BYTES
    planners, seen = [_Planner(program, layers, target) for program in programs], list[object]()

    def plan(least_bytes: int, share: float, is_choosy: bool = False) -> list[_Plan]:
        timelines = [planner.timeline(least_bytes, share, is_choosy) for planner in planners]
        if (outline := [_outline(each) for each in timelines]) in seen:
            return []
        seen.append(outline)
        found = repack_programs([planner.program(each) for planner, each in zip(planners, timelines, strict=True)])
        return [_Plan(found, least_bytes, is_choosy, cost_of(found, target))]

    def rank(each: _Plan) -> tuple[bool, float]:
        return is_too_large(each.cost, target), each.cost.relative_to(plans[0].cost, _SRAM_WEIGHT * target.saves_sram)

    sizes = _LARGE_SLICE_BYTES if is_large else _SLICE_BYTES
    plans = [each for least_bytes in track(sizes, "planning fetches") for each in plan(least_bytes, 1)]
    if not layers.accelerator.family.has_block_rules:  # Vela's blocks stay, and many suit weights in flash
        plans += plan(min(plans, key=rank).least_bytes, 1, is_choosy=True)
    if target.saves_sram and any(planner.has_spare_room for planner in planners):
        _, least_bytes, is_choosy, _ = min(plans, key=rank)
        for share in _ROOM_SHARES[: 1 if is_large else None]:
            plans += plan(least_bytes, share, is_choosy)
    return [with_orders(program) for program in min(plans, key=rank).programs]


def _outline(timeline: Timeline) -> list[tuple[int, int]]:
    return [
        (each.index, each.end) if isinstance(each, Unit) else (-len(each.loads), each.end) for each in timeline.result
    ]


def with_dependencies(program: Program, most: int) -> Program:
    """Works out every kernel's BLOCKDEP."""
    operations, previous, accelerator = list(program.operations), None, program.accelerator
    for index, kernel in enumerate(operations):
        if isinstance(kernel, ops.Kernel):
            value = block_dependency(previous, kernel, accelerator, most) if previous else 0
            operations[index] = kernel if value == kernel.block_dependency else replace(kernel, block_dependency=value)
        previous = kernel if isinstance(kernel, ops.Kernel) else previous if isinstance(kernel, ops.Copy) else None
    return replace(program, operations=tuple(operations))


class _Planner:
    def __init__(self, program: Program, layers: Layers, target: Target) -> None:
        self._program, self._layers, self._target = program, layers, target
        self._buffer = target.buffer_of(program)
        webs = find_webs(program, self._buffer) if self._buffer else []
        self._size = (
            min(needed_bytes(program, self._buffer, ((web, 0) for web in webs)), self._buffer.size_bytes)
            if self._buffer
            else 0
        )
        self._limit = max(target.region_bytes, self._size) if self._buffer and target.may_copy else 0
        # Another model may use a dedicated SRAM between two of our streams, so only the arena keeps constants then.
        ends = [n for n, each in enumerate(program.operations) if isinstance(each, ops.HostStep) and each.starts]
        walls = np.array([(n, n, 0, self._limit) for n in ends if target.region != ARENA_REGION], np.int64)
        self._rectangles = np.concatenate([*(web.rectangles for web in webs), walls.reshape(-1, 4)])
        self.has_spare_room = self._size < 0.9 * self._limit
        self._cycles = self._unhindered_cycles()

    def _unhindered_cycles(self) -> list[float]:
        """Models each operation with all its constants in SRAM."""
        near, accelerator = Buffer("", Space.CALLER, (1,), region=self._target.region), self._program.accelerator

        def unhindered(operation: ops.Operation) -> ops.Operation:
            if isinstance(operation, ops.WeightedKernel):
                cores, scale_bytes = (
                    len(accelerator.family.weight_shares(operation, accelerator)),
                    RECORD_BYTES * operation.ofm.depth,
                )
                sizes = self._layers.estimated_bytes(operation)[-1] - scale_bytes + 1, scale_bytes
                weights, scales = ((Address(near, 0).span(aligned(int(size / cores) + 1)),) * cores for size in sizes)
                operation = replace(operation, weights=weights, scales=scales[: accelerator.cores])
            return relocated(
                operation, lambda at: Address(near, at.offset) if at.buffer.space is Space.CONSTANT else at
            )

        program = replace(self._program, operations=tuple(map(unhindered, self._program.operations)))
        parts = split(with_dependencies(program, self._target.most_block_dependency))
        rows = iter(np.concatenate([estimate(assemble(part), self._target.system).cycles for part in parts]).tolist())
        return [
            0 if isinstance(each, ops.HostStep) else sum(next(rows) for _ in range(times_of(each)))
            for each in self._program.operations
        ]

    def timeline(self, least_bytes: int, share: float, is_choosy: bool) -> Timeline:
        limit = min(self._limit, int(self._size + share * (self._limit - self._size)))
        holes, layers = Holes(self._rectangles, limit), self._layers
        units = [
            Unit(index, each, cycles, 0, each.ofm.depth if isinstance(each, ops.WeightedKernel) else 0)
            for index, (each, cycles) in enumerate(zip(self._program.operations, self._cycles, strict=True))
        ]
        units = with_fixed_cuts(units, layers, holes, least_bytes)
        rate = cycles_per_byte(layers.accelerator, self._target.system, self._target.region)
        system = self._target.system
        loads = find_loads(units, layers, system.ports[system.constants_port].rlatency / rate)
        timeline = Timeline(units, with_residents(loads, holes), holes, layers, rate, least_bytes, is_choosy)
        timeline.run()
        return timeline

    def program(self, timeline: Timeline) -> Program:
        for load in timeline.loads:
            sizes = accumulate(map(len, load.parts), initial=0)
            if self._buffer and load.offset is not None:
                load.point_at([Address(self._buffer, load.offset + size) for size in sizes])
            elif load.units[0].end:
                load.point_at([Address(encoded_constant("stream", part), 0) for part in load.parts])
        operations: list[ops.Operation] = []
        size = self._size
        for each in timeline.result:
            if isinstance(each, Transfer):
                assert self._buffer
                constant = encoded_constant("copied", b"".join(part for load in each.loads for part in load.parts))
                place, size = Address(self._buffer, each.end - constant.size_bytes), max(size, each.end)
                operations.append(ops.Copy(source=Address(constant, 0), length=constant.size_bytes, destination=place))
            else:
                operations.append(each.finished())
        program = with_dependencies(
            replace(self._program, operations=tuple(operations)), self._target.most_block_dependency
        )
        return resized(program, self._buffer, size) if self._buffer else program
