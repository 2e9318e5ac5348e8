"""The pass on hand-written TIR. Expected streams come from Vela's API."""

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import tirx

from npu_encode.npu.memory import Space
from npu_encode.passes import encode_constants
from tests.support.handwritten import (
    binary,
    buffer,
    bytes_read,
    conv,
    copy,
    depthwise,
    feature_map,
    identity,
    module,
    program_of,
    random_records,
    random_weights,
)
from tests.support.programs import U55_AND_U65
from tests.support.vela import vela_decode, vela_streams

U55 = "ethos-u55-128"
X, Y = buffer("x", 8192, "int8"), buffer("y", 8192, "int8")
W, S = buffer("w", 32 * 32, "int8"), buffer("s", 320)
WEIGHTS, RECORDS = random_weights(32, 1, 1, 32), random_records(32)


def layer(weights, scales, channels=32, **options):
    maps = feature_map(X[0], (2, 2, 32)), feature_map(Y[0], (2, 2, channels))
    return conv(*maps, (weights, 32 * channels), (scales, 10 * channels), **{"block": (2, 2, 16), **options})


def encode(parameters, statements, const_dict, allocations=(), accelerator=U55):
    mod, new_dict = encode_constants(module(parameters, statements, allocations), const_dict, accelerator)
    assert tirx.analysis.verify_well_formed(mod)
    return program_of(mod, new_dict), [array.tobytes() for array in new_dict.values()]


def test_equal_content_in_different_buffers_is_merged_and_unread_content_dropped():
    twin, unread = buffer("twin", 1024, "int8"), buffer("unread", 64)
    const_dict = {0: RECORDS, 2: WEIGHTS.copy(), 3: np.ones(64, np.uint8), 5: WEIGHTS}
    program, constants = encode([S, X, twin, unread, Y, W], [layer(W[0], S[0]), layer(twin[0], S[0])], const_dict)
    assert constants == [RECORDS.tobytes(), *vela_streams(WEIGHTS, U55, 16)]
    assert [parameter.name for parameter in program.parameters] == ["x", "y"]


def test_one_buffer_under_two_blocks_or_traversals_gets_an_encoding_for_each():
    weights, w = random_weights(32, 1, 1, 64), buffer("w", 2048, "int8")
    maps = feature_map(X[0], (2, 2, 64)), feature_map(Y[0], (2, 2, 32))
    variants = [(16, "DEPTH_FIRST"), (32, "DEPTH_FIRST"), (16, "PART_KERNEL_FIRST")]
    calls = [
        conv(*maps, (w[0], 2048), (S[0], 320), block=(2, 2, depth), extra=("traversal", way)) for depth, way in variants
    ]
    program, constants = encode([X, Y, w, S], calls, {2: weights, 3: RECORDS})
    expected = [vela_streams(weights, U55, depth, way != "DEPTH_FIRST")[0] for depth, way in variants]
    assert [seen["weights"] for seen in bytes_read(program)] == expected
    assert len(set(expected)) == 3 and len(constants) == 4


def test_one_buffer_under_two_zero_points_gets_two_encodings():
    program, _ = encode([X, Y, W, S], [layer(W[0], S[0], zero_point=z) for z in (0, 7)], {2: WEIGHTS, 3: RECORDS})
    assert [[seen["weights"]] for seen in bytes_read(program)] == [vela_streams(WEIGHTS - z, U55, 16) for z in (0, 7)]


@pytest.mark.parametrize("accelerator", [U55, "ethos-u65-512"])
def test_depthwise_weights(accelerator):
    weights, w = random_weights(32, 3, 2, 1), buffer("w", 192, "int8")
    call = depthwise(
        feature_map(X[0], (4, 3, 32)), feature_map(Y[0], (2, 2, 32)), (w[0], 192), (S[0], 320), (3, 2), (2, 2, 16)
    )
    program, _ = encode([X, Y, w, S], [call], {2: weights, 3: RECORDS}, accelerator=accelerator)
    streams = [data for name, data in bytes_read(program)[0].items() if name.startswith("weights")]
    assert streams == vela_streams(weights, accelerator, 16, depthwise=True)


def test_fully_connected_weights_may_be_a_matrix_and_one_channel_leaves_the_second_core_idle():
    const_dict = {2: WEIGHTS.reshape(32, 32), 3: RECORDS}
    program, _ = encode([X, Y, W, S], [layer(W[64], S[20], 1)], const_dict, accelerator="ethos-u65-512")
    [expected] = vela_streams(WEIGHTS[2:3], "ethos-u65-512", 16)
    assert bytes_read(program) == [{"weights": expected, "scales": RECORDS[2].tobytes() + bytes(6)}]


def test_an_encoded_stream_is_kept_at_the_smaller_of_its_two_encodings():
    [short] = vela_streams(WEIGHTS, U55, 16)
    long = np.frombuffer(short + b"\xff" * 32, np.uint8)
    w = buffer("w", len(long))
    call = conv(
        feature_map(X[0], (2, 2, 32)), feature_map(Y[0], (2, 2, 32)), (w[0], len(long)), (S[0], 320), block=(2, 2, 16)
    )
    assert encode([X, Y, w, S], [call], {2: long, 3: RECORDS})[1] == [RECORDS.tobytes(), short]


def test_tables_are_merged():
    table = np.arange(256).astype(np.int8)
    first, second, local = (
        buffer("first", 256, "int8"),
        buffer("second", 256, "int8"),
        buffer("local", 256, "int8", "local"),
    )
    lookup = identity(feature_map(X[0], (2, 2, 8)), feature_map(Y[0], (2, 2, 8)), "LUT")
    calls = [copy(first[0], 256, local[0]), lookup, copy(second[0], 256, local[0]), lookup]
    program, constants = encode([X, Y, first, second], calls, {2: table, 3: table.copy()}, [local])
    assert constants == [table.tobytes()]
    assert bytes_read(program) == [{"table": table.tobytes()}] * 2


def test_constant_feature_maps_are_trimmed_and_a_small_copy_is_rounded_up():
    values = np.arange(512, dtype=np.int16)
    c, near = buffer("c", 512, "int16"), buffer("near", 4, "int16")
    x, y = feature_map(X[0], (2, 2, 4), "int16"), feature_map(Y[0], (2, 2, 4), "int16")
    calls = [
        binary("ADD", x, feature_map(c[64], (2, 2, 4), "int16"), y),
        copy(c[301], 4, near[0]),
        binary("ADD", x, feature_map(near[0], (1, 1, 4), "int16"), y),
    ]
    program, constants = encode([X, Y, c], calls, {2: values}, [near])
    assert constants == [values[64:80].tobytes(), values[301:305].tobytes() + bytes(8)]
    assert program.operations[1].length == program.operations[2].ifm2.tiles[0].buffer.size_bytes == 16


def test_a_double_buffer_in_one_allocation_grows_and_keeps_its_halves_apart():
    noise = np.random.default_rng(0).integers(-128, 128, (32, 1, 1, 32)).astype(np.int8)
    near = buffer("near", 512, "int8")
    calls = [copy(W[0], 256, near[0])]
    for n in range(4):
        calls += [copy(W[256 * (n + 1)], 256, near[256 * ((n + 1) % 2)])] * (n < 3) + [
            layer(near[256 * (n % 2)], S[80 * n], 8)
        ]
    program, _ = encode([X, Y, W, S], calls, {2: noise, 3: RECORDS}, [near])
    expected = [vela_streams(noise[8 * n : 8 * n + 8], U55, 16)[0] for n in range(4)]
    assert [seen["weights"] for seen in bytes_read(program)] == expected
    [allocation] = [b for b in program.buffers() if b.space is Space.ALLOCATION]
    assert (allocation.name, allocation.size_bytes) == (
        "near",
        max(map(len, expected[::2])) + max(map(len, expected[1::2])),
    )
    assert allocation.size_bytes > 512


@settings(max_examples=60)
@given(st.data(), st.sampled_from(U55_AND_U65))
def test_every_kernel_gets_its_own_constants_by_any_route(data, accelerator):
    """Depth slices, read directly, through copies, through chains of copies, or from copies made in halves."""
    near, far, near_scales = buffer("near", 2048, "int8"), buffer("far", 1024, "int8"), buffer("near_scales", 320)
    calls, slices = [], []
    for _ in range(data.draw(st.integers(1, 5))):
        first = data.draw(st.integers(0, 31))
        count = data.draw(st.integers(1, 32 - first))
        start, length, at = 32 * first, 32 * count, data.draw(st.sampled_from([0, 16, 512, 1024]))
        route = data.draw(st.sampled_from(["direct", "slice", "whole", "chain", "halves", "caller"]))
        copies, address = {
            "direct": ([], W[start]),
            "slice": ([copy(W[start], length, near[at])], near[at]),
            "whole": ([copy(W[0], 1024, near[at])], near[at + start]),
            "chain": ([copy(W[0], 1024, far[0]), copy(far[start], length, near[at])], near[at]),
            "halves": ([copy(W[start + n], length // 2, near[at + n]) for n in (length // 2, 0)], near[at]),
            "caller": ([copy(W[start], length, Y[4096 + at])], Y[4096 + at]),
        }[route]
        staged = data.draw(st.booleans())
        calls += [*copies, *[copy(S[10 * first], 10 * count, near_scales[0])] * staged]
        calls += [layer(address, near_scales[0] if staged else S[10 * first], count)] * data.draw(st.integers(1, 2))
        slices += [slice(first, first + count)] * (
            len(calls) - len(slices) - sum("copy" in c.value.args[0].value for c in calls)
        )
    mod, const_dict = encode_constants(
        module([X, Y, W, S], calls, [near, far, near_scales]), {2: WEIGHTS, 3: RECORDS}, accelerator
    )

    for seen, channels in zip(bytes_read(program_of(mod, const_dict)), slices, strict=True):
        expected = vela_streams(WEIGHTS[channels], accelerator, 16)
        for core, suffix in enumerate(("", "1")[: len(expected)]):
            np.testing.assert_array_equal(vela_decode(seen["weights" + suffix]), vela_decode(expected[core]))
            assert seen["scales" + suffix].startswith(RECORDS[channels][core :: len(expected)].tobytes())
    tvm.ir.assert_structural_equal(encode_constants(mod, const_dict)[0], mod)
