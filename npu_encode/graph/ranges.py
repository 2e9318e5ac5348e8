"""Bounds each channel of each tensor, for every input."""

import numpy as np

from npu_encode.graph.editing import Graph, Layer
from npu_encode.graph.products import Product
from npu_encode.sim.cpu.quantised import finished, fused_activation, scaled

_LARGEST_SUM = 2**31 - 1


def channel_ranges(graph: Graph, products: dict[Layer, Product]) -> dict[int, np.ndarray]:
    """Returns the lowest and the highest integer of each channel, in two rows. Other tensors may hold anything."""
    ranges: dict[int, np.ndarray] = {}
    for layer in graph.layers:
        if product := products.get(layer):
            ranges[layer.outputs[0]] = _after_product(product, ranges.get(layer.inputs[0]))
        elif layer.inputs and layer.inputs[0] in ranges and _keeps_values(layer):
            y, known = graph.info(layer.outputs[0]), ranges[layer.inputs[0]]
            if y.shape and not y.shape[-1] % known.shape[1]:
                ranges[layer.outputs[0]] = _with_zero(known, y.zero_point) if layer.kind == "PAD" else known
    return ranges


def for_inputs(product: Product, known: np.ndarray | None) -> np.ndarray:
    """Returns the range of each input channel that the weights meet, less the zero point. Padding counts as 0."""
    x, limits = product.x, np.iinfo(product.x.dtype)
    depth = x.shape[3] if product.is_depthwise else product.weights.shape[3]
    if known is None or depth % known.shape[1]:
        known = np.array([[limits.min], [limits.max]])
    steps = np.tile(known.astype(np.int64) - x.zero_point, depth // known.shape[1])
    return _with_zero(steps, 0) if product.is_padded else steps


def _with_zero(known: np.ndarray, zero: int) -> np.ndarray:
    return np.stack([np.minimum(known[0], zero), np.maximum(known[1], zero)])


def _keeps_values(layer: Layer) -> bool:
    if layer.kind not in ("RESHAPE", "PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D") or not layer.outputs:
        return False
    x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
    is_aligned = layer.kind == "RESHAPE" or x.shape[-1:] == y.shape[-1:]
    is_alike = (x.dtype, x.scale, x.zero_point) == (y.dtype, y.scale, y.zero_point)
    return is_aligned and is_alike and fused_activation(layer.operator) == "NONE"


def _after_product(product: Product, known: np.ndarray | None) -> np.ndarray:
    steps, y, limits = for_inputs(product, known), product.y, np.iinfo(product.y.dtype)
    positive, negative = (
        clip(product.weights, 0).sum(axis=(1, 2), dtype=np.int64) for clip in (np.maximum, np.minimum)
    )
    if product.is_depthwise:
        steps = steps.repeat(len(positive) // steps.shape[1], axis=1)
        sums = positive[:, 0] * steps + negative[:, 0] * steps[::-1] + product.biases
    else:
        sums = steps @ positive.T + steps[::-1] @ negative.T + product.biases
    # TFLite's kernels differ in the precision of their factors and of their sums, so every way is allowed for.
    scales = product.scales.astype(np.float64) * product.x.scale, product.scales * np.float32(product.x.scale)
    factors = [each.astype(np.float64) / y.scale for each in scales]
    is_safe = (np.abs(sums).max(axis=0) * np.maximum(2 * factors[0], 1) < _LARGEST_SUM) & (factors[0] >= 0)
    activation = str(fused_activation(product.layer.operator))
    ways = [(each, is_wide) for each in factors for is_wide in {False, y.dtype == np.int16}]
    results = [finished(scaled(sums * is_safe, *way), y, activation) for way in ways]
    found = np.stack([np.min(results, axis=(0, 1)), np.max(results, axis=(0, 1))])
    return np.where(is_safe, found, [[limits.min], [limits.max]])
