"""Vela 5.0's int16 sum, which pairs the 48-bit accumulator with a multiplier of 31 bits."""

from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.constants.emitting import emit
from npu_encode.containers.container import caller_region
from npu_encode.containers.detect import open_model
from npu_encode.npu import operations as ops
from npu_encode.npu.stream import Stream
from npu_encode.npu.u85.faults import fault_of, without_fault
from npu_encode.proof.files import prove
from tests.support.paths import shared
from tests.support.programs import dense_map, differences


def build_of(release):
    return open_model(shared(f"cases/programs/sum_int16_vela{release}.tflite").read_bytes())


def with_engine(kernel, **changes):
    return replace(kernel, engine=kernel.engine._replace(**changes))


def test_it_is_a_hazard_and_fails_the_proof():
    old = build_of(50)
    with pytest.raises(npu_encode.CheckError, match=r"hazard.*48-bit sum"):
        npu_encode.verify(old.data, build_of(52).data)
    with pytest.raises(npu_encode.CheckError, match="48-bit sum"):
        prove(old, old)


@pytest.mark.parametrize("placement", [True, False])
def test_compile_writes_the_form_of_later_releases(placement):
    ours = npu_encode.compile(build_of(50).data, placement=placement).data
    [kernel], [velas] = (model.calls[0].stream.operations for model in (open_model(ours), build_of(52)))
    assert kernel.engine == velas.engine
    assert not npu_encode.verify(ours, build_of(52).data).differences


def test_a_sum_that_goes_on_from_other_sums_is_refused():
    [program] = (old := build_of(50)).programs()
    [kernel] = program.operations
    steps = with_engine(kernel, has_output=0), with_engine(kernel, start=ops.Start.KEPT)
    with pytest.raises(npu_encode.InputError, match=r"pooling SUM wrong.*Vela 5\.1 or later"):
        npu_encode.compile(emit(old, [replace(program, operations=steps)]).data)


@settings(max_examples=20)
@given(st.integers(1, 65536), st.integers(-32768, 32767))
@example(65536, 0)
@example(65536, 1)
@example(32768, -32768)
@example(32769, -32768)
def test_only_a_sum_that_32_bits_hold_is_narrowed_and_proved(depth, zero_point):
    model, arena = build_of(50), caller_region(1, 1 << 18, None)
    ifm = dense_map(16, (1, 1, depth), arena, "int16")._replace(zero_point=zero_point)
    wide = replace(model.calls[0].stream.operations[0], ifm=ifm, ofm=dense_map(0, (1, 1, 1), arena, "int16"))
    narrow = with_engine(wide, accumulator=ops.Accumulator.INT32)
    fits = depth * (32768 + zero_point) <= 2**31 and depth * (32767 - zero_point) < 2**31
    assert fault_of(wide) and without_fault(wide) == (narrow if fits else wide)
    streams = (Stream(model.accelerator, {1: arena}, (kernel,), (0,), 0) for kernel in (wide, narrow))
    assert differences(*streams)[1].any() == (not fits)
