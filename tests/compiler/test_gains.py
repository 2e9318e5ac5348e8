"""What the user is promised about gains: who won what, the least SRAM, and a fair rival."""

import numpy as np
import pytest

import npu_encode
from npu_encode.api.memories import memory_system_for
from npu_encode.compiler.baselines import baseline_of
from npu_encode.compiler.flow import choose
from npu_encode.compiler.provenance import layer_names
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.constants.store import StreamStore
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options
from npu_encode.npu.operations import Kernel, kind_name
from npu_encode.report.text import compilation_text
from npu_encode.schedule.costs import Budgets
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import LEAST
from tests.support.builds import BUILDS
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated, tflite_micro
from tests.support.paths import MODELS, shared
from tests.support.tangles import Tangle
from tests.support.vela import build

STANDARD, KEYWORD = BUILDS["standard"], MODELS / "keyword.tflite"
MEMORIES = {flag: STANDARD[flag] for flag in ("config", "system_config", "memory_mode")}


def test_the_gains_add_up_and_layers_keep_their_names(tmp_path):
    result = npu_encode.compile(KEYWORD, report=tmp_path / "page.html", **STANDARD)
    for cost in ("file_bytes", "sram_bytes", "cycles"):
        assert sum(getattr(gain, cost) for gain in result.gains) == getattr(result.before, cost) - getattr(
            result.after, cost
        )
    assert {gain["change"]: gain["cycles"] for gain in result.to_dict()["gains"]}["idle MAC lanes filled"] > 5000
    assert any("idle MAC lanes filled" in line for line in compilation_text(result, "keyword", "out"))
    page = (tmp_path / "page.html").read_text()
    assert "tensor_3" in page and "tensor_3/" not in page


def test_each_kernel_is_named_after_its_layer_however_it_was_cut():
    source = open_model(KEYWORD.read_bytes())
    first = baseline_of(source, VelaOptions(**STANDARD), check=False)
    system = memory_system_for(first.container)
    given = cost_of_build(first.container, system)
    choice = choose(source, first, Settings("vela", True, True, Budgets(LEAST), system, given, set(), StreamStore()))
    kinds = [kind_name(step) for step in choice.result.calls[0].stream.unrolled.steps if isinstance(step, Kernel)]
    names = layer_names(source, choice.winner.baseline, choice.winner.origins)["main"]
    pairs = {(name.split()[0], kind) for name, kind in zip(names, kinds, strict=True)}
    assert len(kinds) > 50 and {pair for pair in pairs if pair[0] != "SOFTMAX"} == {
        ("CONV_2D", "convolution"),
        ("DEPTHWISE_CONV_2D", "depthwise"),
        ("AVERAGE_POOL_2D", "pooling AVG"),
        ("FULLY_CONNECTED", "convolution"),
    }


def test_no_placement_rewrites_nothing():
    result = npu_encode.compile(KEYWORD, placement=False, **STANDARD)
    assert [gain.change for gain in result.gains] == ["constants encoded and stored once"]


def test_a_budget_below_velas_least_is_met_and_says_so():
    least = npu_encode.compile(KEYWORD, sram_budget="min", **STANDARD)
    assert least.after.sram_bytes < 0.8 * least.rival.sram_bytes
    budget = (least.after.sram_bytes + least.rival.sram_bytes) // 2
    result = npu_encode.compile(KEYWORD, sram_budget=budget, **STANDARD)
    assert result.after.sram_bytes <= budget and result.after.cycles <= least.after.cycles
    assert any("no build of Vela's fits" in notice for notice in result.notices)


def test_an_input_is_reused_only_below_velas_need_and_with_a_note():
    net = Tangle(3)
    x = net.conv(net.input(1, 24, 24, 16, name="image"), 16)
    vela = open_model(build(net.serialise(x), "ethos-u55-128", "--disable-buffering"))
    plain, least = (
        npu_encode.compile(vela.data, sram_budget=each, memory_mode="Shared_Sram") for each in (None, "min")
    )
    assert [open_model(each.data).whole_inputs for each in (vela, plain, least)] == [{0}, {0}, set()]
    assert not plain.notices and "overwrites its input 'image'" in least.notices[0]


def test_tflite_micro_quantises_rightly_in_place():
    graph = GraphBuilder()
    floats, steps = graph.tensor((1, 999), "float32"), graph.tensor((1, 999), "int8", 0.01, 3)
    graph.operator("QUANTIZE", [floats], [steps])
    runs = [[np.random.default_rng(0).uniform(-1, 1, (1, 999)).astype(np.float32)]]

    def with_output_at(offset):
        graph._metadata.clear()
        graph.metadata("OfflineMemoryAllocation", np.array([0, 0, 2, 0, offset], "<i4").tobytes())
        return tflite_micro(graph.serialise([floats], [steps]), runs)

    assert largest_error(with_output_at(0), with_output_at(4000)) == 0
    assert largest_error(with_output_at(16), with_output_at(4000)) > 0  # so the plan is obeyed


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("compiled/kws_micronet_m_u55_128", 0.75),
        pytest.param("source/kws_basic_lstm_s", 0.85, marks=pytest.mark.exhaustive),
        pytest.param("source/ssd_slim_120x160", 0.9, marks=pytest.mark.exhaustive),
    ],
)
def test_the_least_sram_of_compiled_files(name, share):
    data = shared(f"models/{name}.tflite").read_bytes()
    data = data if "compiled" in name else run_vela(data, VelaOptions(**STANDARD)).model
    result = npu_encode.compile(data, sram_budget="min", **MEMORIES)
    assert result.after.sram_bytes <= share * result.before.sram_bytes
    assert npu_encode.verify(data, result.data, runs=1).equal


def test_an_unrolled_cell_with_a_cpu_operator_in_it_reads_its_constants_once():
    net = Tangle(5)
    state = net.on_the_cpu(net.input(1, 64))
    weights, biases, scale = net.parameters(state, (64, 64), 0, per_channel=False)
    for _ in range(8):
        sums = net.apply(
            "FULLY_CONNECTED",
            [state, weights, biases],
            net.tensor((1, 64), scale, 0),
            builtin_options("FullyConnectedOptions"),
        )
        state = net.on_the_cpu(net.unit_interval("LOGISTIC", sums))
    source = net.serialise(state)
    result = npu_encode.compile(source, sram_budget="64K", flash_budget="64K", **STANDARD)
    stored = sum(result.after.bytes_by_kind[kind] for kind in ("weights", "scales", "tables"))
    assert len(result.after.npu_operators) == 8
    assert result.after.flash_read_bytes <= 1.05 * stored < result.before.flash_read_bytes / 5
    assert largest_error(simulated(result.data, runs := seeded_runs(source)), old_litert(source, runs)) == 0


def test_a_feature_map_that_is_prefetched_with_weights_counts_as_read():
    net = Tangle(2)
    x = net.conv(net.conv(net.input(1, 16, 16, 16), 32), 8, (1, 1))
    x = net.conv(net.add(x, net.values(x.shape, x.scale)), 16, (1, 1))
    after = npu_encode.compile(net.serialise(x), sram_budget="64K", **STANDARD).after
    assert (after.bytes_by_kind["constant feature maps"], after.bytes_by_kind["never read"]) == (16 * 16 * 8, 0)
    assert sum(each.flash_read_bytes for each in after.npu_operators[0].constants) == after.flash_read_bytes


@pytest.mark.parametrize("build_name", ["standard", pytest.param("u65", marks=pytest.mark.exhaustive)])
def test_the_steps_of_an_lstm_are_fused(build_name):
    net = Tangle(1)
    source = net.serialise(net.lstm(net.input(1, 12, 96), 16))
    result = npu_encode.compile(source, sram_budget="8K", **BUILDS[build_name])
    assert result.after.npu_operators[0].operations["convolution"] <= 2 * 12
    assert largest_error(simulated(result.data, runs := seeded_runs(source)), tflite_micro(source, runs)) == 0
