"""TOSA graphs, against the standard's reference model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.source.tosa.editing import TosaGraph
from npu_encode.source.tosa.source import TosaSource
from tests.support.campaign import judge_tosa
from tests.support.faults import U55, checked, error_of
from tests.support.oracles import largest_error, seeded_runs
from tests.support.tosa_graphs import TosaNetwork, random_tosa, tosa_reference


def shared_weights():
    net = TosaNetwork(0)
    weights = net.random.integers(-90, 90, (8, 3, 3, 8))
    net.zero_point = lambda: 0
    return net.serialise(net.convolve(net.convolve(net.input(1, 6, 6, 8), weights, 0.002), weights, 0.002))


@settings(max_examples=15)
@given(st.integers(0, 2**16))
def test_a_graph_and_its_pieces_are_written_so_that_the_reference_reads_them(seed):
    source = random_tosa(seed)
    model, runs = open_model(source), seeded_runs(source, 1)
    assert largest_error(tosa_reference(TosaGraph(model).serialise(), runs), tosa_reference(source, runs)) == 0
    pieces = [group[0] for group in TosaSource(model).pieces()]
    excerpt = TosaGraph(model).excerpt(pieces).data if pieces else source
    assert len(tosa_reference(excerpt, seeded_runs(excerpt, 1))[0]) == max(sum(len(each.outputs) for each in pieces), 1)


@pytest.mark.parametrize("check", [True, False])
def test_shared_weights_keep_their_own_biases(check):
    result = checked(source := shared_weights(), check=check)
    assert error_of(source, result.container.data, oracle=tosa_reference) == 0
    assert error_of(source, result.plain.data, oracle=tosa_reference) > 0
    assert npu_encode.verify(source, result.container.data).equal
    assert not npu_encode.verify(source, result.plain.data).equal


def test_a_fault_without_a_way_around_is_refused(monkeypatch):
    monkeypatch.setattr("npu_encode.source.tosa.source.LOWERINGS", ())
    monkeypatch.setattr(TosaSource, "lowerings", ())
    with pytest.raises(npu_encode.CheckError, match=r"Vela miscompiles \w+ .* values differ.*no way around"):
        checked(shared_weights(), extra=["--output-format=raw"])


def test_without_the_reference_only_no_check_compiles_it(monkeypatch):
    source = shared_weights()
    monkeypatch.setattr("npu_encode.sim.tosa_runner.find_spec", lambda _: None)
    with pytest.raises(npu_encode.InputError, match=r"pip install tosa-tools, or compile it with --no-check"):
        npu_encode.compile(source, accelerator_config=U55)
    assert checked(source, check=False).container.calls


@given(st.data())
@settings(max_examples=60)
def test_a_damaged_graph_opens_or_gets_one_line(data):
    damaged = np.frombuffer(shared_weights(), np.uint8).copy()
    damaged[data.draw(st.lists(st.integers(8, len(damaged) - 1), max_size=6))] = data.draw(st.integers(0, 255))
    try:
        TosaSource(open_model(damaged.tobytes())).pieces()
    except npu_encode.InputError as error:
        assert "\n" not in str(error)


@settings(max_examples=2)
@given(st.integers(0, 2**16))
def test_a_random_graph_gives_the_references_values_or_a_refusal(seed):
    outcome = judge_tosa(seed)
    assert not outcome.verdict.isupper(), outcome.reason
