"""A converted ONNX model is compared with ONNX Runtime, layer by layer."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization import QuantType

import npu_encode
from models.onnx_layers import OnnxNetwork, output_steps, runtime_outputs
from npu_encode.frontend import windows
from npu_encode.frontend.onnx import importing
from npu_encode.frontend.onnx.model import as_tflite
from npu_encode.report.text import verdict
from tests.support.onnx_graphs import QUANTISERS, random_onnx, steps_allowed
from tests.support.oracles import largest_error, simulated, tflite_micro

IMAGES = np.random.default_rng(0).normal(size=(4, 4, 13, 13)).astype(np.float32)
RUNS = [[each[None]] for each in IMAGES]


def pooled():
    net = OnnxNetwork(IMAGES.shape[1:])
    x = net.node("MaxPool", net.conv("image", 4, 4, 1, 1), kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_LOWER")
    return net.quantised([x], IMAGES)


def steps_off(model, outputs):
    return round(largest_error(outputs, runtime_outputs(model, IMAGES)) / output_steps(model)[0])


def test_a_pooling_that_pads_in_front_rounds_its_size_up():
    result = npu_encode.compile(model := pooled(), accelerator_config="ethos-u55-128", placement=False)
    assert steps_off(model, simulated(result.data, RUNS)) <= 1
    assert verdict(result) == "tested against ONNX Runtime, to a step in each layer"


def test_a_wrong_shape_is_refused(monkeypatch):
    monkeypatch.setattr(importing, "_same_padding", lambda *_: [0] * 4)
    with pytest.raises(npu_encode.CheckError, match=r"MaxPool .* shape \[1, 4, 6, 6\], not \[1, 4, 7, 7\]"):
        as_tflite(pooled(), None, {})


def test_wrong_values_are_refused_unless_the_check_is_off(monkeypatch):
    right = windows._biases
    monkeypatch.setattr(windows, "_biases", lambda *arguments: right(*arguments) + 1500)
    with pytest.raises(npu_encode.CheckError, match=r"Conv .* would be off by up to \d+ steps"):
        as_tflite(pooled(), None, {})
    assert as_tflite(pooled(), None, {}, check=False)


def test_without_the_runtime_only_no_check_takes_it(monkeypatch):
    model = pooled()
    monkeypatch.setattr("npu_encode.frontend.onnx.check.find_spec", lambda _: None)
    with pytest.raises(npu_encode.InputError, match="pip install onnxruntime, or compile it with --no-check"):
        as_tflite(model, None, {})


@pytest.mark.parametrize("group", [1, 4])
def test_uint8_weights_with_a_zero_point_are_right_under_tflite_micro_where_they_may_stay_on_the_cpu(group):
    net = OnnxNetwork(IMAGES.shape[1:])
    weights = np.abs(net.weights(4, 4 // group, 4, 4)) - np.float32(0.05)  # far from symmetric
    x = net.node("Conv", "image", weights, group=group, strides=[4, 4])
    model = net.quantised([x], IMAGES, activation_type=QuantType.QUInt8, weight_type=QuantType.QUInt8)
    assert steps_off(model, tflite_micro(as_tflite(model, None, {}), RUNS)) <= 1


def test_an_average_that_changes_the_scale_leaves_uint8_weights_on_the_npu():
    net = OnnxNetwork(IMAGES.shape[1:])
    x = net.node("Conv", "image", np.abs(net.weights(4, 1, 3, 3)) - np.float32(0.05), group=4)
    model = net.quantised(
        [net.node("GlobalAveragePool", net.node("AveragePool", x, kernel_shape=[2, 2]))],
        IMAGES,
        **QUANTISERS["all uint8"],
    )
    graph = onnx.load_from_string(model)
    pool = next(node for node in graph.graph.node if node.op_type == "AveragePool")
    [scale] = (node.input[1] for node in graph.graph.node if node.input[0] == pool.output[0])
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.021, np.float32), "own"))
    for node in graph.graph.node:
        if node.input[0].startswith(pool.output[0]) and node.input[1:2] == [scale]:
            node.input[1] = "own"
    result = npu_encode.compile(model := graph.SerializeToString(), accelerator_config="ethos-u55-128", placement=False)
    assert [each.kind for each in result.cpu_operators] == ["QUANTIZE", "DEQUANTIZE"]
    assert steps_off(model, simulated(result.data, RUNS)) <= steps_allowed(model, IMAGES)


@settings(max_examples=12)
@given(st.integers(0, 2**16))
def test_a_random_graph_is_converted_to_within_a_step_for_each_layer(seed):
    model, images = random_onnx(seed)
    ours = simulated(as_tflite(model, None, {}), [[each[None]] for each in images])
    assert round(largest_error(ours, runtime_outputs(model, images)) / output_steps(model)[0]) <= steps_allowed(
        model, images
    )
