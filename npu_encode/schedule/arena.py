"""Lays the feature maps of the fast memory out again, in as few bytes as it can."""

from dataclasses import replace

import numpy as np

from npu_encode.cycles.model import NOISE
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import HostStep, Role
from npu_encode.npu.program import Program
from npu_encode.schedule.costs import Target
from npu_encode.schedule.packing import footprint, pack
from npu_encode.schedule.stripes import can_be_striped, with_stripes
from npu_encode.schedule.values import Values
from npu_encode.schedule.webs import find_webs, moved, needed_bytes

_MOST_CUTS = 12
_LEAST_SHARE = 0.3  # of the peak, that a kernel's input and output must reach for stripes to help


def plan_arena(program: Program, target: Target) -> Program:
    """Keeps the program's own layout unless the new one is lower. It does more only as far as a budget needs that."""
    if not (buffer := target.buffer_of(program)):
        return program
    if target.is_thrifty and buffer.size_bytes <= target.region_bytes:
        return program  # its holes fit the streams as they are
    best = trial = repacked(program, buffer)
    steps = [_without_kept_inputs, _with_trailing_outputs, *[_with_peak_striped] * _MOST_CUTS]
    for step in steps if target.may_reuse_inputs else ():
        if size_of(best, target) <= target.region_bytes:
            break
        if (changed := step(trial, _region(trial, target))) is not trial:
            trial = repacked(changed, _region(changed, target))
            best = trial if size_of(trial, target) < (1 - NOISE) * size_of(best, target) else best
        elif step is _with_peak_striped:
            break
    return best


def _region(program: Program, target: Target) -> Buffer:
    buffer = target.buffer_of(program)
    assert buffer
    return buffer


def _without_kept_inputs(program: Program, _buffer: Buffer) -> Program:
    operations = (
        replace(each, reads=tuple(t for t in each.reads if t.role is not Role.KEPT))
        if isinstance(each, HostStep)
        else each
        for each in program.operations
    )
    return replace(program, operations=tuple(operations))


def _with_trailing_outputs(program: Program, buffer: Buffer) -> Program:
    """Lets the CPU quantise in place, where nothing else reads the floats."""
    values = Values(program, buffer)
    for index, step in enumerate(program.operations):
        if isinstance(step, HostStep) and step.arena is buffer and [t.role for t in step.writes] == [Role.TRAILING]:
            pair = [values.touches[index, operand] for operand in ("read 0", "written 0")]
            source, result = (values.webs[touch] for touch in pair)
            is_last = max(touch.index for touch in source.touches) == index and result.touches[0] is pair[1]
            if is_last and source is not result and not (source.is_pinned or result.is_pinned):
                start = values.fresh(2 * values.fresh_from) + values.fresh_from
                for touch in pair:
                    values.move(values.webs[touch], start - touch.low)
    return values.program()


def _with_peak_striped(program: Program, buffer: Buffer) -> Program:
    values = Values(program, buffer)
    peak = values.usage.max(initial=0)

    def is_large(index: int) -> bool:
        read, write = (values.touches.get((index, operand)) for operand in ("ifm", "ofm"))
        if not read or not write or values.webs[read] is values.webs[write]:
            return False
        return read.high - read.low + write.high - write.low >= _LEAST_SHARE * peak

    crowded = np.flatnonzero(values.usage[: len(program.operations)] >= 0.95 * peak).tolist()
    indices = [index for index in crowded if can_be_striped(program.operations[index]) and is_large(index)]
    return with_stripes(program, indices) if indices else program


def size_of(program: Program, target: Target) -> int:
    return buffer.size_bytes if (buffer := target.buffer_of(program)) else 0


def repacked(program: Program, buffer: Buffer) -> Program:
    """Returns the program in a region that is just large enough."""
    if not (webs := find_webs(program, buffer)):
        return moved(program, buffer, {}, 0)
    shapes = [web.rectangles for web in webs]
    distances = pack(shapes, np.array([web.is_pinned for web in webs]), np.array([web.alignment for web in webs]))
    packed = np.concatenate(
        [shape + np.array([0, 0, 1, 1]) * far for shape, far in zip(shapes, distances, strict=True)]
    )
    if footprint(packed) >= footprint(np.concatenate(shapes)):
        return moved(
            program, buffer, {}, min(needed_bytes(program, buffer, ((web, 0) for web in webs)), buffer.size_bytes)
        )
    moves = {touch: far for web, far in zip(webs, distances.tolist(), strict=True) for touch in web.touches}
    return moved(program, buffer, moves, needed_bytes(program, buffer, zip(webs, distances.tolist(), strict=True)))
