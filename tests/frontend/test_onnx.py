"""NCHW graphs from ONNX Runtime's quantiser, against what ONNX Runtime computes."""

import json
import tarfile
from functools import cache

import numpy as np
import onnx
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization import QuantFormat, QuantType
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import npu_encode
from models.onnx_layers import OnnxNetwork, output_steps, runtime_outputs
from npu_encode.api.inputs import opened
from npu_encode.cli import main, tvmc
from npu_encode.target import partitioning
from tests.support.oracles import old_litert, simulated

pytestmark = pytest.mark.filterwarnings("ignore::npu_encode.target.CpuFallbackWarning", "ignore:a padded average")
SHAPE, NPU = (4, 12, 10), "ethos-u55-128"
IMAGES = np.random.default_rng(0).normal(size=(8, *SHAPE)).astype(np.float32)
QUANTISERS = {
    "per channel": {"per_channel": True},
    "per tensor": {},
    "uint8 activations": {"per_channel": True, "activation_type": QuantType.QUInt8},
    "all uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
}
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}
# Each keeps 8 channels.
LAYERS = {
    "strided": lambda net, x: net.conv(x, 8, 8, 3, 3, strides=[2, 2], pads=[1] * 4),
    "same lower": lambda net, x: net.conv(x, 8, 8, 2, 2, auto_pad="SAME_LOWER"),
    "grouped": lambda net, x: net.conv(x, 8, 4, 1, 1, group=2),
    "dilated": lambda net, x: net.conv(x, 8, 1, 3, 3, group=8, dilations=[2, 2], pads=[2] * 4),
    "maximum": lambda net, x: net.node("MaxPool", x, strides=[2, 2], **WINDOW),
    "ceiling": lambda net, x: net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average": lambda net, x: net.node("AveragePool", x, **WINDOW),
    "counted padding": lambda net, x: net.node("AveragePool", x, strides=[2, 2], count_include_pad=1, **WINDOW),
    "constant": lambda net, x: net.node("Add", x, net.weights(8, 1, 1)),
    "gate": lambda net, x: net.node(
        "Mul", x, net.node("Sigmoid", net.conv(net.node("GlobalAveragePool", x), 8, 8, 1, 1))
    ),
    "joined": lambda net, x: net.conv(net.node("Concat", x, net.conv(x, 4, 8, 1, 1), axis=1), 8, 12, 1, 1),
    "turned": lambda net, x: net.conv(net.node("Transpose", x, perm=[0, 1, 3, 2]), 8, 8, 1, 3, pads=[0, 1, 0, 1]),
    "padded": lambda net, x: net.node("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 2])),
    "clipped": lambda net, x: net.node("Clip", net.conv(x, 8, 8, 1, 1), *(np.array(n, np.float32) for n in (0, 6))),
}


@cache
def small(quantiser="per channel", head="mean"):
    net = OnnxNetwork(SHAPE)
    x = net.node("Relu", net.conv("image", 8, 4, 3, 3, pads=[1] * 4))
    x = net.node("Add", x, net.conv(x, 8, 1, 3, 3, group=8, pads=[1] * 4))
    x = net.node("AveragePool", LAYERS["maximum"](net, x), kernel_shape=[2, 2])
    x, count = (net.node("GlobalAveragePool", x), 8) if head == "mean" else (x, 8 * 5 * 4)
    scores = net.node("Gemm", net.node("Flatten", x), net.weights(10, count), net.weights(10), transB=1)
    return net.quantised([scores], IMAGES, **QUANTISERS[quantiser])


def steps_off(model, outputs):
    pairs = zip(
        zip(*outputs, strict=True), zip(*runtime_outputs(model, IMAGES[: len(outputs)]), strict=True), strict=True
    )
    errors = [np.abs(np.subtract(*pair)).max() / step for pair, step in zip(pairs, output_steps(model), strict=True)]
    return round(max(errors))


def converted(model):
    with opened(model) as container:
        return container


@pytest.mark.parametrize(("quantiser", "head"), list(zip(QUANTISERS, ["mean", "flat"] * 3, strict=False)))
def test_a_small_network_is_one_partition_within_three_steps(quantiser, head):
    model = small(quantiser, head)
    executable = tvm.compile(from_onnx(onnx.load_from_string(model), {"image": [1, *SHAPE]}), target=NPU)
    report, function = partitioning(executable), relax.VirtualMachine(executable, tvm.cpu())["main"]
    assert len(report.programs) == 1
    assert [each.kind for each in report.cpu_operators] == ["quantize", "dequantize"]
    assert steps_off(model, [[function(tvm.runtime.tensor(each[None])).numpy()] for each in IMAGES]) <= 3


def test_the_file_and_the_target_both_round_half_a_step_of_input_away_from_zero():
    graph = onnx.load_from_string(model := small(head="flat"))
    [step] = (onnx.numpy_helper.to_array(each) for each in graph.graph.initializer if each.name == "image_scale")
    whole = np.trunc(IMAGES[:1] / step)
    halves = whole + np.copysign(np.float32(0.5), whole)
    steps = np.where(halves * step / step == halves, halves, whole)  # only the halves that float32 keeps exact
    ties, even, away = (each * step for each in (steps, np.rint(steps), np.copysign(np.ceil(np.abs(steps)), steps)))
    executable = tvm.compile(from_onnx(graph, {"image": [1, *SHAPE]}), target=NPU)
    function = relax.VirtualMachine(executable, tvm.cpu())["main"]
    target = [function(tvm.runtime.tensor(each)).numpy().tolist() for each in (ties, even, away)]
    file = [each.tolist() for [each] in simulated(converted(model).data, [[ties], [even], [away]])]
    assert target == file and file[1] != file[0] == file[2]


@pytest.mark.parametrize("head", ["mean", "flat"])
def test_the_layout_changes_only_at_the_edge(head):
    kinds = [each.kind for each in converted(small(head=head)).cpu_operators]
    assert kinds[:2] == ["QUANTIZE", "TRANSPOSE"] and kinds.count("TRANSPOSE") == 1


@settings(max_examples=15)
@given(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=2), st.sampled_from(list(QUANTISERS)[:3]))
def test_each_layer_means_in_tflite_what_it_means_in_onnx(layers, quantiser):
    net = OnnxNetwork(SHAPE, len(layers))
    x = first = net.conv("image", 8, 4, 1, 1)
    for name in layers:
        x = LAYERS[name](net, x)
    model = net.quantised([x, first], IMAGES, **QUANTISERS[quantiser])
    assert steps_off(model, simulated(converted(model).data, [[each[None]] for each in IMAGES[:2]])) <= 4 * len(layers)


def test_compile_keeps_the_models_names_and_its_float_edges(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(model := small("uint8 activations", "flat"))
    assert main.main(["compile", str(path), "-o", str(tmp_path), "--accelerator-config", "ethos-u85-256"]) == 0
    compiled, runs = converted(tmp_path / "net.tflite"), [[each[None]] for each in IMAGES]
    edges = [(each.name, each.shape, each.dtype.name) for each in compiled.inputs + compiled.outputs]
    assert edges == [("image", (1, *SHAPE), "float32"), ("gemm_7", (1, 10), "float32")]
    assert [each.kind for each in compiled.cpu_operators] == ["QUANTIZE"]
    outputs = simulated(compiled.data, runs)
    assert steps_off(model, outputs) <= 3
    np.testing.assert_array_equal(outputs, old_litert(converted(model).data, runs))


def test_tvmc_takes_it_with_its_shape(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(small())
    line = ["compile", str(path), "--target=ethos-u,c", "-o", str(tmp_path / "module.tar"), "--input-shapes"]
    assert tvmc.main([*line, "image:[1,4,12,10]"]) == 0
    with tarfile.open(tmp_path / "module.tar") as archive:
        assert "image" in json.dumps(json.load(archive.extractfile("metadata.json")))
    assert tvmc.main([*line, "image:[1,4,12,12]"]) == 2


def unusual(kind, **options):
    net = OnnxNetwork(SHAPE)
    return net.quantised([net.conv(net.node(kind, net.conv("image", 8, 4, 1, 1)), 8, 8, 1, 1)], IMAGES, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: unusual("Erf"), "npu-encode has no conversion for its Erf; replace"),
        (lambda: unusual("Relu", op_types_to_quantize=["Gemm"]), "not quantised in the QDQ format"),
        (lambda: unusual("Relu", quant_format=QuantFormat.QOperator), "QLinearConv.*QDQ format"),
        (lambda: small()[:900], "damaged or incomplete"),
    ],
)
def test_what_is_in_the_way_is_named(make, message):
    with pytest.raises(npu_encode.InputError, match=message):
        npu_encode.compile(make(), accelerator_config=NPU)


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(npu_encode.InputError, match=r"pip install 'npu-encode\[onnx\]'"):
        npu_encode.inspect(small())
