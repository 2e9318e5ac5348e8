"""The choices that `build` makes, against those that Vela's compiler made for the same kernels."""

from dataclasses import replace

import pytest

import npu_encode
from models.layers import Network
from npu_encode.containers.detect import open_model
from npu_encode.layers.handwritten.completing import without_stale_dependencies
from npu_encode.npu.operations import Kernel
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from tests.support.paths import MODELS

SHIPPED = open_model((MODELS / "striped_vela.tflite").read_bytes()).calls[0].stream.program()


def kernels(program):
    return [operation for operation in program.operations if isinstance(operation, Kernel)]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_integer_scales_and_the_payloads_header_are_velas(dtype):
    accelerator, shape = "ethos-u65-512" if dtype == "int8" else "ethos-u55-32", (1, 6, 6, 8)
    net, builder = Network(0, dtype), npu_encode.Builder(accelerator)
    a, b = net.input(*shape), net.input(*shape)
    first = net.add(a, b, "SUB")
    second = net.pool("AVERAGE", first, (3, 3))
    third = net.add(second, second)
    x, y, out = (builder.parameter(n, t.shape, dtype, *t[2:]) for n, t in zip("abc", (a, b, third), strict=True))
    difference, mean = (builder.allocate(n, t.shape, dtype, *t[2:]) for n, t in zip("de", (first, second), strict=True))
    builder.binary("SUB", x, y, difference)
    builder.pooling("AVG", difference, mean, 3)
    builder.binary("ADD", mean, mean, out)

    def choices(model):
        [call] = open_model(model).calls
        found = [
            (k.ofm_scale, getattr(k, "operand_scales", None), k.rounding, k.ifm.zero_point, k.shram.accumulator)
            for k in kernels(call.stream.program())
        ]
        return call.payload.header[:-3], found

    velas = run_vela(net.serialise(third), VelaOptions(accelerator)).model
    assert choices(npu_encode.build(builder.module()).data) == choices(velas)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("accelerator", ["ethos-u85-128", "ethos-u85-256", "ethos-u85-2048"])
def test_on_u85_the_settings_and_the_payloads_header_are_velas(accelerator, dtype):
    net, builder, shape = Network(0, dtype), npu_encode.Builder(accelerator), (1, 12, 12, 32)
    a, b = net.input(*shape), net.input(*shape)
    difference = net.add(a, b, "SUB")
    largest = net.pool("MAX", difference, (3, 3))
    x, y, out = (builder.parameter(n, t.shape, dtype, *t[2:]) for n, t in zip("abc", (a, b, largest), strict=True))
    builder.binary("SUB", x, y, between := builder.allocate("d", shape, dtype, *difference[2:]))
    builder.pooling("MAX", between, out, 3)

    def choices(model):
        [call] = open_model(model).calls
        scales = ("ofm_scale", "ifm_scale", "ifm2_scale")
        found = [(k.engine[:3], k.rounding, [getattr(k, name, None) for name in scales]) for k in kernels(call.stream)]
        return call.payload.header[:-3], found

    velas = run_vela(net.serialise(largest), VelaOptions(accelerator)).model
    assert choices(npu_encode.build(builder.module()).data) == choices(velas)


def test_a_new_blockdep_is_kept_only_where_it_is_safe():
    assert without_stale_dependencies(SHIPPED, SHIPPED) == SHIPPED

    def kept(previous, kernel):
        pair = replace(SHIPPED, operations=(previous, replace(kernel, block_dependency=3)))
        return without_stale_dependencies(pair, SHIPPED).operations[1].block_dependency

    own = kernels(SHIPPED)
    producer, consumer = own[-2:]  # the last reads what the one before it writes
    assert kept(producer, consumer) == 0
    assert kept(own[-1], own[1]) == 3  # it reads nothing that the other writes
