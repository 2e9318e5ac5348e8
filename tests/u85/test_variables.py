"""Resource variables, which Vela keeps in the arena on Ethos-U85, and leaves to the CPU on the other NPUs."""

import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.source.builds import build_with_vela
from npu_encode.source.edits import Edits, Remedy
from npu_encode.source.lowerings.cpu import VARIABLES_ON_THE_CPU
from npu_encode.source.lowerings.lowering import Risk
from npu_encode.vela.options import VelaOptions
from tests.support.faults import error_of
from tests.support.oracles import largest_error, seeded_runs, simulated, tflite_micro
from tests.support.tangles import Tangle
from tests.support.vela import build

NPU = "ethos-u85-256"


def streaming():
    net = Tangle(2).with_variables()
    return net.serialise(net.conv(net.layer("variable", net.conv(net.input(1, 4, 6, 8), 16)), 16))


@pytest.mark.parametrize("sram_budget", [None, "min"])
@pytest.mark.parametrize("is_compiled", [False, True], ids=["source", "compiled"])
def test_a_variable_on_the_npu_lasts_from_one_inference_to_the_next(is_compiled, sram_budget):
    source = streaming()
    given = build(source, NPU) if is_compiled else source
    result = npu_encode.compile(given, accelerator_config=NPU, sram_budget=sram_budget)
    assert [operator.kind for operator in result.cpu_operators] == ["CALL_ONCE"]
    runs = seeded_runs(source, 2)
    assert largest_error(simulated(result.data, runs), tflite_micro(source, runs)) == 0


def test_a_variable_that_nothing_initialises_is_a_hazard():
    model = EditableModel(open_model(build(streaming(), NPU)))
    model.main.layers = [layer for layer in model.main.layers if layer.kind != "CALL_ONCE"]
    with pytest.raises(npu_encode.CheckError, match="nothing wrote"):
        npu_encode.run(model.serialise())


def test_the_cpu_can_keep_the_variables():
    source = streaming()
    remedy = Remedy(VARIABLES_ON_THE_CPU, Site(0, 0), "the first layer", "")
    result = build_with_vela(Excerpt(open_model(source)), VelaOptions(NPU), Edits(Risk.CERTAIN, (remedy,))).container
    assert {"READ_VARIABLE", "ASSIGN_VARIABLE"} <= {kind for kind, _ in result.cpu_operators}
    assert error_of(source, result.data) == 0
