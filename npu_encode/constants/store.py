"""Remembers weight streams by their values, so that the pass and the search compress nothing twice."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from npu_encode.codec.kernel_constants import decode_stream, encode_stream, form_of
from npu_encode.codec.search.encoder import searched
from npu_encode.npu.weight_order import StreamOrder
from npu_encode.progress import track


class Weights:
    """A sequence of weights in stream order. Two are equal if their streams would be."""

    def __init__(self, values: np.ndarray, order: StreamOrder) -> None:
        self.values, self.order = values, order
        self.digest = hashlib.sha256(values.data).digest() + form_of(order)


class StreamStore:
    """What it returns never depends on what it was asked before."""

    def __init__(self) -> None:
        self._decoded: dict[tuple[bytes, int, bool], np.ndarray] = {}
        self._compressed: dict[bytes, bytes] = {}
        self._searched: dict[bytes, bytes] = {}

    def decoded(self, stream: bytes, order: StreamOrder) -> np.ndarray:
        if (key := (stream, order.stream_length, order.is_fast)) not in self._decoded:
            self._decoded[key] = decode_stream(stream, order)
        return self._decoded[key]

    def compressed(self, weights: Weights) -> bytes:
        """Returns what Vela's compressor makes of them."""
        if weights.digest not in self._compressed:
            self._compressed[weights.digest] = encode_stream(weights.values, weights.order)
        return self._compressed[weights.digest]

    def shortest(self, sequences: Sequence[Weights], searches: bool) -> list[bytes]:
        """Returns the shorter of Vela's stream and, with `searches`, our own. A tie goes to Vela's."""
        new = [each for each in sequences if searches and not each.order.is_fast and each.digest not in self._searched]
        with searched([each.values for each in new]) if new else nullcontext(()) as found:
            # Vela's compressor holds the GIL and the search does not, so the two run side by side.
            streams = [self.compressed(each) for each in track(sequences, "encoding weights")]
            self._searched |= {each.digest: own for each, own in zip(track(new, "searching"), found, strict=True)}
        if not searches:
            return streams
        pairs = zip(sequences, streams, strict=True)
        return [min(stream, self._searched.get(each.digest, stream), key=len) for each, stream in pairs]
