"""Drives the layers deep inside a model over their whole range, in the source and in any build of it alike.

Made-up inputs bring such layers only a few middling values. So each result of a layer with weights is swapped for
another value that its channel can take. A channel is known by its factor, its bias and the size of its weights, which
stay the same wherever a compiler moves it. The swap also turns an error of one step into a large one, which is not
lost on its way to the outputs.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from npu_encode.codec.scales import ScaleRecords
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.products import Product, read_product
from npu_encode.graph.ranges import channel_ranges
from npu_encode.sim.cpu.quantised import bounds, fused_activation
from npu_encode.sim.operands import Weights

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_PRIME = 2654435761  # larger than any range, so that multiplying by it only permutes the range


def _keys(factors: np.ndarray, biases: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(factors), np.uint64)
    for part in (np.array(factors, np.float64), biases.astype(np.int64), magnitudes.astype(np.int64)):
        keys = (keys ^ keys >> np.uint64(29) ^ part.view(np.uint64)) * _MIXER
    return keys


def keys_of_layer(product: Product) -> np.ndarray:
    return _keys(product.factors, product.biases, np.abs(product.weights).sum(axis=(1, 2, 3), dtype=np.int64))


class Channels(NamedTuple):
    """The channels that can be stirred. Values count in steps from the zero point."""

    keys: np.ndarray  # sorted
    limits: np.ndarray  # four rows: what the layer clamps to, and the least and the most that the channel can give

    @staticmethod
    def of(model: EditableModel) -> "Channels":
        """Keeping to what a channel can give lets a build rely on it, as one without its dead channels does."""
        keys, limits = [np.zeros(0, np.uint64)], [np.zeros((4, 0), np.int64)]
        for graph in model.graphs:
            products = {layer: product for layer in graph.layers if (product := read_product(layer))}
            ranges = channel_ranges(graph, products)
            for layer, product in products.items():
                reach, clamp = ranges[layer.outputs[0]], bounds(product.y, str(fused_activation(layer.operator)))
                keys.append(keys_of_layer(product))
                limits.append(np.vstack([np.outer(clamp, np.ones_like(reach[0])), reach]) - product.y.zero_point)
        unique, first, which = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        rows = np.hstack(limits)
        # Channels with one key are stirred alike, which is right only if they have the same limits.
        is_clear = np.ones(len(unique), bool)
        is_clear[which[(rows != rows[:, first][:, which]).any(axis=0)]] = False
        return Channels(unique[is_clear], rows[:, first[is_clear]])

    def among(self, keys: Iterable[np.ndarray]) -> "Channels":
        is_kept = np.isin(self.keys, np.concatenate([self.keys[:0], *keys]))
        return Channels(self.keys[is_kept], self.limits[:, is_kept])


class Stirrer:
    """Stirs the channels of one trial. Without a `turn` it changes nothing, and notes which channels it was shown."""

    def __init__(self, channels: Channels | None = None, turn: int | None = None) -> None:
        self.seen: list[np.ndarray] = []
        self.turn, self._channels = turn, channels

    def stirred(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`keys` run along the last axis. Each turn swaps the values in another way."""
        if self._channels is None or not len(known := self._channels.keys):
            self.seen.append(keys)
            return values
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        floor, ceiling, low, high = self._channels.limits[:, places]
        swapped = values.clip(floor, ceiling) * _PRIME
        swapped += ((keys + np.uint64(self.turn or 0)) * _MIXER >> np.uint64(40)).astype(np.int64)
        swapped %= np.maximum(high - low + 1, 1)
        swapped += low
        is_known = known[places] == keys
        return swapped if is_known.all() else np.where(is_known, swapped, values)

    def tap(self, weights: Weights, records: ScaleRecords, values: np.ndarray) -> np.ndarray:
        """The same for a kernel of the simulator."""
        return self.stirred(
            _keys(np.ldexp(records.multiplier, -records.shift), records.bias, weights.magnitudes), values
        )
