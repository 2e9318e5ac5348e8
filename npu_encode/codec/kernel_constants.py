"""A kernel's weights and scale records, out of its encoded streams and into them."""

from collections.abc import Callable, Sequence

import numpy as np

from npu_encode.codec.decoder import decode_weights
from npu_encode.codec.fast import decode_fast, encode_fast
from npu_encode.codec.order import from_stream_order
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import aligned, padded
from npu_encode.npu.operations import Kernel, WeightedKernel
from npu_encode.npu.weight_order import StreamOrder, weight_shape
from npu_encode.vela import compressor


def decode_stream(stream: bytes, order: StreamOrder) -> np.ndarray:
    """Returns the weights in stream order."""
    return (decode_fast if order.is_fast else decode_weights)(stream, order.stream_length)


def encode_stream(values: np.ndarray, order: StreamOrder) -> bytes:
    return encode_fast(values, order.is_sparse) if order.is_fast else compressor.compress(values)


def form_of(order: StreamOrder) -> bytes:
    """Returns a mark that is equal for orders whose streams of the same values are the same bytes."""
    return bytes([order.is_fast, order.is_fast and order.is_sparse])


def scale_stream(records: bytes, kernel: Kernel, accelerator: Accelerator) -> bytes:
    """Fills a stream's records up as Vela does."""
    step = RECORD_BYTES * accelerator.family.record_layout(kernel, accelerator).multiple
    return padded(records.ljust(aligned(len(records), step), b"\0"))


def weights_of(
    kernel: WeightedKernel,
    streams: Sequence[bytes],
    accelerator: Accelerator,
    decode: Callable[[bytes, StreamOrder], np.ndarray] = decode_stream,
) -> np.ndarray:
    """Returns the weights as OHWI."""
    orders, weights = accelerator.family.weight_orders(kernel, accelerator), np.empty(weight_shape(kernel), np.int16)
    if len(streams) < len(orders):
        raise InputError(f"it has {len(streams)} weight stream(s), but needs {len(orders)}")
    for channels, order, stream in zip(
        accelerator.family.weight_shares(kernel, accelerator), orders, streams, strict=False
    ):
        weights[channels] = from_stream_order(decode(stream, order), order)
    return weights


def records_of(depth: int, streams: Sequence[bytes], accelerator: Accelerator) -> np.ndarray:
    """Returns a row of bytes for each output channel."""
    records = np.empty((depth, RECORD_BYTES), np.uint8)
    for channels, stream in zip(accelerator.stream_channels(depth), (*streams, b""), strict=False):
        if len(stream) < RECORD_BYTES * len(channels):
            raise InputError(f"its scale streams are too short for {depth} channels")
        records[channels] = np.frombuffer(stream, np.uint8, RECORD_BYTES * len(channels)).reshape(-1, RECORD_BYTES)
    return records
