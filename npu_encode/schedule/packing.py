"""Packs shapes of rectangles into as few bytes as it can. Each shape may move up or down, but not in time."""

import numpy as np

from npu_encode.jit import compiled
from npu_encode.layers.tensors import FIRST, HIGH, LAST, LOW, bytes_in_use

_WORK = 3e8  # pairs of rectangles that the search may compare, which bounds its time
_MOST_TRIES = 2000


def pack(shapes: list[np.ndarray], is_fixed: np.ndarray, alignments: np.ndarray) -> np.ndarray:
    """Returns how far to move each shape, as a multiple of its alignment. The same shapes give the same result."""
    if not shapes:
        return np.zeros(0, np.int64)
    rectangles, starts = np.concatenate(shapes), np.cumsum([0, *map(len, shapes)])
    sizes, lives = rectangles[:, HIGH] - rectangles[:, LOW], rectangles[:, LAST] - rectangles[:, FIRST] + 1
    size, area = (np.add.reduceat(each, starts[:-1]) for each in (sizes, sizes * lives))
    in_use = bytes_in_use(rectangles)
    crowding = np.array([in_use[shape[:, FIRST].min() + 1 : shape[:, LAST].max() + 2].max() for shape in shapes])
    keys = [(size, crowding), (area, crowding), (area, size), (size, area), (-np.arange(len(shapes)),)]
    orders = [np.lexsort([*(-each for each in key), ~is_fixed]) for key in keys]
    tries = int(min(_WORK / len(rectangles) ** 2, _MOST_TRIES))
    problem = rectangles, starts, is_fixed, alignments
    firsts = [_first_fit(order, *problem) for order in orders[: max(tries, 1)]]
    best = min(range(len(firsts)), key=lambda n: footprint(placed(shapes, firsts[n])))
    return _climb(orders[best], int(in_use.max()), tries, *problem)


def placed(shapes: list[np.ndarray], distances: np.ndarray) -> np.ndarray:
    """Returns all the rectangles, each shape moved by its distance."""
    moves = np.repeat(distances, list(map(len, shapes)))[:, None] * [0, 0, 1, 1]
    return np.concatenate([*shapes, np.zeros((0, 4), np.int64)]) + moves


def footprint(rectangles: np.ndarray) -> tuple[int, int]:
    """Returns the highest byte, and a measure of how high the rest lies, since holes above it can hold constants."""
    return int(rectangles[:, HIGH].max(initial=0)), int(
        (rectangles[:, HIGH] * (rectangles[:, LAST] - rectangles[:, FIRST] + 1)).sum()
    )


@compiled(nogil=True)
def _first_fit(
    order: np.ndarray, rectangles: np.ndarray, starts: np.ndarray, is_fixed: np.ndarray, alignments: np.ndarray
) -> np.ndarray:
    """Puts each shape in turn at the lowest address at which it touches none before it."""
    distances, taken, count = np.zeros(len(order), np.int64), np.empty_like(rectangles), 0
    most = len(rectangles) * np.max(starts[1:] - starts[:-1])
    opens, closes = np.empty(most, np.int64), np.empty(most, np.int64)
    for shape in order:
        first, end, step = starts[shape], starts[shape + 1], alignments[shape]
        if not is_fixed[shape]:
            barred = 0
            for own in range(first, end):
                for other in range(count):
                    if taken[other, FIRST] <= rectangles[own, LAST] and rectangles[own, FIRST] <= taken[other, LAST]:
                        opens[barred] = taken[other, LOW] - rectangles[own, HIGH]
                        closes[barred] = taken[other, HIGH] - rectangles[own, LOW]
                        barred += 1
            distance, has_moved = -(rectangles[first, LOW] // step) * step, True
            while has_moved:
                has_moved = False
                for each in range(barred):
                    if opens[each] < distance < closes[each]:
                        distance, has_moved = -(-closes[each] // step) * step, True
            distances[shape] = distance
        for own in range(first, end):
            taken[count, FIRST], taken[count, LAST] = rectangles[own, FIRST], rectangles[own, LAST]
            taken[count, LOW] = rectangles[own, LOW] + distances[shape]
            taken[count, HIGH] = rectangles[own, HIGH] + distances[shape]
            count += 1
    return distances


def _climb(order: np.ndarray, least: int, tries: int, *problem: np.ndarray) -> np.ndarray:
    """Moves a shape that is at the top, or beside one that is, forward in the order, as long as that helps."""
    rectangles, starts, is_fixed, _ = problem
    tops, random, fixed = rectangles[starts[1:] - 1, HIGH], np.random.default_rng(0), int(is_fixed.sum())
    firsts, lasts = (
        np.minimum.reduceat(rectangles[:, FIRST], starts[:-1]),
        np.maximum.reduceat(rectangles[:, LAST], starts[:-1]),
    )
    best = distances = _first_fit(order, *problem)
    peak = int((tops + best).max())
    for _ in range(tries):
        highest = np.flatnonzero((tops + distances == peak) & ~is_fixed)
        if peak <= least * 1.005 or not len(highest):
            break
        top = highest[random.integers(len(highest))]
        rivals = np.flatnonzero((firsts <= lasts[top]) & (lasts >= firsts[top]) & ~is_fixed)
        place = int(np.flatnonzero(order == (top if random.random() < 0.5 else random.choice(rivals)))[0])
        trial = np.insert(np.delete(order, place), random.integers(fixed, place + 1), order[place])
        found = _first_fit(trial, *problem)
        if (new_peak := int((tops + found).max())) <= peak:
            best, order, distances, peak = found if new_peak < peak else best, trial, found, new_peak
    return best
