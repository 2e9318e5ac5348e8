"""A constant operand is stored only along the axes on which it varies."""

from dataclasses import replace

import numpy as np
import pytest

import npu_encode
from npu_encode.errors import ProofError
from npu_encode.layers.rewrites import constant_maps
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import rescale
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, simulated
from tests.support.rewriting import hard_runs
from tests.support.vela import build

SHAPE = 1, 12, 20, 16

SYSTEMS = {"ethos-u55-128": "Ethos_U55_High_End_Embedded", "ethos-u85-256": "Ethos_U85_SYS_DRAM_Mid"}


def with_map(seed, kind, varying, is_first):
    net = RandomNetwork(seed)
    x = net.conv(net.input(*SHAPE), 16)
    values = net.random.integers(-128, 128, [size if axis in varying else 1 for axis, size in enumerate(SHAPE)])
    stored = net.tensor(SHAPE, x.scale * net.pick(0.4, 2.5), values=np.broadcast_to(values, SHAPE))
    return net.serialise(net.add(*([stored, x] if is_first else [x, stored]), kind))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize(
    ("kind", "varying", "is_first"),
    [("ADD", (), False), ("SUB", (), True), ("SUB", (3,), True), ("ADD", (1,), True), ("SUB", (2, 3), False)],
)
def test_a_map_in_a_compiled_file_becomes_a_broadcast(kind, varying, is_first, accelerator):
    source = with_map(len(varying), kind, varying, is_first)
    result = npu_encode.compile(build(source, accelerator, "--disable-chaining"), system_config=SYSTEMS[accelerator])
    assert (
        result.after.bytes_by_kind["constant feature maps"]
        <= 320
        < result.before.bytes_by_kind["constant feature maps"]
    )
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0


def test_the_zeros_of_velas_softmax_are_not_stored():
    net = RandomNetwork(1)
    source = net.serialise(net.unit_interval("SOFTMAX", net.input(1, 4, 200, 16)))
    result = npu_encode.compile(build(source, "ethos-u55-128"))
    assert result.after.file_bytes < 5000 < 50_000 < result.before.file_bytes
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0


def test_the_proof_finds_a_broadcast_along_an_axis_that_varies(monkeypatch):
    monkeypatch.setattr(constant_maps, "_varying_part", lambda values: values[:1, :1])
    with pytest.raises(ProofError):
        npu_encode.compile(build(with_map(0, "SUB", (2, 3), True), "ethos-u55-128"))


def test_the_proof_finds_operands_that_changed_places_unsaid(monkeypatch):
    real = constant_maps.with_broadcast
    monkeypatch.setattr(constant_maps, "with_broadcast", lambda *given: replace(real(*given), reversed_operands=False))
    with pytest.raises(ProofError):
        npu_encode.compile(build(with_map(0, "SUB", (), True), "ethos-u55-128"))


@pytest.mark.parametrize("rounding", [ops.Rounding.TFL, ops.Rounding.NATURAL])
def test_velas_scale_for_an_area_of_one_moves_no_value(rounding):
    values = np.arange(-65535, 65536)
    assert (rescale(values, 2**31 + 1, 31, rounding) == values).all()
