"""The FVP's runner, against scripts that stand in for the FVP."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.corstone.fvp import VARIABLE, find_fvp
from npu_encode.npu.accelerators import ACCELERATORS
from tests.corstone.rig import COMPILED
from tests.support.oracles import installed_litert, seeded_runs
from tests.support.paths import MODELS, ROOT

pytestmark = pytest.mark.usefixtures("emulator_tools")

U55, U65 = "FVP_Corstone_SSE-300_Ethos-U55", "FVP_Corstone_SSE-300_Ethos-U65"
SOURCE = (MODELS / "striped.tflite").read_bytes()
HANG = 'sleep 300 & echo $$ $! > "$here/starting"; mv "$here/starting" "$here/pids"; wait'


def stand_in(folder, body="", name=U55):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\nhere={shlex.quote(str(folder))}\n{body}\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


@pytest.fixture
def recorded(tmp_path):
    """The firmware and its output from a run on the emulator, for a stand-in to compare and to replay."""
    [[image]] = seeded_runs(SOURCE, 1)
    np.save(tmp_path / "image.npy", image)
    result = npu_encode.run(COMPILED, [image], backend="emulator", keep=tmp_path)

    def command(body, *more):
        model = [str(COMPILED), "--input", str(tmp_path / "image.npy")]
        return ["run", *model, "--backend", "fvp", "--fvp", stand_in(tmp_path, body), *more]

    return SimpleNamespace(image=image, cycles=result.cycles, command=command)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_all_end(pid_file):
    def has_ended(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        stat = Path(f"/proc/{pid}/stat")  # a container may have nobody to reap an orphan
        return stat.exists() and ") Z " in stat.read_text()

    script, child = map(int, pid_file.read_text().split())
    eventually(lambda: has_ended(script) and has_ended(child))


def test_the_fvp_gets_its_command_line_and_the_emulators_elf(recorded, tmp_path, capfd):
    body = r"""
        printf '%s\n' "$@" > "$here/arguments"; cmp firmware.elf "$here/boot_1.elf" || exit 9
        echo 'telnetterminal0: Listening for serial connection on port 5000'; echo 'Warning: a message' >&2
        cat "$here/boot_1.log"; printf '\004\nInfo: /OSCI/SystemC: Simulation stopped by user.\n'
    """
    assert main(recorded.command(body, "--time-limit", "30", "--json")) == 0
    result = json.loads(capfd.readouterr().out)
    [[expected]] = installed_litert(SOURCE, [[recorded.image]])
    assert result["outputs"][0]["values"] == expected.ravel().tolist()
    assert (result["backend"], result["cycles"], result["cycles_label"]) == ("fvp", recorded.cycles, "measured")
    assert " ".join((tmp_path / "arguments").read_text().splitlines()) == (
        "-C ethosu.num_macs=128 -C mps3_board.visualisation.disable-visualisation=1 "
        "-C mps3_board.telnetterminal0.start_telnet=0 -C mps3_board.telnetterminal1.start_telnet=0 "
        "-C mps3_board.telnetterminal2.start_telnet=0 -C mps3_board.telnetterminal5.start_telnet=0 "
        "-C mps3_board.uart0.out_file=- -C mps3_board.uart0.unbuffered_output=1 -C mps3_board.uart0.shutdown_on_eot=1 "
        "-C mps3_board.uart0.shutdown_tag=EXITTHESIM -a firmware.elf --timelimit 35"
    )


@pytest.mark.parametrize(
    "body",
    ["""awk '{ printf "%s\\r\\n", $0 }' "$here/boot_1.log" """, 'cat "$here/boot_1.log"; head -n 2 "$here/boot_1.log"'],
    ids=["carriage returns", "a second boot"],
)
def test_harmless_variations_of_the_output_are_accepted(body, recorded, capfd):
    assert main(recorded.command(body)) == 0
    assert f"NPU active cycles (measured): {recorded.cycles:,}" in capfd.readouterr().out


FAILURES = {
    "crashed (Segmentation fault": 'head -n 3 "$here/boot_1.log"; ulimit -c 0; kill -SEGV $$',
    "exit code 127, saying 'error while loading libx.so'": "echo 'error while loading libx.so\nbye' >&2; exit 127",
    "failed with exit code 1;": 'cat "$here/boot_1.log"; exit 1',
    "printed nothing": r"printf 'a banner \377\n'",
    "cut off, with 0 of 1": 'head -n 1 "$here/boot_1.log"',
    "cut off, with 1 of 1": 'head -c 1000 "$here/boot_1.log"',
    "damaged": 'sed 4d "$here/boot_1.log"',
    "checksum does not match": 'sed "s/run 0x/run 0x1/" "$here/boot_1.log"',
    "reported 0 run(s), not 1": "echo 'firmware: end 0x0'",
    "NPU fault: bus fault": "echo 'firmware: error NPU fault: bus fault, with STATUS 0x4'; exit 1",
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_crash_or_incomplete_output_is_one_line_and_no_result(message, recorded, tmp_path, capfd):
    assert main(recorded.command(FAILURES[message], "-o", str(tmp_path / "out.npz"))) == 1
    printed = capfd.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1
    assert not printed.out and not (tmp_path / "out.npz").exists()


def test_a_hang_is_stopped_with_its_children_and_its_output_is_kept(recorded, tmp_path, capfd):
    assert main(recorded.command(f"echo so far; {HANG}", "--time-limit", "1", "--keep", str(tmp_path / "kept"))) == 1
    assert "did not finish in 1 s and was stopped; raise --time-limit" in capfd.readouterr().err
    assert (tmp_path / "kept/boot_1.log").read_text() == "so far\n"
    assert_all_end(tmp_path / "pids")


def test_a_child_that_outlives_a_good_run_is_ended(recorded, tmp_path):
    assert main(recorded.command('sleep 300 & echo $$ $! > "$here/pids"; cat "$here/boot_1.log"')) == 0
    assert_all_end(tmp_path / "pids")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_command_leaves_no_process_and_no_file(number, tmp_path):
    (tmp_path / "tmp").mkdir()
    # As in a terminal: a shell starts its background jobs with SIGINT ignored.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    start += "from npu_encode.cli.main import run; run()"
    command = [sys.executable, "-c", start, "run", COMPILED, "--backend", "fvp", "--time-limit", "60"]
    environment = {**os.environ, VARIABLE: stand_in(tmp_path, HANG), "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        eventually((tmp_path / "pids").exists)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == ("npu-encode: interrupted\n", 130)
    assert_all_end(tmp_path / "pids")
    assert not list((tmp_path / "tmp").iterdir())


def test_the_flag_comes_before_the_variable_and_that_before_path(tmp_path, monkeypatch):
    u55, u65 = ACCELERATORS["ethos-u55-64"], ACCELERATORS["ethos-u65-512"]
    on_path = stand_in(tmp_path / "path", name=U55.replace("FVP", "VHT"))
    named = [stand_in(tmp_path / "a folder", name=name) for name in (U55, U65)]
    flagged = stand_in(tmp_path, name="wrapper")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv(VARIABLE, raising=False)
    assert find_fvp(u55) == on_path
    with pytest.raises(npu_encode.InputError, match=f"{U65} is not on PATH; get .* or use --backend emulator"):
        find_fvp(u65)
    monkeypatch.setenv(VARIABLE, "a folder")
    assert [find_fvp(u55), find_fvp(u65)] == named
    assert find_fvp(u55, "wrapper") == flagged
    with pytest.raises(npu_encode.InputError, match="--fvp is 'absent', which is neither a program nor a folder"):
        find_fvp(u55, "absent")


def test_a_file_that_cannot_start_is_bad_input(tmp_path, capfd):
    Path(stand_in(tmp_path)).write_bytes(b"\x7fELF for another computer")
    assert main(["run", str(COMPILED), "--backend", "fvp", "--fvp", str(tmp_path)]) == 2
    assert "cannot start" in capfd.readouterr().err


def test_without_the_compiler_it_says_how_to_get_it(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["run", str(COMPILED), "--backend", "fvp", "--fvp", stand_in(tmp_path)]) == 2
    assert "apt install gcc-arm-none-eabi" in capfd.readouterr().err
