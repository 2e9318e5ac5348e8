"""The fast weight decoder's format, and the choice between it and the standard one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npu_encode
from npu_encode.codec.fast import decode_fast, encode_fast
from npu_encode.codec.kernel_constants import weights_of
from npu_encode.constants.trace import trace_constants
from npu_encode.containers.detect import open_model
from npu_encode.npu.operations import WeightedKernel, WeightFormat
from tests.support.paths import shared, shared_files
from tests.support.u85_graphs import SIZES, U85Network, options_of
from tests.support.vela import build


def fast_kernels(data):
    operations = [each for call in open_model(data).calls for each in call.stream.operations]
    return [k for k in operations if isinstance(k, WeightedKernel) and k.engine.weight_format & WeightFormat.FAST]


@given(
    st.integers(0, 2**16),
    st.integers(1, 300),
    st.integers(-255, 0),
    st.sampled_from([1, 4, 5, 16, 17, 256]),
    st.booleans(),
)
def test_fast_streams_decode_to_what_was_encoded(seed, count, lowest, distinct, is_sparse):
    random = np.random.default_rng(seed)
    weights = random.choice(lowest + random.permutation(256)[:distinct], count).astype(np.int16)
    stream = encode_fast(weights, is_sparse)
    assert len(stream) % 32 == 0 and (decode_fast(stream, count) == weights).all()


def test_bad_fast_streams_are_refused():
    with pytest.raises(npu_encode.InputError, match="a range of 256 values"):
        encode_fast(np.arange(-200, 200, dtype=np.int16), False)
    with pytest.raises(npu_encode.InputError, match="has 64 bytes, but the kernel reads 96"):
        decode_fast(encode_fast(np.arange(32, dtype=np.int16), False), 33)


@pytest.mark.parametrize("name", shared_files("fvp/u85/builds/[dr]*_sram_only.tflite"))
def test_velas_fast_streams_are_written_again_at_their_length(name):
    model, count = open_model(shared(name).read_bytes()), 0
    program = model.calls[0].stream.program()
    for read in (read for read in trace_constants(program).streams if read.operand == "weights"):
        [order, *_] = model.accelerator.family.weight_orders(program.operations[read.kernel], model.accelerator)
        if order.is_fast:
            weights, count = decode_fast(read.origin.content, order.stream_length), count + 1
            ours = encode_fast(weights, order.is_sparse)
            assert len(ours) == read.origin.length and (decode_fast(ours, len(weights)) == weights).all()
    assert count


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("distinct", [3, 12, 200])
def test_velas_fast_streams_hold_the_models_weights(size, distinct):
    net = U85Network(distinct, "int8")
    values = net.random.choice(net.random.permutation(255)[:distinct] - 127, (64, 1, 1, 256))
    source = net.serialise(net.convolve(net.input(1, 1, 1, 256), net.weights(values)))
    data = build(
        source, size, "--config=Arm/vela.ini", "--system-config=Ethos_U85_SYS_DRAM_Mid", "--memory-mode=Sram_Only"
    )
    [kernel] = fast_kernels(data)
    assert (weights_of(kernel, [kernel.weights[0].content], open_model(data).accelerator) == values).all()


@pytest.mark.parametrize("size", SIZES[1:3])
def test_only_a_flash_budget_turns_fast_weights_into_standard_ones_layer_by_layer(size):
    net, options = U85Network(0, "int8"), options_of(size, "Sram_Only")
    x = net.input(1, 1, 1, 256)
    for _ in range(3):
        x = net.convolve(x, net.weights(net.random.normal(0, 12, (256, 1, 1, 256)).round()))
    source = net.serialise(x)
    free = npu_encode.compile(source, **options).data
    tight = npu_encode.compile(source, flash_budget=len(free) - 200, **options).data
    assert len(tight) <= len(free) - 200 and 0 < len(fast_kernels(tight)) < len(fast_kernels(free))
    assert npu_encode.verify(source, tight).equal
