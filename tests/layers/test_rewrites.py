"""Each rewrite of sums is proved, and equals LiteRT's reference kernels on random and extreme inputs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import npu_encode
from models.layers import SAME, VALID
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options as options
from npu_encode.errors import ProofError
from npu_encode.layers.rewrites.bundles import products_of
from npu_encode.layers.rewrites.table import OF_SUMS
from npu_encode.npu import operations as ops
from npu_encode.npu.sparsity import is_sparse
from npu_encode.schedule.planner import Strategy
from tests.support import rewriting
from tests.support.cpu_layers import CpuLayers, variant
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.planning import ROOMY, kernels_of, planners_of, proved_file
from tests.support.vela import build

NPUS = ["ethos-u55-128", "ethos-u85-256", "ethos-u65-512", "ethos-u55-32"]
TRANSPOSES, UNSTAGED, DEAD, ORDERED, EXCHANGED, LANES, UNSHAPED, FOLDED, WIDENED, SPLIT = OF_SUMS


def sixteen_channels(seed, dtype):
    net = RandomNetwork(seed, dtype)
    return net.serialise(net.conv(net.conv(net.conv(net.input(1, 24, net.pick(16, 22), 8), 16), net.pick(16, 32)), 8))


CASES = {
    "transposes": (TRANSPOSES, partial(variant, "transpose")),
    "transposes in place": (UNSTAGED, partial(variant, "transpose")),
    "dead channels": (DEAD, rewriting.with_dead_channels),
    "order": (ORDERED, rewriting.with_unlike_channels),
    "exchange": (EXCHANGED, rewriting.tall_network),
    "lanes": (LANES, rewriting.narrow_layer),
    "folds": (FOLDED, rewriting.narrow_layer),
    "unfolds": (LANES, sixteen_channels),
    "averages": (WIDENED, rewriting.tall_network),
    "maxima": (SPLIT, rewriting.wide_maxima),
    "maxima of channels": (SPLIT, rewriting.many_softmaxes),
}


def rewritten(source, rewrite, accelerator="ethos-u55-128"):
    """Returns the proved file, or None if the rewrite does not apply."""
    model = open_model(build(source, accelerator))
    [planner] = planners_of(model)
    if not planner.applies(rewrite, ()):
        return None
    return proved_file(model, [planner.point(Strategy(rewrites=(rewrite,), chooses_blocks=False), ROOMY)])


def check_seeds(name, seeds):
    (rewrite, make), applied = CASES[name], 0
    for seed in seeds:
        accelerator = NPUS[seed % len(NPUS)]
        dtype = ["int8", "uint8", "int16"][seed % 3]
        if result := rewritten(source := make(seed, dtype), rewrite, accelerator):
            runs, applied = rewriting.hard_runs(source), applied + 1
            theirs = simulated(build(source, accelerator), runs)
            assert largest_error(ours := simulated(result.data, runs), theirs) == 0
            assert largest_error(ours, expected := old_litert(source, runs)) == largest_error(theirs, expected)
    return applied


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_is_proved_and_gives_the_references_values(name):
    assert check_seeds(name, range(24 if name in ("lanes", "folds") else 8))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_on_many_more_networks(name):
    assert check_seeds(name, range(100, 220)) >= 5


def test_a_transpose_of_an_int16_input_is_proved():
    net = CpuLayers(0, "int16")
    assert rewritten(net.serialise(net.transposed(net.input(1, 3, 8, 32), [0, 2, 3, 1]), net.features()), TRANSPOSES)


def test_a_file_without_constants_gets_no_weights_for_a_transpose():
    net = CpuLayers(0)
    assert not rewritten(net.serialise(net.transposed(net.input(1, 3, 32, 32), [0, 2, 3, 1])), TRANSPOSES)


def one_weight_more(draft):
    product = list(products_of(draft).values())[-1]
    product.weights = product.weights.copy()
    product.weights.flat[np.flatnonzero(product.weights < 100)[-1]] += 1
    draft.operations[product.index] = product.stored_in(draft.operations[product.index], draft)


def one_bias_more(draft):
    product = list(products_of(draft).values())[-1]
    product.records = product.records._replace(bias=product.records.bias + 1)
    draft.operations[product.index] = product.stored_in(draft.operations[product.index], draft)


def two_inputs_swapped(draft):
    product = list(products_of(draft).values())[-1]
    product.weights = product.weights[..., [1, 0, *range(2, product.weights.shape[3])]]
    draft.operations[product.index] = product.stored_in(draft.operations[product.index], draft)


def one_pick_moved(draft):
    product = next(each for each in products_of(draft).values() if each.weights.max() == 1)
    product.weights = np.roll(product.weights, 1, axis=0)
    draft.operations[product.index] = product.stored_in(draft.operations[product.index], draft)


def a_window_cut_short(draft):
    index = max(n for n, each in enumerate(draft.operations) if isinstance(each, ops.Pooling))
    kernel = draft.operations[index]
    axis = "width" if kernel.window.width > 1 else "height"
    draft.operations[index] = replace(kernel, window=kernel.window._replace(**{axis: getattr(kernel.window, axis) - 1}))


def a_run_compared_with_itself(draft):
    index, kernel = next((n, each) for n, each in enumerate(draft.operations) if ops.is_plain_maximum(each))
    if isinstance(kernel, ops.Binary):
        draft.operations[index] = replace(kernel, ifm2=kernel.ifm)
    else:
        draft.operations[index] = replace(kernel, window=kernel.window._replace(width=1))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("transposes", one_pick_moved),
        ("dead channels", one_bias_more),
        ("order", two_inputs_swapped),
        ("exchange", one_weight_more),
        ("lanes", one_weight_more),
        ("averages", a_window_cut_short),
        ("maxima", a_window_cut_short),
        ("maxima of channels", a_run_compared_with_itself),
    ],
)
def test_the_proof_finds_a_fault_in_a_rewrite(name, fault):
    rewrite, make = CASES[name]
    source = next(each for seed in range(40) if rewritten(each := make(seed, "int8"), rewrite))
    model = open_model(build(source, "ethos-u55-128"))
    [planner] = planners_of(model)
    point = planner.point(Strategy(rewrites=(rewrite, rewrite._replace(change=fault)), chooses_blocks=False), ROOMY)
    with pytest.raises(ProofError, match="ends up different"):
        proved_file(model, [point])


def test_the_proof_finds_a_live_channel_that_is_taken_for_constant(monkeypatch):
    def nearly(kernel, sums, multiplier, shift):
        bounds = real(kernel, sums, multiplier, shift)
        return np.where(bounds[1] - bounds[0] <= 2, bounds[0], bounds)

    def weaken(product):
        product.weights[3] = 0
        product.weights[3, 0, 0, 0] = 2

    from npu_encode.layers.rewrites.channels import output_bounds as real

    net = RandomNetwork(1)
    source = net.serialise(net.conv(net.conv(net.input(1, 6, 6, 8), 16), 8, padding=VALID))
    source = rewriting.changed_weights(source, weaken)
    assert not rewritten(source, DEAD)
    monkeypatch.setattr("npu_encode.layers.rewrites.channels.output_bounds", nearly)
    with pytest.raises(ProofError, match="ends up different"):
        rewritten(source, DEAD)


def test_a_constant_channel_stays_where_padding_would_show_its_absence():
    def flatten(product):
        if len(product.weights) == 16:
            product.weights[3], product.biases[3] = 0, 30_000

    def depth_after(padding):
        net = RandomNetwork(1)
        source = net.serialise(net.conv(net.conv(net.input(1, 6, 6, 8), 16), 4, padding=padding))
        result = rewritten(rewriting.changed_weights(source, flatten), DEAD)
        return result and kernels_of(result)[0].ofm.depth

    assert (depth_after(VALID), depth_after(SAME)) == (15, None)


def test_a_layer_of_one_channel_that_u85_takes_for_sparse_gets_its_lanes_filled():
    net = RandomNetwork(1)
    source = net.serialise(net.conv(net.input(1, 49, 10, 1), 64, (10, 4)))
    given = kernels_of(open_model(build(source, "ethos-u85-256")))[0]
    result, runs = rewritten(source, LANES, "ethos-u85-256"), rewriting.hard_runs(source)
    assert is_sparse(given)
    assert kernels_of(result)[-1].ifm.depth > 2
    assert largest_error(simulated(result.data, runs), old_litert(source, runs)) == 0


@pytest.mark.parametrize("rewrite", [DEAD, ORDERED])
def test_pruned_layers_on_u85_keep_their_values_and_their_order(rewrite):
    def prune(product):
        product.weights[..., 0::4] = product.weights[..., 3::4] = 0
        product.weights[::2] //= 32
        product.weights[5] = 0

    net = RandomNetwork(1)
    x = net.conv(net.conv(net.input(1, 12, 12, 64), 128), 128)
    source = rewriting.changed_weights(net.serialise(net.conv(x, 64)), prune)
    given = kernels_of(open_model(build(source, "ethos-u85-256")))
    assert all(is_sparse(each) for each in given if isinstance(each, ops.Convolution))
    result, runs = rewritten(source, rewrite, "ethos-u85-256"), rewriting.hard_runs(source)
    assert bool(result) == (rewrite is DEAD)
    assert not result or largest_error(simulated(result.data, runs), old_litert(source, runs)) == 0


def test_a_large_arg_max_takes_a_few_kernels_and_half_the_cycles():
    net = RandomNetwork(0)
    scores = net.input(1, 257, 257, 13)
    classes = scores._replace(number=net.graph.tensor((1, 257, 257), "int32"))
    source = net.serialise(
        net.apply("ARG_MAX", [scores, net.integers(3)], classes, options("ArgMaxOptions", outputType=2))
    )
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128", check=False)
    assert result.before.file_bytes > 300_000 > 10_000 > result.after.file_bytes
    assert result.after.cycles < 0.6 * result.before.cycles
    [[values]] = runs = seeded_runs(source, 1)
    assert np.array_equal(simulated(result.data, runs)[0][0], values.argmax(axis=3))
