"""A model whose one layer is a long run of stripes."""

import numpy as np

import npu_encode

ROWS = 40
WEIGHTS = np.random.default_rng(0).integers(-50, 50, (16, 16), np.int8)


def striped_module(stripe=(1, None, None)):
    builder = npu_encode.Builder("ethos-u55-128")
    x, y = builder.parameter("x", (ROWS, 4, 16)), builder.parameter("y", (ROWS, 4, 16))
    builder.conv2d(x, y, WEIGHTS, weight_scale=0.004, stripe=stripe)
    return builder.module()
