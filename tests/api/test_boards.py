"""`--board`, memories that are not known, and the arena that TFLite Micro needs."""

import csv
import hashlib
import json
import shlex

import pytest

import npu_encode
from npu_encode.cli import npu_vela
from npu_encode.cli.main import main
from npu_encode.vela.boards import PRESETS, BoardFlags, flags_for
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from tests.support.graphs import chain
from tests.support.paths import MODELS, shared

KEYWORD = MODELS / "keyword.tflite"
VENDORS = {
    "himax-we2": ("ethos-u55-64", "himax", "My_Sys_Cfg", "My_Mem_Mode_Parent"),
    "alif-hp": ("ethos-u55-256", "alif", "RTSS_HP_SRAM_MRAM", "Shared_Sram"),
    "alif-he": ("ethos-u55-128", "alif", "RTSS_HE_SRAM_MRAM", "Shared_Sram"),
    "alif-u85": ("ethos-u85-256", "alif", "Ethos_U85_SRAM_MRAM", "Shared_Sram"),
    "nuvoton-m55m1": ("ethos-u55-256", "nuvoton", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "renesas-ra8p1": ("ethos-u55-256", "renesas", "RA8P1", "Sram_Only"),
    "synaptics-sr100": (
        "ethos-u55-128",
        "synaptics",
        "sr100_npu_400MHz_tensor_vmem_weights_flash100MHz",
        "memory_sr100",
    ),
    "nxp-imx93": ("ethos-u65-256", None, "Ethos_U65_High_End", "Dedicated_Sram"),
    "corstone-300": ("ethos-u55-128", None, "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "corstone-320": ("ethos-u85-256", None, "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram"),
}


def vendors_flags(board):
    accelerator, file, *sections = VENDORS[board]
    return BoardFlags(accelerator, [str(shared(f"boards/{file}.ini")) if file else "Arm/vela.ini"], *sections)


@pytest.mark.parametrize("board", PRESETS)
def test_a_preset_gives_the_bytes_of_its_vendors_flags(board):
    ours, theirs = (
        npu_encode.compile(KEYWORD, board=board),
        npu_encode.compile(KEYWORD, **vendors_flags(board)._asdict()),
    )
    assert (ours.data, ours.after.cycles, ours.before.cycles) == (
        theirs.data,
        theirs.after.cycles,
        theirs.before.cycles,
    )


def test_an_explicit_flag_wins():
    himax = npu_encode.memory_system(board="Himax_WE2")
    assert flags_for("himax-we2", BoardFlags("ethos-u55-32")).accelerator_config == "ethos-u55-32"
    assert npu_encode.memory_system(board="himax-we2", memory_mode="Sram_Only").ports == (himax.ports[0],) * 2
    for board in ("himax-we2", "nuvoton-m55m1"):
        stock = {"system_config": "Ethos_U55_High_End_Embedded", "memory_mode": "Shared_Sram"}
        assert npu_encode.memory_system(board=board, **stock) == npu_encode.memory_system("ethos-u55-64", **stock)


@pytest.mark.parametrize("command", ["compile -o out.tflite", "explore", "inspect", "run", "kit write -o kit"])
def test_a_wrong_name_lists_the_right_ones(command, capsys):
    assert main([*command.split(), str(KEYWORD), "--board", "himax"]) == 2
    assert ", ".join(PRESETS) in capsys.readouterr().err


def test_a_file_for_another_npu_is_found_out():
    striped = MODELS / "striped_vela.tflite"
    for check in (npu_encode.inspect, npu_encode.run, lambda model, **board: npu_encode.verify(model, model, **board)):
        with pytest.raises(npu_encode.CheckError, match="compiled for ethos-u55-128"):
            check(striped, board="himax-we2")
    assert npu_encode.inspect(striped, board="alif-he", layers=True).clock_hertz == 160e6


@pytest.mark.parametrize(
    "model, board", [("kws_int8", "renesas-ra8p1"), ("resnet8_int8", "renesas-ra8p1"), ("kws_int8", "synaptics-sr100")]
)
def test_with_unknown_memories_the_result_is_no_slower_on_any_board(model, board, tmp_path, capsys):
    vela = run_vela(shared(f"models/source/{model}.tflite").read_bytes(), VelaOptions(*vendors_flags(board))).model
    (tmp_path / "vela.tflite").write_bytes(vela)
    assert main(["compile", str(tmp_path / "vela.tflite"), "-o", str(ours := tmp_path / "ours.tflite")]) == 0
    assert "--board" in capsys.readouterr().out and ours.stat().st_size < len(vela)
    for other in (name for name, flags in VENDORS.items() if flags[0] == VENDORS[board][0]):
        assert npu_encode.inspect(ours, board=other).cycles <= 1.001 * npu_encode.inspect(vela, board=other).cycles


def test_the_runtime_arena_is_enough_and_at_most_a_kilobyte_more():
    with shared("cases/runtime/arenas/least.csv").open() as table:
        for row in csv.DictReader(table):
            found = npu_encode.inspect(shared(f"cases/runtime/arenas/{row['file']}"))
            assert found.runtime_arena_is_exact
            assert 0 <= found.runtime_arena_bytes - int(row["least_arena_bytes"]) <= 1024


def test_a_kernel_whose_needs_are_unknown_makes_it_a_lower_bound(tmp_path, capsys):
    (source := tmp_path / "net.tflite").write_bytes(chain(1, "int8", ["conv", "mean"]))
    flags = ["--board", "corstone-300", "--ignore-ops", "MEAN", "--no-placement"]
    assert main(["compile", str(source), "-o", str(tmp_path / "net.c"), *flags]) == 0
    needed = npu_encode.inspect(tmp_path / "net.c").runtime_arena_bytes
    assert f"an arena of at least {needed:,} bytes" in capsys.readouterr().out
    assert f"#define DEFAULT_RUNTIME_ARENA_BYTES {needed}\n" in (tmp_path / "net.h").read_text()


def test_npu_vela_takes_a_board_and_writes_our_json(tmp_path, capsys):
    arguments = [
        str(KEYWORD),
        "--board",
        "himax-we2",
        "--output-dir",
        str(tmp_path),
        "--json",
        str(tmp_path / "a.json"),
    ]
    assert npu_vela.main(arguments) == 0
    data, summary = (tmp_path / "keyword_vela.tflite").read_bytes(), json.loads((tmp_path / "a.json").read_text())
    assert data == npu_encode.compile(KEYWORD, board="himax-we2").data
    record = summary["provenance"]
    assert record["command"] == shlex.join(["npu-vela", *arguments]) and "ethos-u-vela" in record["versions"]
    assert record["input_sha256"] == {str(KEYWORD): hashlib.sha256(KEYWORD.read_bytes()).hexdigest()}
    assert record["output_sha256"][str(tmp_path / "keyword_vela.tflite")] == hashlib.sha256(data).hexdigest()
    assert (summary["after"]["file_bytes"], summary["cycles_label"]) == (len(data), "modelled")
    sizes, estimates = capsys.readouterr().out.split("Vela's for its own build")
    assert f"{summary['after']['sram_bytes'] / 1024:.2f} KiB" in sizes and "Average SRAM bandwidth" in estimates


def test_run_saves_the_input_that_it_made_up(tmp_path):
    first = npu_encode.run(MODELS / "striped_vela.tflite", seed=5, save_input=tmp_path / "input.npy")
    again = npu_encode.run(MODELS / "striped_vela.tflite", tmp_path / "input.npy")
    other = npu_encode.run(MODELS / "striped_vela.tflite")
    assert first.to_dict()["outputs"] == again.to_dict()["outputs"] != other.to_dict()["outputs"]
