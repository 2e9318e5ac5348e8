"""The pass's plain function, on programs as they are lifted from files."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npu_encode.constants.containment import find_hosts
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.link import link_constants
from npu_encode.constants.weights import Encoder
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import Span, encoded_constant
from npu_encode.vela.compressor import compress
from tests.support.programs import (
    ARENA,
    POOL,
    SCHEDULED,
    dense_map,
    differences,
    dma,
    pooling,
    program,
    read,
    write_stream,
)


def encoded(operations, pool=POOL, encoder=Encoder.VELA):
    """The pool and the operations after the pass, once they are proved."""
    before = program(operations)
    content, [after] = link_constants(encode_programs([before], encoder))
    effect = differences(
        read(write_stream(before), pool=pool), read(write_stream(after), pool=encoded_constant("", content, 0))
    )
    assert not any(effect[1][start:end].any() for start, end in ARENA.live_out)
    return content, after.operations


def test_a_poolings_scale_stream_is_kept():
    content, _ = encoded([pooling(2048, 0, ofm_scale=None, scales=(Span(POOL, 320, 160),))])
    assert content == POOL.content[320:480]


def test_a_copy_that_nothing_reads_is_dropped_unless_the_caller_reads_it():
    content, operations = encoded([dma(0, 2048), dma(64, 0), dma(128, 64), pooling(4096, 64)])
    assert content == POOL.content[64:128]
    assert len(operations) == 2


def test_overlapping_feature_maps_stay_one_stretch_and_keep_their_alignment():
    content, operations = encoded(
        [pooling(0, 64 * n, ifm=dense_map(at, buffer=POOL)) for n, at in enumerate((1003, 1040))]
    )
    assert content == POOL.content[992:1104]
    assert [operation.ifm.tiles[0].offset for operation in operations] == [11, 48]


WEIGHTS = np.random.default_rng(1).integers(-9, 9, 16 * 32).astype(np.int16)
SHORT = compress(WEIGHTS)
LONG = SHORT + b"\xff" * 48
STAGED = encoded_constant("constants", POOL.content[:192] + LONG + SHORT, 0)


def convolution(scales, weights, destination=0):
    fields = {"ifm": dense_map(8192), "ofm": dense_map(destination), "traversal": ops.Traversal.DEPTH_FIRST}
    return ops.Convolution(scales=(scales,), weights=(weights,), **fields, **SCHEDULED)


FILL = dma(0, 2048, 192 + len(LONG), STAGED)
READER = convolution(Span(ARENA, 2048, 160), Span(ARENA, 2048 + 192, len(LONG)))


def test_a_copy_shrinks_to_what_is_read_and_equal_weights_share_the_shortest_stream():
    direct = convolution(Span(STAGED, 0, 160), Span(STAGED, 192 + len(LONG), len(SHORT)), 64)
    content, (copy, reader, _) = encoded([FILL, READER, direct], STAGED)
    assert content == POOL.content[:160] + SHORT
    assert (copy.length, copy.destination.offset) == (len(content), 2048)
    assert reader.weights == (Span(ARENA, 2048 + 160, len(SHORT)),)


def test_a_copy_is_not_repacked_into_bytes_that_are_overwritten_before_it_is_read():
    _, (copy, _, reader) = encoded(
        [FILL, pooling(0, 0, ifm=dense_map(8192, (1, 1, 16)), ofm=dense_map(2048 + 160, (1, 1, 16))), READER], STAGED
    )
    assert (copy.length, reader.weights) == (FILL.length, READER.weights)


def test_a_copy_that_is_also_read_as_a_feature_map_stays():
    _, (copy, *_) = encoded([FILL, READER, pooling(2048 + 160, 64)], STAGED)
    assert copy.length == FILL.length


def test_programs_share_their_constants():
    programs = [replace(program([dma(0, 0)]), name=name) for name in ("first", "second")]
    assert link_constants(encode_programs(programs))[0] == POOL.content[:64]


@given(
    st.lists(
        st.lists(st.sampled_from([bytes(8), b"a" * 8, b"b" * 16]), min_size=2, max_size=9).map(b"".join), max_size=8
    )
)
def test_a_guest_lies_aligned_in_a_host_wherever_one_holds_it(contents):
    hosts = find_hosts(contents)
    for content in contents:
        host, offset = hosts[content]
        assert offset % 16 == 0 and host[offset : offset + len(content)] == content and hosts[host] == (host, 0)
        fits = any(
            other != content and other[at:].startswith(content) for other in contents for at in range(0, len(other), 16)
        )
        assert host != content or not fits
    assert sum(map(len, {host for host, _ in hosts.values()})) <= sum(map(len, set(contents))) + 8 * len(contents)


def test_with_the_search_a_fill_is_stored_at_a_quarter_and_a_smaller_one_shares_it():
    pool = encoded_constant("constants", b"\x80" * 4096, 0)
    shapes = [(7, 10, 16), (2, 3, 5)]
    content, (large, small) = encoded(
        [pooling(0, 0, ifm=dense_map(0, s, pool), ofm=dense_map(0, s)) for s in shapes], pool, Encoder.SEARCH
    )
    assert content == b"\x80" * (4 * 5 * 16)
    assert len(set(large.ifm.tiles)) == 1 and min(large.ifm.stride_y_bytes, large.ifm.stride_x_bytes) > 0
    assert small.ifm.tiles[1:] == (None,) * 3


def test_lone_elements_are_packed_together():
    words = [dense_map(16 * n, (1, 1, 1), POOL, "int32") for n in range(4)]
    content, _ = encoded([pooling(0, 0, ifm=word, ofm=dense_map(0, (1, 1, 1))) for word in words])
    assert content == b"".join(POOL.content[16 * n : 16 * n + 4] for n in range(4))


def test_a_fill_ends_inside_a_constant_that_starts_with_its_value():
    fill, table = bytes(100), bytes(64) + b"table" * 20
    assert find_hosts([fill, table]) == {
        fill: (bytes(48) + table, 0),
        table: (bytes(48) + table, 48),
        bytes(48) + table: (bytes(48) + table, 0),
    }
