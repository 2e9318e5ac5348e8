"""A tensor of weights with the layers that use it, seen as small matrices that multiply patches of the input."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npu_encode.fitting.windows import windows
from npu_encode.graph.products import Product

_WIDEST = 2304  # inputs of one matrix; their covariance grows with the square of this
_BIAS_BITS = {4: 32, 8: 40}  # by the bytes of a bias in the file


class Change(NamedTuple):
    """New constants for a filter."""

    weights: np.ndarray  # whole numbers, ordered as a `Product`'s
    step: float  # the new scales over the old
    shifts: np.ndarray  # what is added to each bias, in the old scale

    def biases(self, product: Product) -> np.ndarray:
        bias = product.layer.input(2)
        if bias is None and product.x.dtype == np.int16:  # with one, the sums would be scaled by other rules
            return product.biases
        limit = 1 << _BIAS_BITS[4 if bias is None else product.layer.graph.info(bias).dtype.itemsize] - 1
        return np.asarray(np.rint((product.biases + self.shifts) / self.step).clip(1 - limit, limit - 1), np.int64)


def gains_of(product: Product) -> np.ndarray:
    """Returns, for each output, the steps of the result that one unit of its sum makes."""
    gains = product.scales.astype(np.float64) * product.x.scale / product.y.scale
    return np.broadcast_to(gains, len(product.weights))


@dataclass(eq=False)
class Filter:
    """Its matrices are stacked by group. A group with very many inputs is cut into slabs, whose results add up."""

    uses: list[Product]

    @property
    def first(self) -> Product:
        return self.uses[0]

    @cached_property
    def groups(self) -> int:
        return self.first.groups

    @cached_property
    def slabs(self) -> int:
        return -(-int(self.first.weights[0].size) // _WIDEST)

    @cached_property
    def matrices(self) -> np.ndarray:
        """By matrix, output and input."""
        return self.as_matrices(self.first.weights)

    def as_matrices(self, weights: np.ndarray) -> np.ndarray:
        return self._in_slabs(weights.reshape(self.groups, len(weights) // self.groups, -1))

    def _in_slabs(self, rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % self.slabs)])
        cut = padded.reshape(*rows.shape[:2], self.slabs, -1).swapaxes(1, 2)
        return np.ascontiguousarray(cut.reshape(-1, *cut.shape[2:]), np.float64)

    def as_weights(self, matrices: np.ndarray) -> np.ndarray:
        rows = matrices.reshape(self.groups, self.slabs, *matrices.shape[1:]).swapaxes(1, 2)
        old = self.first.weights
        return rows.reshape(len(old), -1)[:, : old[0].size].reshape(old.shape)

    def summed_by_output(self, by_matrix: np.ndarray) -> np.ndarray:
        return np.asarray(by_matrix.reshape(self.groups, self.slabs, -1).sum(1).ravel())

    def patches(self, use: Product, x: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Returns at most `count` of the patches in a batch of inputs, by matrix, patch and input."""
        depth = use.weights.shape[3]
        view = windows(x.reshape(-1, *x.shape[2:]), use.axes) if use.axes else x.reshape(-1, 1, 1, 1, 1, depth)
        total = int(np.prod(view.shape[:3]))
        chosen = np.sort(np.random.default_rng(seed).choice(total, min(count, total), replace=False))
        taken = view[np.unravel_index(chosen, view.shape[:3])].reshape(len(chosen), -1, self.groups, depth)
        return self._in_slabs(taken.transpose(2, 0, 1, 3).reshape(self.groups, len(chosen), -1))


def filters_of(products: Iterable[Product], untouched: Collection[int]) -> list[Filter]:
    """Finds the weights that may change: those that only layers of one kind read, none at an `untouched` position."""
    by_buffer = defaultdict(list)
    for product in products:
        by_buffer[product.layer.graph.tensors[product.layer.inputs[1]].buffer].append(product)
    found = []
    for buffer, uses in by_buffer.items():
        graph, first = uses[0].layer.graph, uses[0]
        readers = sum(graph.tensors[t].buffer == buffer for layer in graph.layers for t in layer.inputs if t >= 0)
        are_alike = all(
            (use.layer.kind, use.groups, len(use.scales)) == (first.layer.kind, first.groups, len(first.scales))
            and np.array_equal(use.weights, first.weights)
            and use.layer.position not in untouched
            for use in uses
        )
        found += [Filter(uses)] * (are_alike and readers == len(uses) and bool(np.all(first.scales > 0)))
    return found
