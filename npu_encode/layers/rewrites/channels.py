"""Two rewrites of a layer's channels: dropping those that change no result, and ordering them for the compressor."""

import numpy as np

from npu_encode.layers.rewrites.bundles import Bundle, Product, find_bundles, products_of, store
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import Pixels, find_pixels
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import is_linear, output_bounds
from npu_encode.npu.sparsity import is_pruned

_LARGEST_SUM = 2**31 - 1
_TILE_OUTPUTS, _TILE_INPUTS = 16, 32  # about what lies together in a weight stream
_LEAST_SHARE, _LEAST_BYTES = 0.002, 64  # that an order must save, of the weights


def drop_dead_channels(draft: Draft) -> None:
    """Drops each channel that is constant or has no weight in every layer that uses it."""
    products, pixels, changed = products_of(draft), find_pixels(draft), set[Bundle]()
    bundles = find_bundles(draft, products, pixels)
    while bundles:
        ranges = _input_ranges(draft, products, pixels)
        if not (narrowed := [bundle for bundle in reversed(bundles) if _narrow(bundle, ranges)]):
            break
        changed.update(narrowed)
    store(draft, [bundle for bundle in bundles if bundle in changed])


def _input_ranges(
    draft: Draft, products: dict[int, Product], pixels: dict[tuple[int, str], Pixels]
) -> dict[Product, np.ndarray]:
    """Bounds each channel that each layer's weights meet, less the zero point, in two rows. Padding counts as 0."""
    known: dict[Pixels | None, np.ndarray | None] = {}
    found = {}
    for index, kernel in enumerate(draft.operations):
        product, bounds = products.get(index), None
        if isinstance(kernel, ops.WindowKernel) and (
            product or (isinstance(kernel, ops.Pooling) and is_linear(kernel))
        ):
            given = known.get(pixels.get((index, "ifm")))
            steps = np.array([ops.FULL_CLAMP[kernel.ifm.dtype]]).T if given is None else given
            steps = steps - kernel.ifm.zero_point
            if any(kernel.padding):
                steps = np.stack([np.minimum(steps[0], 0), np.maximum(steps[1], 0)])
            bounds = _after(kernel, product, steps)
            if product:
                found[product] = steps
            if bounds is not None:  # the proof knows a value only as a constant or as any
                bounds = np.where(bounds[0] == bounds[1], bounds, np.array([ops.FULL_CLAMP[kernel.ofm.dtype]]).T)
        if tensor := pixels.get((index, "ofm")):
            is_as_written = isinstance(kernel, ops.Kernel) and kernel.ofm.depth == tensor.whole.depth
            known[tensor] = bounds if is_as_written and _keeps_channels(tensor, draft) and not kernel.chain else None
    return found


def _keeps_channels(tensor: Pixels, draft: Draft) -> bool:
    kernels = (draft.operations[use.index] for use in tensor.uses if use.operand == "ifm")
    return all(
        not each.ifm.depth % tensor.whole.depth and (ops.sums_channels(each) or each.ifm.depth == tensor.whole.depth)
        for each in kernels
    )


def _after(kernel: ops.WindowKernel, product: Product | None, steps: np.ndarray) -> np.ndarray | None:
    if not product:
        assert isinstance(kernel, ops.Pooling) and kernel.ofm_scale
        multiplier, shift = (np.array([each]) for each in kernel.ofm_scale)
        return output_bounds(kernel, steps * kernel.window.width * kernel.window.height, multiplier, shift)
    positive, negative = (
        clip(product.weights, 0).sum(axis=(1, 2), dtype=np.int64) for clip in (np.maximum, np.minimum)
    )
    if product.is_depthwise:
        sums = positive[:, 0] * steps + negative[:, 0] * steps[::-1]
    else:
        steps = np.tile(steps, positive.shape[1] // steps.shape[1])
        sums = steps @ positive.T + steps[::-1] @ negative.T
    is_safe = np.abs(sums).max(axis=0) + np.abs(product.records.bias) <= _LARGEST_SUM
    bounds = output_bounds(kernel, sums + product.records.bias, *product.records[1:])
    return None if bounds is None else np.where(is_safe, bounds, np.array([ops.FULL_CLAMP[kernel.ofm.dtype]]).T)


def _narrow(bundle: Bundle, ranges: dict[Product, np.ndarray]) -> bool:
    """What a constant channel adds to a user's sums goes into that user's biases."""
    is_dead, lows = np.ones(bundle.depth, bool), []
    for user in bundle.users:
        low, high = np.broadcast_to(ranges[user], (2, bundle.depth))
        is_dead &= (low == high) | ~bundle.weights_in(user).any(axis=(0, 1))
        lows.append(low)
    is_dead[0] &= not is_dead.all()
    if not is_dead.any():
        return False
    biases = [
        user.records.bias + bundle.weights_in(user)[:, :, is_dead].sum(axis=1, dtype=np.int64) @ low[is_dead]
        for user, low in zip(bundle.users, lows, strict=True)
    ]
    if max(np.abs(each).max() for each in biases) > _LARGEST_SUM:
        return False
    for user, each in zip(bundle.users, biases, strict=True):
        user.records = user.records._replace(bias=each)
    bundle.select(np.flatnonzero(~is_dead))
    return True


def order_channels(draft: Draft) -> None:
    """Puts channels with weights of like size together, since the compressor adapts its code to each stretch."""
    products, orders, saving = products_of(draft), {}, 0.0
    for bundle in find_bundles(draft, products, find_pixels(draft)):
        if any(is_pruned(draft.operations[user.index]) for user in bundle.users):
            continue
        sums = [_tile_sums(maker.weights, _TILE_INPUTS) for maker in bundle.makers if not maker.is_depthwise]
        sums += [_tile_sums(bundle.weights_in(user).T, _TILE_OUTPUTS) for user in bundle.users]
        keys = [np.arange(bundle.depth), *(sizes.sum(axis=1) for sizes, _, _ in sums)]
        options = [np.argsort(key, kind="stable") for key in keys]
        costs = [sum(_coded_bytes(sizes[order], counts, tile) for sizes, counts, tile in sums) for order in options]
        if costs[0] - min(costs) > _LEAST_BYTES / 4:
            orders[bundle], saving = options[costs.index(min(costs))], saving + costs[0] - min(costs)
    if saving < max(_LEAST_SHARE * sum(each.weights.size for each in products.values()), _LEAST_BYTES):
        return
    for bundle, order in orders.items():
        bundle.select(order)
    store(draft, list(orders))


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
