"""Each exact rewrite against LiteRT's reference kernels, on random and extreme inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from models.layers import NONE, RELU, RELU6, SAME, VALID
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.channels import drop_dead_channels, order_channels
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.lanes import fill_lanes
from npu_encode.graph.products import products_of
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.softmax import tabulate_softmax
from npu_encode.npu.accelerators import ACCELERATORS
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated

PURPOSE = Purpose(ACCELERATORS["ethos-u55-128"], cycles=1000, file_bytes=20_000)
DTYPES, SEEDS = st.sampled_from(["int8", "int8", "uint8", "int16"]), st.integers(0, 2**16)


def hard_runs(source):
    [info], random = TfliteModel(source).inputs, np.random.default_rng(0)
    low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
    extremes = [np.full(info.shape, low), np.full(info.shape, high), random.choice([low, high], info.shape)]
    return seeded_runs(source, 2) + [[each.astype(info.dtype)] for each in extremes]


def rewritten(source, rewrite, runs=None, purpose=PURPOSE, **options):
    """Returns the rewritten graph, or None if nothing changed. It must give what the source does."""
    model = EditableModel(TfliteModel(source))
    if not rewrite(model.main, purpose, **options):
        return None
    result, runs = model.serialise(), runs or hard_runs(source)
    assert largest_error(old_litert(result, runs), old_litert(source, runs)) == 0
    assert [TfliteModel(result).inputs, TfliteModel(result).outputs] == [
        TfliteModel(source).inputs,
        TfliteModel(source).outputs,
    ]
    return model.main


def narrow_layer(seed, dtype):
    net = RandomNetwork(seed, dtype)
    x = net.input(1, net.pick(9, 16, 33), net.pick(1, 8, 10, 12, 15, 24), net.pick(1, 1, 2, 3, 4))
    if net.pick(True, False, False):
        margins = [(0, 0), *net.random.integers(0, 3, (2, 2)).tolist(), (0, 0)]
        x = net.apply("PAD", [x, net.integers(margins)], net.like(x, np.add(x.shape, np.sum(margins, 1)).tolist()))
    dilation = net.pick((1, 1), (1, 1), (1, 1), (2, 1), (1, 2))
    size = net.pair([(n - 1) // step + 1 for n, step in zip(x.shape[1:3], dilation, strict=True)], 10)
    stride = net.pair((3, 3), 3) if dilation == (1, 1) else (1, 1)
    channels = net.pick(None, 2, 8, 40, 64)
    return net.serialise(net.conv(x, channels, size, stride, dilation, net.pick(SAME, VALID), net.pick(NONE, RELU6)))


@pytest.mark.parametrize("may_gather", [True, False], ids=["gathers", "folds"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_filled_lanes_give_the_same_sums(dtype, may_gather):
    graphs = [rewritten(narrow_layer(seed, dtype), fill_lanes, may_gather=may_gather) for seed in range(80)]
    convolutions = [sum(layer.kind == "CONV_2D" for layer in graph.layers) for graph in graphs if graph]
    assert len(convolutions) >= 20 and (2 in convolutions) == may_gather


@settings(max_examples=5)
@given(SEEDS, DTYPES)
def test_a_narrow_layer_compiles_to_the_references_values_without_the_check(seed, dtype):
    source = narrow_layer(seed, dtype)
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128", check=False, flash_budget="1M")
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0


def network(seed, dtype):
    """Convolutions with every kind of layer between them that a bundle can run through, and some that it cannot."""
    net = RandomNetwork(seed, dtype)
    x = net.conv(net.input(1, 7, 6, 3), 24, activation=RELU)
    for _ in range(4):
        between = net.pick("depthwise", "max_pool", "average_pool", "relu", "residual", "mean", "border", "reverse", "")
        if between == "residual":
            x = net.add(x, net.conv(x, x.shape[3], net.pick((1, 1), (3, 3))))
        elif between == "border":
            x = net.conv(net._padded("PAD", x, (1, 1, 0)), None, (1, 1))
        elif between and not (dtype == "uint8" and between == "reverse"):
            x = net.layer(between, x)
        size = net.pair(x.shape[1:3], 3)
        x = net.conv(x, net.pick(20, 48), size, padding=net.pick(SAME, VALID), activation=net.pick(NONE, RELU, RELU6))
    return net.serialise(net.dense(net.dense(net.reshape(x, 1, int(np.prod(x.shape))), 20), 5))


def changed_weights(source, change):
    model = EditableModel(TfliteModel(source))
    for product in products_of(model.main, ()).values():
        change(product)
        product.store()
    return model.serialise()


@settings(max_examples=30)
@given(SEEDS, DTYPES)
def test_dead_channels_are_dropped_and_live_ones_kept(seed, dtype):
    random = np.random.default_rng(seed)

    def kill(product):
        zero, sunk, nearly = random.choice(len(product.weights), 3, replace=False)
        product.weights[zero] = 0
        product.biases[sunk] = random.choice([-1, 1]) * 2**30 * (1 if dtype == "int16" else 2**-6)
        product.weights[nearly] = 0
        product.weights[nearly, 0, 0, 0] = 1
        if not product.is_depthwise:
            product.weights[..., 1] = 0

    source = changed_weights(network(seed, dtype), kill)
    graph = rewritten(source, drop_dead_channels)
    assert graph and len(products_of(graph, ())[graph.layers[-2]].weights) < 20


def test_a_constant_channel_stays_where_padding_would_show_its_absence():
    def depth_after(padding):
        net = RandomNetwork(1)
        source = net.serialise(net.conv(net.conv(net.input(1, 6, 6, 8), 16), 4, padding=padding))

        def flatten(product):
            if len(product.weights) == 16:
                product.weights[3], product.biases[3] = 0, 30_000

        graph = rewritten(changed_weights(source, flatten), drop_dead_channels)
        return graph and graph.info(graph.layers[0].outputs[0]).shape[3]

    assert (depth_after(VALID), depth_after(SAME)) == (15, None)


@settings(max_examples=30)
@given(SEEDS, DTYPES)
def test_ordered_channels_give_the_same_values(seed, dtype):
    def alternate(product):
        product.weights[::2] //= 32

    assert rewritten(changed_weights(network(seed, dtype), alternate), order_channels)


def tabulated(scale, dtype, beta, zero_point):
    net, limits = RandomNetwork(0, dtype), np.iinfo(dtype)
    net.inputs.append(x := net.tensor((256, 256, 2), scale, zero_point))
    y = net.apply(
        "SOFTMAX", [x], net.tensor(x.shape, 1 / 256, limits.min), builtin_options("SoftmaxOptions", beta=beta)
    )
    pairs = np.stack(np.meshgrid(*[np.arange(limits.min, limits.max + 1)] * 2), axis=2).astype(dtype)
    return rewritten(net.serialise(y), tabulate_softmax, [[pairs]])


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


def test_layers_on_the_cpu_and_a_softmax_of_three_are_left_alone():
    def is_rewritten(classes, untouched):
        net = RandomNetwork(3)
        source = net.serialise(net.unit_interval("SOFTMAX", net.input(1, classes)))
        return bool(rewritten(source, tabulate_softmax, purpose=PURPOSE._replace(untouched=untouched)))

    assert [is_rewritten(2, ()), is_rewritten(2, {0}), is_rewritten(3, ())] == [True, False, False]
