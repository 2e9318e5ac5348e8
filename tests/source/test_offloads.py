"""Layers leave the CPU, or a slow form, and still give what LiteRT's reference kernels do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from models.layers import VALID, Network
from npu_encode.containers.tflite.builder import builtin_options as options
from npu_encode.report.text import compilation_text
from npu_encode.source.lowerings.offloads import bilinear
from tests.support.cpu_layers import CAUSES, CpuLayers, variant
from tests.support.oracles import largest_error, old_litert, simulated
from tests.support.paths import SHARED, require
from tests.support.rewriting import hard_runs
from tests.support.vela import build

U55 = {"accelerator_config": "ethos-u55-128"}
DEDICATED = {"config": "Arm/vela.ini", "system_config": "Ethos_U65_High_End", "memory_mode": "Dedicated_Sram"}
BUILDS = [
    U55,
    {"accelerator_config": "ethos-u55-32"},
    {"accelerator_config": "ethos-u65-512", **DEDICATED},
    {"accelerator_config": "ethos-u85-256"},
]


def compiled(source, **flags):
    result = npu_encode.compile(source, **U55 | flags)
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0
    return result


def kinds(result):
    return [each.kind for each in result.cpu_operators]


@pytest.mark.parametrize("cause", CAUSES)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000), flags=st.sampled_from(BUILDS))
def test_every_cause_runs_wholly_on_the_npu(cause, seed, flags):
    result = compiled(variant(cause, seed), require_npu=True, check=False, **flags)
    assert not result.after.cpu_operators and len(result.after.npu_operators) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_many_more_variants(cause, dtype):
    for seed in range(24) if (cause, dtype) != ("shapes", "uint8") else ():
        compiled(variant(cause, seed, dtype), require_npu=True, **BUILDS[seed % len(BUILDS)])


@pytest.mark.parametrize("cause", CAUSES)
def test_by_default_it_costs_no_sram_no_time_and_at_most_4_kib(cause):
    result = compiled(variant(cause, 7))
    before, after = result.before, result.after
    assert after.sram_bytes <= before.sram_bytes and after.file_bytes <= before.file_bytes + 4096
    assert after.cycles + after.cpu_cycles <= 1.001 * (before.cycles + before.cpu_cycles)
    assert sum(each.cpu_cycles for each in result.gains) == before.cpu_cycles - after.cpu_cycles


@pytest.mark.parametrize(
    "vela_args", ["--debug-force-legacy-core", "--cop-format COP2", "--cpu-tensor-alignment 64", "--optimise Size"]
)
def test_our_kernels_join_any_build(vela_args):
    assert not compiled(variant("island", 1), require_npu=True, vela_args=vela_args).cpu_operators


def test_a_model_of_which_vela_takes_nothing():
    net = CpuLayers(0)
    x = net.input(1, 6, 6, 32)
    source = net.serialise(
        net.moved("DEPTH_TO_SPACE", x, [], (1, 12, 12, 8), options("DepthToSpaceOptions", blockSize=2))
    )
    assert compiled(source).after.resolver == ("AddEthosU()",)


def test_a_flash_budget_holds_against_a_lowering():
    source = variant("float_outputs", 3)
    free = compiled(source)
    tight = compiled(source, flash_budget=free.before.file_bytes)
    assert not kinds(free) and "DEQUANTIZE" in kinds(tight) and tight.after.file_bytes <= free.before.file_bytes


def island(kind, scale, zero_point=0, input_scale=0.05):
    net = CpuLayers(0)
    x = net.input(1, 8, 8, 4)
    y = net.conv(x, 8, (1, 1))
    net.graph.tensors[y.number].quantization.scale[:] = input_scale
    net.graph.tensors[y.number].quantization.zeroPoint[:] = zero_point
    return net.serialise(
        net.apply("QUANTIZE", [net.floats(kind, net.floats("DEQUANTIZE", y))], net.tensor(y.shape, scale))
    )


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (island("SIN", np.sin(np.float32(0.5)) / 20.5), "rounding tie"),
        (island("SQRT", 0.02), "NaN or an overflow"),
        (island("EXP", 0.02, input_scale=0.5), "NaN or an overflow"),
    ],
    ids=["tie", "root of a negative number", "overflow"],
)
def test_an_island_whose_result_depends_on_the_cpu_stays_there(source, reason):
    with pytest.raises(npu_encode.CheckError, match=f"--require-npu: 3 operator.*DEQUANTIZE.*{reason}"):
        npu_encode.compile(source, require_npu=True, **U55)


def test_a_float_from_the_maths_library_is_no_table():
    net = CpuLayers(0)
    source = net.serialise(net.floats("SIN", net.floats("DEQUANTIZE", net.features(12, 12, 16))))
    assert kinds(npu_encode.compile(source, **U55)) == ["SIN"]


def test_a_resize_by_three_stays_and_says_what_to_change(tmp_path):
    net = CpuLayers(0)
    x = net.features(4, 4, 8)
    source = net.serialise(
        net.moved("RESIZE_BILINEAR", x, [[12, 12]], (1, 12, 12, 8), options("ResizeBilinearOptions"))
    )
    assert "To move it: its factor is no power of two, so resize by 2" in "".join(
        compilation_text(compiled(source), "m")
    )
    with pytest.raises(npu_encode.CheckError, match="RESIZE_BILINEAR 'tensor_5'"):
        npu_encode.compile(source, tmp_path / "out.tflite", require_npu=True, **U55)
    assert not list(tmp_path.iterdir())


def test_a_lowering_that_rounds_otherwise_is_found_and_left_out(monkeypatch):
    monkeypatch.setattr(bilinear, "_NEARLY_ONE", 2**31 - 2**20)
    net = CpuLayers(0)
    x = net.features(6, 6, 8)
    source = net.serialise(
        net.moved("RESIZE_BILINEAR", x, [[96, 24]], (1, 96, 24, 8), options("ResizeBilinearOptions"))
    )
    [left] = compiled(source, sram_budget="1M").cpu_operators
    assert "differs from the reference kernel" in left.advice


def test_a_product_of_two_variables_goes_where_it_is_faster():
    net = CpuLayers(0)
    x = net.conv(net.input(1, 2, 24, 4), 32)
    y = net.tensor((1, 2, 24, 24), 300 * x.scale**2)
    source = net.serialise(net.apply("BATCH_MATMUL", [x, x], y, options("BatchMatMulOptions", adjY=True)))
    result = compiled(source)
    assert kinds(result) == ["BATCH_MATMUL"] and "the resolver needs AddBatchMatMul()" in result.notices[-1]
    assert not kinds(compiled(source, require_npu=True)) and not kinds(compiled(source, format="mlf"))


def test_the_profile_names_the_layers_of_our_kernels(tmp_path):
    net = CpuLayers(0)
    y = net.conv(net.conv(net.input(1, 32, 32, 3), 8, (4, 4), (4, 4), padding=VALID), 4)
    npu_encode.compile(net.serialise(y), report=tmp_path / "page.html", **U55)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    layers = page[page.index("Modelled cycles by layer") :]
    assert "(operator 0)" in layers and "(operator 1)" in layers


CASES = sorted((SHARED / "cases" / "operators").glob("*.tflite")) or [SHARED / "cases" / "operators"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("flags", BUILDS, ids=lambda flags: flags["accelerator_config"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_outside_cases(path, flags):
    require(path.exists(), "the outside cases are absent")
    assert not compiled(path.read_bytes(), require_npu=True, **flags).cpu_operators


def test_planes_become_pixels_quickly_in_a_compiled_file_too():
    net = CpuLayers(0)
    source = net.serialise(net.conv(net.transposed(net.input(1, 3, 48, 48), [0, 2, 3, 1]), 16, stride=(2, 2)))
    result = npu_encode.compile(build(source, "ethos-u55-128"))
    assert result.is_proved and result.after.cycles < 0.3 * result.before.cycles
    assert largest_error(simulated(result.data, runs := hard_runs(source)), old_litert(source, runs)) == 0


@settings(max_examples=3)
@given(st.integers(0, 10_000), st.sampled_from(["int8", "uint8"]), st.sampled_from(BUILDS))
def test_a_swish_becomes_one_table(seed, dtype, flags):
    net = Network(seed, dtype)
    x = net.conv(net.input(1, 16, 16, 8), 16, (1, 1))
    source = net.serialise(net.conv(net.add(x, net.unit_interval("LOGISTIC", x), "MUL"), 8, (1, 1)))
    result = compiled(source, **flags)
    if "u55" in result.after.accelerator:  # on the others it need not pay
        assert "swish as a table" in [each.change for each in result.gains]
        assert "binary MUL" not in result.after.npu_operators[0].operations


def test_a_gate_that_is_read_elsewhere_stays():
    net = Network(0)
    x = net.conv(net.input(1, 16, 16, 8), 16, (1, 1))
    gate = net.unit_interval("LOGISTIC", x)
    result = compiled(net.serialise(net.add(x, gate, "MUL"), gate))
    assert "swish as a table" not in [each.change for each in result.gains]
