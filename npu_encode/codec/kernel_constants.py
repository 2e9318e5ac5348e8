"""Reads a kernel's weights and scale records out of its encoded streams."""

from collections.abc import Sequence

import numpy as np

from npu_encode.codec.decoder import decode_weights
from npu_encode.codec.order import from_stream_order
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.operations import WeightedKernel
from npu_encode.npu.weight_order import weight_shape


def weights_of(kernel: WeightedKernel, streams: Sequence[bytes], accelerator: Accelerator) -> np.ndarray:
    """Returns the weights as OHWI."""
    orders, weights = accelerator.family.weight_orders(kernel, accelerator), np.empty(weight_shape(kernel), np.int16)
    if len(streams) < len(orders):
        raise InputError(f"it has {len(streams)} weight stream(s), but needs {len(orders)}")
    for channels, order, stream in zip(accelerator.stream_channels(len(weights)), orders, streams, strict=False):
        weights[channels] = from_stream_order(decode_weights(stream, order.stream_length), order)
    return weights


def records_of(depth: int, streams: Sequence[bytes], accelerator: Accelerator) -> np.ndarray:
    """Returns a row of bytes for each output channel."""
    records = np.empty((depth, RECORD_BYTES), np.uint8)
    for channels, stream in zip(accelerator.stream_channels(depth), (*streams, b""), strict=False):
        if len(stream) < RECORD_BYTES * len(channels):
            raise InputError(f"its scale streams are too short for {depth} channels")
        records[channels] = np.frombuffer(stream, np.uint8, RECORD_BYTES * len(channels)).reshape(-1, RECORD_BYTES)
    return records
