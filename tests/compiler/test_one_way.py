"""`compile` is `load`, the passes and `build`, and obeys the caller's `PassContext`."""

import pytest
import tvm

import npu_encode
from npu_encode.passes import EncodeConstants, PlaceConstants
from tests.support.builds import in_ci_if
from tests.support.paths import MODELS
from tests.support.vela import example

SHARED_SRAM = {"memory_mode": "Shared_Sram"}
FILES = {
    "striped": (MODELS / "striped_vela.tflite").read_bytes(),
    "keyword": example("keyword").data,
    "mixed": example("mixed", "ethos-u55-64", "--optimise=Size").data,
    "raw": example("keyword", "ethos-u55-256", "--output-format=raw").data,
}


@tvm.instrument.pass_instrument
class Names:
    def __init__(self):
        self.seen = []

    def run_before_pass(self, _module, info):
        self.seen.append(info.name)


@pytest.mark.parametrize(
    ("name", "encoder"), [*((name, "vela") for name in FILES), ("keyword", "search"), ("raw", "search")]
)
def test_build_after_the_passes_gives_the_bytes_of_compile(name, encoder):
    passes = tvm.transform.Sequential([EncodeConstants(encoder=encoder), PlaceConstants(1)])
    by_hand = npu_encode.build(passes(npu_encode.load(FILES[name]))).data
    assert by_hand == npu_encode.compile(FILES[name], encoder=encoder, **SHARED_SRAM).data != FILES[name]


def test_a_disabled_pass_does_not_run_and_an_instrument_sees_the_others():
    names, model = Names(), FILES["striped"]
    with tvm.transform.PassContext(disabled_pass=["PlaceConstants"], instruments=[names]):
        unplaced = npu_encode.compile(model, **SHARED_SRAM).data
    assert names.seen == ["EncodeConstants"]
    assert unplaced == npu_encode.compile(model, placement=False).data != npu_encode.compile(model, **SHARED_SRAM).data


def test_what_an_instrument_sees_is_what_is_built():
    @tvm.instrument.pass_instrument
    class Last:
        def run_after_pass(self, module, _info):
            self.module = module

    with tvm.transform.PassContext(instruments=[last := Last()]):
        result = npu_encode.compile(FILES["striped"], **SHARED_SRAM)
    assert npu_encode.build(last.module).data == result.data


@pytest.mark.parametrize(
    ("model", "options", "disabled"),
    [
        (FILES["mixed"], SHARED_SRAM, []),
        (FILES["mixed"], {}, ["EncodeConstants", "PlaceConstants"]),
        in_ci_if(False, MODELS / "keyword.tflite", {"accelerator_config": "ethos-u55-128", "sram_budget": "9K"}, []),
    ],
    ids=["compiled", "unchanged", "another schedule"],
)
def test_the_last_dump_builds_to_the_file_that_was_written(model, options, disabled, tmp_path):
    with tvm.transform.PassContext(disabled_pass=disabled):
        result = npu_encode.compile(model, dump_tir=tmp_path, **options)
    assert npu_encode.build(tvm.script.from_source(max(tmp_path.iterdir()).read_text())).data == result.data
