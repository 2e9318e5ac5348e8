"""Keeps a record of the order in which each weight stream was encoded.

A stream's bytes do not say it, and a pass that gives a kernel another block or traversal changes the order in which
the NPU reads them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from npu_encode.codec.kernel_constants import decode_stream
from npu_encode.codec.order import from_stream_order
from npu_encode.constants.trace import trace_constants
from npu_encode.errors import InputError
from npu_encode.npu.operations import WeightedKernel
from npu_encode.npu.program import Program, stream_name
from npu_encode.npu.weight_order import StreamOrder

_SHAPE_AXES = 4


def _digest(stream: bytes) -> str:
    return hashlib.sha256(stream).hexdigest()[:16]


def with_orders(program: Program, reads: Iterable[tuple[int, str, bytes]] | None = None) -> Program:
    """Records that the streams suit the kernels that now read them. A read is a kernel, an operand and its bytes."""
    if reads is None:
        reads = ((read.kernel, read.operand, read.origin.content) for read in trace_constants(program).streams)
    orders: dict[bytes, dict[StreamOrder, None]] = defaultdict(dict)
    for index, operand, stream in reads:
        kernel = program.operations[index]
        if isinstance(kernel, WeightedKernel):
            own = enumerate(program.accelerator.family.weight_orders(kernel, program.accelerator))
            orders[stream].update({order: None for number, order in own if stream_name("weights", number) == operand})
    record = {
        _digest(stream): tuple(int(number) for order in found for number in (*order.shape, *order[1:]))
        for stream, found in orders.items()
        if found
    }
    return replace(program, weight_orders=record)


def misordered_weights(program: Program, stream: bytes, order: StreamOrder) -> np.ndarray | None:
    """The stream's weights in OHWI if it was encoded for another order than `order`, or else None."""
    numbers = program.weight_orders.get(_digest(stream), ())
    count, kind = _SHAPE_AXES + len(order) - 1, cast(Any, type(order))
    rows = (numbers[start : start + count] for start in range(0, len(numbers), count))
    recorded = [kind(row[:_SHAPE_AXES], *row[_SHAPE_AXES:]) for row in rows if len(row) == count]
    if not recorded or order in recorded:
        return None
    readings = [
        from_stream_order(decode_stream(stream, each), each)
        for each in recorded
        if (each.shape, each.is_depthwise) == (order.shape, order.is_depthwise)
    ]
    if not readings or any(not np.array_equal(each, readings[0]) for each in readings):
        raise InputError(
            f"they were encoded for OHWI weights of shape {recorded[0].shape} in blocks of depth "
            f"{recorded[0].block_depth}, and cannot be put in the order of shape {order.shape}",
            "give raw weights",
        )
    return readings[0]
