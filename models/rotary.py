"""A rotary position embedding and a scale-and-shift modulation, written with the builder in elementwise calls."""

import math

import numpy as np
import tvm

from npu_encode import Builder

STEP = 1 / 127  # inputs, tables and modulation all lie within -1..1


def rotation_tables(positions: int, depth: int) -> np.ndarray:
    """Cosines, then sines: int8 of shape (2, positions, 1, depth / 2). The axis of length 1 stands for the heads."""
    angles = np.arange(positions)[:, None, None] * 10000.0 ** (-np.arange(0, depth, 2) / depth)
    return np.round(np.stack([np.cos(angles), np.sin(angles)]) / STEP).astype(np.int8)


def rotary_modulation(accelerator: str, shape: tuple[int, int, int, int]) -> tvm.IRModule:
    """`rotate(x) * (1 + scale) + shift` over [B, S, H, D], where channel i turns with channel i + D / 2."""
    batch, positions, heads, depth = shape
    half, turned_step = depth // 2, math.sqrt(2) * STEP
    builder = Builder(accelerator)
    x = builder.parameter("x", shape, scale=STEP)
    scale, shift = (builder.parameter(name, (batch, 1, 1, depth), scale=STEP) for name in ("scale", "shift"))
    y = builder.parameter("y", shape, scale=2 * turned_step + STEP)

    tables = builder.constant("tables", rotation_tables(positions, depth), scale=STEP)
    cos, sin = builder.alias("cos", tables[0]), builder.alias("sin", tables[1])
    along, across = (builder.allocate(name, (batch, positions, 1, half), scale=STEP) for name in ("along", "across"))
    turned = builder.allocate("turned", shape, scale=turned_step)
    low, high = slice(0, half), slice(half, depth)
    for head in (slice(number, number + 1) for number in range(heads)):
        for own, partner, mode in ((low, high, "SUB"), (high, low, "ADD")):
            builder.binary("MUL", x[:, :, head, own], cos, along)
            builder.binary("MUL", x[:, :, head, partner], sin, across)
            builder.binary(mode, along, across, turned[:, :, head, own])

    gain = builder.allocate("gain", scale.shape, scale=STEP, zero_point=-127)
    scaled = builder.allocate("scaled", shape, scale=2 * turned_step)
    builder.binary("ADD", scale, builder.constant("one", np.int8([127]), scale=STEP), gain)
    builder.binary("MUL", turned, gain, scaled)
    builder.binary("ADD", scaled, shift, y)
    return builder.module()
