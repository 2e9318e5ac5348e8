"""Resource variables, which Vela keeps in the arena on Ethos-U85, and leaves to the CPU on the other NPUs."""

import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.graph.editing import EditableModel
from tests.support.faults import checked, error_of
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


def test_a_variable_that_vela_initialises_at_another_address_goes_to_the_cpu():
    net = Tangle(1).with_variables()
    x = net.input(1, 14, 10, 16)
    both = net.layer("variable", net.pool("MAX", x, (1, 1), (1, 3)))
    source = net.serialise(net.layer("cpu", net.strided_slice(both, [0, 11, 0, 4], [1, 3, 2, 2])), net.conv(x, 48))
    result = checked(
        source, NPU, ["--config=Arm/vela.ini", "--system-config=Ethos_U85_SYS_DRAM_Mid", "--memory-mode=Shared_Sram"]
    )
    assert "variables kept by the CPU" in result.notices[0]
    assert error_of(source, result.container.data) == 0
