"""`--calibration`, from the command line down to the bytes."""

import json

import numpy as np
import pytest

import npu_encode
from npu_encode import CheckError, InputError, npu_vela
from npu_encode.cli.main import main
from tests.support.oracles import installed_litert
from tests.support.trained import classifier, pictures

NPU = "ethos-u55-128"
QUICK = {"accelerator_config": NPU, "placement": False}
DATA, (TEST, LABELS) = pictures(120, 1)[0], pictures(300, 2)


@pytest.fixture(scope="module")
def lossless():
    return npu_encode.compile(classifier(), **QUICK)


@pytest.mark.parametrize("placement", ["--no-placement", pytest.param("", marks=pytest.mark.exhaustive)])
def test_it_lands_just_below_the_budget_and_keeps_the_accuracy(placement, lossless, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(classifier())
    np.save("data.npy", DATA)
    budget = int(0.65 * lossless.before.file_bytes)
    flags = f"--flash-budget {budget} --calibration data.npy --save-changed changed.tflite --report r.html --json"
    assert main(f"compile m.tflite -o out.tflite --accelerator-config {NPU} {flags} {placement}".split()) == 0
    summary = json.loads(capsys.readouterr().out)
    assert 0.98 * budget <= len((tmp_path / "out.tflite").read_bytes()) <= budget
    assert summary["values_changed"] and summary["before"]["file_bytes"] == lossless.before.file_bytes
    assert summary["after"]["sram_bytes"] <= summary["before"]["sram_bytes"]
    assert (
        sum(gain["file_bytes"] for gain in summary["gains"])
        == lossless.before.file_bytes - summary["after"]["file_bytes"]
    )
    loss = summary["loss"]
    assert (loss["fitting_inputs"], loss["held_out_inputs"]) == (96, 24)
    assert 0 < loss["divergence"] < 0.01 and loss["outputs"][0]["agreement"] > 0.9
    errors = [point["divergence"] for point in loss["curve"]]
    assert len(errors) >= 5 and errors[0] > loss["divergence"] > errors[-1] == 0
    page = (tmp_path / "r.html").read_text()
    assert "CHANGED VALUES" in page and "same values" not in page and "What each layer gave up" in page
    measured = npu_encode.verify("m.tflite", "out.tflite", data=TEST, labels=LABELS)
    assert not measured.equal and measured.accuracy[0] > 0.9 and measured.accuracy[1] >= measured.accuracy[0] - 0.015
    assert npu_encode.verify("changed.tflite", "out.tflite").equal
    [[scores]] = installed_litert((tmp_path / "changed.tflite").read_bytes(), [[TEST[:1]]])
    assert scores.argmax() == LABELS[0]


@pytest.mark.exhaustive
def test_a_float_input_takes_floats_and_the_result_is_the_same_each_time(lossless):
    options = {"flash_budget": int(0.7 * lossless.before.file_bytes), "calibration": DATA * 0.03, **QUICK}
    first, second = (npu_encode.compile(classifier(takes_floats=True), **options) for _ in range(2))
    assert first.data == second.data and first.loss.divergence < 0.01


def test_no_value_changes_unless_it_is_allowed_and_needed(lossless):
    with pytest.raises(CheckError, match="--calibration"):
        npu_encode.compile(classifier(), flash_budget=int(0.8 * len(lossless.data)), **QUICK)
    fitting = npu_encode.compile(classifier(), flash_budget=len(lossless.data), calibration=DATA, **QUICK)
    assert fitting.data == lossless.data and not fitting.loss and not fitting.to_dict()["values_changed"]
    assert npu_encode.verify(classifier(), fitting.data, data=TEST[:40]).equal


def test_a_budget_below_what_is_no_weight_fails():
    with pytest.raises(CheckError, match="even with the coarsest weights"):
        npu_encode.compile(classifier(), flash_budget=2000, calibration=DATA, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": DATA}, "add --flash-budget"),
        ({"save_changed": "x.tflite"}, "add --calibration"),
        ({"calibration": DATA[:8], "flash_budget": 1}, "only 8 different"),
        ({"calibration": DATA[[0] * 50], "flash_budget": 1}, "only 1 different input.s. among 50"),
        ({"calibration": DATA[:, :6], "flash_budget": 1}, r"\[1, 12, 12, 3\].*\[120, 6, 12, 3\]"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        npu_encode.compile(classifier(), **options)


def test_a_compiled_model_is_refused(lossless):
    with pytest.raises(InputError, match="needs a source"):
        npu_encode.compile(lossless.data, flash_budget=1, calibration=DATA)


def test_in_place_of_vela_it_says_that_values_changed(lossless, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(classifier())
    np.save("noise.npy", np.random.default_rng(0).integers(-128, 128, (40, 12, 12, 3), np.int8))
    line = f"m.tflite --accelerator-config {NPU} --no-placement --flash-budget {int(0.8 * len(lossless.data))}".split()
    for data in ("absent.npy", "noise.npy"):
        with pytest.raises(SystemExit):
            npu_vela.main([*line, "--calibration", data])
    assert "looks like noise" in capsys.readouterr().err and not (tmp_path / "output").exists()
    assert npu_vela.main([*line, "--calibration", "noise.npy", "--trust-calibration"]) == 0
    printed = capsys.readouterr().out
    assert "CHANGED VALUES" in printed and "only 40 different" in printed
