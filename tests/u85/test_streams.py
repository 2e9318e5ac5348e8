"""Reading, writing and proving the streams of Ethos-U85. Each rule of the proof meets a planted fault."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tvm

import npu_encode
from npu_encode.compiler.lifting import lift
from npu_encode.containers.detect import open_model
from npu_encode.npu import operations as ops
from npu_encode.npu.stream import assemble, assemble_steps, read_stream
from npu_encode.npu.u85.commands import COMMANDS
from npu_encode.npu.waits import Wait
from npu_encode.proof.races import find_races
from npu_encode.tir.reader import to_programs
from tests.support.builds import in_ci_if
from tests.support.paths import shared, shared_files
from tests.support.programs import differences, dma, stream_of
from tests.support.u85_graphs import single
from tests.support.vela import build

NPU = "ethos-u85-256"


@cache
def model_of(layer, seed=3):
    return open_model(build(single(seed, "int8", layer), NPU))


def listed(call):
    return [(name, value) for _, name, value in COMMANDS.read(call.payload.commands)]


def read(call, commands):
    words = [word for each in commands for word in COMMANDS.words(*each)]
    return read_stream(np.array(words, "<u4").tobytes(), call.stream.accelerator, call.regions)


def is_proved(call, steps):
    stream = read_stream(assemble_steps(steps, call.stream.accelerator).commands, call.stream.accelerator, call.regions)
    try:
        return not any(marks.any() for marks in differences(call.stream, stream).values())
    except npu_encode.CheckError:
        return False


def assert_nothing_is_lost(model):
    module = lift(model)
    for call, program in zip(model.calls, to_programs(module), strict=True):
        assert assemble(program).commands == assemble(call.stream.program()).commands
        assert (
            read_stream(assemble(program).commands, model.accelerator, call.regions).operations
            == call.stream.operations
        )
    return module


@pytest.mark.parametrize(
    "layer", ["chain", "gather", "scatter", "matmul", "any_resize", "select", "wide_transpose", "tall_window"]
)
def test_lift_then_emit_loses_nothing(layer):
    module = assert_nothing_is_lost(model_of(layer))
    tvm.ir.assert_structural_equal(module, tvm.script.from_source(module.script(show_meta=True)))


@pytest.mark.parametrize(
    "name",
    shared_files("models/compiled_u85/*.tflite")
    + [in_ci_if(False, name) for name in shared_files("models/compiled/*u85*") + shared_files("fvp/u85/builds/*")],
)
def test_published_files_are_lifted_proved_and_no_larger(name):
    assert_nothing_is_lost(open_model(data := shared(name).read_bytes()))
    assert len(npu_encode.compile(data).data) <= len(data)


def test_a_branch_is_refused_by_name():
    [call] = model_of("chain").calls
    with pytest.raises(npu_encode.InputError, match="OP_BRANCH"):
        read(call, [("BRANCH", 8), *listed(call)])


def test_a_chain_must_be_whole():
    [call] = model_of("chain").calls
    commands = listed(call)
    last = max(n for n, (name, _) in enumerate(commands) if name == "ELEMENTWISE")
    with pytest.raises(npu_encode.InputError, match="middle of a chain"):
        read(call, [*commands[:last], ("KERNEL_WAIT", 0), *commands[last:]])


def test_the_members_of_a_chain_are_proved_one_by_one():
    [call] = model_of("chain").calls
    *earlier, kernel = call.stream.steps
    assert is_proved(call, [*earlier, kernel])
    first, second = kernel.chain
    for chain in (
        (replace(first, mode=ops.BinaryMode.ADD), second),
        (first, replace(second, ofm_scale=second.ofm_scale._replace(shift=30))),
    ):
        assert not is_proved(call, [*earlier, replace(kernel, chain=chain)])


def test_a_wait_inside_a_chain_covers_only_the_later_members():
    [call] = model_of("chain").calls
    late = [each._replace(late_by=2) if isinstance(each, Wait) else each for each in call.stream.steps]
    assert not list(find_races(call.stream))
    assert "comes too late" in next(find_races(replace(call.stream, steps=tuple(late)))).problem


def test_a_chain_must_have_its_registers_written_again():
    [call] = model_of("chain").calls
    held, lean = {}, []
    for name, value in listed(call):
        if not name.startswith(("IFM_HEIGHT", "IFM_WIDTH", "IFM_STRIDE")) or held.get(name) != value:
            lean.append((name, value))
        held[name] = value
    assert read(call, lean).steps == call.stream.steps
    with pytest.raises(npu_encode.CheckError, match="chain"):
        differences(call.stream, read(call, lean))


def test_a_table_must_be_loaded_and_waited_for():
    [call] = model_of("logistic").calls
    load, wait, kernel = call.stream.steps
    assert kernel.table and is_proved(call, [load, wait, kernel])
    for steps in ([load, kernel], [kernel], [load, wait, replace(kernel, table_slot=kernel.table_slot + 1)]):
        assert not is_proved(call, steps)


def test_an_indexed_copy_is_kept_exactly():
    [call] = model_of("gather_best").calls
    for change in ({}, {"most_index": 1}, {"source_row_bytes": 1}):
        steps = [replace(each, **change) if isinstance(each, ops.IndexedCopy) else each for each in call.stream.steps]
        assert is_proved(call, steps) == (not change)


@pytest.mark.parametrize(("between", "needs_wait"), [(0, True), (2, True), (3, False)])
def test_four_copies_can_be_in_flight(between, needs_wait):
    stream = stream_of([dma(0, 1024), *(dma(0, 2048 + 256 * n) for n in range(between)), dma(256, 1024)], NPU)
    hasty = replace(stream, steps=stream.operations, positions=tuple(range(len(stream.operations))))
    assert not list(find_races(stream))
    assert bool(list(find_races(hasty))) == needs_wait
