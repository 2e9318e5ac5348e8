"""The parts of the encoder that changes weights."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.fitting import filters
from npu_encode.fitting.encoder import LossyEncoder
from npu_encode.fitting.filters import Change
from npu_encode.fitting.float_copy import FloatCopy
from npu_encode.fitting.ladders import STEPS, Ladder, share_out
from npu_encode.fitting.measures import Kind
from npu_encode.fitting.storing import changed_model
from npu_encode.graph.editing import EditableModel
from npu_encode.source.inputs import made_up_inputs
from tests.support.oracles import installed_litert, simulated
from tests.support.tangles import Tangle
from tests.support.trained import classifier, pictures

LAYERS = (
    *("any_conv", "shared_conv", "depthwise", "dense", "residual", "mul", "max_pool", "average_pool"),
    *("hard_swish", "leaky_relu", "relu", "split", "strided_slice"),
)


def network(seed, dtype, names):
    net = Tangle(seed, dtype)
    x = net.conv(net.feature_map(), 8)
    for name in names:
        x = getattr(net, f"random_{name}")(x)
    return TfliteModel(net.serialise(net.conv(x, 5)))


@settings(max_examples=25)
@given(st.integers(0, 9999), st.sampled_from(["int8", "int16", "uint8"]), st.lists(st.sampled_from(LAYERS), max_size=2))
def test_the_stored_model_computes_what_the_float_copy_promised(seed, dtype, names):
    source = network(seed, dtype, [name for name in names if dtype != "int16" or name != "hard_swish"])
    samples = made_up_inputs(EditableModel(source).main, 6)
    encoder = LossyEncoder(source, samples)
    fit = encoder.fit(0.7 * sum(encoder.old_sizes.values()))
    changes = {use.layer: outcome.change for each, outcome in fit.outcomes.items() for use in each.uses}
    [output] = encoder.copy.graph.outputs
    promised = encoder.copy.run(next(encoder.copy.batches(samples)), changes, rounds=True)[output]
    computed = np.array([row[0] for row in installed_litert(fit.model.data, samples)]) - float(
        source.outputs[0].zero_point
    )
    assert np.abs(promised - computed).mean() < max(0.7, 0.01 * computed.std())
    assert (fit.model.inputs, fit.model.outputs) == (source.inputs, source.outputs)
    assert all(np.abs(o.change.weights).max() <= 127 for o in fit.outcomes.values() if o.change.step > 1)


@pytest.mark.parametrize("widest", [2304, 100])
def test_it_beats_plain_rounding_to_the_same_steps(widest, monkeypatch):
    monkeypatch.setattr(filters, "_WIDEST", widest)
    source, test = TfliteModel(classifier()), pictures(100, 4)[0][:, None, None]
    encoder = LossyEncoder(source, pictures(100, 3)[0][:, None, None])
    fit = encoder.fit(size := 0.5 * sum(encoder.old_sizes.values()))
    plain = {
        each: o._replace(change=Change(np.rint(each.first.weights / o.change.step), o.change.step, np.zeros(1)))
        for each, o in fit.outcomes.items()
    }
    assert abs(fit.size / size - 1) < 0.02
    assert encoder.distance(fit, test) < 0.4 * encoder.distance(fit._replace(outcomes=plain), test)


def test_untouched_layers_keep_their_constants():
    source = TfliteModel(classifier())
    encoder = LossyEncoder(source, pictures(20, 3)[0][:, None, None], untouched={0})
    before, after = (EditableModel(model).main for model in (source, encoder.fit(0).model))
    same = [before.content(t) == after.content(t) for layer in before.layers[:2] for t in layer.inputs[1:]]
    assert same == [True, True, False, False]


def test_a_huge_shift_cannot_wrap_a_bias():
    source = TfliteModel(classifier())
    first = filters.filters_of(FloatCopy(source).products.values(), ())[0]
    graph = EditableModel(changed_model(source, {first: Change(first.first.weights, 1, np.full(1, 1e12))})).main
    assert (graph.values(graph.layers[0].inputs[2]) == 2**31 - 1).all()


def test_each_output_gets_a_measure_before_what_saturates():
    net = Tangle(0)
    x = net.conv(net.input(1, 4, 4, 3), 8)
    boxes, flags, classes = (net.conv(x, 4) for _ in range(3))
    ends = boxes, net.reshape(net.unit_interval("LOGISTIC", flags), 1, 64), net.unit_interval("SOFTMAX", classes)
    measures = FloatCopy(TfliteModel(net.serialise(*ends))).measures
    expected = {boxes.number: Kind.VALUES, flags.number: Kind.FLAGS, classes.number: Kind.CLASSES}
    assert {each.tensor: each.kind for each in measures} == expected


def test_a_model_with_variables_is_fitted_to_its_own_state():
    net = Tangle(3).with_variables()
    source = TfliteModel(net.serialise(net.conv(net.random_variable(net.conv(net.input(1, 6, 6, 8), 16)), 8)))
    encoder = LossyEncoder(source, samples := made_up_inputs(EditableModel(source).main, 12))
    fit = encoder.fit(0.75 * sum(encoder.old_sizes.values()))
    before, after = (np.array(simulated(model.data, samples), float) for model in (source, fit.model))
    assert 0 < (before - after).std() < 0.2 * before.std()


@given(st.integers(0, 9999))
@settings(max_examples=10)
def test_a_budget_is_shared_out_nearly_as_well_as_by_trying_all(seed):
    random = np.random.default_rng(seed)
    ladders = [Ladder(n * (8 - np.log2(STEPS)), w * STEPS**2) for n, w in random.uniform(100, 1000, (2, 2))]
    size = random.uniform(0.3, 0.9) * sum(each.sizes[0] for each in ladders)

    def totals(places):
        return [sum(each[n][place] for each, place in zip(ladders, places, strict=True)) for n in (0, 1)]

    tried = map(totals, itertools.product(range(len(STEPS)), repeat=2))
    found = totals(share_out(ladders, size))
    assert found[0] <= size and found[1] <= 1.1 * min(loss for own, loss in tried if own <= size)
