"""Whole ExecuTorch programs on the simulator, against what PyTorch computed when they were exported."""

import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.containers.pte.method import method_named
from tests.support.paths import MODELS, shared

PROGRAMS, STREAMING = Path(__file__).with_name("programs"), MODELS / "streaming.pte"


def recorded(name, method="forward"):
    """Returns the inputs and PyTorch's outputs for each sample, by name."""
    with np.load(PROGRAMS / f"{name}.npz") as arrays:
        own = {key.split()[1]: arrays[key] for key in arrays if key.split()[0] == method}
    return [
        [{key: values[n] for key, values in own.items() if key.startswith(role)} for role in ("input", "output")]
        for n in range(len(own["input_0"]))
    ]


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, right in theirs.items():
        np.testing.assert_array_equal(ours[name], right, name, strict=True)


@pytest.mark.parametrize(
    ("name", "method"),
    [*(("cpu_operators", each) for each in ("moves", "arithmetic", "around")), ("u85", "integers"), ("u85", "volume")],
)
def test_a_method_computes_what_pytorch_does(name, method):
    run = npu_encode.Interpreter(PROGRAMS / f"{name}.pte").get_signature_runner(method)
    for inputs, outputs in recorded(name, method):
        assert_same(run(**inputs), outputs)


def test_xor_of_a_public_report():
    a, b, expected = (shared(f"cases/programs/xor_{each}.npy") for each in ("a", "b", "expected"))
    [output] = npu_encode.run(shared("cases/programs/xor.pte"), [a, b]).outputs
    np.testing.assert_array_equal(output.values, np.load(expected), strict=True)


def test_a_link_of_a_chain_is_no_dedicated_sram():
    """Links are numbered in the registers that otherwise name a region."""
    result = npu_encode.inspect(PROGRAMS / "u85.pte")
    assert not result.has_dedicated_sram and result.sram_bytes == sum(each.size_bytes for each in result.pools) > 0


@pytest.mark.parametrize("name", ["streaming", "started"])
def test_state_carries_over_until_it_is_reset_also_after_compile(name):
    model = STREAMING if name == "streaming" else PROGRAMS / "started.pte"
    for data in (model.read_bytes(), npu_encode.compile(model).data):
        interpreter = npu_encode.Interpreter(model_content=data)
        run = interpreter.get_signature_runner("forward")
        for _ in range(2):
            for inputs, outputs in recorded(name):
                assert_same(run(**inputs), outputs)
            interpreter.reset_all_variables()


def test_a_data_set_runs_with_and_without_state():
    inputs, outputs = (
        np.concatenate([next(iter(each.values())) for each in side])
        for side in zip(*recorded("streaming"), strict=True)
    )
    carried, afresh = (npu_encode.run(STREAMING, data=inputs, reset_state=each) for each in (False, True))
    assert (carried.outputs[0].values == outputs).all() and "carried over" in carried.notices[0]
    assert (afresh.outputs[0].values == outputs).all(axis=1).tolist() == [True] + [False] * 7


def test_a_mutable_buffer_of_a_public_report_carries_over():
    run = npu_encode.Interpreter(shared("cases/programs/recurrent.pte")).get_signature_runner()
    first, second = (run(input_0=np.ones((1, 8), np.float32))["output_0"] for _ in range(2))
    assert (first != second).any()


def test_methods_share_the_state_that_was_exported_as_shared():
    interpreter = npu_encode.Interpreter(STREAMING)
    assert list(interpreter.get_signature_list()) == ["forward", "load"]
    forward, load = map(interpreter.get_signature_runner, ("forward", "load"))
    (first, _), (second, expected) = recorded("streaming")[:2]
    forward(**first)
    state = load(input_0=np.zeros((1, 16), np.float32))["output_0"]
    assert state.any() and (forward(**second)["output_0"] != expected["output_0"]).any()
    load(input_0=state)
    assert_same(forward(**second), expected)


def test_verify_sees_a_difference_in_the_first_values_of_state():
    data = (PROGRAMS / "started.pte").read_bytes()
    other = data.replace(np.full(16, 0.5, np.float32).tobytes(), np.full(16, -0.5, np.float32).tobytes())
    assert npu_encode.verify(data, data).equal and npu_encode.verify(data, other).differences


def test_verify_sees_a_difference_that_only_the_state_has():
    data = STREAMING.read_bytes()
    method = method_named(open_model(data), "forward")
    [write] = (each for each in method.instructions if each.name == "aten::copy_")
    [scale] = (each.operands[1] for each in method.instructions if each.results == write.operands[1:2])
    at = method.plan["values"][scale]["value"].positions[0]
    other = data[:at] + struct.pack("<d", 2 * method.values[scale]) + data[at + 8 :]
    assert [each.name for each in npu_encode.verify(data, other, reset_state=True).differences] == ["state_0"]


def test_inspect_names_state_and_says_where_it_has_no_first_values():
    plain, started = npu_encode.inspect(STREAMING), npu_encode.inspect(PROGRAMS / "started.pte")
    assert [each.state_bytes for each in (*plain.methods, *started.methods)] == [64] * 3
    assert "no first values" in plain.notices[-1] and "no first values" not in " ".join(started.notices)
    assert not any(each.state_bytes for each in npu_encode.inspect(PROGRAMS / "cpu_operators.pte").methods)


def test_integer_ports_have_the_quantisation_that_the_export_records():
    for inputs, outputs in recorded("integer_ports"):
        [ours] = npu_encode.run(PROGRAMS / "integer_ports.pte", inputs).outputs
        assert ours.values.dtype == np.int8
        np.testing.assert_allclose((ours.values.astype(int) - ours.zero_point) * ours.scale, outputs["output_0"], 1e-5)


def test_an_index_outside_its_tensor_is_named():
    inputs = recorded("cpu_operators", "moves")[0][0] | {"input_1": np.array([0, 1, 99])}
    with pytest.raises(npu_encode.InputError, match=r"in aten::\w+, index 99 .*; give inputs that it can take"):
        npu_encode.run(PROGRAMS / "cpu_operators.pte", inputs, method="moves")


def test_inputs_that_fit_the_method_never_go_straight_to_its_delegate():
    data = (PROGRAMS / "cpu_operators.pte").read_bytes().replace(b"aten::where", b"aten::other")
    with pytest.raises(npu_encode.InputError, match="it has aten::other on the CPU"):
        npu_encode.run(data, recorded("cpu_operators", "around")[0][0], method="around")


@settings(max_examples=60)
@given(st.integers(8, 4000), st.integers(1, 255))
def test_a_damaged_program_runs_or_is_refused(position, change):
    data = bytearray(STREAMING.read_bytes())
    data[position % data.index(b"vela_bin_stream")] ^= change
    try:
        outputs = npu_encode.run(bytes(data)).outputs
    except npu_encode.NpuEncodeError as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(each.values, np.ndarray) for each in outputs)
