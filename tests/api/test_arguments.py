"""What people pass to the Python API, rightly or not."""

import numpy as np
import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.sim.input_values import fitted
from tests.support.paths import MODELS, shared

KEYWORD, COMPILED = MODELS / "keyword.tflite", MODELS / "striped_vela.tflite"
U55 = {"accelerator_config": "ethos-u55-128"}


def test_floats_are_quantised_with_the_inputs_own_scale():
    [info] = open_model(KEYWORD.read_bytes()).inputs
    values = fitted(np.resize([0, 3.4 * info.scale, -3.6 * info.scale, np.inf, -1e30], (49, 10, 1)), info)
    assert values.ravel()[:5].tolist() == [info.zero_point, info.zero_point + 3, info.zero_point - 4, 127, -128]


@pytest.mark.parametrize("suffix", [".npy", ".bin"])
def test_inputs_by_name_and_a_lone_output_by_suffix(suffix, tmp_path):
    features, path = np.ones((1, 49, 10, 1), np.int8), tmp_path / f"out{suffix}"
    npu_encode.run(KEYWORD, {"features": features}, path)
    saved = np.load(path) if suffix == ".npy" else np.fromfile(path, np.int8)
    assert saved.ravel().tolist() == npu_encode.run(KEYWORD, [features]).outputs[0].values.ravel().tolist()


def test_velas_flags_as_one_string_and_a_size_as_a_whole_float():
    result = npu_encode.compile(KEYWORD, vela_args="--cop-format COP2", sram_budget=0.5 * 2**20, placement=False, **U55)
    assert open_model(result.data).calls[0].payload.format == "COP2"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: npu_encode.compile(KEYWORD, optimise="size"), "choose Size or Performance"),
        (lambda: npu_encode.compile([KEYWORD, COMPILED]), "one path or its bytes"),
        (lambda: npu_encode.verify(COMPILED, npu_encode.inspect(COMPILED)), "not Inspection"),
        (lambda: npu_encode.run(KEYWORD, {"image": np.zeros(1)}), r"named \['features'\]"),
        (
            lambda: npu_encode.compile(
                shared("models/source/mnist_lstm_int8.tflite"),
                vela_args=["--separate-io-regions", "--cop-format=COP2"],
            ),
            "compile without that flag",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_its_remedy(mistake, message):
    with pytest.raises(npu_encode.InputError, match=message):
        mistake()


def test_a_budget_says_what_it_leaves_out_when_all_memory_is_fast():
    [notice] = npu_encode.compile(KEYWORD, memory_mode="Sram_Only", sram_budget="64K", placement=False, **U55).notices[
        :1
    ]
    assert "counts the arena" in notice
