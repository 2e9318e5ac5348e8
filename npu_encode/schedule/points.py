"""Finishes plans: writes and assembles them, and models the whole of the result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from npu_encode.constants.emitting import emit_pool
from npu_encode.constants.encode import repack_programs
from npu_encode.containers.container import CallContent
from npu_encode.cycles.alone import FastMemory
from npu_encode.cycles.counters import total
from npu_encode.cycles.model import estimate
from npu_encode.layers.rewrites.table import Rewrite
from npu_encode.npu.joining import joined, split
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import Program
from npu_encode.schedule.costs import Cost
from npu_encode.schedule.plan import Plan


@dataclass(frozen=True, eq=False)
class Point:
    """One way to run programs that share their constants. Nothing about it has been proved yet."""

    plans: Sequence[Plan]  # none for the input as it is
    programs: Sequence[Program]
    contents: dict[str, CallContent]  # by command stream
    cost: Cost
    flash_beats: int  # that an inference reads
    cycles_elsewhere: tuple[int, ...] = ()  # with each of the memory's `possible_systems`
    is_slower_elsewhere: bool = False  # than the input

    @property
    def changes(self) -> int:
        return bool(self.plans) + len(self.rewrites)

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        return tuple(dict.fromkeys(rewrite for plan in self.plans for rewrite in plan.rewrites))

    @property
    def is_lowered(self) -> bool:
        return any(rewrite.is_lowering for rewrite in self.rewrites)

    @property
    def has_residents(self) -> bool:
        return any(plan.has_residents for plan in self.plans)

    @property
    def overwrites_inputs(self) -> bool:
        return any(plan.arrangement.fused.network.reuses_inputs for plan in self.plans)


def given_point(programs: Sequence[Program], memory: FastMemory) -> Point:
    return _finished((), joined(programs), programs, memory)


def planned_point(plans: Sequence[Plan], written: Iterable[Program], memory: FastMemory) -> Point:
    programs = repack_programs(list(written))
    return _finished(plans, programs, [part for program in programs for part in split(program)], memory)


def _finished(
    plans: Sequence[Plan], programs: Sequence[Program], streams: Sequence[Program], memory: FastMemory
) -> Point:
    contents, assemblies = zip(*emit_pool(streams), strict=True)
    regions = (buffer for program in programs for buffer in program.parameters if buffer.region == memory.region)
    if any(plan.has_residents for plan in plans):  # a later inference goes without their copy
        later = [replace(streams[0], operations=streams[0].operations[1:]), *streams[1:]]
        assemblies = tuple(assembly for _, assembly in emit_pool(later))
    counters = total([estimate(each, memory.system).counters for each in assemblies])
    cost = Cost(
        len(contents[0].constants) + sum(aligned(len(each.commands)) for each in contents),
        max((buffer.size_bytes for buffer in regions), default=0),
        counters.active_cycles,
    )
    beats = counters.axi1_read_beats if memory.system.constants_port else counters.axi0_read_beats
    elsewhere = tuple(
        sum(estimate(each, system).counters.active_cycles for each in assemblies) for system in memory.possible_systems
    )
    by_name = {each.name: own for each, own in zip(streams, contents, strict=True)}
    return Point(plans, programs, by_name, cost, beats, elsewhere)
