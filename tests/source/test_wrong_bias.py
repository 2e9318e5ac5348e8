"""Vela 5 gives layers that share weights and scales the first one's bias."""

import numpy as np
import pytest

import npu_encode
from models.layers import Network
from npu_encode.containers.tflite.builder import builtin_options
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.vela import build

KINDS = {
    "CONV_2D": ((1, 4, 4, 16), (16, 1, 1, 16), builtin_options("Conv2DOptions", strideH=1, strideW=1)),
    "DEPTHWISE_CONV_2D": (
        (1, 4, 4, 16),
        (1, 3, 3, 16),
        builtin_options("DepthwiseConv2DOptions", strideH=1, strideW=1, depthMultiplier=1),
    ),
    "FULLY_CONNECTED": ((1, 16), (16, 16), builtin_options("FullyConnectedOptions")),
}


def sharing(kind, biases, one_tensor=True, output_scales=(0.1, 0.1, 0.1)):
    net, (shape, weight_shape, options) = Network(0), KINDS[kind]
    x, values = net.input(*shape), net.random.integers(-50, 50, weight_shape).astype(np.int8)
    weights, outputs = net.graph.constant(values, 0.01), []
    for number, bias in enumerate(biases):
        weights = weights if one_tensor else net.graph.constant(values, 0.01)
        own = net.graph.constant(np.full(16, bias, np.int32), 0.01 * x.scale)
        outputs.append(
            net.apply(
                kind, [x, weights, own], net.tensor(shape, output_scales[number], 0, name=f"layer_{number}"), options
            )
        )
    return net.serialise(*outputs)


@pytest.mark.parametrize("one_tensor", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_verify_finds_it_and_compile_avoids_it(kind, one_tensor):
    source = sharing(kind, [3000, -5000, 0], one_tensor)
    assert len(npu_encode.verify(source, build(source)).differences) == 2

    result = npu_encode.compile(source, accelerator_config="ethos-u55-128")
    runs = seeded_runs(source)
    assert largest_error(simulated(result.data, runs), old_litert(source, runs)) == 0
    assert "'layer_1'" in result.notices[0] and "'layer_2'" in result.notices[0]


@pytest.mark.parametrize(
    "source",
    [sharing("CONV_2D", [7, 7]), sharing("CONV_2D", [7, 900], output_scales=(0.1, 0.2))],
    ids=["equal biases", "other scales"],
)
def test_harmless_sharing_is_left_alone(source):
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128")
    assert not result.notices
    assert npu_encode.verify(source, result.data).equal
