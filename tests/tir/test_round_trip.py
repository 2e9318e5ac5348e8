import pytest
import tvm
import tvm_ffi
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import tirx

from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.passes import EncodeConstants
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import to_module
from tests.support.operations import operation_lists
from tests.support.programs import U55_AND_U65, program, write_stream
from tests.support.vela import example


@settings(max_examples=60)
@given(st.data(), st.sampled_from(U55_AND_U65))
def test_lift_then_emit_loses_nothing(data, name):
    before = program(data.draw(operation_lists(ACCELERATORS[name])), name)
    [after] = to_programs(to_module([before]))
    assert write_stream(after) == write_stream(before)
    assert after.parameters[0].live_out == before.parameters[0].live_out


@pytest.mark.parametrize("accelerator", ["ethos-u55-64", "ethos-u65-512"])
def test_lifted_modules_are_well_formed_and_parse_back_equal(accelerator):
    lifted = to_module([call.stream.program(call.name) for call in example("mixed", accelerator).calls])
    for module in (lifted, EncodeConstants()(lifted)):
        assert tirx.analysis.verify_well_formed(module)
        tvm.ir.assert_structural_equal(module, tvm.script.from_source(module.script(show_meta=True)))
        tvm.ir.assert_structural_equal(module, tvm.ir.load_json(tvm.ir.save_json(module)))
        widths = set()
        tvm_ffi.structural_walk(
            module["npu_1"].body, (tirx.IntImm, lambda number, into=widths: into.add(str(number.ty.dtype)))
        )
        assert widths == {"int32"}
