import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_encode import InputError
from npu_encode.codec.decoder import decode_weights
from npu_encode.vela.compressor import compress
from tests.support.weights import weight_sequences


@given(weight_sequences())
def test_reads_what_velas_compressor_wrote(values):
    np.testing.assert_array_equal(decode_weights(compress(values), len(values)), values)


VALUES = np.random.default_rng(0).integers(-30, 30, 500).astype(np.int16)
STREAM = compress(VALUES)


@pytest.mark.parametrize(
    ("stream", "count", "problem"),
    [
        (b"", 500, "without an end marker"),
        (STREAM[:160], 500, "without an end marker"),
        (STREAM + bytes(16), 500, "data follows"),
        (STREAM + STREAM, 1000, "data follows"),
        (STREAM, 499, "more weights"),
        (STREAM, 501, "holds 500 weights, but the kernel reads 501"),
        (b"\x04" + STREAM[1:], 500, "header is invalid"),
        (bytes(16), 500, "lacks the new palette"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stream_is_an_error(stream, count, problem):
    with pytest.raises(InputError, match=problem):
        decode_weights(stream, count)


@given(st.integers(0, 8 * len(STREAM) - 1), st.binary(max_size=64))
def test_damage_gives_an_error_or_weights_in_range(bit, noise):
    flipped = bytearray(STREAM)
    flipped[bit // 8] ^= 1 << bit % 8
    for stream in (bytes(flipped), STREAM[: bit // 8] + noise):
        with contextlib.suppress(InputError):
            assert np.abs(decode_weights(stream, 500)).max() <= 255
