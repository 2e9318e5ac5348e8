"""What `compile` gains on Ethos-U85, where it keeps Vela's blocks."""

import npu_encode
from tests.support.paths import shared


def test_a_vendors_file_loses_a_twentieth_and_takes_fewer_cycles():
    model = shared("models/compiled_u85/alif_kws_cnn_small_u85_256.tflite")
    result = npu_encode.compile(model, encoder="search")
    assert result.after.file_bytes <= 0.95 * result.before.file_bytes
    assert result.after.cycles < result.before.cycles and result.after.sram_bytes <= result.before.sram_bytes
    assert npu_encode.verify(model, result.data).equal
