"""Which bytes each row of a layer's output needs, and so how far each layer of a cascade is after each step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from npu_encode.layers.stripes import rows_of, works_by_rows
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import in_whole_bricks, parts, tile_address
from npu_encode.npu.memory import Buffer, Space
from npu_encode.npu.program import feature_maps


class Band(NamedTuple):
    """The rows of one operand, and the window that slides down them. Rows may be numbers or arrays."""

    operand: str
    buffer: Buffer
    start: int  # its first byte
    row_bytes: int  # from one row to the next
    span_bytes: int  # from the first byte of a row to its last
    rows: int
    stride: int = 1  # 0 for a single row that is broadcast
    window: int = 1
    padding: int = 0

    @property
    def writes(self) -> bool:
        return self.operand == "ofm"

    @property
    def end(self) -> int:
        return self.end_of(self.rows)

    def first_row(self, output_row: Any) -> Any:
        """Counts the padding's rows as negative ones."""
        return output_row * self.stride - self.padding

    def end_row(self, output_end: Any) -> Any:
        return self.first_row(output_end - 1) + self.window

    def end_of(self, end_row: Any) -> Any:
        return self.start + (end_row - 1) * self.row_bytes + self.span_bytes

    def mirrored(self, output_rows: int) -> "Band":
        """Returns it as a layer sees it that works from the last row to the first, with addresses negated."""
        return self._replace(start=-self.end, padding=self.end_row(output_rows) - self.rows)


class RowLayer(NamedTuple):
    """A layer that can be cut into stripes."""

    rows: int  # of its output
    bands: tuple[Band, ...]  # of all but its constants

    def mirrored(self) -> "RowLayer":
        return self._replace(bands=tuple(band.mirrored(self.rows) for band in self.bands))


def row_layer(kernel: ops.Operation) -> RowLayer | None:
    """Returns None for what is not cut: Vela cuts no padded average, and upscaling needs other forms."""
    if not isinstance(kernel, ops.Kernel) or not works_by_rows(kernel) or kernel.ofm.height < 2:
        return None
    if kernel.upscale or kernel.awaits_previous or ops.is_padded_average(kernel):
        return None
    bands = []
    for operand, feature_map in feature_maps(kernel).items():
        buffer, start = tile_address(feature_map, 0)
        boxes = [part.box for part in parts(rows_of(in_whole_bricks(feature_map), 0, 1))]
        span, rows = max(box.high for box in boxes), feature_map.height
        is_upright = min(box.low for box in boxes) == 0 and (rows == 1 or feature_map.stride_y_bytes >= span)
        if any(feature_map.tiles[1:]) or not is_upright:
            return None
        band = Band(operand, buffer, start, feature_map.stride_y_bytes if rows > 1 else span, span, rows)
        if operand == "ifm" and isinstance(kernel, ops.WindowKernel):
            window, rows = kernel.window, ops.needed_ifm_shape(kernel)[0]
            band = band._replace(rows=rows, stride=window.stride_y, window=window.dilated_height)
            band = band._replace(padding=kernel.padding.top)
            if max(kernel.padding.top, kernel.padding.bottom) >= band.window:  # a stripe could be all padding
                return None
        elif rows == 1:
            band = band._replace(stride=0)
        if buffer.space is not Space.CONSTANT:
            bands.append(band)
    return RowLayer(kernel.ofm.height, tuple(bands))


def paces(rows: int, heights: Iterable[int]) -> np.ndarray:
    """Returns the rows that a cascade's last layer has done after each step, for each height of its stripes.

    Steps begin before its first row. The layers before it then fill their windows a stripe at a time.
    """
    heights = np.array(list(heights))
    steps = -(-rows // heights.min())
    return heights[:, None] * np.arange(-steps, steps + 2)


def progress(last_first: Iterable[RowLayer], pace: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each layer's finished rows after each step. It does just the rows that later layers wait for."""
    later: dict[Buffer, list[tuple[Band, np.ndarray]]] = defaultdict(list)  # with the end of what each has reached
    last_rows = 0
    for layer in last_first:
        last_rows = last_rows or layer.rows
        needs = [
            _rows_to_pass(band, reached, layer.rows)
            for band in layer.bands
            for other, reached in later[band.buffer]
            if (band.writes or other.writes) and band.start < other.end and other.start < band.end
        ]
        done = np.maximum.reduce(needs) if needs else -(-pace * layer.rows // last_rows)
        for band in layer.bands:
            later[band.buffer].append((band, band.end_of(band.end_row(done))))
        finished = done.clip(0, layer.rows)
        finished[..., -1] = layer.rows
        yield finished


def _rows_to_pass(band: Band, address: np.ndarray, all_rows: int) -> np.ndarray:
    """Returns how many rows a layer must finish before it no longer touches the bytes below an address."""
    if not band.stride:
        return np.full_like(address, all_rows)
    rows = -((band.start - address) // band.row_bytes)
    return np.asarray(-(-(rows + band.padding) // band.stride))
