"""Rounds a filter's weights to coarser steps, so that its sums stay as near as they can to the source's.

Each weight's error is made up for by the weights not yet rounded (Frantar and others, "GPTQ", 2022), and what the
layers before have lost is made up for by least squares.
"""

from functools import cached_property

import numpy as np

from npu_encode.fitting.filters import Change, Filter, gains_of
from npu_encode.graph.products import Product
from npu_encode.jit import compiled

LARGEST_WEIGHT = 127
_LEAST_PATCHES, _PATCHES_PER_INPUT = 16384, 32
_DAMPING, _LEAST_VARIANCE = 0.01, 1 / 12  # of the mean variance; in steps squared, as rounding leaves it
_PASSES = 2
_ROWS_AT_ONCE = 16


class Moments:
    """The means and covariances of the patches that a filter meets."""

    def __init__(self, filter_: Filter, batches: int) -> None:
        self.filter, (matrices, _, inputs) = filter_, filter_.matrices.shape
        self._per_batch = -(-max(_LEAST_PATCHES, _PATCHES_PER_INPUT * inputs) // (batches * len(filter_.uses)))
        self.count, self._sums, self._squares = 0, np.zeros((matrices, inputs)), np.zeros((matrices, inputs, inputs))
        self._lost, self._lost_by_input = np.zeros(filter_.matrices.shape[:2]), np.zeros(filter_.matrices.shape)

    def add(self, use: Product, x: np.ndarray, source_x: np.ndarray | None = None) -> None:
        """Takes in a batch of the layer's inputs, and the source's own where those differ."""
        patches = self.filter.patches(use, x, self._per_batch, self.count)
        if source_x is not None:
            lost = self.filter.matrices @ self.filter.patches(use, source_x - x, self._per_batch, self.count).swapaxes(
                1, 2
            )
            self._lost += lost.sum(2)
            self._lost_by_input += lost @ patches
        self._sums += patches.sum(1)
        self._squares += patches.swapaxes(1, 2) @ patches
        self.count += patches.shape[1]

    @property
    def mean(self) -> np.ndarray:
        return self._sums / self.count

    @property
    def mean_lost(self) -> np.ndarray:
        """By how much each sum falls short of the source's, with the old weights."""
        return self._lost / self.count

    @property
    def covariance(self) -> np.ndarray:
        return np.asarray(self._squares / self.count - self.mean[:, :, None] * self.mean[:, None])

    @property
    def covariance_with_lost(self) -> np.ndarray:
        return np.asarray(self._lost_by_input / self.count - self.mean_lost[:, :, None] * self.mean[:, None])


class Rounder:
    def __init__(self, moments: Moments) -> None:
        self._filter, self._mean, self._mean_lost = moments.filter, moments.mean, moments.mean_lost
        covariance, inputs = moments.covariance, moments.mean.shape[1]
        variances = np.diagonal(covariance, axis1=1, axis2=2).copy()
        # Few patches show chance as correlation, so the fewer there are, the less they are trusted.
        damping = _DAMPING * variances.mean(1, keepdims=True) + variances * min(inputs / moments.count, 1)
        covariance[:, range(inputs), range(inputs)] += damping + _LEAST_VARIANCE
        lost = moments.covariance_with_lost.swapaxes(1, 2)
        self._ideal = self._filter.matrices + (np.linalg.solve(covariance, lost).swapaxes(1, 2) if lost.any() else 0)
        self._covariance, self._order = covariance, np.argsort(-variances, axis=1, kind="stable")

    @cached_property
    def _feedback(self) -> np.ndarray:
        """Row i says how much of the error of the i-th weight each later one takes over."""
        backwards = self._order[:, ::-1]
        ordered = self._covariance[np.arange(len(backwards))[:, None, None], backwards[:, :, None], backwards[:, None]]
        upper = np.linalg.cholesky(ordered)[:, ::-1, ::-1]
        return np.ascontiguousarray(upper / np.diagonal(upper, axis1=1, axis2=2)[:, None])

    def rounded(self, step: float) -> Change:
        """`step` is the new scale over the old. At 1 the weights stay, and only the biases move."""
        filter_ = self._filter
        matrices = self._whole_numbers(self._ideal / step) if step > 1 else filter_.matrices
        errors = filter_.matrices - matrices * step
        shifts = filter_.summed_by_output((errors * self._mean[:, None]).sum(2) + self._mean_lost)
        return Change(filter_.as_weights(matrices).astype(np.int16), step, shifts)

    def _whole_numbers(self, ideal: np.ndarray) -> np.ndarray:
        order, whole = np.broadcast_to(self._order[:, None], ideal.shape), np.empty_like(ideal)
        np.put_along_axis(whole, order, _round_in_turn(np.take_along_axis(ideal, order, 2), self._feedback), 2)
        _descend(whole, (ideal - whole) @ self._covariance, self._covariance, _PASSES)
        return whole

    def error(self, change: Change) -> float:
        """Returns the mean square by which the layer's results would miss the ideal ones, in steps."""
        filter_ = self._filter
        errors = self._ideal - filter_.as_matrices(change.weights) * change.step
        squares = filter_.summed_by_output((errors @ self._covariance * errors).sum(2))
        return float(np.mean(squares * gains_of(filter_.first) ** 2))


@compiled(nogil=True)
def _round_in_turn(ideal: np.ndarray, feedback: np.ndarray) -> np.ndarray:
    whole, (matrices, outputs, inputs) = ideal.copy(), ideal.shape
    for matrix in range(matrices):
        for start in range(0, outputs, _ROWS_AT_ONCE):  # so that a row of the feedback is fetched once for them all
            for turn in range(inputs):
                shares = feedback[matrix, turn, turn + 1 :]
                for output in range(start, min(start + _ROWS_AT_ONCE, outputs)):
                    value = min(max(np.rint(whole[matrix, output, turn]), -LARGEST_WEIGHT), LARGEST_WEIGHT)
                    whole[matrix, output, turn], error = value, ideal[matrix, output, turn] - value
                    later = whole[matrix, output, turn + 1 :]
                    for each in range(len(later)):
                        later[each] += error * shares[each]
    return whole


@compiled(nogil=True)
def _descend(whole: np.ndarray, slopes: np.ndarray, covariance: np.ndarray, passes: int) -> None:
    """Moves single weights by whole steps wherever that lowers the error."""
    for matrix, output in np.ndindex(whole.shape[:2]):
        row, slope = whole[matrix, output], slopes[matrix, output]
        for turn in range(passes * len(row)):
            column = covariance[matrix, turn % len(row)]
            move = np.rint(slope[turn % len(row)] / column[turn % len(row)])
            if move and abs(row[turn % len(row)] + move) <= LARGEST_WEIGHT:
                row[turn % len(row)] += move
                for each in range(len(row)):
                    slope[each] -= move * column[each]
