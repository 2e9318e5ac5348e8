"""Constants that stay in the arena between inferences."""

from dataclasses import replace
from functools import cache

import pytest

import npu_encode
from npu_encode.compiler import outcomes
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite import residents
from npu_encode.containers.tflite.editor import Editor
from npu_encode.errors import InputError, ProofError
from tests.sim.test_control_flow import loop_model, stateful_model
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.paths import MODELS
from tests.support.vela import build

SLOW_FLASH = {"accelerator_config": "ethos-u55-128", "timing_adapter": {"axi1.bwcap": 8}}


@cache
def dense_layers():
    net = RandomNetwork(1)
    x = net.dense(net.on_the_cpu(net.dense(net.dense(net.input(1, 128), 128), 128)), 64)
    return net.serialise(x)


@pytest.mark.parametrize(("budget", "share"), [("24K", 0.65), ("64K", 0.2)])
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_later_inferences_are_faster_and_all_are_right(budget, share, accelerator):
    options = SLOW_FLASH | {"accelerator_config": accelerator, "memory_mode": "Shared_Sram", "config": "Arm/vela.ini"}
    options["system_config"] = "Ethos_U85_SYS_Flash_High" if "u85" in accelerator else "Ethos_U55_High_End_Embedded"
    result = npu_encode.compile(source := dense_layers(), sram_budget=budget, resident=True, **options)
    after, runs = result.after, seeded_runs(source, 3)
    assert after.cycles <= share * result.before.cycles and after.first_cycles > 0.9 * result.before.cycles
    assert after.flash_read_bytes + after.resident_bytes <= 1.01 * result.before.flash_read_bytes
    assert "AddCallOnce()" in after.resolver and any("do not share it" in each for each in result.notices)
    assert largest_error(simulated(result.data, runs), old_litert(source, runs)) == 0
    assert npu_encode.compile(result.data, sram_budget=budget, resident=True, **options).data == result.data


def test_a_compiled_file_and_one_with_variables_can_keep_constants():
    for source in (dense_layers(), stateful_model()):
        result = npu_encode.compile(
            vela := build(source, "ethos-u55-128"), sram_budget="64K", resident=True, **SLOW_FLASH
        )
        assert result.after.resident_bytes and npu_encode.verify(vela, result.data).equal


def a_tensor_in_their_place(model):
    editor, (start, _) = Editor(model), residents.residents_of(model).span
    editor._plan[0][model.model.subgraphs[0].inputs[0]] = start
    return editor.result()


def no_first_call(model):
    editor = Editor(model)
    editor.model.subgraphs[0].operators.pop(0)
    return editor.result()


def a_shorter_copy(model):
    call, copy = residents.residents_of(model)
    program = replace(call.stream.program(), operations=(replace(copy, length=copy.length - 16),))
    editor = Editor(model)
    editor.contents[model.model.subgraphs[-1].tensors[0].buffer] = call.payload.with_commands(
        residents.assemble(program).commands
    )
    return editor.result()


@pytest.mark.parametrize("fault", [a_tensor_in_their_place, no_first_call, a_shorter_copy])
def test_the_proof_finds_a_fault_in_what_is_written(fault, monkeypatch):
    real = outcomes.with_residents
    monkeypatch.setattr("npu_encode.compiler.flow.with_residents", lambda *given: fault(open_model(real(*given))).data)
    with pytest.raises(ProofError, match="the proof failed"):
        npu_encode.compile(dense_layers(), sram_budget="64K", resident=True, check=False, **SLOW_FLASH)


def test_they_are_held_where_a_later_kernel_could_get_their_bytes(monkeypatch):
    net = RandomNetwork(1)
    wide = net.conv(net.conv(net.input(1, 4, 4, 64), 64), 16, (1, 1))
    source = net.serialise(net.conv(wide, 8, (1, 1), stride=(4, 4), dilation=(2, 2)), net.on_the_cpu(wide))
    monkeypatch.setattr("npu_encode.containers.tflite.micro_planner.least_scratch_bytes", lambda *_: 16)
    result = npu_encode.compile(source, sram_budget="64K", resident=True, check=False, **SLOW_FLASH)
    assert result.after.resident_bytes and "AddReshape()" in result.after.resolver
    monkeypatch.setattr(residents, "with_safe_state", lambda model: model)
    with pytest.raises(ProofError, match="planner"):
        npu_encode.compile(source, sram_budget="64K", resident=True, check=False, **SLOW_FLASH)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (dense_layers, {"sram_budget": None}, "give --sram-budget a size"),
        (dense_layers, {"sram_budget": "min"}, "give --sram-budget a size"),
        (
            (MODELS / "keyword.tflite").read_bytes,
            {"format": "raw", "accelerator_config": "ethos-u55-128"},
            "raw file",
        ),
        (dense_layers, {"accelerator_config": "ethos-u65-256"}, "dedicated SRAM"),
        (lambda: build(loop_model(), "ethos-u55-128", "--debug-force-legacy-core"), {}, "control flow"),
    ],
)
def test_what_cannot_keep_constants_is_refused(make, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        npu_encode.compile(make(), tmp_path / "out", **{"sram_budget": "64K", "resident": True} | options)
    assert not list(tmp_path.iterdir())
