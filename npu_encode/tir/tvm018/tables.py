"""Tells where TANH and SIGMOID mean a lookup table, as they did in TVM 0.18, and where the NPU's built-in curves."""

from collections.abc import Sequence
from dataclasses import replace

from npu_encode.npu.memory import TABLES
from npu_encode.npu.operations import CURVES, FULL_CLAMP, Activation, ClipRange, Copy, Function, Kernel, Operation


def with_named_tables(operations: Sequence[Operation]) -> list[Operation]:
    """A curve looks up the table that was loaded last, unless a `LUT` call shows that table to be its own.

    A call with a SHRAM layout was lifted from a stream, and keeps its meaning. The built-in curves are for int16 only.
    """
    result, curves, claimed = list(operations), {}, set()
    load = None
    for index, operation in enumerate(operations):
        if isinstance(operation, Copy):
            load = index if operation.destination.buffer is TABLES else load
        elif not isinstance(operation, Kernel):
            continue
        elif operation.activation.function is Function.LUT:
            claimed.add(load)
            result[index] = _with_index_type(operation)
        elif operation.activation.function in CURVES and load is not None and operation.shram is None:
            curves[index] = operation, load
    for index, (kernel, load) in curves.items():
        if load not in claimed or kernel.ofm.element_bytes == 1:
            result[index] = _looking_up(kernel)
    return result


def _looking_up(kernel: Kernel) -> Kernel:
    return _with_index_type(replace(kernel, activation=kernel.activation._replace(function=Function.LUT)))


def _with_index_type(kernel: Kernel) -> Kernel:
    """A table of int32 results has int8 indices, whatever bounds the call gives, unless it names another range."""
    if kernel.ofm.dtype != "int32" or kernel.clip_range is not ClipRange.OFM or kernel.shram or kernel.engine:
        return kernel
    return replace(kernel, activation=Activation(Function.LUT, *FULL_CLAMP["int8"]), clip_range=ClipRange.INT8)
