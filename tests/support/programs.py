"""Typed operations with plain defaults, and a way to edit a stream's commands."""

import numpy as np

from npu_encode.containers.container import caller_region
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import Address, encoded_constant
from npu_encode.npu.program import Program
from npu_encode.npu.stream import assemble, assemble_steps, read_stream
from npu_encode.npu.u55.commands import COMMANDS
from npu_encode.proof.rules import check_rules
from npu_encode.proof.symbols import Machine
from npu_encode.proof.weights import Weights

U55_AND_U65 = [name for name, each in ACCELERATORS.items() if each.family_package == "u55"]
ARENA = caller_region(1, 1 << 16, [(0, 1024)])
POOL = encoded_constant("constants", np.random.default_rng(0).bytes(4096), 0)
SCHEDULED = {
    "activation": ops.Activation(ops.Function.CLIP, -128, 127),
    "block": ops.Block(2, 2, 8),
    "shram": ops.Shram(6, 14, ops.Accumulator.INT32),
}


def dense_map(offset, shape=(2, 2, 16), buffer=ARENA, dtype="int8"):
    height, width, depth = shape
    size, tiles = ops.ELEMENT_BYTES[dtype], (Address(buffer, offset), None, None, None)
    strides = width * depth * size, depth * size, size
    return ops.FeatureMap(dtype, *shape, height, height, width, ops.Layout.NHWC, *strides, 0, 1.0, tiles)


def pooling(source, destination, **changes):
    """Copies 64 bytes of the arena, unless told otherwise."""
    fields = {"ifm": dense_map(source), "ofm": dense_map(destination), "mode": ops.PoolingMode.AVG}
    fields |= {"ofm_scale": ops.Scale(1, 0), "traversal": ops.Traversal.DEPTH_FIRST}
    return ops.Pooling(**(SCHEDULED | fields | changes))


def dma(source, destination, length=64, buffer=POOL, to=ARENA):
    return ops.Copy(source=Address(buffer, source), length=length, destination=Address(to, destination))


def program(operations, accelerator="ethos-u55-128"):
    return Program("main", ACCELERATORS[accelerator], (ARENA,), tuple(operations))


def write_stream(program):
    return assemble(program).commands


def write_steps(steps, accelerator):
    return assemble_steps(steps, accelerator).commands


def read(commands, accelerator="ethos-u55-128", pool=POOL):
    return read_stream(commands, ACCELERATORS[accelerator], {0: pool, 1: ARENA})


def stream_of(operations, accelerator="ethos-u55-128"):
    return read(write_stream(program(operations, accelerator)), accelerator)


def differences(before, after):
    """Checks the proof's rules, and marks by region the bytes that two streams leave with different symbols."""
    check_rules(before, after)
    sizes, weights = {n: region.size_bytes for n, region in before.regions.items() if n}, Weights()
    old, new = Machine(sizes, weights), Machine(sizes, weights)
    old.run(before)
    weights.is_strict = True
    new.run(after)
    return {region: old.regions[region] != new.regions[region] for region in sizes}


def edited(commands, name, change, occurrence=0):
    """The commands with one `name` given the value `change(old)`, or removed if that is None."""
    listed = [(command, value) for _, command, value in COMMANDS.read(commands)]
    index = [n for n, (command, _) in enumerate(listed) if command == name][occurrence]
    listed[index] = name, change(listed[index][1])
    words = [word for command, value in listed if value is not None for word in COMMANDS.words(command, value)]
    return np.array(words, "<u4").tobytes()


def removed(commands, name, occurrence=0):
    return edited(commands, name, lambda _: None, occurrence)
