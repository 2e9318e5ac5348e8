"""Each known caller's command line, with `npu-vela` in place of `vela`, and what that caller then reads."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import npu_encode
from npu_encode import npu_vela
from npu_encode.api import in_place_of_vela
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import GraphBuilder
from npu_encode.npu.operations import Kernel, kind_name
from npu_encode.source.comparing import Comparison, Mismatch
from tests.support import faults
from tests.support.builds import in_ci_if
from tests.support.paths import MODELS
from tests.support.tangles import Tangle

SYSTEM, ARM = "Ethos_U55_High_End_Embedded", "--config Arm/vela.ini"
U55 = "--accelerator-config ethos-u55-128"
VENDOR_INI = """; A stand-in for a vendor's file
[System_Config.{system}]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_read_latency=32
Sram_write_latency=32
OffChipFlash_clock_scale=0.05
OffChipFlash_read_latency=64
OffChipFlash_write_latency=64

[Memory_Mode.{mode}]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""
CALLERS = {
    "evaluation kit": f"m.tflite --accelerator-config=ethos-u55-128 --optimise Performance {ARM} "
    f"--memory-mode=Shared_Sram --system-config={SYSTEM} --output-dir=D --arena-cache-size=2097152",
    "CMSIS": f"m.tflite {U55} {ARM} --system-config {SYSTEM} --memory-mode Shared_Sram --output-dir D",
    "OpenMV": f"--system-config RTSS_HP_SRAM_OSPI {U55} --memory-mode Shared_Sram --optimise Size --output-dir D "
    "--config tools/vela.ini m.tflite",
    "TFLite Micro": "--accelerator-config=ethos-u55-256 m.tflite --output-dir D",
    "Himax": "--accelerator-config ethos-u55-64 --config himax_vela.ini --system-config My_Sys_Cfg "
    "--memory-mode My_Mem_Mode_Parent --output-dir D m.tflite",
    "NXP": "--output-dir D m.tflite",
    "MLIA": f"--output-dir D --tensor-allocator HillClimb --cpu-tensor-alignment 16 {U55} "
    "--system-config internal-default --memory-mode internal-default --max-block-dependency 3 "
    "--optimise Performance --output-format tflite m.tflite --debug-force-regor --verbose-performance",
    "abbreviated, old core": "m.tflite --acc ethos-u65-256 --output-d D --debug-force-leg",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(MODELS / "keyword.tflite", "m.tflite")
    Path("tools").mkdir()
    Path("tools/vela.ini").write_text(VENDOR_INI.format(system="RTSS_HP_SRAM_OSPI", mode="Shared_Sram"))
    Path("himax_vela.ini").write_text(VENDOR_INI.format(system="My_Sys_Cfg", mode="My_Mem_Mode_Parent"))


def vela(line):
    words = re.sub(r"(?<=[ =])D\b", "V", line)
    command = [sys.executable, "-m", "ethosu.vela", *words.replace("tools/", "./tools/").split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def summary(folder):
    with next(Path(folder).glob("m_summary_*.csv")).open(newline="") as file:
        [row] = csv.DictReader(file)
    return row


@pytest.mark.parametrize(
    ("caller", "flags"),
    [in_ci_if("old core" in caller or caller == "CMSIS", caller, []) for caller in CALLERS]
    + [(caller, ["--no-placement"]) for caller in CALLERS if "old core" not in caller],
)
def test_a_caller_gets_velas_files_and_lines_with_a_smaller_model(caller, flags, capsys):
    assert npu_vela.main([*CALLERS[caller].split(), *flags]) == vela(CALLERS[caller]).returncode == 0
    out = capsys.readouterr().out
    assert sorted(path.name for path in Path("D").iterdir()) == sorted(path.name for path in Path("V").iterdir())
    ours, theirs = (open_model(Path(folder, "m_vela.tflite").read_bytes()) for folder in "DV")
    assert len(ours.data) < len(theirs.data) and npu_encode.verify("m.tflite", ours.data, runs=1).equal
    assert re.search(r"CPU operators\s*=\s*(\d+)", out)[1] == "0"
    row = summary("D")
    assert row.keys() == summary("V").keys() and row["network"] == "m" and int(row["batch_size"]) == 1
    assert float(row["sram_memory_used"]) * 1024 == pytest.approx(ours.sram_bytes, abs=16)
    assert re.search(rf"Total SRAM used +{float(row['sram_memory_used']):.2f} KiB", out)
    if "old core" not in caller:
        assert float(row["off_chip_flash_memory_used"]) * 1024 == ours.calls[0].constants.size_bytes
    assert ("Vela chose ethos-u55-256" in out) == (caller == "NXP")


@pytest.mark.parametrize("core", ["", pytest.param("--debug-force-legacy-core", marks=pytest.mark.exhaustive)])
def test_the_debug_files_offsets_are_those_of_our_commands(core):
    assert npu_vela.main(f"m.tflite {U55} --enable-debug-db {core}".split()) == 0
    root, model = (
        ElementTree.parse("output/m_debug.xml").getroot(),
        open_model(Path("output/m_vela.tflite").read_bytes()),
    )
    tables = {table.get("name"): list(csv.DictReader(table.text.strip().splitlines())) for table in root}
    kernels = {4 * word: step for word, step in model.calls[0].stream.numbered_steps() if isinstance(step, Kernel)}
    assert [int(row["offset"]) for row in tables["queue"]] == list(kernels) and "/tmp/npu" not in str(root.attrib)
    sources = {row["id"]: row["source_id"] for row in tables["optimised"]}
    positions = {row["id"]: int(row["ext_key"]) for row in tables["source"]}
    found = {
        (positions[sources[row["optimised_id"]]], kind_name(kernels[int(row["offset"])])) for row in tables["queue"]
    }
    assert sorted(each for each in found if each[0] < 6) == list(
        enumerate(["convolution", "depthwise"] * 2 + ["convolution", "pooling AVG"])
    )
    assert not core or model.data[int(tables["cmdstream"][0]["file_offset"]) :].startswith(b"COP1")


def float_model():
    graph = GraphBuilder()
    x, y = (graph.tensor((1, 4), "float32") for _ in range(2))
    graph.operator("RELU", [x], [y])
    return graph.serialise([x], [y])


@pytest.mark.parametrize("case", ["float", "bug"])
def test_what_we_cannot_improve_comes_out_as_vela_made_it(case, capsys, monkeypatch):
    line = "m.tflite --output-dir D --accelerator-config ethos-u55-128"
    if case == "float":
        Path("m.tflite").write_bytes(float_model())
    if case == "bug":
        monkeypatch.setattr(in_place_of_vela, "compile_model", lambda *_, **__: 1 / 0)
    assert npu_vela.main(line.split()) == vela(line).returncode == 0
    assert capsys.readouterr().out.count("npu-vela: the model is as Vela made it, since") == 1
    assert [path.read_bytes() for path in sorted(Path("D").iterdir())] == [
        p.read_bytes() for p in sorted(Path("V").iterdir())
    ]
    assert npu_vela.main([*line.split(), "--flash-budget", "100"]) == 1


def test_a_missed_budget_and_wrong_values_fail_and_write_nothing(monkeypatch, capsys):
    assert npu_vela.main(f"m.tflite {U55} --flash-budget 2K --no-placement".split()) == 1
    assert "nothing fits --flash-budget" in capsys.readouterr().err
    net = Tangle(7, "uint8")
    Path("m.tflite").write_bytes(net.serialise(net.conv(net.input(1, 8, 8, 8), 8)))
    monkeypatch.setattr(
        "npu_encode.source.reference.Reference.compare", lambda *_: Comparison([Mismatch(0, 0, "planted")])
    )
    assert npu_vela.main(f"m.tflite {U55}".split()) == 1
    assert "Vela miscompiles" in capsys.readouterr().err and not Path("output").exists()


@pytest.mark.parametrize(
    "trouble",
    [
        "--report m.tflite/page.html",
        "--timing-adapter NO_SUCH=1",
        "--config ./typo.ini --system-config B --memory-mode M",
    ],
)
def test_whatever_else_goes_wrong_the_model_is_one_that_passed_the_check(trouble, capsys):
    Path("m.tflite").write_bytes(source := faults.shared_weights((8, 3, 3, 8)))
    system = "[System_Config.B]\naxi0_port=Sram\naxi1_port=OffChipFlash\nSram_clock_scale=1.0\n"
    system += "OffChipFlash_clock_scale=0.125\nOffChipFlash_write_latancy=64\n"
    Path("typo.ini").write_text(
        system + "[Memory_Mode.M]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
    )
    assert npu_vela.main(f"m.tflite {U55} --no-placement {trouble}".split()) == 0
    assert "only its faults mended" in capsys.readouterr().out
    assert faults.error_of(source, Path("output/m_vela.tflite").read_bytes()) == 0


def test_a_build_that_cannot_be_checked_is_not_handed_over(monkeypatch, capsys):
    for name in ("compile_model", "baseline_of"):
        monkeypatch.setattr(in_place_of_vela, name, lambda *_, **__: 1 / 0)
    assert npu_vela.main(f"m.tflite {U55}".split()) == 1 and not Path("output").exists()
    assert "could not be checked" in capsys.readouterr().err


def test_a_failed_proof_is_called_our_bug_and_not_tried_again(monkeypatch, capsys):
    def failing(*_):
        raise npu_encode.CheckError("planted")

    monkeypatch.setattr("npu_encode.proof.files.prove", failing)
    assert npu_vela.main(f"m.tflite {U55} --no-placement".split()) == 1 and not Path("output").exists()
    assert "a bug in npu_encode" in capsys.readouterr().err


def test_exit_codes_and_questions_are_velas(capsys):
    Path("damaged.tflite").write_text("hello")
    assert [npu_vela.main([name]) for name in ("missing.tflite", "damaged.tflite")] == [1, 1]
    assert [line.startswith("npu-vela: error: ") for line in capsys.readouterr().err.splitlines()] == [True, True]
    for line in (["m.tflite", "--no-such-flag"], [], ["m.tflite", "--sram-budget", "lots"]):
        with pytest.raises(SystemExit, match="2"):
            npu_vela.main(line)
    assert npu_vela.main(["--version"]) == 0 and capsys.readouterr().out == vela("--version").stdout
    assert npu_vela.main(["--help"]) == 0 and re.search(
        "--optimise.*--flash-budget", capsys.readouterr().out, re.DOTALL
    )
