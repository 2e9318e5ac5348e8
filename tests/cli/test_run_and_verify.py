import json
import subprocess
import sys

import numpy as np
import pytest

from npu_encode.api.memories import memory_system_for
from npu_encode.cli.main import main
from npu_encode.containers.container import CallContent
from npu_encode.cycles.model import estimate
from tests.support.oracles import installed_litert, seeded_runs
from tests.support.paths import MODELS, ROOT
from tests.support.programs import edited, removed
from tests.support.vela import example

SOURCE = MODELS / "keyword.tflite"
[[FEATURES]] = seeded_runs(SOURCE.read_bytes(), 1)


def write(path, edit=lambda commands: commands):
    model = example("keyword")
    [call] = model.calls
    path.write_bytes(model.rewritten({call: CallContent(edit(call.payload.commands), call.constants.content)}))
    return str(path)


@pytest.mark.parametrize(
    "save",
    [np.save, lambda path, array: array.tofile(path), lambda path, array: np.save(path, np.asfortranarray(array[0]))],
)
def test_run_prints_top_classes_and_saves_the_outputs(save, tmp_path, capfd):
    save(tmp_path / "x.npy", FEATURES)
    assert main(["run", write(tmp_path / "m"), "--input", str(tmp_path / "x.npy"), "-o", str(tmp_path / "out")]) == 0
    [[expected]] = installed_litert(SOURCE.read_bytes(), [[FEATURES]])
    np.testing.assert_array_equal(np.load(tmp_path / "out")["output_0"], expected)
    lines = capfd.readouterr().out.splitlines()
    assert "top class" in lines[1] and int(lines[2].split()[0]) == expected.argmax()


def test_random_inputs_follow_the_seed(capfd):
    results = []
    for seed in ("1", "1", "2"):
        assert main(["run", str(MODELS / "mixed.tflite"), "--seed", seed, "--json"]) == 0
        results.append(json.loads(capfd.readouterr().out)["outputs"])
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("save", "count", "message"),
    [
        (lambda path: path.write_bytes(bytes(489)), 1, "takes int8 [1, 49, 10, 1], which is 490 raw bytes, not 489"),
        (lambda path: np.save(path, FEATURES.astype(np.uint8)), 1, "the type given is uint8"),
        (lambda path: np.save(path, FEATURES.T), 1, "the shape given is [1, 10, 49, 1]"),
        (lambda path: np.save(path, np.full(FEATURES.shape, np.nan)), 1, "holds NaN"),
        (lambda path: np.save(path, np.array([{}])), 1, "no plain .npy array"),
        (lambda path: np.save(path, FEATURES), 2, "has 1 input(s), but 2 were given"),
        (lambda path: None, 1, "cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_gets_one_line(save, count, message, tmp_path, capfd):
    save(tmp_path / "x.npy")
    assert main(["run", str(SOURCE), *["--input", str(tmp_path / "x.npy")] * count]) == 2
    error = capfd.readouterr().err
    assert message in error and error.count("\n") == 1


def test_run_sums_modelled_counters_over_the_npu_operators(tmp_path, capfd):
    model = example("mixed")
    (tmp_path / "m").write_bytes(model.data)
    system = memory_system_for(model, timing_adapter={"axi1.rlatency": 200})
    first, second = (estimate(call.stream, system).counters for call in model.calls)
    assert main(["run", str(tmp_path / "m"), "--timing-adapter", "axi1.rlatency=200", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["cycles"], result["cycles_label"]) == (first.active_cycles + second.active_cycles, "modelled")
    assert result["counters"]["axi1_read_beats"] == first.axi1_read_beats + second.axi1_read_beats
    assert main(["run", str(tmp_path / "m")]) == 0
    cycles = capfd.readouterr().out.partition("NPU active cycles (modelled): ")[2].split()[0]
    assert int(cycles.replace(",", "")) < result["cycles"]


def test_a_source_model_has_no_cycles(capfd):
    assert main(["run", str(SOURCE), "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["backend"], result["cycles"], result["cycles_label"]) == ("reference", None, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backend emulator", "compile it first"),
        ("--backend board", "invalid choice"),
        ("--backend emulator --fvp x", "add --backend fvp"),
        ("--keep x", "are for firmware"),
        *((f"--backend fvp --time-limit {limit}", "give seconds above 0") for limit in ("0", "nan", "inf")),
    ],
)
def test_a_bad_choice_of_backend_gets_one_line(flags, message, capfd):
    assert main(["run", str(SOURCE), *flags.split()]) == 2
    error = capfd.readouterr().err
    assert message in error and error.count("\n") == 1


def test_a_run_on_the_simulator_loads_nothing_of_the_board():
    program = "import sys, npu_encode; npu_encode.run('models/striped_vela.tflite'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "npu_encode.sim.simulator" in loaded and not {"unicorn", "npu_encode.corstone"} & set(loaded)


def test_a_hazard_exits_with_1(tmp_path, capfd):
    assert main(["run", write(tmp_path / "m", lambda commands: removed(commands, "DMA_WAIT"))]) == 1
    assert "a DMA_WAIT is missing" in capfd.readouterr().err


def test_verify_says_equal_or_names_the_output_and_the_first_kernel(tmp_path, capfd):
    good = write(tmp_path / "good")
    bad = write(tmp_path / "bad", lambda commands: edited(commands, "ACTIVATION_MAX", lambda _: 25))
    assert main(["verify", str(SOURCE), good]) == 0
    assert "equal" in capfd.readouterr().out
    assert main(["verify", good, bad]) == 1
    text = capfd.readouterr().out
    assert "output 0" in text and "by up to" in text and "kernel 0 (convolution)" in text
    assert main(["verify", str(SOURCE), bad, "--json"]) == 1
    result = json.loads(capfd.readouterr().out)
    assert (
        not result["equal"]
        and result["differences"][0]["largest_error"] > 0
        and result["first_differing_kernel"] is None
    )


def test_verify_refuses_different_models(capfd):
    assert main(["verify", str(SOURCE), str(MODELS / "mixed.tflite")]) == 2
    assert "the inputs differ" in capfd.readouterr().err
