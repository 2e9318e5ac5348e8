"""The layers of detectors and mobile networks. Converting a model compares each of its layers with ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from models.onnx_layers import OnnxNetwork, output_steps, runtime_outputs
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.frontend import curves
from npu_encode.frontend.onnx.model import as_tflite
from npu_encode.frontend.orders import arranged, reshaped_order
from tests.support.onnx_graphs import LAYERS, QUANTISERS
from tests.support.oracles import largest_error, simulated

NPU, SHAPE = "ethos-u55-128", (4, 8, 8)
IMAGES = np.random.default_rng(0).normal(size=(4, *SHAPE)).astype(np.float32)


def network(*layers, seed=0, quantiser="per channel"):
    net = OnnxNetwork(SHAPE, seed)
    x = net.conv("image", 8, 4, 1, 1)
    for layer in layers:
        x = LAYERS.get(layer, layer)(net, x)
    return net.quantised([x], IMAGES, **QUANTISERS[quantiser])


def kinds(model):
    return [each.kind for each in TfliteModel(as_tflite(model, None, {})).cpu_operators]


def steps_off(model, data, step=None):
    ours = simulated(data, [[each[None]] for each in IMAGES])
    return largest_error(ours, runtime_outputs(model, IMAGES)) / (step or output_steps(model)[0])


def head(net, x):
    return net.conv(x, 8, 8, 1, 1)


@pytest.mark.parametrize(("seed", "layer"), list(enumerate(each for each in LAYERS if not each.startswith("any "))))
def test_each_layer_is_within_a_step(seed, layer):
    assert "CONV_2D" in kinds(network(layer, head, seed=seed, quantiser=list(QUANTISERS)[seed % len(QUANTISERS)]))


def test_a_small_network_runs_on_the_npu_within_three_steps():
    model = network("swish", "halves", "nearest", "squeezed", head)
    result = npu_encode.compile(model, accelerator_config=NPU)
    assert {each.kind for each in result.cpu_operators} <= {"QUANTIZE", "DEQUANTIZE"}
    assert round(steps_off(model, result.data)) <= 3


def test_a_wrong_curve_is_refused(monkeypatch):
    monkeypatch.setattr(curves, "_TOLERANCE", 100)  # a hard swish then passes for a straight line
    with pytest.raises(npu_encode.CheckError, match=r"HardSwish .* would be off"):
        kinds(network("hard swish", head))


def test_an_output_that_was_left_as_floats_gets_16_bits():
    model = network("hard swish")
    assert steps_off(model, as_tflite(model, None, {}), step=np.ptp(runtime_outputs(model, IMAGES)) / 255) < 3


def test_slices_of_a_float_input_share_one_conversion():
    net = OnnxNetwork(SHAPE)
    corners = [np.array(each) for each in np.ndindex(2, 2)]
    parts = [net.node("Slice", "image", each, np.array([8, 8]), np.array([2, 3]), np.array([2, 2])) for each in corners]
    model = net.quantised([net.conv(net.node("Concat", *parts, axis=1), 8, 16, 1, 1)], IMAGES)
    result = npu_encode.compile(model, accelerator_config=NPU, integer_ports=True, placement=False)
    [details] = npu_encode.Interpreter(model_content=result.data).get_input_details()
    assert not result.cpu_operators and details["dtype"] == np.int8


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net.node("Pad", x, np.array([0, 0, 1, 1, 0, 0, 1, 1]), np.array(0.3, np.float32)),
        lambda net, x: net.node("ConvTranspose", x, net.weights(8, 8, 3, 3), strides=[2, 2], output_shape=[16, 16]),
        lambda net, x: net.node("ConvTranspose", x, net.weights(8, 4, 3, 3), strides=[2, 1], dilations=[2, 1], group=2),
    ],
    ids=["a quantised value to pad with", "an output shape", "groups and dilation"],
)
def test_rarer_settings_are_within_a_step(layer):
    assert "CONV_2D" in kinds(network("leaky", layer, head, quantiser="per tensor"))


def test_a_nearly_dead_channel_does_not_overflow():
    net = OnnxNetwork(SHAPE)
    weights, biases = net.weights(4, 4, 5, 5), np.float32([1, -1, 0.1, 0.2])
    weights[:2] = 6e-7
    model = net.quantised([net.node("Conv", "image", weights, biases)], IMAGES, per_channel=True)
    extremes = np.stack([np.full(SHAPE, each, np.float32) for each in (-9, 9)])
    ours = simulated(as_tflite(model, None, {}), [[each[None]] for each in extremes])
    assert round(largest_error(ours, runtime_outputs(model, extremes)) / output_steps(model)[0]) <= 1


def test_an_input_may_be_normalised_in_the_graph():
    net = OnnxNetwork(SHAPE)
    x = net.node("Div", net.node("Sub", "image", net.weights(4, 1, 1)), np.abs(net.weights(4, 1, 1)) + 1)
    model = net.quantised([net.conv(x, 8, 4, 1, 1)], IMAGES)
    assert round(steps_off(model, as_tflite(model, None, {}))) <= 2


def test_a_head_that_flattens_its_cells_is_transposed_only_at_the_ports():
    def cells(net, x):
        return net.node("Softmax", net.node("Reshape", x, np.array([1, 2, 4, -1])), axis=2)

    assert kinds(network(cells)).count("TRANSPOSE") == 2


@settings(max_examples=200)
@given(st.permutations(range(4)), st.lists(st.sampled_from([1, 2, 3, 4]), min_size=4, max_size=4), st.data())
def test_a_reshape_that_keeps_the_bytes_keeps_the_values(order, shape, choices):
    cut = choices.draw(st.integers(0, 3))
    new = choices.draw(st.sampled_from([[*shape[:cut], -1], [-1, *shape[cut:]], [1, *shape], shape[::-1]]))
    values = np.arange(np.prod(shape)).reshape(shape)
    if made := reshaped_order(shape, tuple(order), (right := values.reshape(new)).shape):
        assert (values.transpose(order).reshape(arranged(right.shape, made)) == right.transpose(made)).all()


@pytest.mark.parametrize(
    ("settings_", "scales", "message"),
    [
        ({"mode": "cubic"}, [1, 1, 2, 2], "npu-encode cannot convert its Resize .*cubic"),
        ({"mode": "linear"}, [1, 1, 3, 3], "npu-encode cannot convert its Resize .*powers of two"),
        ({}, [1, 1, 1.3, 1.3], "npu-encode converts a Resize only"),
    ],
)
def test_a_resize_that_we_lack_is_named_as_our_limit(settings_, scales, message):
    with pytest.raises(npu_encode.InputError, match=message):
        kinds(network(lambda net, x: net.node("Resize", x, "", np.float32(scales), **settings_), head))


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["detector", "mobilenet"])
def test_an_export_of_pytorch_runs_wholly_on_the_npu(name, dynamo):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    pytest.importorskip("onnxscript", reason="onnxscript is not installed")
    from models import torch_networks

    torch.manual_seed(0)
    images = np.random.default_rng(0).normal(size=(8, 3, 96, 96)).astype(np.float32)
    made = torch_networks.Detector(96) if name == "detector" else torch_networks.mobilenet_v3()
    model = torch_networks.as_onnx(made, images, dynamo, per_channel=True)
    result = npu_encode.compile(model, accelerator_config=NPU)
    assert [each.kind for each in result.cpu_operators] in (["QUANTIZE"], ["QUANTIZE", "DEQUANTIZE"])
    assert len(result.after.npu_operators) == 1 and result.tested_against == "ONNX Runtime"
