import numpy as np
import pytest
from ethosu.vela import api
from hypothesis import given
from hypothesis import strategies as st

from npu_encode import InputError
from npu_encode.codec.scales import pack_records, unpack_records


@given(st.lists(st.tuples(st.integers(-(2**39), 2**39 - 1), st.integers(0, 2**32 - 1), st.integers(0, 63)), min_size=1))
def test_records_are_velas_and_read_back(channels):
    columns = [np.array(column) for column in zip(*channels, strict=True)]
    records = pack_records(*columns)
    assert records.tobytes() == b"".join(api.npu_encode_bias(np.int64(bias), *rest) for bias, *rest in channels)
    np.testing.assert_array_equal(unpack_records(records), columns)


@pytest.mark.parametrize(
    ("values", "name"), [((2**39, 1, 0), "bias"), ((0, -1, 0), "multiplier"), ((0, 1, 64), "shift")]
)
def test_an_oversized_field_is_refused(values, name):
    with pytest.raises(InputError, match=name):
        pack_records(*(np.array([value]) for value in values))
