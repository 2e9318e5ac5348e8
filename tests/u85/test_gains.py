"""What `compile` gains on Ethos-U85."""

import pytest

import npu_encode
from benchmarks import networks
from benchmarks.measure import ALL_BUILDS
from models.layers import Network
from tests.support.paths import shared


def test_a_vendors_file_loses_a_twentieth_and_takes_fewer_cycles():
    model = shared("models/compiled_u85/alif_kws_cnn_small_u85_256.tflite")
    result = npu_encode.compile(model, encoder="search")
    assert result.after.file_bytes <= 0.95 * result.before.file_bytes
    assert result.after.cycles < result.before.cycles and result.after.sram_bytes <= result.before.sram_bytes
    assert npu_encode.verify(model, result.data).equal


@pytest.mark.exhaustive
def test_weights_are_not_fetched_onto_live_tensors_after_a_table_has_overtaken_them():
    result = npu_encode.compile(source := networks.yolo(), **ALL_BUILDS["u85"])
    assert npu_encode.verify(source, result.data, runs=1).equal


def test_an_image_that_is_transposed_is_not_padded_to_16_channels():
    net = Network(0)
    planes = net.input(1, 3, 32, 32)
    pixels = net.apply("TRANSPOSE", [planes, net.integers([0, 2, 3, 1])], net.like(planes, (1, 32, 32, 3)))
    source = net.serialise(net.conv(pixels, 8, (3, 3), (2, 2)))
    result = npu_encode.compile(source, accelerator_config="ethos-u85-256")
    assert result.after.sram_bytes < 32 * 32 * 16 < result.before.sram_bytes
    assert npu_encode.verify(source, result.data).equal
