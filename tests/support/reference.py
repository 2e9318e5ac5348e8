"""Quantised layers in plain NumPy, by TFLite's rules and with none of the project's arithmetic."""

import math

import numpy as np


def random_integers(shape, dtype="int8", seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def saturated(values, dtype="int8"):
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def rounded(values):
    return np.sign(values) * np.floor(np.abs(values) + 0.5)


def times(values, factor):
    """TFLite's MultiplyByQuantizedMultiplier."""
    fraction, exponent = math.frexp(factor)
    high = (values.astype(np.int64) << max(exponent, 0)) * round(fraction * 2**31) + 2**30 >> 31
    return rounded(high / 2 ** max(-exponent, 0)).astype(np.int64)


def windows(image, size, stride=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0), fill=0):
    """Output rows, output columns, channels, window rows, window columns."""
    padded = np.pad(image, [padding[::2], padding[1::2], (0, 0)], constant_values=fill)
    reach = [(length - 1) * gap + 1 for length, gap in zip(size, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, (0, 1))
    return every[:: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def convolution(image, weights, bias, factors, depthwise=False, **window):
    """Of an image and OHWI weights without their zero points, and without the result's."""
    seen = windows(image.astype(np.int64), weights.shape[1:3], **window)
    sums = np.einsum("yxchw,chwi->yxc" if depthwise else "yxihw,chwi->yxc", seen, weights.astype(np.int64)) + bias
    each = np.broadcast_to(factors, len(weights))
    return np.stack([times(sums[..., channel], float(factor)) for channel, factor in enumerate(each)], -1)
