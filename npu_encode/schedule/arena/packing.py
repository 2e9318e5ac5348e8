"""Packs shapes of rectangles into as few bytes as it can. Each shape may move up or down, but not in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.jit import compiled
from npu_encode.layers.tensors import FIRST, HIGH, LAST, LOW, bytes_in_use

_WORK = 6e7  # clashes that the search may look at, which bounds its time
_MOST_TRIES = 6000
_GOOD_ENOUGH = 1.004  # times the bytes in use at the peak
_TOLERANCE = 0.01  # of those, by which a try may make things worse, so that the search leaves a dead end


class _Problem(NamedTuple):
    """Shape `s` has the clashes from `starts[s]` on. It meets one of `others` between `opens` and `closes` above it."""

    starts: np.ndarray
    others: np.ndarray
    opens: np.ndarray
    closes: np.ndarray
    lowest: np.ndarray  # distance, which puts a shape at the bottom
    tops: np.ndarray
    alignments: np.ndarray
    is_fixed: np.ndarray


def pack(
    shapes: list[np.ndarray], is_fixed: np.ndarray, alignments: np.ndarray, ranks: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Returns how far to move each shape, as a multiple of its alignment. The same shapes give the same result.

    Each of `ranks` is a guess at which shapes should lie lowest.
    """
    if not shapes:
        return np.zeros(0, np.int64)
    rectangles, starts = np.concatenate(shapes), np.cumsum([0, *map(len, shapes[:-1])])
    lows, tops = np.minimum.reduceat(rectangles[:, LOW], starts), np.maximum.reduceat(rectangles[:, HIGH], starts)
    problem = _Problem(*_clashes(shapes), -(lows // alignments) * alignments, tops, alignments, is_fixed)
    lives, in_use = rectangles[:, LAST] - rectangles[:, FIRST] + 1, bytes_in_use(rectangles)
    size, area = tops - lows, np.add.reduceat((rectangles[:, HIGH] - rectangles[:, LOW]) * lives, starts)
    crowding = np.array([in_use[shape[:, FIRST].min() + 1 : shape[:, LAST].max() + 2].max() for shape in shapes])
    keys = [(size, crowding), (area, crowding), (area, size), (size, area), (-np.arange(len(shapes)),)]
    keys += [(size, -rank) for rank in ranks]
    orders = [np.lexsort([*(-each for each in key), ~is_fixed]) for key in keys]
    firsts = [_first_fit(order, problem) for order in orders]
    target = int(_GOOD_ENOUGH * in_use.max())
    best = min(range(len(firsts)), key=lambda n: footprint(placed(shapes, firsts[n])))
    nearest = min(range(len(firsts)), key=lambda n: np.maximum(tops + firsts[n] - target, 0).sum())
    tries = int(min(_WORK / (len(problem.others) + 4 * len(shapes)), _MOST_TRIES))
    chances = np.random.default_rng(0).random((tries, 5))
    found = _climb(orders[nearest], problem, target, chances) if (tops + firsts[best]).max() > target else firsts[best]
    return min(firsts[best], found, key=lambda distances: (tops + distances).max())


def placed(shapes: list[np.ndarray], distances: np.ndarray) -> np.ndarray:
    """Returns all the rectangles, each shape moved by its distance."""
    moves = np.repeat(distances, list(map(len, shapes)))[:, None] * [0, 0, 1, 1]
    return np.concatenate([*shapes, np.zeros((0, 4), np.int64)]) + moves


def footprint(rectangles: np.ndarray) -> tuple[int, int]:
    """Returns the highest byte, and a measure of how high the rest lies, since holes above it can hold constants."""
    lives = rectangles[:, LAST] - rectangles[:, FIRST] + 1
    return int(rectangles[:, HIGH].max(initial=0)), int((rectangles[:, HIGH] * lives).sum())


def _clashes(shapes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Pairs the rectangles that are alive together, and joins the ranges in which two shapes meet."""
    rectangles, owners = np.concatenate(shapes), np.repeat(np.arange(len(shapes)), list(map(len, shapes)))
    by_time = np.argsort(rectangles[:, FIRST], kind="stable")
    rectangles, owners = rectangles[by_time], owners[by_time]
    counts = np.searchsorted(rectangles[:, FIRST], rectangles[:, LAST], "right") - np.arange(1, len(owners) + 1)
    earlier = np.repeat(np.arange(len(owners)), counts)
    later = earlier + 1 + np.arange(len(earlier)) - np.repeat(np.cumsum(counts) - counts, counts)
    are_apart = owners[earlier] != owners[later]
    own, other = (np.concatenate([a[are_apart], b[are_apart]]) for a, b in ((earlier, later), (later, earlier)))
    opens, closes = rectangles[other, LOW] - rectangles[own, HIGH], rectangles[other, HIGH] - rectangles[own, LOW]
    # Each pair of shapes gets a stretch of its own on one line, so that one sweep joins them all.
    pairs, width = owners[own] * len(shapes) + owners[other], 2 * int(np.abs([opens, closes]).max(initial=0)) + 1
    order = np.argsort(pairs * width + opens, kind="stable")
    pairs, opens, reached = pairs[order], opens[order], np.maximum.accumulate((pairs * width + closes)[order])
    firsts = np.flatnonzero(pairs * width + opens >= np.concatenate([[-width], reached])[:-1])
    lasts, pairs = np.append(firsts[1:], len(opens))[: len(firsts)] - 1, pairs[firsts]
    starts = np.searchsorted(pairs // len(shapes), np.arange(len(shapes) + 1))
    return starts, pairs % len(shapes), opens[firsts], reached[lasts] - pairs * width


@compiled(nogil=True)
def _first_fit(order: np.ndarray, problem: _Problem) -> np.ndarray:
    """Puts each shape in turn at the lowest address at which it meets none before it."""
    distances, is_placed = np.zeros(len(order), np.int64), np.zeros(len(order), np.int64)
    for shape in order:
        step, has_moved = problem.alignments[shape], not problem.is_fixed[shape]
        distance = problem.lowest[shape] if has_moved else 0
        while has_moved:
            has_moved = False
            for clash in range(problem.starts[shape], problem.starts[shape + 1]):
                other = problem.others[clash]
                if is_placed[other] and problem.opens[clash] < distance - distances[other] < problem.closes[clash]:
                    distance, has_moved = -(-(distances[other] + problem.closes[clash]) // step) * step, True
        distances[shape], is_placed[shape] = distance, 1
    return distances


@compiled(nogil=True)
def _climb(order: np.ndarray, problem: _Problem, target: int, chances: np.ndarray) -> np.ndarray:
    """Gives a shape that lies too high, or one near it, another place in the order, as long as that helps."""
    trial, best = order.copy(), np.zeros(len(order), np.int64)
    high, count, least_peak, current = np.zeros(len(order), np.int64), 0, 1 << 62, np.inf
    for number in range(len(chances)):
        distances, peak, squares = _first_fit(trial, problem), 0, 0.0
        for shape in order:
            peak = max(peak, problem.tops[shape] + distances[shape])
            squares += float(max(problem.tops[shape] + distances[shape] - target, 0)) ** 2
        if peak < least_peak:
            best, least_peak = distances, peak
        if squares**0.5 <= current + _TOLERANCE * target * chances[number, 4] ** 4:
            order, current, count = trial, squares**0.5, 0
            for shape in order:
                if problem.tops[shape] + distances[shape] > target and not problem.is_fixed[shape]:
                    high[count], count = shape, count + 1
        if not count:
            break
        moved = high[int(chances[number, 0] * count)]
        beside = _neighbour(moved, problem, chances[number, 1])
        if chances[number, 2] < 0.6:
            moved, beside = beside, _neighbour(beside, problem, chances[number, 3])
        trial = order if problem.is_fixed[moved] or problem.is_fixed[beside] else _passing(order, moved, beside)
    return best


@compiled(nogil=True)
def _neighbour(shape: int, problem: _Problem, chance: float) -> int:
    count = problem.starts[shape + 1] - problem.starts[shape]
    return int(problem.others[problem.starts[shape] + int(chance * count)]) if count else shape


@compiled(nogil=True)
def _passing(order: np.ndarray, moved: int, passed: int) -> np.ndarray:
    """Returns the order in which one shape has moved to the other side of another."""
    result, place, goal = order.copy(), 0, 0
    for number in range(len(order)):
        place, goal = number if order[number] == moved else place, number if order[number] == passed else goal
    step = 1 if goal > place else -1
    for number in range(place, goal, step):
        result[number] = order[number + step]
    result[goal] = moved
    return result
