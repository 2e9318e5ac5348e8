"""Rolling buffers, which keep only the rows of a tensor that are still needed, and use their bytes again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.layers.cascading.bands import Band
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import Address, Buffer, aligned

Operand = tuple[Band, ops.FeatureMap]


class RowFormat(NamedTuple):
    """How a tensor's rows are stored while it rolls."""

    origin: int  # the first byte of the whole tensor
    given_row_bytes: int
    row_bytes: int
    gets_bricks: bool
    has_tiles: bool  # whether a kernel may wrap around the buffer's end, or must be cut there


def row_format(operands: Sequence[Operand]) -> RowFormat | None:
    """Returns None if a tensor with these uses cannot roll.

    Vela wraps a kernel around a buffer only in NHCWB16. So a tensor in NHWC gets bricks if a window spans its rows.
    """
    origin, (first, shape) = min(band.start for band, _ in operands), operands[0]
    for band, _ in operands:
        is_within_a_row = (band.start - origin) % first.row_bytes + band.span_bytes <= first.row_bytes
        if band.row_bytes != first.row_bytes or not band.stride or not is_within_a_row:
            return None
    flat = [band for band, feature_map in operands if feature_map.layout is ops.Layout.NHWC]
    if all(band.window == 1 for band in flat):
        return RowFormat(origin, first.row_bytes, first.row_bytes, False, not flat)
    pixels = {(each.layout, each.depth, each.element_bytes, each.stride_x_bytes) for _, each in operands}
    if len(pixels) > 1 or any((band.start - origin) % first.row_bytes for band in flat):
        return None
    width = max(each.width for _, each in operands)
    return RowFormat(origin, first.row_bytes, width * aligned(shape.depth) * shape.element_bytes, True, True)


class Ring(NamedTuple):
    format: RowFormat
    buffer: Buffer
    rows: int
    first_row: int  # one of the tensor's that lies at the buffer's start

    def laps(self, band: Band, output_rows: np.ndarray) -> np.ndarray:
        """Returns how often the buffer has wrapped before each of these rows is computed."""
        return np.asarray((row_of(band, self.format) + band.first_row(output_rows) - self.first_row) // self.rows)

    def holding(self, stripe: ops.FeatureMap) -> ops.FeatureMap:
        """Returns the place of some rows of the whole tensor."""
        assert stripe.tiles[0]
        form, size = self.format, stripe.element_bytes
        row, column_bytes = divmod(stripe.tiles[0].offset - form.origin, form.given_row_bytes)
        slot, start = (row - self.first_row) % self.rows, Address(self.buffer, column_bytes)
        above = min(stripe.height, self.rows - slot)
        tiles = start.plus(slot * form.row_bytes), None, start if above < stripe.height else None, None
        placed = stripe._replace(tiles=tiles, tile_height_0=above, tile_height_1=above, stride_y_bytes=form.row_bytes)
        if not form.gets_bricks:
            return placed
        brick_bytes = form.row_bytes * ops.BRICK_DEPTH // aligned(stripe.depth)
        return placed._replace(
            layout=ops.Layout.NHCWB16, stride_x_bytes=ops.BRICK_DEPTH * size, stride_c_bytes=brick_bytes
        )


def row_of(band: Band, form: RowFormat) -> int:
    """Returns the row of the whole tensor at which an operand starts."""
    return (band.start - form.origin) // form.given_row_bytes
