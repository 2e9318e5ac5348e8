"""Whole feature maps from Vela's streams, against LiteRT's reference kernels."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.operations import Rounding
from npu_encode.sim import kernels, simulator
from tests.support.graphs import EXACT_LAYERS, RandomNetwork, chain, side_by_side
from tests.support.oracles import installed_litert, largest_error, old_litert, seeded_runs, simulated
from tests.support.vela import build


@pytest.mark.parametrize("dtype", EXACT_LAYERS)
@pytest.mark.parametrize("group", range(6))
def test_every_operator_equals_the_reference(dtype, group):
    """Each layer gets an input of its own, so that no error can hide behind another layer."""
    source = side_by_side(group, dtype, EXACT_LAYERS[dtype][group::6] * 2)
    runs = seeded_runs(source)
    expected = old_litert(source, runs)
    assert largest_error(simulated(source, runs), expected) == 0
    compiled = npu_encode.compile(source, accelerator_config=list(ACCELERATORS)[(group + len(dtype)) % 6])
    assert {operator.kind for operator in compiled.cpu_operators} <= {"REVERSE_V2", "BATCH_MATMUL"}
    assert largest_error(simulated(compiled.data, runs), expected) == 0


@settings(max_examples=8)
@given(
    data=st.data(),
    seed=st.integers(0, 2**16),
    dtype=st.sampled_from(["int8", "int8", "uint8", "int16"]),
    accelerator=st.sampled_from(list(ACCELERATORS)),
    memory=st.sampled_from([{}, {"optimise": "Size"}])
    | st.fixed_dictionaries({"arena_cache_size": st.integers(1024, 30000)}),
)
def test_random_graphs_equal_the_reference(data, seed, dtype, accelerator, memory):
    layers = data.draw(
        st.lists(st.sampled_from(["conv", "depthwise"]) | st.sampled_from(EXACT_LAYERS[dtype]), min_size=2, max_size=5)
    )
    source = chain(seed, dtype, ["conv", *layers])
    runs = seeded_runs(source, 2, seed)
    compiled = npu_encode.compile(source, accelerator_config=accelerator, **memory)
    assert largest_error(simulated(compiled.data, runs), old_litert(source, runs)) == 0


@pytest.mark.parametrize(
    "flags", [(), ("--debug-force-legacy-core",), ("--cop-format=COP2", "--separate-io-regions")], ids=str
)
def test_both_of_velas_cores_and_separate_regions(flags):
    source = chain(5, "int8", ["conv", "softmax", "on_the_cpu", "depthwise", "add", "max_pool", "hard_swish"])
    runs = seeded_runs(source)
    expected = installed_litert(source, runs)
    assert len(np.unique(expected[0][-1])) > 3
    compiled = npu_encode.compile(source, accelerator_config="ethos-u65-512", vela_args=flags)
    assert largest_error(simulated(compiled.data, runs), expected) == 0


def test_sum_is_off_by_one_because_vela_picks_another_rounding(monkeypatch):
    source = chain(0, "int8", ["sum"])
    runs, compiled = seeded_runs(source), build(source)
    assert largest_error(simulated(compiled, runs), installed_litert(source, runs)) == 1
    monkeypatch.setattr(
        simulator, "compute", lambda kernel, *rest: kernels.compute(replace(kernel, rounding=Rounding.TFL), *rest)
    )
    assert largest_error(simulated(compiled, runs), installed_litert(source, runs)) == 0


def test_verify_finds_that_vela_clamps_a_uint8_transpose_as_signed():
    net = RandomNetwork(0, "uint8")
    x = net.input(1, 11, 7, 3)
    source = net.serialise(net.apply("TRANSPOSE", [x, net.integers([0, 3, 1, 2])], net.like(x, (1, 3, 11, 7))))
    compiled = build(source)
    last = open_model(compiled).calls[0].stream.steps[-1]
    assert (last.ofm.dtype, last.activation.low) == ("int8", 0)
    assert not npu_encode.verify(source, compiled).equal
