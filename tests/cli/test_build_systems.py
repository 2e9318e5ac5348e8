"""What a firmware build does to the command: many models, other formats, checks, and things going wrong."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.detect import open_model
from tests.support import files
from tests.support.firmware import run_compiler
from tests.support.paths import MODELS, ROOT
from tests.support.vela import example

KEYWORD, COMPILED = str(MODELS / "keyword.tflite"), str(MODELS / "striped_vela.tflite")
U55 = ["--accelerator-config", "ethos-u55-128"]
QUICK = "--no-placement"  # these tests are about files and processes, and scheduling takes most of the time


def start(*arguments, **options):
    command = [sys.executable, "-m", "npu_encode", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_one_failure_among_several_models_loses_no_other(tmp_path, capfd):
    (broken := tmp_path / "broken.tflite").write_bytes(b"")
    (array := tmp_path / "vendor.tflite.cc").write_text(files.xxd((MODELS / "striped_vela.tflite").read_bytes()))
    twin = shutil.copy(MODELS / "mixed.tflite", tmp_path / "keyword.tflite")
    command = ["compile", KEYWORD, str(broken), str(array), str(twin), "-o", str(tmp_path / "out"), *U55, QUICK]
    assert main(command) == 2
    out, error = capfd.readouterr()
    assert out.count("failed") == error.count("\n") == 2 and "is taken by" in error
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["keyword.tflite", "vendor.tflite"]
    assert main([*command[:2], str(array), *command[5:], "--flash-budget", "20K", "--json"]) == 1
    assert ["error" in each for each in json.loads(capfd.readouterr().out)["models"]] == [False, True]


@pytest.mark.parametrize(
    ("name", "flags", "written"),
    [
        ("m.npz", [], ["m.npz"]),
        ("m.cc", [], ["m.cc", "m.h"]),
        ("m", ["--format", "c"], ["m.c", "m.h"]),
        ("m.tar", [], ["m.tar"]),
    ],
)
def test_output_formats(name, flags, written, tmp_path):
    assert main(["compile", KEYWORD, "-o", str(tmp_path / name), *U55, QUICK, *flags]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == written
    if name != "m.tar":
        assert npu_encode.verify(KEYWORD, tmp_path / written[0]).equal


def test_a_c_pair_replaces_its_own_other_half_but_not_a_users_file(tmp_path, capfd):
    command = ["compile", COMPILED, "-o", str(tmp_path / "net.h"), QUICK]
    assert main(command) == main(command) == 0
    (tmp_path / "net.c").write_text("int main(void) { return 0; }")
    assert main(command) == 2 and "did not generate" in capfd.readouterr().err
    assert (tmp_path / "net.c").read_text().startswith("int main")


def test_the_c_of_several_models_links_together_and_is_also_cpp(tmp_path):
    twins = [shutil.copy(COMPILED, tmp_path / name) for name in ("net-1.tflite", "net_1.tflite")]
    assert main(["compile", *map(str, twins), "-o", str(tmp_path / "c"), "--format", "c", QUICK]) == 0
    (tmp_path / "c/both.c").write_text(
        '#include "net-1.h"\n#include "net_1.h"\nconst void* both[] = {default_net_1_model, default_net_1_1_model};\n'
    )
    run_compiler("g++", "-r", "-nostdlib", *(tmp_path / "c").glob("*.c"), "-o", tmp_path / "both.o")


def test_several_models_do_not_make_a_folder_of_a_file_name(tmp_path, capfd):
    assert main(["compile", KEYWORD, COMPILED, "-o", str(tmp_path / "one.tflite")]) == 2
    assert "need a folder" in capfd.readouterr().err and not list(tmp_path.iterdir())


def test_a_failure_is_json_too(tmp_path, capfd):
    assert main(["compile", COMPILED, "-o", str(tmp_path / "m.tflite"), "--sram-budget", "1K", "--json"]) == 1
    assert "the smallest reached is 4" in json.loads(capfd.readouterr().out)["error"]


def test_a_format_that_the_model_cannot_take_is_refused(tmp_path, capfd):
    assert main(["compile", COMPILED, "-o", str(tmp_path / "m.pte")]) == 2
    assert "cannot become pte" in capfd.readouterr().err


def test_inspect_checks_the_hardware_and_lists_what_the_firmware_needs(tmp_path, capfd):
    (model := tmp_path / "mixed").write_bytes(example("mixed").data)
    assert main(["inspect", str(model), "--accelerator-config", "ethos-u55-256"]) == 1
    assert "for ethos-u55-128, so the driver of an ethos-u55-256" in capfd.readouterr().err
    assert main(["inspect", str(model), *U55]) == 0
    text = capfd.readouterr().out
    assert "MicroMutableOpResolver<2> with: AddEthosU() AddL2Normalization()" in text and "needs an arena of 5," in text


def test_the_input_is_never_overwritten(tmp_path, capfd):
    model = shutil.copy(KEYWORD, tmp_path / "model.tflite")
    (tmp_path / "link.tflite").symlink_to(model)
    for output in (model, tmp_path / "link.tflite", tmp_path):
        assert main(["compile", str(model), "-o", str(output)]) == 2
        assert "would destroy the input" in capfd.readouterr().err
    assert model.read_bytes() == (MODELS / "keyword.tflite").read_bytes()


def test_a_report_that_cannot_be_written_leaves_the_output_as_it_was(tmp_path, capfd):
    (output := tmp_path / "out.tflite").write_bytes(b"precious")
    assert main(["compile", COMPILED, QUICK, "-o", str(output), "--report", str(output / "report.html")]) == 2
    assert "cannot write" in capfd.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


def test_a_full_disk_leaves_nothing_half_written(tmp_path):
    npu_encode.compile(COMPILED, placement=False)  # so that Numba has no cache left to write
    (output := tmp_path / "out.tflite").write_bytes(b"precious")
    process = start(
        "compile",
        COMPILED,
        QUICK,
        "-o",
        output,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    error = process.communicate()[1]
    assert process.returncode == 2 and error.count("\n") == 1 and "cannot write" in error
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_file_and_no_process(sent, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = start(
        "compile",
        KEYWORD,
        "-o",
        tmp_path / "out",
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(tmp_path.glob("*/log")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(sent)
    assert process.communicate()[1] == "npu-encode: interrupted\n" and process.returncode == 130
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_two_runs_at_once_leave_one_whole_file(tmp_path):
    processes = [start("compile", model, "-o", tmp_path / "out", *U55, QUICK) for model in (KEYWORD, COMPILED)]
    assert [process.communicate()[1] for process in processes] == ["", ""]
    [output] = tmp_path.iterdir()
    assert open_model(output.read_bytes()).calls[0].stream.steps


def test_an_install_with_nowhere_to_cache_still_runs(tmp_path):
    # Root may write anywhere, so files stand where the folders for caches would go.
    shutil.copytree(ROOT / "npu_encode", tmp_path / "npu_encode", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(tmp_path.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-m", "npu_encode", "inspect", COMPILED, "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert not result.stderr and json.loads(result.stdout)["cycles"] == npu_encode.inspect(COMPILED).cycles
