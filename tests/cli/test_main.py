import json
import subprocess
import sys

import pytest

from models.layers import Network
from npu_encode.cli.main import main
from npu_encode.containers.tflite.builder import GraphBuilder
from tests.support.paths import MODELS

SOURCE, COMPILED = (MODELS / "keyword.tflite").read_bytes(), (MODELS / "striped_vela.tflite").read_bytes()


def float_model():
    graph = GraphBuilder()
    x, y = graph.tensor((1, 8), "float32"), graph.tensor((1, 8), "float32")
    graph.operator("RELU", [x], [y])
    return graph.serialise([x], [y])


def cpu_only_model():
    net = Network(0)
    return net.serialise(net.apply("L2_NORMALIZATION", [net.input(1, 8)], net.tensor((1, 8), 1 / 128, 0)))


def crashing_model():
    net = Network(0)
    return net.serialise(net.apply("CONV_2D", [net.input(1, 4, 4, 8)], net.tensor((1, 4, 4, 8), 1.0)))


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (lambda: b"", [], "is empty"),
        (lambda: SOURCE[:5000], [], "cut short"),
        (lambda: COMPILED[:-2000], [], "cut short"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", [], "git lfs pull"),
        (lambda: b"\x89PNG\r\n\x1a\n" * 9, [], "this is no"),
        (float_model, [], "float model"),
        (cpu_only_model, [], "no operator on the NPU (L2_NORMALIZATION"),
        (crashing_model, [], "Vela "),
        (lambda: SOURCE, ["--accelerator-config", "u55"], "choose one of ethos-u55-32"),
        (lambda: SOURCE, ["--memory-mode", "Shared"], "choose from: Sram_Only, Shared_Sram"),
        (lambda: SOURCE, ["--config", "absent.ini"], "cannot read --config absent.ini"),
        (lambda: SOURCE, ["--tensor-allocator", "Best"], "Vela failed"),
        (lambda: SOURCE, ["--output-dir", "out"], "Vela's --output-dir is -o here"),
        (lambda: SOURCE, ["--fast"], "unrecognized arguments: --fast"),
        (
            lambda: COMPILED,
            ["--accelerator-config", "ethos-u55-256"],
            "for ethos-u55-128, not for --accelerator-config ethos-u55-256",
        ),
        (lambda: COMPILED, ["--memory-mode", "Dedicated_Sram_384KB"], "not for --memory-mode"),
        (lambda: COMPILED, ["--cop-format", "COP2"], "compiled for COP1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line_and_leaves_the_output_alone(make, flags, message, tmp_path, capfd):
    model, output = tmp_path / "model.tflite", tmp_path / "out.tflite"
    model.write_bytes(make())
    output.write_bytes(b"precious")
    assert main(["compile", str(model), "-o", str(output), *flags]) == 2
    out, error = capfd.readouterr()
    assert not out and error.count("\n") == 1 and message in error
    assert output.read_bytes() == b"precious" and len(list(tmp_path.iterdir())) == 2


def test_compile_prints_a_summary_or_one_json_object(tmp_path, capfd):
    command = [
        "compile",
        str(MODELS / "mixed.tflite"),
        "-o",
        str(tmp_path / "new folder" / "-é.tflite"),
        "--cop-format",
        "COP2",
    ]
    assert main(command) == 0
    text = capfd.readouterr().out
    assert all(
        part in text
        for part in ("weights", "SRAM", "x L2_NORMALIZATION,", "Unsupported opType", "Vela chose ethos-u55-256")
    )
    assert main([*command, "--json"]) == 0
    written = (tmp_path / "new folder" / "-é.tflite").read_bytes()
    assert json.loads(capfd.readouterr().out)["after"]["file_bytes"] == len(written)
    assert b"COP2" in written


def test_flags_that_come_too_late_get_a_notice(tmp_path, capfd):
    assert (
        main(["compile", str(MODELS / "striped_vela.tflite"), "-o", str(tmp_path / "out"), "--optimise", "Size"]) == 0
    )
    assert "had no effect: --optimise" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--constants"], "by operations"), (["--commands"], "OP_STOP"), (["--tir"], '"ethosu_conv2d"')],
)
def test_inspect_views(flags, expected, capfd):
    assert main(["inspect", str(MODELS / "striped_vela.tflite"), *flags]) == 0
    assert expected in capfd.readouterr().out


def test_inspect_shows_that_stripes_read_weights_again(capfd):
    assert main(["inspect", str(MODELS / "striped_vela.tflite"), "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["accelerator"], result["file_bytes"]) == ("ethos-u55-128", len(COMPILED))
    constants = result["npu_operators"][0]["constants"]
    assert max(len(constant["readers"]) for constant in constants) > 4
    assert sum(constant["flash_read_bytes"] for constant in constants) == result["flash_read_bytes"] > len(COMPILED)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        *(
            [name, *[str(MODELS / "striped_vela.tflite")] * count]
            for name, count in (("inspect", 1), ("run", 1), ("verify", 2))
        ),
    ],
    ids=lambda words: words[0],
)
def test_tvm_is_imported_only_where_it_is_needed(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "npu_encode", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "npu_encode.cli.main" in imported and "tvm" not in imported
