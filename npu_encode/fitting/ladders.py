"""What each coarser step saves in a filter and what it costs at the outputs, and how a budget is shared out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.vela.compressor import compress

RUNGS = 1.1 * np.sqrt(2) ** np.arange(14)  # the steps that are tried
STEPS = np.array([1, *np.geomspace(RUNGS[0], RUNGS[-1], 8 * len(RUNGS) - 7)])  # those that may be chosen
_SAMPLED_WEIGHTS = 1 << 15


class Ladder(NamedTuple):
    """Both have an entry for each of `STEPS`."""

    sizes: np.ndarray
    losses: np.ndarray


def coded_bytes(weights: np.ndarray, is_guess: bool = False) -> float:
    """Returns what Vela's compressor makes of the weights. A guess takes only some of the outputs."""
    taken = weights[:: -(-weights.size // _SAMPLED_WEIGHTS)] if is_guess else weights
    return len(compress(taken.ravel())) * weights.size / taken.size


def ladder_of(old_size: float, sizes: Sequence[float], errors: Sequence[float], losses: dict[int, float]) -> Ladder:
    """`sizes` and the layer's own `errors` are known at every rung, and `losses` at the outputs for a few."""
    at, tiny = np.log(RUNGS), 1e-30
    own = np.log(np.maximum.accumulate(errors) + tiny)
    probed = sorted(losses)
    effects = np.interp(at, at[probed], [np.log(max(losses[rung], tiny)) - own[rung] for rung in probed])
    steps = np.log(STEPS[1:])
    return Ladder(
        np.array([old_size, *np.interp(steps, at, sizes)]), np.array([0, *np.exp(np.interp(steps, at, own + effects))])
    )


def share_out(ladders: Sequence[Ladder], size: float) -> list[int]:
    """Returns a place on each ladder, so that their sizes add up to at most `size` if they can, with the least loss.

    Every filter pays the same price for a byte. What is left over goes to the single moves that gain most by it.
    """
    sizes, losses = np.array([each.sizes for each in ladders]), np.array([each.losses for each in ladders])
    rows, (low, high) = np.arange(len(ladders)), (-60.0, 20.0)
    for _ in range(40):
        middle = (low + high) / 2
        fits = sizes[rows, (losses + np.exp(middle) * sizes).argmin(1)].sum() <= size
        low, high = (low, middle) if fits else (middle, high)
    places = (losses + np.exp(high) * sizes).argmin(1)
    while True:
        extra, gain = sizes - sizes[rows, places, None], losses[rows, places, None] - losses
        worth = np.where((gain > 0) & (extra <= size - sizes[rows, places].sum()), gain / np.maximum(extra, 1), 0)
        if not worth.any():
            return [int(place) for place in places]
        row, place = divmod(int(worth.argmax()), len(STEPS))
        places[row] = place
