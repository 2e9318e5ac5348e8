"""The order in which Ethos-U85 reads the weights of one block of output channels."""

from functools import lru_cache
from itertools import product

import numpy as np

from npu_encode.npu.memory import aligned
from npu_encode.npu.weight_order import RoundsOrder, decoder_channels

_BLANK = -1


def _elements(order: RoundsOrder, rows: range, columns: range) -> np.ndarray:
    """Lists a sub-kernel's positions by the phase of the stride, every second row from right to left, in rounds."""
    found = []
    for down, across in product(range(order.stride_y), range(order.stride_x)):
        for number, row in enumerate(rows[down :: order.stride_y]):
            found += [row * order.shape[2] + x for x in columns[across :: order.stride_x][:: -1 if number % 2 else 1]]
    rounds = np.reshape(found + [_BLANK] * (-len(found) % order.round_elements), (-1, order.round_elements))
    return np.pad(rounds, ((0, 0), (0, order.round_gap)), constant_values=_BLANK).ravel()


def _of_decoder(order: RoundsOrder, index: np.ndarray, is_backwards: bool) -> np.ndarray:
    """`index` holds each weight's place by micro-block, channel, kernel position (a blank one last) and input."""
    micro_inputs = order.ifm_micro_block_depth
    lanes, pieces = min(16 if order.is_sparse else 8, micro_inputs), []
    for first in range(0, order.shape[3], order.ifm_block_depth)[:: -1 if is_backwards else 1]:
        inputs = index[..., first : first + order.ifm_block_depth]
        for rows, columns in order.sub_kernels():
            piece = inputs[:, :, _elements(order, rows, columns)]
            # OFM micro-block, channel, element, IFM micro-block, group of lanes, lane
            pieces.append(piece.reshape(*piece.shape[:3], -1, micro_inputs // lanes, lanes).transpose(3, 0, 2, 4, 1, 5))
    return np.concatenate([piece.ravel() for piece in pieces])


@lru_cache(maxsize=64)
def block_positions(order: RoundsOrder, is_backwards: bool) -> np.ndarray:
    """Returns each stream position's flat index among the stream's weights, or -1, for an order of one block."""
    (own, height, width, inputs), micro = order.shape, order.micro_block_depth
    index = np.full(
        (aligned(order.depth, micro), height * width + 1, aligned(inputs, order.ifm_micro_block_depth)),
        _BLANK,
        np.int32,
    )
    channels = np.arange(own) if order.is_fast else decoder_channels(order.depth, order.decoder, order.decoders)
    index[channels, :-1, :inputs] = np.arange(own * height * width * inputs).reshape(own, height * width, inputs)
    by_block = index.reshape(-1, micro, *index.shape[1:])
    shares = [
        _of_decoder(order, by_block[:, decoder_channels(micro, decoder, order.decoders)], is_backwards)
        for decoder in (range(order.decoders) if order.is_fast else [order.decoder])
    ]
    turn = micro * order.ifm_micro_block_depth * (order.round_elements + order.round_gap) // order.decoders
    return np.stack([share.reshape(-1, turn) for share in shares], 1).ravel()
