from fractions import Fraction
from math import floor, trunc

import numpy as np
import pytest
from ethosu.vela import fp_math
from hypothesis import given
from hypothesis import strategies as st

from models.layers import Network
from npu_encode.npu.operations import Rounding
from npu_encode.npu.scaling import rescale
from npu_encode.sim.arithmetic import sigmoid, tanh
from tests.support.oracles import installed_litert


@given(st.integers(-(2**40), 2**40), st.integers(0, 2**32 - 1), st.integers(0, 63))
def test_natural_and_truncating_rounding_are_exact_beyond_64_bits(value, multiplier, shift):
    exact = Fraction(value * multiplier, 2**shift)
    for rounding, expected in ((Rounding.NATURAL, floor(exact + Fraction(1, 2))), (Rounding.TRUNCATE, trunc(exact))):
        [result] = rescale(np.array([value]), multiplier, shift, rounding).tolist()
        assert np.clip(result, -(2**40), 2**40) == max(min(expected, 2**40), -(2**40))


@given(
    st.integers(-(2**31) + 1, 2**31 - 1) | st.integers(-99, 99),
    st.sampled_from([2**30, 3 << 29]) | st.integers(2**30, 2**31 - 1),
    st.integers(31, 40),
)
def test_double_rounding_is_that_of_velas_copy_of_gemmlowp(value, multiplier, shift):
    expected = fp_math.rounding_divide_by_pot(
        fp_math.saturating_rounding_mul32(np.int32(value), np.int32(multiplier)), shift - 31
    )
    assert rescale(np.array([value]), multiplier, shift, Rounding.TFL)[0] == expected


@pytest.mark.parametrize(("kind", "curve"), [("LOGISTIC", sigmoid), ("TANH", tanh)])
def test_the_curves_are_tflites_on_every_input(kind, curve):
    net = Network(0, "int16")
    net.inputs.append(x := net.tensor((1, 65536), 2**-12))
    every = np.arange(-32768, 32768, dtype=np.int16).reshape(x.shape)
    [[expected]] = installed_litert(net.serialise(net.apply(kind, [x], net.tensor(x.shape, 2**-15))), [[every]])
    np.testing.assert_array_equal(curve(3 * every.astype(np.int64)), expected)
