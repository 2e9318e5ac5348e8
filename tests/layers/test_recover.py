"""Layers are recovered from any build, and writing them again computes the same."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.layers.stripes import stripe
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import Space
from npu_encode.npu.program import feature_maps
from tests.support.builds import in_ci_if
from tests.support.graphs import RandomNetwork
from tests.support.paths import SHARED, shared
from tests.support.planning import every_form_is_proved, recovered_from, recovered_program
from tests.support.programs import dense_map, pooling, program
from tests.support.vela import build, example

SHARED_SRAM = "--memory-mode=Shared_Sram"
LAYERS = ["conv", "conv", "depthwise", "max_pool", "add", "logistic", "pad", "on_the_cpu"]
BUILDS = sorted(
    str(path.relative_to(SHARED))
    for folder in ("models", "fvp", "golden")
    for path in (SHARED / folder).rglob("*")
    if path.suffix == ".pte" or (path.suffix == ".tflite" and b"ethos-u" in path.read_bytes())
)


def kernels(network):
    return [each for each in network.program.operations if isinstance(each, ops.Kernel)]


def shapes(network):
    return Counter((ops.kind_name(each), each.ofm.shape) for each in kernels(network))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"])
def test_a_striped_build_gives_the_layers_of_the_unstriped_one(accelerator):
    [striped] = recovered_from(example("striped", accelerator, "--optimise=Size", SHARED_SRAM))
    [plain] = recovered_from(example("striped", accelerator, "--disable-cascading", SHARED_SRAM))
    assert len(kernels(striped.striped)) > 5 * len(kernels(striped.whole))
    assert shapes(striped.whole) == shapes(plain.striped) and plain.whole is None


def test_layers_have_raw_weights_and_an_allocation_for_each_tensor():
    [recovered] = recovered_from(example("striped", "ethos-u55-128", "--optimise=Size"))
    layers = kernels(recovered.whole)
    assert all(each.weights[0].buffer.is_raw for each in layers if isinstance(each, ops.WeightedKernel))
    assert not any(isinstance(each, ops.Copy) for each in recovered.whole.program.operations)
    outputs = [each.ofm.tiles[0].buffer for each in layers]
    assert len(set(outputs)) == len(layers) and {each.space for each in outputs} == {Space.ALLOCATION}
    assert not any(tile for each in layers for fm in feature_maps(each).values() for tile in fm.tiles[1:])


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**16),
    layers=st.lists(st.sampled_from(LAYERS), min_size=2, max_size=6),
    accelerator=st.sampled_from(list(ACCELERATORS)),
    flags=st.sampled_from(
        [[], ["--optimise=Size"], ["--optimise=Size"], ["--optimise=Size", "--debug-force-legacy-core"]]
    ),
)
def test_what_is_recovered_and_written_again_is_proved_equal(seed, layers, accelerator, flags):
    net = RandomNetwork(seed)
    x = net.conv(net.input(1, 40, 24, 8), 32)
    for name in layers:
        x = net.layer(name, x)
    source = net.serialise(net.conv(x, 8, stride=(2, 2)))
    every_form_is_proved(
        open_model(build(source, accelerator, SHARED_SRAM, *flags[: 1 if "u85" in accelerator else None]))
    )


@pytest.mark.parametrize("name", [in_ci_if("kws_micronet_m_u55_128" in name, name) for name in BUILDS])
def test_every_public_build_is_recovered_and_written_again(name):
    every_form_is_proved(open_model(shared(name).read_bytes()))


@settings(max_examples=40)
@given(
    rows=st.integers(8, 40),
    window=st.integers(1, 5),
    stride=st.integers(1, 3),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    cut=st.integers(2, 5),
    direction=st.sampled_from([1, -1]),
)
def test_cutting_a_kernel_and_joining_its_stripes_gives_the_kernel(rows, window, stride, padding, cut, direction):
    top, bottom = (min(each, window - 1) for each in padding)
    height = (rows - 1) * stride + window - top - bottom
    kernel = pooling(
        0,
        0,
        ifm=dense_map(4096, (height, 4, 16)),
        ofm=dense_map(32768, (rows, 4, 16)),
        mode=ops.PoolingMode.MAX,
        window=ops.Window(1, window, 1, stride),
        padding=ops.Padding(top, 0, bottom, 0),
    )
    stripes = [stripe(kernel, first, min(first + cut, rows)) for first in range(0, rows, cut)]
    recovered = recovered_program(program(stripes[::direction]))
    assert len(kernels(recovered.striped)) > 1
    [whole] = kernels(recovered.whole)
    assert (whole.ifm, whole.ofm.shape, whole.padding) == (kernel.ifm, kernel.ofm.shape, kernel.padding)


def test_stripes_stay_apart_if_their_input_changes_in_between():
    def rows(start, first):
        return dense_map(start + 64 * first, (2, 2, 32))

    first, second = (pooling(0, 0, ifm=rows(4096, n), ofm=rows(0, n)) for n in (0, 2))
    assert len(kernels(recovered_program(program([first, second])).whole)) == 1
    change = replace(pooling(0, 0, ifm=rows(8192, 0), ofm=rows(4096, 2)), rounding=ops.Rounding.NATURAL)
    assert recovered_program(program([first, change, second])).whole is None


def test_stripes_stay_apart_if_the_whole_layer_would_overwrite_what_it_reads():
    def rows(first):
        return dense_map(64 * first, (2, 2, 32))

    shifting = [pooling(0, 0, ifm=rows(n + 2), ofm=rows(n)) for n in (0, 2, 4)]
    assert recovered_program(program(shifting)).whole is None


def test_the_kernels_of_a_transpose_are_no_stripes():
    net = RandomNetwork(0)
    x = net.conv(net.input(1, 6, 4, 4), 4)
    weights, biases, scale = net.parameters(x, (1, 1, 3, 8), 3)
    sliding = {"strideH": 2, "strideW": 2, "dilationHFactor": 1, "dilationWFactor": 1}
    settings = builtin_options("DepthwiseConv2DOptions", depthMultiplier=2, **sliding)
    source = net.serialise(
        net.conv(net.apply("DEPTHWISE_CONV_2D", [x, weights, biases], net.tensor((1, 3, 2, 8), scale), settings), 4)
    )
    every_form_is_proved(open_model(build(source, "ethos-u65-256")))
