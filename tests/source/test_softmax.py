"""A softmax of two classes as a table, against LiteRT's reference kernels."""

import numpy as np
import pytest

import npu_encode
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.softmax import SOFTMAX
from npu_encode.vela.options import VelaOptions
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, simulated
from tests.support.rewriting import hard_runs


def rewritten(source, runs=None):
    """Returns the rewritten graph, or None if nothing changed. It must give what the source does."""
    model = EditableModel(TfliteModel(source))
    if not (layers := list(SOFTMAX.lowering.risks(model, VelaOptions()))):
        return None
    try:
        SOFTMAX.lowering.lower(layers, Work(VelaOptions()))
    except InputError:
        return None
    runs = runs or hard_runs(source)
    assert largest_error(old_litert(model.serialise(), runs), old_litert(source, runs)) == 0
    return model.main


def tabulated(scale, dtype, beta, zero_point):
    net, limits = RandomNetwork(0, dtype), np.iinfo(dtype)
    net.inputs.append(x := net.tensor((256, 256, 2), scale, zero_point))
    y = net.apply(
        "SOFTMAX", [x], net.tensor(x.shape, 1 / 256, limits.min), builtin_options("SoftmaxOptions", beta=beta)
    )
    pairs = np.stack(np.meshgrid(*[np.arange(limits.min, limits.max + 1)] * 2), axis=2).astype(dtype)
    return rewritten(net.serialise(y), [[pairs]])


@pytest.mark.parametrize(("dtype", "beta"), [("int8", 1.0), ("int8", 1.7), ("uint8", 0.5)])
def test_a_softmax_of_two_classes_is_a_table_for_every_pair(dtype, beta):
    graphs = [tabulated(scale, dtype, beta, 7 * n) for n, scale in enumerate(np.geomspace(0.002, 0.7, 12))]
    assert sum(map(bool, graphs)) >= 9  # at some scales the reference rounds in a way that no table of Vela's does
    assert not any(layer.kind == "SOFTMAX" for graph in graphs if graph for layer in graph.layers)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_the_table_is_exact_on_the_npu_too(dtype):
    net = RandomNetwork(3, dtype)
    source = net.serialise(net.unit_interval("SOFTMAX", net.input(1, 2000, 2)))
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128", check=False)
    assert "softmax as a table" in [gain.change for gain in result.gains]
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0


def test_a_softmax_of_three_is_left_alone():
    def is_rewritten(classes):
        net = RandomNetwork(3)
        source = net.serialise(net.unit_interval("SOFTMAX", net.input(1, classes)))
        return bool(rewritten(source))

    assert is_rewritten(2) and not is_rewritten(3)


def test_a_table_that_changes_values_is_caught_and_dropped(monkeypatch):
    monkeypatch.setattr("npu_encode.source.lowerings.offloads.softmax._table_scale", lambda _layer: 0.5)
    net = RandomNetwork(3)
    source = net.serialise(net.unit_interval("SOFTMAX", net.input(1, 2000, 2)))
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128")
    assert "softmax as a table" not in [gain.change for gain in result.gains]
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0
