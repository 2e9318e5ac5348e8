"""Real exports of ExecuTorch, whose expected outputs come from PyTorch and from the TOSA reference model."""

import hashlib
import shutil
import struct

import numpy as np
import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.sim.pte.operators import quantise
from tests.support import files
from tests.support.paths import shared

CASES = {
    "float_io.pte": "float_io",
    "float_io.bpte": "float_io",
    "external.pte": "float_io",
    "two_delegates.pte": "two_delegates",
}


def case(name):
    return shared(f"cases/executorch/{name}")


def gives_its_output(model, name):
    result = npu_encode.run(model, case(f"{name}_input.npy")).outputs[0].values
    return result.tobytes() == np.load(case(f"{name}_expected.npy")).tobytes()


@pytest.mark.parametrize("name", CASES)
def test_a_program_shrinks_and_gives_its_output_before_and_after(name, tmp_path):
    result = npu_encode.compile(case(name), tmp_path / name)
    assert sum(path.stat().st_size for path in result.files) < sum(case(p.name).stat().st_size for p in result.files)
    assert gives_its_output(case(name), CASES[name]) and gives_its_output(tmp_path / name, CASES[name])
    assert npu_encode.verify(case(name), tmp_path / name).equal
    assert (tmp_path / name).read_bytes()[4:8] == case(name).read_bytes()[4:8]


def test_new_external_data_gets_its_key_in_both_files(tmp_path):
    result = npu_encode.compile(case("external.pte"), tmp_path / "a.pte", encoder="search")
    weights = open_model(result.data).calls[0].constants.content
    key = hashlib.sha256(b"weights\0" + weights).hexdigest().encode()
    program, data = (path.read_bytes() for path in result.files)
    assert key in program and key in data and data.endswith(weights) and weights not in program
    assert struct.unpack_from("<QQ", data, 32) == (len(data) - len(weights), len(weights))


def test_external_data_must_lie_beside_the_program_and_is_never_overwritten(tmp_path):
    model = shutil.copy(case("external.pte"), tmp_path)
    with pytest.raises(npu_encode.InputError, match=r"no \.ptd file beside it"):
        npu_encode.inspect(model)
    shutil.copy(case("weights.ptd"), tmp_path)
    with pytest.raises(npu_encode.InputError, match="would destroy the input"):
        npu_encode.compile(model, tmp_path / "smaller.pte")


def test_external_data_that_was_never_fetched_is_called_an_lfs_pointer(tmp_path):
    model = shutil.copy(case("external.pte"), tmp_path)
    (tmp_path / "other.ptd").write_text(files.LFS_POINTER)
    with pytest.raises(npu_encode.InputError, match=r"other\.ptd: this is a Git LFS pointer"):
        npu_encode.inspect(model)
    shutil.copy(case("weights.ptd"), tmp_path)
    assert npu_encode.inspect(model).npu_operators  # the other one does not matter


def test_a_bundle_without_tests_keeps_its_program_aligned():
    given = shared("cases/reports/bundled.bpte")
    data = npu_encode.compile(given).data
    assert len(data) < given.stat().st_size and (data.index(b"ET12") - 4) % 32 == 0


@pytest.mark.parametrize("kind", ["tflite", "raw"])
def test_a_tosa_graph_compiles(kind):
    result = npu_encode.compile(case("conv.tosa"), accelerator_config="ethos-u55-128", format=kind)
    assert result.after.file_bytes < result.before.file_bytes and gives_its_output(result.data, "conv")
    assert gives_its_output(case("conv.tosa"), "conv")


def test_the_interpreter_follows_the_program():
    interpreter = npu_encode.Interpreter(case("two_delegates.pte"))
    [given], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(given["index"], np.load(case("two_delegates_input.npy")))
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(result["index"]), np.load(case("two_delegates_expected.npy")))


def test_another_cpu_operator_is_refused_by_name_and_a_delegate_runs_alone():
    model = case("two_delegates.pte").read_bytes().replace(b"aten::neg", b"aten::sin")
    with pytest.raises(npu_encode.InputError, match=r"aten::sin on the CPU.*--delegate N"):
        npu_encode.run(model)
    assert npu_encode.run(model, delegate=1).outputs[0].values.size == 10


def test_a_delegates_own_input_still_goes_straight_to_it():
    assert gives_its_output(case("float_io.pte"), "conv")


def test_ties_round_to_even():
    assert quantise(np.float32([0.25, 0.75, -0.25, 99]), 0.5, 1, -128, 127).tolist() == [1, 3, 1, 127]
