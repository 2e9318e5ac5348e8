"""Compresses each distinct sequence of weights once."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from enum import Enum

import numpy as np

from npu_encode import limits
from npu_encode.codec.kernel_constants import decode_stream, encode_stream, form_of
from npu_encode.codec.order import to_stream_order
from npu_encode.codec.search.encoder import searched
from npu_encode.errors import InputError
from npu_encode.npu.memory import Span
from npu_encode.npu.weight_order import Channels, StreamOrder
from npu_encode.progress import track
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

    def __init__(self, values: np.ndarray, order: StreamOrder) -> None:
        self.values, self.order = values, order
        self.content = b""

    def offer(self, encoding: bytes) -> None:
        """Ties go to the earlier offer, so that encoding twice changes nothing."""
        if not self.content or len(encoding) < len(self.content):
            self.content = encoding


class WeightStreams:
    """Knows each stream by its sequence of values, so equal weights in different buffers are one stream."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, WeightStream] = {}
        self._by_source: dict[tuple[object, ...], WeightStream] = {}
        self._decoded = 0

    def of_encoded(self, origin: Span, order: StreamOrder) -> WeightStream:
        key = (origin, order.stream_length, form_of(order))
        if key not in self._by_source:
            self._decoded += order.stream_length
            limits.WEIGHTS.check(self._decoded)
            content = origin.content
            self._by_source[key] = self.of_values(decode_stream(content, order), order)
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
        streams = [stream for stream in self._by_digest.values() if not stream.order.is_fast]
        for stream in self._by_digest.values():
            if stream.order.is_fast:
                stream.offer(encode_stream(stream.values, stream.order))
        searching = searched([stream.values for stream in streams]) if encoder is Encoder.SEARCH else nullcontext(())
        with searching as found:
            # Vela's compressor holds the GIL and the search does not, so the two run side by side.
            for stream in track(streams, "encoding weights"):
                stream.offer(compressor.compress(stream.values))
            for content, stream in zip(found, track(streams, "searching") if found else (), strict=False):
                stream.offer(content)

    def of_values(self, values: np.ndarray, order: StreamOrder) -> WeightStream:
        key = hashlib.sha256(values.data).digest() + form_of(order)
        return self._by_digest.setdefault(key, WeightStream(values, order))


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
