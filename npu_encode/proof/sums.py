"""Fingerprints of convolutions as sums of weight times input, which do not depend on the form that a layer is given.

A tap with the weight 0 adds nothing, and nor does padding. A constant input adds its value, as a bias does. An output
that no input can move is that constant, and one that only copies an input is that input. So dropped channels, their
order, folded lanes and exchanged axes change no fingerprint. This takes as many products as the layer itself, so it is
used only where such a rewrite was made.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from npu_encode.codec.scales import ScaleRecords
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import output_bounds
from npu_encode.proof.prints import COMPUTED, CONSTANT_END, fingerprint, mixed

_LIMB_BITS = 22  # of a symbol, so that float64 holds a sum of its products exactly
_SHIFTS = np.arange(0, 64, _LIMB_BITS, dtype=np.uint64)
_LARGEST_SUM = 2**31 - 1
_MARK_SHIFT = np.uint64(56)  # the top byte of a symbol says whether it is a sum over the elements of a maximum


def linear_outputs(
    kernel: ops.WindowKernel,
    inputs: np.ndarray,
    weights: np.ndarray,
    records: ScaleRecords,
    settings: np.uint64 | np.ndarray,
) -> np.ndarray:
    """`weights` are OHWI. `settings` is a fingerprint of all else that the outputs depend on."""
    ifm, (bias, multiplier, shift) = kernel.ifm, records
    if ifm.element_bytes == 1:
        is_known = inputs < CONSTANT_END
        known = np.where(is_known, inputs.astype(ifm.dtype).astype(np.int64) - ifm.zero_point, 0)
    else:
        is_known, known = inputs == _zero_of(ifm), np.zeros(inputs.shape, np.int64)
    terms = np.where(is_known, known.view(np.uint64), mixed(inputs + fingerprint(ifm.dtype, ifm.zero_point)))
    # Only sums that could overflow depend on which part of them the bias holds.
    may_overflow = np.abs(weights).sum(axis=(1, 2, 3), dtype=np.int64) << 8 > _LARGEST_SUM
    settings = settings + mixed(bias.astype(np.uint64)) * may_overflow
    scales = mixed(mixed(multiplier.astype(np.uint64)) + shift.astype(np.uint64) + settings)
    symbols = mixed(mixed(_wrapping_sums(kernel, terms, weights) + bias.astype(np.uint64)) + scales)
    special = np.flatnonzero(_may_copy(kernel, records) | _may_be_constant(kernel, is_known, known, weights, records))
    if len(weights) == 1 and len(special):  # an average has one set of weights for all its channels
        return _special_outputs(kernel, symbols, (inputs, is_known, known), weights, records)
    if len(special):
        own = [each if ops.sums_channels(kernel) else each[..., special] for each in (inputs, is_known, known)]
        records = ScaleRecords(*(each[special] for each in records))
        symbols[..., special] = _special_outputs(kernel, symbols[..., special], own, weights[special], records)
    return symbols


def _special_outputs(
    kernel: ops.WindowKernel, hashed: np.ndarray, seen: Sequence[np.ndarray], weights: np.ndarray, records: ScaleRecords
) -> np.ndarray:
    """Finds the outputs that are constants or copies. `seen` has the inputs, which are known, and their values."""
    ifm, (inputs, is_known, known), symbols = kernel.ifm, seen, hashed
    # Over the inputs that may be anything: the sum of the weights, and that of their magnitudes.
    signed, spread = (_sums(kernel, ~is_known, each).astype(np.int64) for each in (weights, np.abs(weights)))
    fixed = records.bias + _sums(kernel, known, weights).astype(np.int64)
    is_copy = _may_copy(kernel, records) & (spread == 1) & (signed == 1) & (fixed == 0)
    if is_copy.any():
        symbols = np.where(is_copy, _wrapping_sums(kernel, np.where(is_known, 0, inputs), weights), symbols)
    low, high = (each - ifm.zero_point for each in ops.FULL_CLAMP[ifm.dtype])
    sums = np.stack([fixed + (signed * (low + high) + sign * spread * (high - low)) // 2 for sign in (-1, 1)])
    if (bounds := output_bounds(kernel, sums, records.multiplier, records.shift)) is None:
        return np.where((spread == 0) & (fixed == 0) & _may_copy(kernel, records), _zero_of(ifm), symbols)
    is_constant = (bounds[0] == bounds[1]) & (np.abs(sums - records.bias).max(axis=0) <= _LARGEST_SUM)
    return np.where(is_constant, bounds[0].astype(np.uint8), symbols)


def _may_be_constant(
    kernel: ops.WindowKernel, is_known: np.ndarray, known: np.ndarray, weights: np.ndarray, records: ScaleRecords
) -> np.ndarray:
    """Rules out each channel that the inputs which are open in every window can move. It only saves time."""
    if len(weights) == 1:
        return np.ones(1, bool)
    depth, (low, high) = known.shape[-1], (each - kernel.ifm.zero_point for each in ops.FULL_CLAMP[kernel.ifm.dtype])
    shape = (1, 1, 1, depth) if ops.sums_channels(kernel) else (depth, 1, 1, 1)
    plane = _taps(kernel, np.ones((*known.shape[-3:-1], 1), bool), weights)
    is_inside = np.reshape([tap.all() for tap, _ in plane], (1, *weights.shape[1:3], 1))
    is_open = is_inside & ~is_known.reshape(-1, depth).any(axis=0).reshape(shape)
    reach = np.abs(weights) * np.abs(known).reshape(-1, depth).max(axis=0).reshape(shape)
    ends = (weights * np.int32(low), weights * np.int32(high))
    lowest, highest = np.where(is_open, np.minimum(*ends), reach), np.where(is_open, np.maximum(*ends), -reach)
    sums = np.stack([each.sum(axis=(1, 2, 3), dtype=np.int64) for each in (lowest, highest)]) + records.bias
    bounds = output_bounds(kernel, sums, records.multiplier, records.shift)
    return np.zeros(len(weights), bool) if bounds is None else np.asarray(bounds[0] >= bounds[1])


def _zero_of(feature_map: ops.FeatureMap) -> np.uint64:
    """The symbol of a wide element that equals its zero point."""
    return fingerprint("zero", feature_map.dtype, feature_map.zero_point) | COMPUTED


def _may_copy(kernel: ops.WindowKernel, records: ScaleRecords) -> np.ndarray:
    """Marks the channels whose scale is 1, if the kernel leaves its sums as they are otherwise."""
    ifm, ofm, (function, low, high) = kernel.ifm, kernel.ofm, kernel.activation
    is_plain = function is ops.Function.CLIP and kernel.clip_range is ops.ClipRange.OFM
    is_alike = (ifm.dtype, ifm.zero_point, (low, high)) == (ofm.dtype, ofm.zero_point, ops.FULL_CLAMP[ofm.dtype])
    return np.asarray((records.multiplier == 1 << records.shift) & is_plain & is_alike)


def _wrapping_sums(kernel: ops.WindowKernel, terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums modulo 2^64. Floats reach BLAS, which is worth taking each term apart for."""
    total = np.zeros(1, np.uint64)
    if weights.shape[3] == 1:
        for tap, own in _taps(kernel, terms, weights):
            total = total + tap * own.T[0].astype(np.uint64)
        return total
    for shift in _SHIFTS:
        limbs = _sums(kernel, terms >> shift & np.uint64((1 << _LIMB_BITS) - 1), weights)
        total = total + (limbs.astype(np.int64).view(np.uint64) << shift)
    return total


def _sums(kernel: ops.WindowKernel, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    taps, total = _taps(kernel, values.astype(np.float64), weights.astype(np.float64)), np.zeros(1)
    for tap, own in taps:
        products = tap * own.T[0] if own.shape[1] == 1 else tap.reshape(-1, tap.shape[-1]) @ own.T
        total = total + products.reshape(*tap.shape[:-1], -1)
    return total


def _taps(kernel: ops.WindowKernel, values: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields what each element of the window sees for all outputs, with its weights."""
    window, (top, left, bottom, right), (height, width, _) = kernel.window, kernel.padding, kernel.ofm.shape
    if any(kernel.padding):
        values = np.pad(values, [(0, 0)] * (values.ndim - 3) + [(top, bottom), (left, right), (0, 0)])
    for row, column in np.ndindex(window.height, window.width):
        seen = values[..., row * window.dilation_y :: window.stride_y, column * window.dilation_x :: window.stride_x, :]
        yield seen[..., :height, :width, :], weights[:, row, column]


def maxima(kernel: ops.Kernel, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a sum over the elements that each output is the largest of. A maximum of maxima adds all of theirs."""
    mark, salt = np.uint64(0xF0 + list(ops.ELEMENT_BYTES).index(kernel.ifm.dtype)), fingerprint("max", kernel.ifm.dtype)
    terms = [np.where(each >> _MARK_SHIFT == mark, each, mixed(each + salt)) for each in inputs]
    if isinstance(kernel, ops.WindowKernel):
        total = _wrapping_sums(kernel, terms[0], np.ones((1, kernel.window.height, kernel.window.width, 1), np.uint64))
    else:
        total = terms[0] + terms[1]
    return np.asarray(total % (np.uint64(1) << _MARK_SHIFT) | mark << _MARK_SHIFT)
