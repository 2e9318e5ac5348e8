import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.codec.order import from_stream_order, to_stream_order
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.weight_order import WeightOrder
from tests.support.vela import vela_decode, vela_streams


@settings(max_examples=200)
@given(
    accelerator=st.sampled_from(["ethos-u55-32", "ethos-u55-128"]),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 10), st.integers(1, 10), st.integers(1, 70)),
    block_depth=st.sampled_from([4, 8, 12, 16, 32]),
    kind=st.sampled_from(["depth first", "part kernel", "depthwise"]),
    ifm_bytes=st.integers(1, 2),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
)
def test_the_order_is_velas(accelerator, shape, block_depth, kind, ifm_bytes, dilation):
    depthwise, part_kernel = kind == "depthwise", kind == "part kernel"
    shape = (*shape[:3], 1) if depthwise else shape
    # Where the block splits the channels inside a micro-block, Vela pads with the next block's weights.
    micro = ACCELERATORS[accelerator].micro_block[2]
    shape = (min(shape[0], block_depth), *shape[1:]) if block_depth % micro else shape
    weights = np.random.default_rng(0).integers(-255, 256, shape).astype(np.int16)
    order = WeightOrder(shape, block_depth, micro, depthwise, part_kernel, ifm_bytes, *dilation)

    [stream] = vela_streams(weights, accelerator, block_depth, part_kernel, depthwise, dilation[::-1], 8 * ifm_bytes)
    expected = vela_decode(stream)

    np.testing.assert_array_equal(to_stream_order(weights, order), expected)
    assert order.stream_length == len(expected)
    np.testing.assert_array_equal(from_stream_order(expected, order), weights)
