"""Time of PlaceConstants on one layer, applied again and again. Target: ten times the layers in 15 times the time.

python -m benchmarks.placement_scaling
"""

import time

import numpy as np

import npu_encode
from benchmarks.measure import print_header, print_row
from npu_encode.passes import PlaceConstants


def seconds_for(count: int) -> float:
    builder, weights = (
        npu_encode.Builder("ethos-u55-128"),
        np.random.default_rng(0).integers(-50, 50, (48, 48), np.int8),
    )
    tensors = [builder.parameter(name, (1, 1, 48), scale=0.5) for name in ("even", "odd")]
    for step in range(count):
        builder.conv2d(tensors[step % 2], tensors[1 - step % 2], weights, weight_scale=0.003)
    module, start = npu_encode.load(npu_encode.build(builder.module()).data), time.process_time()
    PlaceConstants(1)(module)
    return time.process_time() - start


if __name__ == "__main__":
    _, short, long = map(seconds_for, (10, 1000, 10000))
    print_header("1,000 operations", "10,000", "ratio")
    print_row(f"{short:.2f} s", f"{long:.2f} s", f"{long / short:.1f}")
