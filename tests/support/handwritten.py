"""Calls of the microNPU convention, spelled out here so that the tests do not lean on the dialect's own table."""

import numpy as np
import tvm
from tvm import tirx

from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.operations import Copy, Kernel
from npu_encode.npu.program import streams
from npu_encode.tir.reader import to_programs

ABSENT = [tirx.IntImm("int8", -1)] * 2


def buffer(name, size, dtype="uint8", scope="global"):
    return tirx.decl_buffer(size if isinstance(size, tuple) else (size,), dtype, name, scope=scope, layout=None)


def feature_map(address, shape, dtype="int8", row=None, scale=0.5, zero_point=0):
    height, width, depth = shape
    strides = [row or width * depth, depth, 1]
    return [dtype, *shape, height, 0, width, address, 0, 0, 0, scale, zero_point, "NHWC", *strides]


def call(name, *arguments):
    return tirx.Evaluate(tirx.call_extern("handle", name, *arguments))


def copy(source, length, destination):
    return call("ethosu_copy", source, length, destination)


def conv(
    ifm, ofm, weights, scales, size=(1, 1), zero_point=0, block=(0, 0, 0), activation="NONE", extra=(), dilation=1
):
    """`weights` and `scales` are (address, length), or two of those for two cores."""
    weights, scales = ([*ranges, *ABSENT][:4] for ranges in (weights, scales))
    window = [size[1], size[0], 1, 1, dilation, dilation]
    tail = [0, 0, 0, 0, activation, 0, 0, "TFL", "NONE", *block]
    return call("ethosu_conv2d", *ifm, *ofm, *window, *weights, zero_point, *scales, *tail, *extra)


def depthwise(ifm, ofm, weights, scales, size, block=(0, 0, 0)):
    tail = [0, 0, 0, 0, "NONE", 0, 0, "TFL", "NONE", *block]
    return call("ethosu_depthwise_conv2d", *ifm, *ofm, size[1], size[0], 1, 1, 1, 1, *weights, 0, *scales, *tail)


def identity(ifm, ofm, activation="NONE", extra=()):
    tail = [0, 0, 0, 0, activation, 0, 0, "TFL", "NONE", 0, 0, 0]
    return call("ethosu_identity", *ifm, *ofm, "AVG", 1, 1, 1, 1, 1, 1, *tail, *extra)


def binary(mode, ifm, ifm2, ofm):
    return call("ethosu_binary_elementwise", *ifm, *ifm2, *ofm, mode, 0, "NONE", 0, 0, "TFL", 0, 0, 0, 0, 0, 0)


def module(parameters, statements, allocations=()):
    body = [*map(tirx.AllocBuffer, allocations), *statements]
    function = tirx.PrimFunc(parameters, tirx.SeqStmt(body) if len(body) > 1 else body[0])
    return tvm.IRModule({"main": function.with_attr("global_symbol", "main")})


def random_weights(*shape, seed=0):
    return np.random.default_rng(seed).integers(-100, 100, shape).astype(np.int8)


def random_records(channels, seed=0):
    records = np.random.default_rng(seed).integers(0, 256, (channels, 10)).astype(np.uint8)
    records[:, 9] &= 63
    return records


def program_of(mod, const_dict, accelerator=None):
    constants = {str(index): tvm.runtime.tensor(array) for index, array in const_dict.items()}
    attached = tvm.IRModule({"main": mod["main"].with_attr("ethosu.constants", constants)})
    [program] = to_programs(attached, accelerator and accelerator_named(accelerator))
    return program


def bytes_read(program):
    """For each kernel, the bytes that its streams and its table hold when it starts."""
    memory, seen = {}, []

    def cells(span):
        held = memory.setdefault(
            span.buffer, bytearray(span.buffer.size_bytes if span.buffer.values is None else span.buffer.content)
        )
        assert span.end <= len(held)
        return memoryview(held)[span.offset : span.end]

    for operation in program.operations:
        if isinstance(operation, Copy):
            cells(operation.destination.span(operation.length))[:] = bytes(
                cells(operation.source.span(operation.length))
            )
        elif isinstance(operation, Kernel):
            spans = streams(operation) | ({"table": operation.table} if operation.table else {})
            seen.append({name: bytes(cells(span)) for name, span in spans.items()})
    return seen
