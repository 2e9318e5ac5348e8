"""Signals, closed streams, pipes and memory limits, each in a real process."""

import io
import os
import resource
import signal
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import npu_encode
from tests.support.paths import MODELS, ROOT

COMPILED = MODELS / "striped_vela.tflite"
NPU_ENCODE, TVMC = ["-m", "npu_encode"], ["-m", "npu_encode.tvmc", "compile", "--target=ethos-u,c"]


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, check=False, timeout=120, **options)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    builder, path = npu_encode.Builder("ethos-u55-128"), tmp_path_factory.mktemp("model") / "small.tflite"
    builder.identity(builder.parameter("x", (16,)), builder.parameter("y", (16,)))
    npu_encode.build(builder.module(), path)
    return path


IN_A_PASS = """
import signal, npu_encode.passes.encode as module
module.encode_programs = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
"""
IN_A_CALLBACK_THAT_SWALLOWS_IT = """
import ctypes, signal, npu_encode.report.describing as module
def describe(*_):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
    while True: pass
module.describe = describe
"""


@pytest.mark.parametrize("plant", [IN_A_PASS, IN_A_CALLBACK_THAT_SWALLOWS_IT], ids=["pass", "callback"])
def test_a_signal_in_a_callback_gives_one_line(plant, small, tmp_path):
    result = python("-c", f"{plant}from npu_encode.cli.main import run; run()", "compile", small, "-o", tmp_path / "m")
    assert (result.returncode, result.stderr) == (130, b"npu-encode: interrupted\n") and not list(tmp_path.iterdir())


def test_ctrl_c_in_a_pass_stays_a_keyboard_interrupt_in_python(small, monkeypatch):
    monkeypatch.setattr(
        "npu_encode.passes.encode.encode_programs", lambda *_, **__: signal.default_int_handler(2, None)
    )
    with pytest.raises(KeyboardInterrupt):
        npu_encode.passes.EncodeConstants()(npu_encode.load(small))


@pytest.mark.parametrize("closed", [(1, 2), (2, 3), (0, 3)])
def test_the_file_is_written_with_closed_streams(closed, small, tmp_path):
    result = python(*NPU_ENCODE, "run", small, "-o", tmp_path / "y.npy", preexec_fn=lambda: os.closerange(*closed))
    assert (result.returncode, result.stderr) == (0, b"") and np.load(tmp_path / "y.npy").size == 16


def test_a_model_sent_to_a_closed_stream_is_an_error(small):
    result = python(*NPU_ENCODE, "run", small, "-o", "/dev/stdout", preexec_fn=lambda: os.close(1))
    assert result.returncode == 2 and b"cannot write /dev/stdout: Bad file descriptor" in result.stderr


def test_a_reader_that_has_left_does_not_hide_a_failure(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    assert python(*NPU_ENCODE, "inspect", tmp_path / "absent", "--json", stdout=writing, stderr=writing).returncode == 2
    os.close(writing)


def test_a_pipe_gets_the_model_and_nothing_else(small):
    result = python(*NPU_ENCODE, "compile", small, "-o", "/dev/stdout")
    assert result.stdout == npu_encode.compile(small).data and b"proved" in result.stderr


def test_a_redirected_stream_is_added_to_and_not_replaced(small, tmp_path):
    (path := tmp_path / "both").write_bytes(b"earlier")
    with path.open("ab") as file:
        assert python(*TVMC, small, "-O3", "-o", "/dev/fd/1", stdout=file, stderr=file).returncode == 0
    content = path.read_bytes().removeprefix(b"earlier")
    assert len(content) == path.stat().st_size - 7 and len(content) % tarfile.RECORDSIZE == 0
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        assert "metadata.json" in archive.getnames()


def test_a_c_pair_cannot_go_into_one_pipe(small, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(npu_encode.InputError, match="two files"):
        npu_encode.compile(small, tmp_path / "pipe", format="c")


def limited_to(mebibytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20, mebibytes << 20))


@pytest.mark.parametrize("mebibytes", [40, 100, 250, 520])
def test_too_little_memory_gives_one_line(mebibytes, tmp_path):
    result = python(*NPU_ENCODE, "compile", COMPILED, "-o", tmp_path / "m", preexec_fn=limited_to(mebibytes))
    assert result.returncode == 2 and result.stderr.count(b"\n") == 1 and b"memory" in result.stderr


def test_a_limit_that_is_wide_enough_changes_nothing(small):
    result = python(*NPU_ENCODE, "inspect", small, "--accelerator-config=ethos-u55-64", preexec_fn=limited_to(1 << 16))
    assert result.returncode == 1 and result.stderr.count(b"\n") == 1 and b"will reject it" in result.stderr
