"""C arrays, raw `.npz` files and ExecuTorch programs."""

import io
import struct
import zipfile
from functools import cache

import numpy as np
import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from tests.support import files
from tests.support.oracles import installed_litert, seeded_runs
from tests.support.paths import MODELS, shared, shared_files
from tests.support.vela import build

SOURCE, COMPILED = (MODELS / "striped.tflite").read_bytes(), (MODELS / "striped_vela.tflite").read_bytes()


@pytest.mark.parametrize("form", files.C_FORMS)
def test_a_c_array_is_its_model(form):
    assert open_model(files.C_FORMS[form](COMPILED)).data == COMPILED


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", shared_files("models/compiled/*"))
def test_vendors_files_as_c_arrays(name):
    data = shared(name).read_bytes()
    assert all(open_model(write(data)).data == data for write in files.C_FORMS.values())
    assert npu_encode.compile(files.C_FORMS["UTF-16"](data)).data == npu_encode.compile(data).data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (files.xxd(COMPILED, "fast") + files.xxd(SOURCE, "plain"), r"2 models: fast \(42,672 bytes\), plain"),
        (files.xxd(COMPILED)[:9000], "model_tflite cannot be read: it has no closing brace"),
        (files.xxd(COMPILED).replace("0x33, ", "0x33, 0x100, ", 1), "at element 8, '0x100' is no 8-bit number"),
        (files.xxd(COMPILED).replace("0x33, ", "0x33, , ", 1), "at element 8, '' is no"),
        (files.xxd(COMPILED).replace("[]", "[50000]"), "declared with 50000 elements, but has 42672"),
        ("int main(void) { int table[] = {1, 2}; }", "this is no model"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_doubtful_c_file_is_refused(text, message):
    with pytest.raises(npu_encode.InputError, match=message):
        open_model(text.encode())


@cache
def raw(accelerator="ethos-u55-128", *flags):
    return build(SOURCE, accelerator, "--output-format=raw", "--optimise=Size", *flags)


@pytest.mark.parametrize(
    "make",
    [
        raw,
        lambda: raw("ethos-u55-64", "--debug-force-legacy-core"),
        lambda: raw("ethos-u65-512", "--cop-format=COP2", "--separate-io-regions"),
        lambda: files.pte(raw(), False),
        lambda: files.pte(raw(), True),
        lambda: files.pte(raw("ethos-u65-256"), True),
    ],
    ids=[
        "npz",
        "npz of the old core",
        "npz with separate regions",
        "pte",
        "pte with segments",
        "pte with a dedicated SRAM",
    ],
)
def test_raw_models_shrink_and_still_equal_the_reference(make):
    before = open_model(make())
    options = {"encoder": "search", "sram_budget": before.sram_bytes + 30000}
    options["memory_mode"] = "Dedicated_Sram" if before.has_dedicated_sram else "Shared_Sram"
    result = npu_encode.compile(before.data, **options)
    assert result.after.format == before.format and len(result.data) < len(before.data)
    assert result.after.sram_bytes <= options["sram_budget"]
    assert npu_encode.compile(result.data, **options).data == result.data
    [inputs] = runs = seeded_runs(SOURCE, 1)
    run = npu_encode.run(result.data, inputs)
    np.testing.assert_array_equal(run.outputs[0].values, installed_litert(SOURCE, runs)[0][0])
    assert any("only the NPU delegate" in notice for notice in run.notices) == (before.format == "pte")


def test_an_npz_keeps_its_other_members_and_records_a_larger_scratch():
    result = npu_encode.compile(raw(), memory_mode="Shared_Sram", sram_budget="200K")
    before, after = (zipfile.ZipFile(io.BytesIO(data)) for data in (raw(), result.data))
    assert after.namelist() == before.namelist()
    assert after.read("input_quantization.npy") == before.read("input_quantization.npy")
    with np.load(io.BytesIO(result.data)) as arrays:
        assert (
            arrays["scratch_size"] == arrays["scratch_shape"][0] == result.after.sram_bytes > result.before.sram_bytes
        )


def test_a_later_segment_moves_with_its_offset_and_the_header():
    data = npu_encode.compile(files.pte(raw(), True), encoder="search").data
    start, size = struct.unpack_from("<QQ", data, 24)
    at = data.index(files.TRAILING_SEGMENT)
    assert start + size == len(data) and at % 128 == 0 and struct.pack("<Q", at - start) in data[:start]


@pytest.mark.parametrize(
    "name", [pytest.param("himax_mbv2_cifar10.pte", marks=pytest.mark.exhaustive), "arm_minimal_u55.pte"]
)
def test_vendors_executorch_programs(name):
    model = shared(f"models/compiled/{name}")
    result = npu_encode.compile(model)
    assert len(result.data) < model.stat().st_size
    assert npu_encode.verify(model, result.data).equal


def test_an_old_programs_short_shape_and_a_port_without_a_place():
    [inputs], data = seeded_runs(SOURCE, 1), files.pte(raw(), False)
    row = struct.pack("<6i", 1, 1, 1, 64, 64, 3)
    assert data.count(row) == 1
    old = data.replace(row, struct.pack("<6i", 1, 64, 64, 3, 0, 0))
    assert npu_encode.verify(data, old, runs=1).equal and npu_encode.run(old, inputs).outputs
    start = data.index(row) + len(row) + 4
    assert open_model(data[:start] + struct.pack("<i", -1) + data[start + 4 :]).inputs == []
