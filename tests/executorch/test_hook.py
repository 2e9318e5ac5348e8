"""What ExecuTorch's call of Vela gets from `use_in_executorch`, and what a delegate's scratch can shrink to."""

import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import npu_encode
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.proof.files import prove
from tests.support import files
from tests.support.paths import MODELS, shared
from tests.support.vela import build

LINE = (
    "--accelerator-config=ethos-u55-128 --config=Arm/vela.ini --output-format=raw "
    "--system-config=Ethos_U55_High_End_Embedded --memory-mode=Shared_Sram --verbose-operators "
    "--verbose-cycle-estimate --enable-debug-db --output-dir=D out.tosa"
).split()


@pytest.fixture
def backend(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, name := "executorch.backends.arm.arm_vela", module := ModuleType(name))
    monkeypatch.chdir(tmp_path)
    Path("out.tosa").write_bytes(shared("cases/executorch/conv.tosa").read_bytes())
    return module


def test_each_delegate_is_compiled_for_the_board_and_gets_its_own_summary(backend):
    npu_encode.use_in_executorch("--json=summary.json", board="alif-he")
    for name in ("summary.json", "summary_1.json"):
        backend.vela.main(LINE)
        summary = json.loads(Path(name).read_text())
        assert summary["after"]["file_bytes"] < summary["before"]["file_bytes"]
    assert summary["memory_system"] == npu_encode.inspect("D/out_vela.npz", board="alif-he").memory_system
    assert summary["memory_system"] != npu_encode.inspect("D/out_vela.npz").memory_system
    [output] = npu_encode.run("D/out_vela.npz", shared("cases/executorch/conv_input.npy")).outputs
    assert output.values.tobytes() == np.load(shared("cases/executorch/conv_expected.npy")).tobytes()
    assert Path("D/out_debug.xml").exists()


def test_what_goes_wrong_stops_the_export(backend):
    npu_encode.use_in_executorch(board="himax-we2")
    with pytest.raises(npu_encode.InputError, match="for ethos-u55-128, but the board has an ethos-u55-64"):
        backend.vela.main(LINE)
    npu_encode.use_in_executorch("--sram-budget", "64", "--no-check")
    with pytest.raises(npu_encode.CheckError, match="exit code 1"):
        backend.vela.main(LINE)
    assert not Path("D").exists()


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--require-npu"], {}, "--require-npu cannot be kept"),
        ([], {"integer_ports": True}, "QuantizeInputs"),
        ([], {"budget": 1}, "no keyword 'budget'"),
        (["--board=unknown"], {}, "no known board"),
    ],
)
def test_what_cannot_be_kept_is_refused_before_the_export(backend, flags, options, message):
    with pytest.raises(npu_encode.InputError, match=message):
        npu_encode.use_in_executorch(*flags, **options)


def raw(name="keyword"):
    return build((MODELS / f"{name}.tflite").read_bytes(), "ethos-u55-128", "--output-format=raw")


@pytest.mark.parametrize("packed", [lambda data: data, lambda data: files.pte(data, True)], ids=["npz", "pte"])
def test_ports_move_so_that_a_budget_gets_what_a_tflite_gets(packed):
    options = {"memory_mode": "Shared_Sram", "sram_budget": "min"}
    whole = npu_encode.compile(build((MODELS / "keyword.tflite").read_bytes(), "ethos-u55-128"), **options)
    result = npu_encode.compile(given := packed(raw()), **options)
    assert result.after.sram_bytes <= whole.after.sram_bytes < result.before.sram_bytes / 2
    assert npu_encode.verify(given, result.data).equal


def test_the_proof_follows_the_ports():
    for model in map(open_model, (raw(), files.pte(raw(), False))):
        [call] = model.calls
        for number in (0, 1):
            content = CallContent(call.payload.commands, call.constants.content, {}, {number: 4096})
            with pytest.raises(npu_encode.CheckError, match="ends up different"):
                prove(model, open_model(model.rewritten({call: content})))


@pytest.mark.parametrize("in_segment", [False, True])
def test_a_scratch_that_is_stored_as_zeros_shrinks_to_what_the_stream_needs(in_segment):
    needed = npu_encode.compile(files.pte(raw(), in_segment)).after.sram_bytes
    result = npu_encode.compile(given := files.pte(raw(), in_segment, scratch=bytes(40_000)))
    [delegate] = open_model(result.data).file.delegates
    assert delegate.blocks["scratch_data"] == bytes(needed) and "scratch_size" not in delegate.blocks
    assert npu_encode.compile(given, placement=False).after.sram_bytes == open_model(raw()).sram_bytes
    assert len(result.data) < len(given) - 30_000 and npu_encode.verify(given, result.data).equal


def test_a_stored_scratch_that_holds_something_stays():
    scratch = bytes(39_999) + b"\1"
    assert scratch in npu_encode.compile(files.pte(raw(), False, scratch=scratch)).data
