"""Joins the command streams of a model, and the CPU's steps between them, into one program, and splits that again.

In the joined program an analysis sees the whole inference, so a constant can wait in SRAM for a later stream.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npu_encode.npu.liveness import Spans, backwards, spans_of
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ARENA_REGION, Buffer
from npu_encode.npu.operations import HostStep, Operation
from npu_encode.npu.program import Program, with_buffers

Rewrite = Callable[[list[Program]], Sequence[Program]]


def joined(programs: Sequence[Program]) -> list[Program]:
    """Returns one program for all, or the same programs if they do not know what runs between them."""
    own = [buffer for program in programs for buffer in program.parameters]
    if not all(program.host_steps for program in programs) or ARENA_REGION not in {each.region for each in own}:
        return list(programs)
    steps = [step for program in programs for side in program.host_steps or () for step in side]
    sizes = {ARENA_REGION: max((t.offset + t.size_bytes for s in steps for t in (*s.reads, *s.writes)), default=0)}
    regions: dict[int | None, Buffer] = {}
    for buffer in sorted((each for each in own if each.region), key=lambda each: each.size_bytes):
        size = max(buffer.size_bytes, sizes.get(buffer.region or 0, 0))
        regions[buffer.region] = replace(buffer, shape=(size,), dtype="uint8", live_out=())
    shared = {buffer: regions[buffer.region] for buffer in own if buffer.region}
    operations: list[Operation] = []
    for program in programs:
        before, after = ([replace(s, arena=regions[ARENA_REGION]) for s in side] for side in program.host_steps or ())
        operations += [*before, HostStep(starts=program.name), *with_buffers(program, shared).operations, *after]
    parameters = tuple(regions[region] for region in sorted(regions, key=lambda region: region or 0))
    orders = {digest: order for program in programs for digest, order in program.weight_orders.items()}
    return [
        replace(programs[0], parameters=parameters, operations=tuple(operations), weight_orders=orders, host_steps=None)
    ]


def split(whole: Program) -> list[Program]:
    """Returns a program for each command stream. They share the joined program's buffers."""
    names: list[str] = []
    befores: list[tuple[HostStep, ...]] = []
    bodies: list[list[Operation]] = []
    steps: list[HostStep] = []
    for operation in whole.operations:
        if not isinstance(operation, HostStep):
            if not bodies:
                return [whole]
            bodies[-1].append(operation)
        elif operation.starts:
            names, befores, bodies, steps = [*names, operation.starts], [*befores, tuple(steps)], [*bodies, []], []
        else:
            steps.append(replace(operation, arena=None))
    afters = [()] * (len(names) - 1) + [tuple(steps)]
    return [
        replace(whole, name=name, operations=tuple(body), host_steps=(before, after))
        for name, body, before, after in zip(names, bodies, befores, afters, strict=False)
    ] or [whole]


def numbered(program: Program) -> list[tuple[str, int]]:
    """Returns each operation's command stream, and its number there as a user counts it, with loops unrolled."""
    name, number, found = program.name, 0, []
    for operation in program.operations:
        found.append((name, number))
        if isinstance(operation, HostStep):
            name, number = operation.starts or name, 0
        else:
            number += times_of(operation)
    return found


def pools_of(programs: Sequence[Program]) -> dict[int, list[Program]]:
    pools: dict[int, list[Program]] = {}
    for program in programs:
        pools.setdefault(program.pool, []).append(program)
    return pools


def rewritten_together(rewrite: Rewrite, programs: Sequence[Program], moves_memory: bool = False) -> list[Program]:
    """Applies a rewrite to each pool of programs, joined where they can be.

    With `moves_memory`, the rewrite may resize the caller's regions and change what must outlive each stream.
    """
    results: list[Program] = []
    for own in pools_of(programs).values():
        before = joined(own)
        after = list(rewrite(before))
        if after == before or before == own:
            results += own if after == before else after
            continue
        [whole] = after
        for old, new, live in zip(
            own, split(whole), _live_out(whole) if moves_memory else [{}] * len(own), strict=True
        ):
            kept = {buffer.region: buffer for buffer in old.parameters}
            buffers = {
                each: replace(each, live_out=live[each]) if moves_memory else kept.get(each.region, each)
                for each in whole.parameters
            }
            results.append(with_buffers(new, buffers))
    return results


def _live_out(whole: Program) -> list[dict[Buffer, Spans]]:
    """Finds the bytes of each region that are read after each command stream."""
    ends: list[int] = []  # the index of each stream's last operation
    for index, operation in enumerate(whole.operations):
        if isinstance(operation, HostStep) and operation.starts:
            ends.append(index)
        elif not isinstance(operation, HostStep):
            ends[-1] = index
    found: dict[int, dict[Buffer, Spans]] = {index: {} for index in ends}
    for buffer in whole.parameters:
        live = np.zeros(buffer.size_bytes, bool)
        for index, _ in backwards(whole.operations[ends[0] :], buffer.region, live):
            if ends[0] + index in found:
                found[ends[0] + index][buffer] = spans_of(live)
    return list(found.values())
