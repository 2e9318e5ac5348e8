"""Each planted fault must fail the proof."""

from dataclasses import replace

import pytest

from npu_encode import CheckError
from npu_encode.constants.trace import trace_constants
from npu_encode.containers.container import CallContent
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import TABLES, Span, encoded_constant
from npu_encode.npu.stream import read_stream
from npu_encode.proof.files import read_back_and_prove
from npu_encode.vela.compressor import compress
from tests.support.programs import (
    ARENA,
    POOL,
    dense_map,
    differences,
    dma,
    edited,
    pooling,
    program,
    read,
    removed,
    stream_of,
    write_stream,
)
from tests.support.vela import example, vela_decode


def rewritten(model, commands=None, pool=None):
    [call] = model.calls
    return model.rewritten({call: CallContent(commands or call.payload.commands, pool or call.constants.content)})


def first_constant(model, operand):
    return next(r.origin for r in trace_constants(model.calls[0].stream.program()).streams if r.operand == operand)


@pytest.fixture(params=["ethos-u55-128", "ethos-u65-512"])
def model(request):
    return example("keyword", request.param)


def test_an_unchanged_model_passes(model):
    assert read_back_and_prove(model, rewritten(model)).data == model.data


def test_a_wrong_weight_fails_and_another_encoding_passes():
    model = example("keyword")
    span = first_constant(model, "weights")
    pool, values = bytearray(span.buffer.content), vela_decode(span.content)
    pool[span.offset : span.end] = compress(values).ljust(span.length, b"\xff")
    assert len(pool) == span.buffer.size_bytes and pool != span.buffer.content
    read_back_and_prove(model, rewritten(model, pool=bytes(pool)))
    values[values.argmax()] -= 1
    pool[span.offset : span.end] = compress(values).ljust(span.length, b"\xff")
    with pytest.raises(CheckError, match=r"kernel 0 .* is the first to compute other values"):
        read_back_and_prove(model, rewritten(model, pool=bytes(pool)))


def test_a_wrong_scale_fails(model):
    span = first_constant(model, "scales")
    pool = bytearray(span.buffer.content)
    pool[span.offset + 15] ^= 1
    with pytest.raises(CheckError, match=r"kernel 0 .* other values"):
        read_back_and_prove(model, rewritten(model, pool=bytes(pool)))


@pytest.mark.parametrize(
    ("name", "change", "occurrence", "problem"),
    [
        ("DMA_START", None, 1, "stale|differ|bad weight stream"),
        ("DMA_WAIT", None, 0, "DMA_WAIT is missing"),
        ("WEIGHT_BASE", 16, 0, "weights|weight stream"),
        ("SCALE_BASE", 16, 0, "kernel 0 "),
        ("DMA0_SRC", 16, 0, "differ|weight stream"),
        ("IFM_BASE0", 16, 1, "differ|races"),
        ("OFM_BASE0", 16, 0, "other values|races|outside"),
        ("IFM_ZERO_POINT", 1, 0, "kernel 0 "),
        ("ACTIVATION_MAX", -1, 0, "kernel 0 "),
        ("IFM_PAD_TOP", None, 0, "IFM_PAD_TOP is read but was never written"),
        ("ACC_FORMAT", None, 0, "ACC_FORMAT is read but was never written"),
        ("STOP", None, 0, "does not end in OP_STOP"),
        ("POOL", None, -1, "ends up different"),
    ],
)
def test_a_changed_or_missing_command_fails(model, name, change, occurrence, problem):
    commands = edited(model.calls[0].payload.commands, name, lambda value: change and value + change, occurrence)
    with pytest.raises(CheckError, match=problem):
        read_back_and_prove(model, rewritten(model, commands))


def test_a_change_outside_the_npus_data_fails(model):
    with pytest.raises(CheckError, match="changed outside"):
        read_back_and_prove(model, model.data.replace(b"features", b"feathers"))


@pytest.mark.parametrize(
    ("accelerator", "operations", "wait"),
    [
        ("ethos-u65-256", [dma(0, 2048), dma(2048, 0, buffer=ARENA)], "DMA_WAIT"),
        ("ethos-u65-512", [dma(0, 0), dma(64, 32)], "DMA_WAIT"),
        ("ethos-u55-128", [pooling(2048, 0), dma(0, 2048)], "KERNEL_WAIT"),
        ("ethos-u55-32", [pooling(2048, 0), dma(0, 0, 256, to=TABLES)], "KERNEL_WAIT"),
    ],
)
def test_a_missing_wait_fails(accelerator, operations, wait):
    commands = write_stream(program(operations, accelerator))
    differences(read(commands, accelerator), read(commands, accelerator))
    with pytest.raises(CheckError, match=f"{wait} is missing"):
        differences(read(commands, accelerator), read(removed(commands, wait), accelerator))


def test_a_poolings_scale_stream_must_stay():
    rescale = pooling(2048, 0, ofm_scale=None, scales=(Span(POOL, 160, 160),))
    before = stream_of([rescale])
    emptied = encoded_constant("constants", POOL.content[:160].ljust(4096, b"\0"), 0)
    for after in (
        read_stream(write_stream(before.program()), before.accelerator, {0: emptied, 1: ARENA}),
        stream_of([replace(rescale, scales=(), ofm_scale=ops.Scale(1, 0))]),
    ):
        assert differences(before, after)[1][:64].all()
    assert not differences(before, before)[1].any()


def test_a_shifted_copy_of_one_kernels_output_shows_in_the_effect():
    wide = pooling(0, 0, ifm=dense_map(4096, (2, 2, 32)), ofm=dense_map(2048, (2, 2, 32)))
    effect = differences(*(stream_of([wide, dma(source, 0, buffer=ARENA)]) for source in (2048, 2064)))
    assert effect[1].nonzero()[0].tolist() == list(range(64))


def test_a_destroyed_table_fails():
    fill, lookup = dma(0, 0, 256, to=TABLES), pooling(64, 128, activation=ops.Activation(ops.Function.LUT, -128, 127))
    orders = [pooling(0, 64), fill, lookup], [fill, pooling(0, 64), lookup]
    differences(*(stream_of(order, "ethos-u55-128") for order in orders))
    with pytest.raises(CheckError, match="table was never loaded, or was destroyed"):
        differences(*(stream_of(order, "ethos-u55-64") for order in orders))
