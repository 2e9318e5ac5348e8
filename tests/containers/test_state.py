"""State under TFLite Micro's planner. Its wheel cannot run the NPU's operator, but it obeys an arena plan."""

import io
import zipfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.codegen.micro_resolver import resolver_needs
from npu_encode.containers.detect import open_model
from npu_encode.containers.state import State, state_of
from npu_encode.containers.tflite.builder import builtin_options, pack_model
from npu_encode.containers.tflite.model import FIXED_PLAN, PLAN
from npu_encode.containers.tflite.safe_state import with_safe_state
from npu_encode.containers.tflite.schema import indices, schema, tensor_bytes
from npu_encode.npu.memory import aligned
from npu_encode.npu.operations import Role
from npu_encode.proof import files
from npu_encode.sim.device import HazardError
from tests.support.oracles import largest_error, seeded_runs, simulated, tflite_micro
from tests.support.paths import shared
from tests.support.tangles import Tangle, joined
from tests.support.vela import build

U55, U85, OLD_CORE = "ethos-u55-128", "ethos-u85-256", "--debug-force-legacy-core"


def svdf(net, x, units):
    features = net.graph.constant(net.random.integers(-127, 128, (units, x.shape[1])).astype(np.int8), 0.004)
    time = net.graph.constant(net.random.integers(-127, 128, (units, 4)).astype(np.int16), 0.01)
    bias = net.graph.constant(np.zeros(units, np.int32), 0.0002 * 0.01)
    state = net.graph.tensor((1, 4 * units), "int16", 0.0002)
    net.graph.tensors[state].isVariable = True
    options = builtin_options("SVDFOptions", rank=1)
    return net.apply("SVDF", [x, features, time, bias, state], net.tensor((1, units), 0.11), options)


def mean(net, x, _units):
    options = builtin_options("ReducerOptions", keepDims=True)
    halves = net.reshape(x, 1, 2, x.shape[1] // 2)
    return net.apply("MEAN", [halves, net.integers([1])], net.like(x, (1, 1, x.shape[1] // 2)), options)


def relu(net, x, _units):
    return net.apply("RELU", [x], net.like(x))


def with_metadata(data, name, content):
    model = open_model(data)
    entry = schema.MetadataT()
    entry.name, entry.buffer = name, len(model.model.buffers)
    model.model.metadata = [*(model.model.metadata or ()), entry]
    return pack_model(model.model, [*map(model.buffer_content, range(entry.buffer)), content])


def planned(data, plans_outputs=True):
    """Gives each tensor a place of its own, the variables first."""
    model = open_model(data)
    tensors = [tensor for graph in model.model.subgraphs for tensor in graph.tensors]
    left_out = [] if plans_outputs else indices(model.model.subgraphs[0].outputs)
    offsets, end = [-1] * len(tensors), 0
    for index in sorted(range(len(tensors)), key=lambda index: not tensors[index].isVariable):
        if not model.buffer_content(tensors[index].buffer) and index not in left_out:
            offsets[index], end = end, end + aligned(tensor_bytes(tensors[index]))
    return with_metadata(data, PLAN, np.array([0, len(model.model.subgraphs), len(offsets), *offsets], "<i4").tobytes())


def on_the_cpu(last, units=4, first_units=16):
    net = Tangle(1)
    return net.serialise(last(net, svdf(net, net.input(1, 24), first_units), units))


def in_a_branch():
    """The state belongs to a subgraph, and the kernel with scratch to its caller."""
    main, branch = Tangle(1), Tangle(1)
    x, y = main.input(1, 24), svdf(branch, branch.input(1, 24), 16)
    options = builtin_options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    result = main.apply("IF", [main.graph.constant(np.array([True])), x], main.like(y), options)
    return joined(main.serialise(svdf(main, result, 4)), branch.serialise(y))


@pytest.mark.parametrize(
    ("source", "plans_outputs"),
    [(on_the_cpu(svdf), True), (on_the_cpu(mean), True), (on_the_cpu(relu), False), (in_a_branch(), True)],
    ids=["SVDF", "MEAN", "unplanned tensor", "subgraph"],
)
def test_the_real_planner_spoils_state_until_it_is_held(source, plans_outputs):
    exposed, runs = planned(source, plans_outputs), seeded_runs(source, 4)
    expected, safe = tflite_micro(source, runs), with_safe_state(open_model(exposed))
    assert largest_error(tflite_micro(exposed, runs), expected) > 0
    with pytest.raises(HazardError, match="the state of the inference before is lost"):
        simulated(exposed, runs)
    assert largest_error(tflite_micro(safe.data, runs), expected) == 0
    assert largest_error(simulated(safe.data, runs), simulated(source, runs)) == 0


@settings(max_examples=25)
@given(st.sampled_from([svdf, mean, relu]), st.integers(1, 80), st.integers(1, 20), st.booleans())
def test_what_the_simulator_accepts_is_right_under_the_real_planner(last, units, pairs, plans_outputs):
    source = on_the_cpu(last, units, 2 * pairs)
    given, runs = open_model(planned(source, plans_outputs)), seeded_runs(source, 3)
    safe, expected = with_safe_state(given), tflite_micro(source, runs)
    assert with_safe_state(safe) is safe
    assert largest_error(tflite_micro(safe.data, runs), expected) == 0
    if largest_error(tflite_micro(given.data, runs), expected):
        with pytest.raises(HazardError):
            simulated(given.data, runs)


def test_a_buffer_that_fits_no_gap_is_no_hazard():
    source = on_the_cpu(svdf, units=64, first_units=4)
    given, runs = planned(source), seeded_runs(source, 3)
    expected = tflite_micro(source, runs)
    assert largest_error(tflite_micro(given, runs), expected) == largest_error(simulated(given, runs), expected) == 0


def test_a_model_is_left_alone_if_nothing_asks_for_memory_or_its_plan_is_fixed():
    for data in (planned(on_the_cpu(relu)), with_metadata(planned(on_the_cpu(svdf)), FIXED_PLAN, b"1")):
        assert with_safe_state(model := open_model(data)) is model


def test_an_archive_behind_the_model_stays():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    safe = with_safe_state(open_model(planned(on_the_cpu(svdf)) + file.getvalue()))
    assert safe.holders and zipfile.ZipFile(io.BytesIO(safe.data)).read("labels.txt") == b"yes\nno\n"


@cache
def lstm_then(last):
    net = Tangle(2)
    return net.serialise(last(net, net.reshape(net.lstm(net.input(1, 2, 16), 32), 1, 64), 4))


@cache
def variable_then_svdf():
    net = Tangle(2).with_variables()
    x = net.conv(net.layer("variable", net.conv(net.input(1, 2, 2, 8), 16)), 4)
    return net.serialise(svdf(net, net.reshape(x, 1, 32), 4))


@pytest.mark.parametrize(
    ("source", "flags"),
    [(lstm_then(svdf), [U55]), (lstm_then(svdf), [U55, OLD_CORE]), (variable_then_svdf(), [U85])],
    ids=["LSTM", "old core", "resource variable"],
)
def test_velas_build_loses_its_state_and_ours_does_not(source, flags):
    velas, runs = build(source, *flags), seeded_runs(source, 3)
    assert state_of(open_model(velas)).is_exposed
    with pytest.raises(HazardError, match=r"operator \d \(SVDF\)"):
        simulated(velas, runs)
    ours = npu_encode.compile(velas, sram_budget="min").data
    assert largest_error(simulated(ours, runs), tflite_micro(source, runs)) == 0
    state = state_of(open_model(ours))
    assert state.is_held and not state.is_exposed and "AddReshape()" in resolver_needs(open_model(ours)).calls
    assert with_safe_state(model := open_model(ours)) is model


def test_a_source_model_is_protected():
    source = shared("cases/runtime/state_then_svdf.tflite").read_bytes()
    result, runs = npu_encode.compile(source, accelerator_config=U55), seeded_runs(source, 3)
    assert [operator.kind for operator in result.cpu_operators] == ["SVDF"]
    assert largest_error(simulated(result.data, runs), tflite_micro(source, runs)) == 0


def test_the_tensors_that_hold_state_keep_their_places():
    model = open_model(npu_encode.compile(shared("cases/runtime/state_then_svdf.tflite"), accelerator_config=U55).data)
    holders = [model.model.subgraphs[0].operators[site.operator] for site in model.holders]
    roles = {
        each.number: each.role for step in model.host_steps(model.calls[-1])[1] for each in step.reads + step.writes
    }
    assert {roles[tensor] for each in holders for tensor in (*each.inputs, *each.outputs)} == {Role.PINNED}


def test_the_proof_refuses_a_file_whose_state_became_exposed(monkeypatch):
    velas = open_model(build(lstm_then(svdf), U55))
    monkeypatch.setattr(type(velas), "surroundings", lambda _: None)
    with pytest.raises(npu_encode.CheckError, match="no longer safe"):
        files.prove(with_safe_state(velas), velas)


def test_state_outputs_that_nothing_reads_are_dropped_and_no_operator_is_added():
    source = lstm_then(relu)
    velas, runs = open_model(build(source, U55)), seeded_runs(source, 3)
    lean = with_safe_state(velas)
    [before], [after] = (each.model.subgraphs[0].operators for each in (velas, lean))
    assert len(before.outputs) > len(after.outputs) == 1 and len(lean.data) < len(velas.data)
    assert resolver_needs(lean).calls == ("AddEthosU()",)
    assert largest_error(simulated(lean.data, runs), tflite_micro(source, runs)) == 0


def test_users_are_told_where_state_lies_and_what_the_interpreter_needs():
    assert state_of(open_model(build(lstm_then(relu), U55))).notices == [
        "the arena holds state between inferences, in bytes 0 to 95; "
        "do not share it with another model, or use it for anything else"
    ]
    assert state_of(open_model(build(lstm_then(relu), U55, "--output-format=raw"))).arena_spans == ((0, 96),)
    on_u55, on_u85 = (state_of(open_model(build(variable_then_svdf(), npu))) for npu in (U55, U85))
    assert on_u55 == State(unplanned_bytes=32, resource_variables=1)
    assert "MicroResourceVariables with room for 1" in on_u55.notices[-1]
    assert on_u85.resource_variables == 0 and [end - start for start, end in on_u85.arena_spans] == [64]
