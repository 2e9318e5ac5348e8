"""The kit boots on the emulator, in firmware that it knows nothing of."""

import importlib.util
import json
import re
import shutil
import subprocess
from functools import cache

import pytest

import npu_encode
from npu_encode.board.probes import search_probes
from npu_encode.cli.main import main
from npu_encode.npu.accelerators import accelerator_named
from tests.corstone.rig import require_compiler
from tests.support.builds import in_ci_if
from tests.support.graphs import chain
from tests.support.kits import CPU, FIRMWARE, booted
from tests.support.paths import MODELS, require, shared

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
# Each board, its NPU, and timing adapters that the kit is not told of.
BOARDS = {
    "corstone-300": ("ethos-u55-128", {"axi0.rlatency": 20, "axi1.rlatency": 140, "axi1.bwcap": 22}),
    "nxp-imx93": ("ethos-u65-256", {"axi1.rlatency": 300, "axi1.bwcap": 700}),
    "corstone-320": ("ethos-u85-256", {"axi0.rlatency": 30, "axi1.rlatency": 120, "axi1.bwcap": 600}),
}


@pytest.fixture(autouse=True)
def tools():
    require_compiler()
    require(importlib.util.find_spec("unicorn"), "Unicorn is not installed")


@pytest.fixture(scope="module")
def kit_for(tmp_path_factory):
    @cache
    def written(board):
        folder = tmp_path_factory.mktemp("kit")
        assert main(["kit", "write", str(MODELS / "ds_cnn.tflite"), "-o", str(folder), "--board", board]) == 0
        return folder

    return written


def log_of(kit, board, *defines):
    accelerator, adapters = BOARDS[board]
    return booted(kit, accelerator, npu_encode.memory_system(board=board, timing_adapter=adapters), *defines)


def read(text, folder, capsys, *flags):
    (folder / "board.log").write_text(text)
    capsys.readouterr()
    code = main(["kit", "read", str(folder / "board.log"), "--json", *flags])
    return code, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("board", [in_ci_if(each == "corstone-300", each) for each in BOARDS])
def test_it_passes_and_its_fitted_memories_predict_another_model(board, kit_for, tmp_path, capsys):
    fitted, adapters = tmp_path / "board.ini", BOARDS[board][1]
    code, report = read(log_of(kit_for(board), board), tmp_path, capsys, "-o", str(fitted))
    assert (code, report["verdict"], report["search_is_safe"]) == (0, "PASS", True)
    [model] = report["models"]
    ours = npu_encode.compile(MODELS / "ds_cnn.tflite", board=board).data
    assert model["cycles"] == npu_encode.inspect(ours, board=board, timing_adapter=adapters).cycles
    assert model["measured_speed_up"] == model["cycles_before"] / model["cycles"] != model["modelled_speed_up"]
    other = npu_encode.compile(MODELS / "keyword.tflite", board=fitted)
    true = npu_encode.inspect(other.data, board=board, timing_adapter=adapters).cycles
    assert other.after.cycles == pytest.approx(true, rel=0.05)
    assert npu_encode.inspect(other.data, board=board).cycles != pytest.approx(true, rel=0.05)


def changed(kit, folder, pattern, replacement):
    shutil.copytree(kit, folder, dirs_exist_ok=True)
    text, count = re.subn(pattern, replacement, (kit / "npu_kit_cases.c").read_text(), count=1, flags=re.DOTALL)
    assert count
    (folder / "npu_kit_cases.c").write_text(text)
    return folder


def test_one_flipped_weight_bit_fails(kit_for, tmp_path, capsys):
    in_the_weights = r"(model_1\[\][^{]*\{\s*(?:\d+,\s*){15000})(\d+)"
    kit = changed(kit_for("corstone-300"), tmp_path, in_the_weights, lambda found: f"{found[1]}{int(found[2]) ^ 1}")
    code, report = read(log_of(kit, "corstone-300", "-DNPU_KIT_LAST=1"), tmp_path, capsys)
    assert (code, report["verdict"]) == (1, "FAIL") and "flash it again" in report["models"][0]["remark"]


def test_other_outputs_in_the_last_inference_fail(kit_for, tmp_path, capsys):
    last_checksum = r"(model_1, \d+, \w+, \{\w+, \w+, \w+, )(\w+)"
    kit = changed(kit_for("corstone-300"), tmp_path, last_checksum, r"\g<1>1 ^ \2")
    code, report = read(log_of(kit, "corstone-300", "-DNPU_KIT_LAST=1"), tmp_path, capsys)
    assert (code, report["verdict"]) == (1, "FAIL") and "other outputs" in report["models"][0]["remark"]


def test_it_holds_one_build_at_a_time(kit_for, tmp_path, capsys):
    kit = shutil.copytree(kit_for("corstone-300"), tmp_path / "kit")
    first, second = (log_of(kit, "corstone-300", f"-DNPU_KIT_ONLY={number}") for number in (0, 1))
    assert (kit / "kit.elf").stat().st_size < 60_000
    assert read(first, tmp_path, capsys)[1]["verdict"] == "NOT RUN"
    code, report = read(first + second, tmp_path, capsys)
    assert (code, report["search_is_safe"]) == (0, None) and report["models"][0]["measured_speed_up"] > 1


@pytest.mark.parametrize("other", [in_ci_if(True, "micro_speech"), in_ci_if(False, "mnist_lstm_int8")])
def test_state_resident_constants_and_odd_names(other, tmp_path, capsys):
    odd = tmp_path / 'a "*??(\\ é.tflite'
    odd.write_bytes(chain(3, "int16", ["conv", "add"]))
    models = [str(odd), str(shared(f"models/source/{other}.tflite"))]
    flags = ["--board", "corstone-300", "--resident", "--sram-budget", "64K"]
    assert main(["kit", "write", *models, "-o", str(tmp_path), *flags]) == 0
    assert "AddCallOnce" in (tmp_path / "npu_kit_cases.h").read_text()
    code, report = read(log_of(tmp_path, "corstone-300", "-DNPU_KIT_LAST=3"), tmp_path, capsys)
    assert (code, [each["name"] for each in report["models"]]) == (0, [odd.stem, other])


def test_it_is_plain_c99_and_the_other_adapter_compiles(kit_for, tmp_path):
    kit, with_variables = kit_for("corstone-300"), tmp_path / "kit"
    shutil.copytree(kit, with_variables)
    header = with_variables / "npu_kit_cases.h"
    header.write_text(header.read_text().replace("RESOURCE_VARIABLES 0", "RESOURCE_VARIABLES 1"))
    command = ["arm-none-eabi-gcc", *CPU, *STRICT, "-std=c99", "-c"]
    subprocess.run([*command, kit / "npu_kit.c", kit / "npu_kit_cases.c"], cwd=tmp_path, check=True)
    subprocess.run([*command, f"-I{FIRMWARE}", kit / "npu_kit_driver.c"], cwd=tmp_path, check=True)
    needed = subprocess.check_output(["arm-none-eabi-nm", "-u", "npu_kit.o"], cwd=tmp_path, text=True)
    assert needed and all("npu_kit_" in line for line in needed.splitlines())
    require(shutil.which("g++"), "g++ is not installed")
    for folder in (kit, with_variables):
        subprocess.run(
            ["g++", *STRICT, "-std=c++17", "-fsyntax-only", f"-I{FIRMWARE}", folder / "npu_kit_tflm.cc"], check=True
        )


@pytest.mark.parametrize("accelerator, mode", [("ethos-u55-32", "Sram_Only"), ("ethos-u65-512", "Dedicated_Sram")])
def test_each_form_without_a_precedent_has_a_probe(accelerator, mode):
    assert len(dict(search_probes(accelerator_named(accelerator), mode))) == 4
