"""Puts OHWI weights into the order in which the NPU reads them, and back."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from npu_encode.codec.rounds import block_positions
from npu_encode.npu.weight_order import IFM_MICRO_BLOCK, RoundsOrder, StreamOrder, WeightOrder, decoder_channels


@lru_cache(maxsize=64)
def _block_positions(order: WeightOrder) -> np.ndarray:
    """For one block of channels: each stream position's flat OHWI index, or -1 where it is padding."""
    channels, _, _, ifm_depth = order.shape
    micro = order.micro_block_depth
    index = np.arange(np.prod(order.shape), dtype=np.int32).reshape(order.shape)
    margins = ((0, -channels % micro), (0, 0), (0, 0), (0, order.padded_ifm_depth - ifm_depth))
    index = np.pad(index, margins, constant_values=-1)
    lanes = 1 if order.is_depthwise else IFM_MICRO_BLOCK
    pieces = []
    for rows, columns in order.sub_kernels():
        piece = index[:, rows.start : rows.stop, columns.start : columns.stop].reshape(len(index), -1, index.shape[3])
        spare = order.padded_elements(piece.shape[1]) - piece.shape[1]
        piece = np.pad(piece, ((0, 0), (0, spare), (0, 0)), constant_values=-1)
        # OFM micro-block, channel, kernel element, IFM micro-block, lane
        pieces.append(piece.reshape(-1, micro, piece.shape[1], index.shape[3] // lanes, lanes))
    axes = (3, 0, 2, 1, 4) if order.is_part_kernel else (0, 2, 3, 1, 4)
    step = order.ifm_block_depth // IFM_MICRO_BLOCK
    return np.concatenate(
        [
            piece[:, :, :, first : first + step].transpose(axes).ravel()
            for first in range(0, index.shape[3] // lanes, step)
            for piece in pieces
        ]
    )


def _blocks(order: StreamOrder) -> Iterator[tuple[slice, np.ndarray]]:
    channels, *rest = order.shape
    if isinstance(order, RoundsOrder):
        done = 0
        for number, first in enumerate(range(0, order.depth, order.block_depth)):
            depth = min(order.block_depth, order.depth - first)
            own = depth if order.is_fast else len(decoder_channels(depth, order.decoder, order.decoders))
            block = order._replace(shape=(own, *order.shape[1:]), depth=depth)
            yield slice(done, done := done + own), block_positions(block, number % 2 == 1)
        return
    for first in range(0, channels, order.block_depth):
        depth = min(order.block_depth, channels - first)
        yield slice(first, first + depth), _block_positions(order._replace(shape=(depth, *rest)))  # type: ignore[arg-type]


def to_stream_order(weights: np.ndarray, order: StreamOrder) -> np.ndarray:
    """OHWI weights as the core reads them, with zeros as padding."""
    blocks = [np.append(weights[channels].ravel(), 0)[positions] for channels, positions in _blocks(order)]
    return np.concatenate(blocks).astype(np.int16)


def from_stream_order(values: np.ndarray, order: StreamOrder) -> np.ndarray:
    weights = np.empty(order.shape, np.int16)
    start = 0
    for channels, positions in _blocks(order):
        block = np.empty(weights[channels].size + 1, np.int16)  # padding lands in the last cell
        block[positions] = values[start : start + len(positions)]
        weights[channels] = block[:-1].reshape(weights[channels].shape)
        start += len(positions)
    return weights
