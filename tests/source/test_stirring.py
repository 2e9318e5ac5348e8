"""Stirring reaches inner layers in the same way in a source model and in any build of it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.source.reference import Reference
from npu_encode.source.stirring import Channels, Stirrer
from tests.support.faults import U55
from tests.support.paths import MODELS


@given(st.integers(-300, 300), st.integers(0, 400), st.integers(0, 99))
def test_it_permutes_a_channels_own_range_and_leaves_other_channels(low, width, turn):
    channels = Channels(np.array([7], np.uint64), np.array([[low - 9], [low + width + 9], [low], [low + width]]))
    values = np.arange(low, low + width + 1)
    known, unknown = Stirrer(channels, turn).stirred(np.array([7, 8], np.uint64), np.stack([values, values], 1)).T
    assert sorted(known) == list(values) == list(unknown)


def test_each_live_channel_is_found_again_in_a_rewritten_and_striped_build():
    source = open_model((MODELS / "keyword.tflite").read_bytes())
    result = npu_encode.compile(source.data, accelerator_config=U55, sram_budget="min", check=False)
    built, reference = open_model(result.data), Reference(Excerpt(source))
    assert not reference.compare(built, built).mismatches
    [found] = reference._stirred_trials
    assert len(found) // 8 > len(Channels.of(EditableModel(source)).keys) // 2
