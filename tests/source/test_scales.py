"""A rewrite keeps each channel's multiplier, shift and bias."""

import numpy as np
import pytest

from npu_encode.containers.detect import open_model
from npu_encode.graph.channels import drop_dead_channels
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.products import products_of
from npu_encode.graph.purpose import Purpose
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.source.scales import keeps_scales
from tests.support.faults import U55
from tests.support.random_models import Extreme
from tests.support.vela import build


@pytest.mark.parametrize("fault", [None, "a single scale", "a bias that Vela changed"])
def test_velas_records_are_compared_with_the_sources(fault):
    net = Extreme(0)
    net.pick = lambda *choices: choices[0]  # one channel lives
    source = open_model(net.serialise(net.random_mostly_dead(net.input(1, 2, 4, 8))))
    model = EditableModel(source)
    assert drop_dead_channels(model.main, Purpose(accelerator_named(U55), 1000, 1000))
    first, second = products_of(model.main, ()).values()
    assert len(first.scales) == 2
    if fault == "a single scale":
        first.keep_outputs(np.array([0]))
        second.weights = second.weights[..., :1]
        model.main.tensors[first.layer.outputs[0]].shape = [1, 1]
        first.store(), second.store()
    built = open_model(build(model.serialise()))
    if fault == "a bias that Vela changed":
        second.biases[3] += 1
        second.store()
    assert keeps_scales(EditableModel(source).main, model.main, built) == (fault is None)
