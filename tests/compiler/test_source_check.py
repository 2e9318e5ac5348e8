"""`compile` runs a source model against its result, and steers around Vela's faults."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from models.layers import VALID, Tensor
from npu_encode.compiler import vela_builds
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.vela.compiler import run_vela
from tests.support.campaign import judge
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.programs import edited
from tests.support.tangles import Tangle
from tests.support.vela import build

U55 = {"accelerator_config": "ethos-u55-128"}
OLD_CORE = ["--debug-force-legacy-core"]


def shared_weights(shape, **settings):
    net = Tangle(3)
    x, weights = net.input(1, 14, 13, 8), net.weights(net.random.integers(-60, 60, shape))
    layers = [net.convolve(x, weights, **settings) for _ in range(2)]
    net.graph.tensors[layers[1].number].quantization = net.graph.tensors[layers[0].number].quantization
    return net.serialise(*layers)


def stepped_slice(reader):
    net = Tangle(4)
    return net.serialise(reader(net, net.strided_slice(net.input(1, 15, 17, 8), [0, 1, 0, 0], [1, 2, 3, 1])))


def wide_exp():
    net = Tangle(5)
    x = net.apply("QUANTIZE", [net.input(1, 8, 8, 8)], net.tensor((1, 8, 8, 8), 0.3))
    net.graph.tensors[0].quantization.scale[0] = 0.3
    return net.serialise(net.apply("EXP", [x], net.tensor(x.shape, 0.1)))


def streaming():
    net = Tangle(6).with_variables()
    return net.serialise(net.conv(net.random_variable(net.input(1, 3, 4, 8)), 8, padding=VALID))


def wide_abs():
    net = Tangle(1, "int16")
    return net.serialise(net.random_abs(net.input(1, 64, 64, 16)))


KNOWN_FAULTS = {
    "abs": wide_abs(),
    "bias, dilation 3": shared_weights((8, 2, 3, 8), dilation=(3, 3)),
    "bias, dilation 4 by 2": shared_weights((5, 3, 3, 8), dilation=(4, 2)),
    "bias, dilated depthwise": shared_weights((1, 3, 2, 8), dilation=(3, 5), depthwise=True),
    "bias, groups": shared_weights((12, 3, 3, 4)),
    "slice into a convolution": stepped_slice(lambda net, x: net.conv(x, 8)),
    "slice into a subtraction": stepped_slice(lambda net, x: net.add(net.values(x.shape, x.scale), x, "SUB")),
    "exp": wide_exp(),
    "initialisation": streaming(),
}


def error_of(source, compiled):
    runs = seeded_runs(source)
    return largest_error(simulated(compiled, runs), old_litert(source, runs))


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_a_known_fault_is_avoided_even_without_the_check(name):
    source = KNOWN_FAULTS[name]
    assert error_of(source, build(source)) > 0
    assert error_of(source, npu_encode.compile(source, check=False, **U55).data) == 0


def test_a_fault_that_only_the_check_finds_is_left_to_the_other_core():
    net = Tangle(7, "uint8")
    x = net.conv(net.input(1, 5, 6, 8), 7)
    source = net.serialise(net.apply("TRANSPOSE", [x, net.integers([0, 3, 2, 1])], net.like(x, (1, 7, 6, 5))))
    assert error_of(source, npu_encode.compile(source, check=False, **U55).data) > 0
    result = npu_encode.compile(source, **U55)
    assert error_of(source, result.data) == 0
    assert "miscompiled TRANSPOSE" in result.notices[0] and "old core was used" in result.notices[0]


def test_a_fault_that_nothing_avoids_names_its_layer_and_writes_nothing(monkeypatch, tmp_path):
    def with_a_wrong_depthwise(*arguments):
        result = run_vela(*arguments)
        model = open_model(result.model)
        [call] = model.calls
        if all(type(step).__name__ != "Depthwise" for step in call.stream.steps):
            return result
        commands = edited(call.payload.commands, "OFM_ZERO_POINT", lambda value: value ^ 1, 1)
        return result._replace(model=model.rewritten({call: CallContent(commands, call.constants.content)}))

    monkeypatch.setattr(vela_builds, "run_vela", with_a_wrong_depthwise)
    net = Tangle(8)
    source = net.serialise(net.conv(net.conv(net.conv(net.input(1, 6, 6, 8), 8), None), 8))
    with pytest.raises(npu_encode.CheckError, match=r"miscompiles DEPTHWISE_CONV_2D 'tensor_6' \(operator 1\)"):
        npu_encode.compile(source, tmp_path / "out.tflite", **U55)
    assert not list(tmp_path.iterdir())


def test_an_approximate_lowering_gets_a_note():
    net = Tangle(9)
    result = npu_encode.compile(net.serialise(net.random_sum(net.input(1, 6, 6, 19))), **U55)
    assert "lowering of SUM 'tensor_1' (operator 0) is approximate" in result.notices[0]


def test_a_layer_without_a_reference_kernel_gets_a_note():
    net = Tangle(10)
    x = net.conv(net.input(1, 6, 6, 8), 8)
    source = net.serialise(net.apply("HASHTABLE_SIZE", [x], net.like(x)))
    assert "no reference kernel can run HASHTABLE_SIZE" in npu_encode.compile(source, **U55).notices[0]


@pytest.mark.parametrize("core", [[], OLD_CORE], ids=["new", "old"])
def test_a_raw_file_cannot_hold_a_cpu_operator(core):
    net = Tangle(11)
    source = net.serialise(net.conv(net.on_the_cpu(net.conv(net.input(1, 6, 6, 8), 8)), 8))
    with pytest.raises(npu_encode.InputError, match=r"(?i)raw"):
        npu_encode.compile(source, format="raw", vela_args=core, **U55)


def test_only_float_tensors_call_for_quantising():
    net = Tangle(12)
    x = net.input(1, 4, 4, 8)
    with pytest.raises(npu_encode.InputError, match=r"L2_NORMALIZATION.*the NPU runs none") as refusal:
        npu_encode.compile(net.serialise(net.on_the_cpu(x)), **U55)
    assert "quantise" not in str(refusal.value)
    real = net.apply("DEQUANTIZE", [x], Tensor(net.graph.tensor(x.shape, np.float32), x.shape, 0, 0))
    with pytest.raises(npu_encode.InputError, match="quantise"):
        npu_encode.compile(net.serialise(real), **U55)


@settings(max_examples=4)
@given(st.integers(0, 2**16))
def test_a_random_graph_gives_the_references_values_or_a_refusal(seed):
    outcome = judge(seed)
    assert outcome.verdict != "WRONG", outcome.reason
