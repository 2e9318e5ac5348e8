"""Decodes the weight streams that a proof meets, and checks the new ones."""

import math
from typing import NamedTuple

import numpy as np

from npu_encode.codec.decoder import decode_with_slices
from npu_encode.codec.fast import is_raw
from npu_encode.codec.kernel_constants import decode_stream
from npu_encode.codec.limits import broken_limit
from npu_encode.codec.order import from_stream_order
from npu_encode.errors import CheckError
from npu_encode.npu.weight_order import StreamOrder
from npu_encode.proof.prints import fingerprint, folded


class Decoded(NamedTuple):
    prints: np.ndarray  # of each channel's weights
    values: np.ndarray | None  # OHWI
    mark: np.uint64  # 0 unless the stream's padding has weights, as none of Vela's does


class Weights:
    """It decodes each stream once for both sides of a proof."""

    def __init__(self, keeps_values: bool = False) -> None:
        self.keeps_values = keeps_values  # for `sums.py`
        self.is_strict = False  # whether a stream that is new must keep the rules of Vela's encoders
        self._known: dict[tuple[bytes, StreamOrder], Decoded] = {}

    def of(self, stream: bytes, order: StreamOrder) -> Decoded:
        if (stream, order) not in self._known:
            values, broken = self._decoded(stream, order)
            if order.is_sparse and (np.count_nonzero(values.reshape(-1, 4), 1).max() > 2 or np.abs(values).max() > 127):
                broken = "sparse ones have two zeros in every four, and lie within -127..127"
            if self.is_strict and broken:
                raise CheckError(f"its weights break a limit that Vela keeps: {broken}")
            weights = from_stream_order(values, order)
            has_more = np.count_nonzero(values) > np.count_nonzero(weights)
            mark = fingerprint(values.tobytes()) if has_more else np.uint64(0)
            prints = folded(weights.reshape(order.shape[0], math.prod(order.shape[1:])).astype(np.uint64), "weights")
            self._known[stream, order] = Decoded(prints + mark, weights if self.keeps_values else None, mark)
        return self._known[stream, order]

    def _decoded(self, stream: bytes, order: StreamOrder) -> tuple[np.ndarray, str | None]:
        """Returns the weights in stream order, and the limit that the stream breaks."""
        if order.is_fast:
            is_packed = order.is_sparse and not is_raw(stream)
            return decode_stream(stream, order), "sparse ones are bytes" if is_packed else None
        values, slices = decode_with_slices(stream, order.stream_length)
        return values, broken_limit(slices) if self.is_strict else None
