"""Joins the command streams of a model, and the CPU's steps between them, into one program, and splits that again.

In the joined program an analysis sees the whole inference, so a constant can wait in SRAM for a later stream.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npu_encode.npu.addressing import accesses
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


def rewritten_together(rewrite: Rewrite, programs: Sequence[Program], moves_memory: bool = False) -> list[Program]:
    """Applies a rewrite to each pool of programs, joined where they can be.

    With `moves_memory`, the rewrite may resize the caller's regions and change what must outlive each stream.
    """
    results: list[Program] = []
    for pool in dict.fromkeys(program.pool for program in programs):
        own = [program for program in programs if program.pool == pool]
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


def _live_out(whole: Program) -> list[dict[Buffer, list[tuple[int, int]]]]:
    """Finds the bytes of each region that are read after each command stream."""
    live = {buffer: np.zeros(buffer.size_bytes, bool) for buffer in whole.parameters}
    first = next(n for n, each in enumerate(whole.operations) if isinstance(each, HostStep) and each.starts)
    found, is_outside = [], True
    for index in reversed(range(first, len(whole.operations))):
        operation = whole.operations[index]
        starts = isinstance(operation, HostStep) and bool(operation.starts)
        if is_outside and (starts or not isinstance(operation, HostStep)):
            edges = {
                b: np.flatnonzero(np.diff(cells, prepend=False, append=False)).tolist() for b, cells in live.items()
            }
            found.append({buffer: list(zip(each[::2], each[1::2], strict=True)) for buffer, each in edges.items()})
            is_outside = False
        is_outside |= starts
        for access in reversed(accesses(operation)):
            if access.buffer in live:
                access.view(live[access.buffer])[...] = not access.writes
    return found[::-1]
