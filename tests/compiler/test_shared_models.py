"""Public models and vendors' files, against the independent audit and the size targets."""

import csv

import pytest

import npu_encode
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from tests.support import audit
from tests.support.builds import BUILDS, cases
from tests.support.paths import shared


def size_target(name, column):
    with shared("models/size_targets.csv").open() as file:
        return next((int(row[column]) for row in csv.DictReader(file) if name == f"models/{row['file']}"), None)


@pytest.mark.parametrize(
    ("name", "build"),
    cases("models/source/*.tflite", *BUILDS)
    + [case for case in cases("models/compiled/*.tflite", None) if "u85" not in case.values[0]]  # the audit refuses U85
    + cases("fvp/builds/*.tflite", None),
)
@pytest.mark.parametrize(
    ("column", "options"),
    [
        (None, {}),
        ("with_vela_compressor", {"placement": False}),
        ("with_search", {"encoder": "search", "placement": False}),
    ],
    ids=["placed", "vela", "search"],
)
def test_the_audit_agrees_and_the_size_target_is_met(name, build, column, options, tmp_path):
    before, after = shared(name), tmp_path / "after.tflite"
    if build:
        (before := tmp_path / "before.tflite").write_bytes(
            run_vela(shared(name).read_bytes(), VelaOptions(**BUILDS[build])).model
        )
        options = options | {flag: BUILDS[build][flag] for flag in ("config", "system_config", "memory_mode")}
    result = npu_encode.compile(before, after, **options)
    assert not column or audit.verdict(before, after) == "same"
    assert result.after.flash_read_bytes == audit.cost(after)["flash_reads"]
    assert npu_encode.compile(after, **options).data == result.data
    assert result.after.cycles <= 1.001 * result.before.cycles and len(result.data) <= result.before.file_bytes
    assert result.after.bytes_by_kind["never read"] < 0.01 * len(result.data)
    if column and build in (None, "standard") and (target := size_target(name, column)):
        assert len(result.data) <= target
    assert npu_encode.verify(before, after, runs=1).equal
