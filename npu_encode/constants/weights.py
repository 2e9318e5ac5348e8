"""Compresses each distinct sequence of weights once."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from npu_encode import limits
from npu_encode.codec.kernel_constants import form_of
from npu_encode.codec.order import to_stream_order
from npu_encode.constants.store import StreamStore, Weights
from npu_encode.errors import InputError
from npu_encode.npu.memory import Span
from npu_encode.npu.weight_order import Channels, StreamOrder
from npu_encode.vela import compressor


class Encoder(Enum):
    VELA = "vela"
    SEARCH = "search"

    @staticmethod
    def named(name: str) -> "Encoder":
        try:
            return Encoder(name)
        except ValueError:
            raise InputError(f"unknown encoder {name!r}", "choose vela or search") from None


class WeightStream:
    """A sequence of weights in stream order, and the shortest encoding of it that is known."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.content = weights, b""

    def offer(self, encoding: bytes) -> None:
        """Ties go to the earlier offer, so that encoding twice changes nothing."""
        if not self.content or len(encoding) < len(self.content):
            self.content = encoding


class WeightStreams:
    """Knows each stream by its sequence of values, so equal weights in different buffers are one stream."""

    def __init__(self, store: StreamStore) -> None:
        self._store = store
        self._by_digest: dict[bytes, WeightStream] = {}
        self._by_source: dict[tuple[object, ...], WeightStream] = {}
        self._decoded = 0

    def of_encoded(self, origin: Span, order: StreamOrder) -> WeightStream:
        key = (origin, order.stream_length, form_of(order))
        if key not in self._by_source:
            self._decoded += order.stream_length
            limits.WEIGHTS.check(self._decoded)
            content = origin.content
            self._by_source[key] = self.of_values(self._store.decoded(content, order), order)
            self._by_source[key].offer(content)
        return self._by_source[key]

    def of_raw(
        self,
        origin: Span,
        shape: tuple[int, ...],
        zero_point: int,
        orders: Sequence[StreamOrder],
        shares: Sequence[Channels],
    ) -> list[WeightStream]:
        """Returns a stream for each share of the channels."""
        keys = [(origin, zero_point, *each) for each in enumerate(orders)]
        if any(key not in self._by_source for key in keys):
            weights = _raw_weights(origin, shape, zero_point)
            for key, share, order in zip(keys, shares, orders, strict=True):
                self._by_source[key] = self.of_values(to_stream_order(weights[share], order), order)
        return [self._by_source[key] for key in keys]

    def compress(self, encoder: Encoder) -> None:
        streams = list(self._by_digest.values())
        contents = self._store.shortest([stream.weights for stream in streams], searches=encoder is Encoder.SEARCH)
        for stream, content in zip(streams, contents, strict=True):
            stream.offer(content)

    def of_values(self, values: np.ndarray, order: StreamOrder) -> WeightStream:
        weights = Weights(values, order)
        return self._by_digest.setdefault(weights.digest, WeightStream(weights))


def _raw_weights(origin: Span, shape: tuple[int, ...], zero_point: int) -> np.ndarray:
    constant = origin.buffer.values
    assert constant is not None
    if constant.dtype.kind not in "iu":
        raise InputError(f"they are {constant.dtype}", "quantise them to integers")
    per_channel = int(np.prod(shape[1:]))
    if constant.ndim == 4 and constant.shape[1:] != shape[1:]:
        raise InputError(f"the constant has shape {constant.shape}, but the call needs OHWI weights of shape {shape}")
    if constant.ndim == 4 and origin.offset % (per_channel * constant.itemsize):
        raise InputError(f"they start inside an output channel, at byte {origin.offset} of the constant")
    if origin.length != shape[0] * per_channel * constant.itemsize or origin.offset % constant.itemsize:
        given = origin.length // constant.itemsize
        raise InputError(
            f"the length is {given}, but OHWI weights of shape {shape} have {shape[0] * per_channel} elements"
        )
    values = np.frombuffer(origin.content, constant.dtype)
    low, high = int(values.min()) - zero_point, int(values.max()) - zero_point
    if max(-low, high) > compressor.MAX_WEIGHT:
        raise InputError(f"less their zero point they span {low}..{high}, but the NPU takes -255..255")
    return (values.astype(np.int16) - zero_point).reshape(shape)
