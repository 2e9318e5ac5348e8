"""Describes any movement of elements as a few strided copies.

A movement is given as `positions`: for each element of the result, in order, where the source has it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_PERIOD, _LONGEST_SEARCHED_AXIS = 32, 4096
LONGEST_AXIS = 1 << 15  # of a kernel
_USUAL_DEPTH = 256  # a deeper run is cut into pixels where the kernel has an axis to spare


class Step(NamedTuple):
    """One axis of a copy, in elements."""

    times: int
    source: int
    target: int


_SINGLE = Step(1, 1, 1)


class Box(NamedTuple):
    source: int
    target: int
    steps: tuple[Step, ...]  # the outermost first


def independent_axes(positions: np.ndarray) -> list[np.ndarray]:
    """Returns the shortest lists of offsets whose sums, in every combination, lead from the first position to all."""
    axes, rest = list[np.ndarray](), positions.ravel() - positions.flat[0]
    while len(rest) > 1:
        period = next(each for each in _divisors(len(rest)) if _repeats(rest.reshape(-1, each)))
        axes.insert(0, rest[:period])
        rest = rest[::period]
    return axes


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)} - {1})


def _repeats(rows: np.ndarray) -> bool:
    return all((some - some[:, :1] == rows[0]).all() for some in (rows[:2], rows))


def box_count(axes: Sequence[np.ndarray]) -> int:
    return math.prod(len(_fewest_runs(each)) for each in axes)


def boxes_of(axes: Sequence[np.ndarray], first: int) -> Iterator[Box]:
    """Yields boxes with positive steps that together fill the result. `first` is the first position."""
    sizes = [math.prod(map(len, axes[number + 1 :])) for number in range(len(axes))]
    for runs in itertools.product(*map(_fewest_runs, axes)):
        pairs = list(zip(runs, sizes, strict=True))
        steps = tuple(run.steps[0]._replace(target=run.steps[0].target * size) for run, size in pairs)
        target = sum(run.target * size for run, size in pairs)
        yield Box(first + sum(run.source for run in runs), target, tuple(each for each in steps if each.times > 1))


def _fewest_runs(offsets: np.ndarray) -> list[Box]:
    """Every n-th offset may rise evenly where its neighbours do not, as after a resize."""
    longest = min(len(offsets) // 2, _LONGEST_PERIOD) if len(offsets) <= _LONGEST_SEARCHED_AXIS else 1
    best = list(even_runs(offsets.tolist(), range(len(offsets))))
    for period in range(2, longest + 1):
        if period < len(best):
            phases = (range(first, len(offsets), period) for first in range(period))
            best = min(best, [run for each in phases for run in even_runs(offsets[each].tolist(), each)], key=len)
    return best


def even_runs(sources: Sequence[int], targets: Sequence[int]) -> Iterator[Box]:
    """Divides pairs into runs in which both rise evenly."""
    start = 0
    while start < len(sources):
        end, rise = start + 1, (0, 0)
        while end < len(sources):
            own = sources[end] - sources[end - 1], targets[end] - targets[end - 1]
            if own[0] <= 0 or (end > start + 1 and own != rise):
                break
            end, rise = end + 1, own
        yield Box(sources[start], targets[start], (Step(end - start, *rise),))
        start = end


def merged(steps: Sequence[Step], deepest: float = math.inf, longest: float = math.inf) -> list[Step]:
    """Joins neighbouring axes that continue each other on both sides, up to a length."""
    found: list[Step] = []
    for step in (each for each in reversed(steps) if each.times > 1):
        inner = found[0] if found else Step(0, 0, 0)
        is_continued = step[1:] == (inner.times * inner.source, inner.times * inner.target)
        if found and is_continued and inner.times * step.times <= (deepest if inner[1:] == (1, 1) else longest):
            found[0] = inner._replace(times=inner.times * step.times)
        else:
            found.insert(0, step)
    return found


def kernel_boxes(box: Box) -> Iterator[Box]:
    """Cuts a box into ones of rows, columns and consecutive channels, which one kernel copies."""
    options = []
    for deepest in (_USUAL_DEPTH, LONGEST_AXIS):
        steps = merged(box.steps, deepest, LONGEST_AXIS)
        depth = steps.pop() if steps and steps[-1][1:] == (1, 1) else _SINGLE
        options.append((math.prod(sorted(each.times for each in steps)[:-2]), tuple(steps), depth))
    _, own, depth = min(options, key=lambda option: option[0])
    return (each._replace(steps=(*each.steps, depth)) for each in pixel_boxes(box._replace(steps=own), 2))


def pixel_boxes(box: Box, axes: int) -> Iterator[Box]:
    """Cuts a box into ones of so many axes, which are its longest."""
    steps = merged(box.steps, LONGEST_AXIS, LONGEST_AXIS)
    own = sorted(sorted(steps, key=lambda step: step.times)[-axes:], key=steps.index)
    outer = [each for each in steps if each not in own]
    for numbers in itertools.product(*(range(step.times) for step in outer)):
        source = box.source + sum(number * step.source for number, step in zip(numbers, outer, strict=True))
        target = box.target + sum(number * step.target for number, step in zip(numbers, outer, strict=True))
        yield Box(source, target, (*[_SINGLE] * (axes - len(own)), *own))
