"""Two rewrites of a layer's channels: dropping those that change no result, and ordering them for the compressor."""

import numpy as np

from npu_encode.graph.bundles import Bundle, find_bundles
from npu_encode.graph.editing import Graph
from npu_encode.graph.products import Product, products_of
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.ranges import channel_ranges, for_inputs

_LARGEST_BIAS = 2**31 - 1
_TILE_OUTPUTS, _TILE_INPUTS = 16, 32  # about what lies together in a weight stream
_LEAST_SHARE, _LEAST_BYTES = 0.002, 64  # that an order must save, of the file


def drop_dead_channels(graph: Graph, purpose: Purpose) -> float:
    """Drops each channel that is constant or has no weight in every layer that uses it."""
    products, changed = products_of(graph, purpose.untouched), set[Bundle]()
    bundles = find_bundles(graph, products, purpose.untouched)
    count = sum(product.weights.size for product in products.values())
    while bundles:
        ranges = channel_ranges(graph, products)
        if not (narrowed := [bundle for bundle in reversed(bundles) if _narrow(bundle, ranges)]):
            break
        changed.update(narrowed)
    _store([bundle for bundle in bundles if bundle in changed])
    return 2 * (1 - sum(product.weights.size for product in products.values()) / count) if changed else 0


def _narrow(bundle: Bundle, ranges: dict[int, np.ndarray]) -> bool:
    """What a constant channel adds to a user's sums goes into that user's biases."""
    is_dead, lows = np.ones(bundle.depth, bool), []
    for user in bundle.users:
        low, high = for_inputs(user, ranges.get(user.layer.inputs[0])).reshape(2, -1, bundle.depth)
        is_dead &= (low.min(axis=0) == high.max(axis=0)) | ~bundle.weights_in(user).any(axis=(0, 1))
        lows.append(low[0])
    # A dense layer with a scale for each output needs two outputs, since TFLite rounds a single scale in another way.
    fewest = 2 if any(not maker.axes and len(maker.scales) > 1 for maker in bundle.makers) else 1
    missing = max(fewest - np.count_nonzero(~is_dead), 0)
    is_dead[np.flatnonzero(is_dead)[:missing]] = False
    if not is_dead.any():
        return False
    biases = [
        user.biases + bundle.weights_in(user)[:, :, is_dead].sum(axis=1, dtype=np.int64) @ low[is_dead]
        for user, low in zip(bundle.users, lows, strict=True)
    ]
    if max(np.abs(each).max() for each in biases) > _LARGEST_BIAS:
        return False
    for user, each in zip(bundle.users, biases, strict=True):
        user.biases = each
    bundle.select(np.flatnonzero(~is_dead))
    return True


def order_channels(graph: Graph, purpose: Purpose) -> float:
    """Puts channels with weights of like size together, since the compressor adapts its code to each stretch."""
    orders, saving = {}, 0.0
    for bundle in find_bundles(graph, products_of(graph, purpose.untouched), purpose.untouched):
        sums = [_tile_sums(maker.weights, _TILE_INPUTS) for maker in bundle.makers if not maker.is_depthwise]
        sums += [_tile_sums(bundle.weights_in(user).T, _TILE_OUTPUTS) for user in bundle.users]
        keys = [np.arange(bundle.depth), *(sizes.sum(axis=1) for sizes, _, _ in sums)]
        options = [np.argsort(key, kind="stable") for key in keys]
        costs = [sum(_coded_bytes(sizes[order], counts, tile) for sizes, counts, tile in sums) for order in options]
        if costs[0] - min(costs) > _LEAST_BYTES / 4:
            orders[bundle], saving = options[costs.index(min(costs))], saving + costs[0] - min(costs)
    if saving < max(_LEAST_SHARE * purpose.file_bytes, _LEAST_BYTES):
        return 0
    for bundle, order in orders.items():
        bundle.select(order)
    _store(list(orders))
    return saving / purpose.file_bytes


def _tile_sums(weights: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """For weights by channel, returns the sum and the number of magnitudes in each tile, and the channels of a tile."""
    sizes = np.abs(weights).reshape(len(weights), -1, weights.shape[-1]).sum(axis=1, dtype=np.int32)
    starts = np.arange(0, sizes.shape[1], width)
    counts = np.diff(starts, append=sizes.shape[1]) * (weights.size // sizes.size)
    return np.add.reduceat(sizes, starts, axis=1), counts, _TILE_INPUTS * _TILE_OUTPUTS // width


def _coded_bytes(sizes: np.ndarray, counts: np.ndarray, channels: int) -> float:
    """Estimates a Rice code, whose length grows with the logarithm of the mean magnitude."""
    starts = np.arange(0, len(sizes), channels)
    numbers = np.outer(np.diff(starts, append=len(sizes)), counts)
    return float((numbers * np.log2(np.add.reduceat(sizes, starts) / numbers + 0.5)).sum() / 8)


def _store(bundles: list[Bundle]) -> None:
    touched: dict[int, Product] = {id(each): each for bundle in bundles for each in bundle.makers + bundle.users}
    for product in touched.values():
        product.store()
