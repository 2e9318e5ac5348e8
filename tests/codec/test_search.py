import numpy as np
import pytest
from hypothesis import example, given, settings

from npu_encode.codec.decoder import decode_with_slices
from npu_encode.codec.limits import broken_limit
from npu_encode.codec.search.encoder import searched
from npu_encode.codec.search.palettes import ENTRIES, ENTRY_BITS, FIXED, PALETTE_WIDTH, SIZE
from npu_encode.codec.search.writer import write_slice
from npu_encode.vela.compressor import compress
from tests.support.vela import vela_decode
from tests.support.weights import weight_sequences


def search(values, cores=None):
    with searched([values], cores) as found:
        return next(found)


@settings(max_examples=250)
@given(weight_sequences())
@example(np.zeros(1, np.int16))
@example(np.zeros(300_000, np.int16))
@example(np.full(32768, -255, np.int16))
@example(np.arange(-255, 256, dtype=np.int16))
@example(np.repeat(np.array([0, 7, 0, -255, 0], np.int16), [70_000, 1, 70_000, 32767, 5]))
def test_both_decoders_read_it_back_and_it_keeps_the_limits(values):
    stream = search(values)
    ours, slices = decode_with_slices(stream, len(values))
    np.testing.assert_array_equal(ours, values)
    np.testing.assert_array_equal(vela_decode(stream), values)
    assert broken_limit(slices) is None
    assert len(stream) % 16 == 0


def channels_of_different_spread(count):
    random = np.random.default_rng(0)
    return random.laplace(0, np.repeat(2 ** random.uniform(-1, 5, count // 256), 256)).clip(-127, 127).astype(np.int16)


def test_it_beats_velas_compressor_where_channels_differ_in_spread():
    values = channels_of_different_spread(20480)
    assert len(search(values)) < 0.99 * len(compress(values))


def test_uniform_weights_are_not_cut_for_a_few_bits():
    values = np.random.default_rng(0).normal(0, 20, 30000).astype(np.int16)
    assert len(decode_with_slices(search(values), len(values))[1]) <= 3


def test_the_bytes_do_not_depend_on_the_number_of_cores():
    values = channels_of_different_spread(409600)
    assert search(values, 1) == search(values, 3)


@pytest.mark.parametrize(
    ("indices", "mode", "entries", "rule"),
    [
        ([0] * 32768, 0, 0, "over 32767 weights"),
        ([32], 0, 0, "quotient above 31"),
        ([3], FIXED, 3, "value outside its palette"),
    ],
)
def test_the_checker_finds_each_broken_limit(indices, mode, entries, rule):
    palette, bits = np.zeros(PALETTE_WIDTH, np.int64), np.ones(40000, np.uint8)
    palette[SIZE], palette[ENTRY_BITS], palette[ENTRIES : ENTRIES + 3] = entries, 3, (0, 2, 3)
    write_slice(bits, 0, palette, 1, mode, 0, np.array(indices), np.zeros(0, np.int64))
    _, slices = decode_with_slices(np.packbits(bits, bitorder="little").tobytes(), len(indices))
    assert rule in broken_limit(slices)


@given(weight_sequences())
def test_the_checker_accepts_all_that_vela_writes(values):
    assert broken_limit(decode_with_slices(compress(values), len(values))[1]) is None
