"""Each run of Vela is a fork of one worker, and does what Vela's own command does."""

import subprocess
import sys
from pathlib import Path

import pytest

from npu_encode.vela.process import vela_exit_code
from tests.support.paths import MODELS

FLAGS = [["--verbose-operators"], ["--debug-force-legacy-core"], ["--no-such-flag"]]


@pytest.mark.parametrize("flags", FLAGS, ids=lambda flags: flags[0])
def test_it_prints_and_writes_what_the_command_does(flags, tmp_path):
    arguments = [str(MODELS / "mixed.tflite"), "--accelerator-config=ethos-u55-128", "--output-dir=.", *flags]
    ours, theirs, log, errors = (tmp_path / name for name in ("ours", "theirs", "log", "errors"))
    ours.mkdir()
    theirs.mkdir()
    command = [sys.executable, "-m", "ethosu.vela", *arguments]
    expected = subprocess.run(command, cwd=theirs, capture_output=True, check=False)
    code = vela_exit_code(arguments, ours, log, errors, meanwhile=lambda: None)
    assert (code, log.read_bytes(), errors.read_bytes()) == (expected.returncode, expected.stdout, expected.stderr)
    assert list(map(Path.read_bytes, ours.glob("*.tflite"))) == list(map(Path.read_bytes, theirs.glob("*.tflite")))
