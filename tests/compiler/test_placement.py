"""Placement and budgets on whole models."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.constants import encode
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.operations import Kernel
from npu_encode.passes import PlaceConstants
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from tests.sim.test_control_flow import loop_model
from tests.support import audit
from tests.support.builds import BUILDS
from tests.support.graphs import RandomNetwork
from tests.support.oracles import installed_litert, largest_error, seeded_runs, simulated
from tests.support.paths import MODELS, shared
from tests.support.vela import build, example

STRIPED = MODELS / "striped.tflite"
U55 = {"accelerator_config": "ethos-u55-128"}


@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**16),
    layers=st.lists(
        st.sampled_from(["conv", "conv", "depthwise", "on_the_cpu", "max_pool", "add", "logistic", "pad"]),
        min_size=3,
        max_size=7,
    ),
    accelerator=st.sampled_from(list(ACCELERATORS)),
    flags=st.sampled_from(
        [["--optimise=Size"], ["--disable-buffering"], ["--optimise=Size", "--debug-force-legacy-core"]]
    ),
    room=st.sampled_from([0, 0, 700, 6000, 100_000, "min", None]),
)
def test_random_graphs_under_random_budgets(seed, layers, accelerator, flags, room):
    net = RandomNetwork(seed)
    x = kept = net.conv(net.input(1, 24, 20, 8), 16)  # `kept` lives across every later operator
    for name in layers:
        x = net.layer(name, x)
    source = net.serialise(x, kept if seed % 2 else net.add(kept, net.conv(net.on_the_cpu(kept), 16)))
    vela = open_model(build(source, accelerator, *flags[: 1 if "u85" in accelerator else None]))
    mode = "Dedicated_Sram" if vela.has_dedicated_sram else "Shared_Sram"
    options = {"memory_mode": mode, "sram_budget": vela.sram_bytes + room if isinstance(room, int) else room}
    result = npu_encode.compile(vela.data, **options)
    assert result.after.sram_bytes <= vela.sram_bytes + (room if isinstance(room, int) else 0)
    assert room == "min" or (result.after.cycles <= 1.001 * result.before.cycles and len(result.data) <= len(vela.data))
    assert npu_encode.compile(result.data, **options).data == result.data
    runs = seeded_runs(source, 1, seed) * 2
    assert largest_error(simulated(result.data, runs), installed_litert(source, runs)) == 0


@cache
def ds_cnn_within(sram_budget=None, flash_budget=None):
    budgets = {"sram_budget": sram_budget, "flash_budget": flash_budget}
    return npu_encode.compile(MODELS / "ds_cnn.tflite", check=False, **budgets, **U55).after


@pytest.mark.parametrize("budget", [{"flash_budget": "36K"}, {"sram_budget": "24K"}], ids=str)
def test_a_budget_that_the_default_keeps_gives_no_slower_file(budget):
    assert ds_cnn_within(**budget).cycles <= ds_cnn_within().cycles


@settings(max_examples=2)
@given(
    seed=st.integers(0, 2**16),
    accelerator=st.sampled_from(list(ACCELERATORS)),
    shares=st.lists(st.floats(0, 2), min_size=3, max_size=3),
)
def test_a_looser_budget_never_gives_a_worse_file(seed, accelerator, shares):
    net = RandomNetwork(seed)
    source = net.serialise(net.conv(net.layer("depthwise", net.conv(net.conv(net.input(1, 20, 16, 8), 32), 48)), 16))
    options = {"accelerator_config": accelerator, "check": False, "flash_budget": "1M"}
    least = npu_encode.compile(source, sram_budget="min", **options)
    top = min(3 * least.after.sram_bytes, least.before.sram_bytes - 1)  # from there on, the input must stay whole
    budgets = [
        least.after.sram_bytes + int(share / 2 * max(top - least.after.sram_bytes, 0)) for share in sorted(shares)
    ]
    results = [least.after, *(npu_encode.compile(source, sram_budget=each, **options).after for each in budgets)]
    assert all(loose.cycles <= 1.001 * tight.cycles for tight, loose in pairwise(results))


def test_stripes_read_their_weights_from_flash_once_and_the_plan_says_how_much_sram_that_takes():
    before = npu_encode.inspect(MODELS / "striped_vela.tflite")
    result = npu_encode.compile(MODELS / "striped_vela.tflite", memory_mode="Shared_Sram", sram_budget="100 KiB")
    stored = before.bytes_by_kind["weights"] + before.bytes_by_kind["scales"]
    assert result.after.flash_read_bytes < 1.15 * stored < before.flash_read_bytes / 20
    after = open_model(result.data)
    inputs = after.model.subgraphs[0].operators[0].inputs
    assert [after.model.subgraphs[0].tensors[t].shape.tolist() for t in inputs[2:4]] == [[result.after.sram_bytes]] * 2
    assert before.sram_bytes < result.after.sram_bytes <= 102400


@pytest.mark.parametrize("options", [{"placement": False}, {"memory_mode": "Sram_Only"}], ids=str)
def test_nothing_is_placed_when_asked_or_when_all_memory_is_fast(options):
    result = npu_encode.compile(example("striped", "ethos-u55-128", "--optimise=Size").data, **options)
    before, after = (dict(each.npu_operators[0].operations) for each in (result.before, result.after))
    assert after.pop("copy", 0) <= before.pop("copy", 0) and after == before


def test_a_budget_finds_a_schedule_that_fits_where_velas_default_does_not():
    result = npu_encode.compile(STRIPED, sram_budget="0x18000", **U55)
    assert max(result.after.sram_bytes, result.rival.sram_bytes) <= 0x18000 < result.before.sram_bytes
    assert any("its best build for the SRAM budget" in each for each in result.notices)
    assert (
        result.after.cycles < npu_encode.inspect(build(STRIPED.read_bytes(), "ethos-u55-128", "--optimise=Size")).cycles
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            STRIPED,
            {"sram_budget": "8K"},
            r"--sram-budget 8,192: the smallest reached is [\d,]+ bytes. The peak is at \w+ 'tensor_.*output of",
        ),
        (
            MODELS / "striped_vela.tflite",
            {"sram_budget": 6000},
            r"smallest reached is \d+,\d+ bytes. The peak is at layer \d",
        ),
        (
            STRIPED,
            {"flash_budget": "20K", "placement": False},
            r"--flash-budget 20,480.*mostly weights.*CONV_2D 'tensor_6'.*try --encoder search",
        ),
    ],
    ids=["sram", "sram of a compiled model", "flash"],
)
def test_a_budget_that_cannot_be_kept_writes_nothing_and_says_why(model, options, message, tmp_path):
    with pytest.raises(npu_encode.CheckError, match=message):
        npu_encode.compile(model, tmp_path / "out.tflite", **U55, **options)
    assert not list(tmp_path.iterdir())


def test_a_callers_tensors_are_not_taken_for_holes_in_a_subgraph():
    model = open_model(build(loop_model(), "ethos-u55-128", "--debug-force-legacy-core"))
    main, [call] = model.model.subgraphs[0], model.calls
    start = model.arena_plan[0][main.outputs[0]]
    assert (start, start + 128) in call.regions[1].live_out


def from_velas_smallest(name, folder, **options):
    before, after = folder / "before.tflite", folder / "after.tflite"
    before.write_bytes(
        run_vela(shared(f"models/source/{name}.tflite").read_bytes(), VelaOptions(**BUILDS["size"])).model
    )
    old = audit.cost(before)
    budget = old["sram"] + old["constants"] * options.get("with_room", False)
    result = npu_encode.compile(before, after, memory_mode="Shared_Sram", sram_budget=budget if options else None)
    new = audit.cost(after)
    assert new["flash_reads"] <= 1.05 * old["constants"] and new["sram"] <= budget
    return result.after.cycles / result.before.cycles


@pytest.mark.parametrize(
    "name",
    ["vww_96_int8"]
    + [
        pytest.param(name, marks=pytest.mark.exhaustive)
        for name in ("person_detect", "mobilenet_v1_025_128_uint8", "mobilenet_v2_224_int8", "yolo_fastest_192_face")
    ],
)
def test_public_networks_read_their_constants_once_in_the_same_sram(name, tmp_path):
    assert from_velas_smallest(name, tmp_path) <= 1


@pytest.mark.exhaustive
def test_an_lstm_with_room_for_its_constants_takes_a_third_of_the_cycles(tmp_path):
    assert from_velas_smallest("micro_speech_lstm", tmp_path, with_room=True) <= 1 / 3


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
def test_a_tensor_that_only_a_later_npu_operator_reads_is_no_hole(accelerator):
    net = RandomNetwork(1)
    early = net.conv(net.input(1, 24, 24, 8), 16)
    x = net.conv(net.on_the_cpu(net.conv(early, 16)), 16)
    source = net.serialise(net.add(early, net.conv(net.on_the_cpu(x), 16)))
    vela = open_model(build(source, accelerator, "--optimise=Size"))
    listed = {tensor.name.decode() for tensor in vela.model.subgraphs[0].tensors}
    assert f"tensor_{early.number}" not in listed
    kept = [sum(end - start for start, end in region.spans_read_later) for region in vela.calls[1].regions.values()]
    assert sum(kept) >= 2 * 24 * 24 * 16
    result = npu_encode.compile(source, accelerator_config=accelerator, optimise="Size")
    runs = seeded_runs(source)
    assert largest_error(simulated(result.data, runs), installed_litert(source, runs)) == 0


def rereading():
    """Its file is as small as it gets, and a copy would save most of its cycles."""
    net = RandomNetwork(2)
    source = net.serialise(net.conv(net.input(1, 12, 12, 64), 64))
    return npu_encode.compile(source, placement=False, vela_args=["--disable-buffering"], **U55).data


def test_a_file_grows_only_into_a_flash_budget_and_the_summary_offers_that():
    small, options = rereading(), {"board": "corstone-300", "sram_budget": "128K"}
    plain = npu_encode.compile(small, **options)
    assert plain.data == small == npu_encode.compile(small, flash_budget=len(small), **options).data
    assert "more bytes of flash would save" in plain.notices[0]
    roomy = npu_encode.compile(small, flash_budget=plain.notices[0].split()[-1], **options)
    assert len(roomy.data) > len(small) and roomy.after.cycles < 0.9 * plain.after.cycles


def test_a_smaller_file_that_is_slower_is_offered_and_a_flash_budget_takes_it():
    vela = example("keyword", "ethos-u65-256", "--debug-force-legacy-core").data
    plain = npu_encode.compile(vela, placement=False)
    assert plain.data == vela and "more modelled cycles would save" in plain.notices[0]
    tight = npu_encode.compile(vela, placement=False, flash_budget=plain.notices[0].split()[-1])
    assert len(tight.data) < 0.9 * len(vela) and tight.after.cycles > plain.after.cycles and not tight.notices


def test_the_search_keeps_its_saving_where_the_forms_without_a_precedent_cost_cycles(monkeypatch):
    def without_overlap(program):
        slow = (replace(each, block_dependency=0) if isinstance(each, Kernel) else each for each in program.operations)
        return replace(program, operations=tuple(slow))

    real = encode.without_precedent
    monkeypatch.setattr(encode, "without_precedent", lambda programs: list(map(without_overlap, real(programs))))
    vela = example("keyword").data
    plain, searched = (npu_encode.compile(vela, placement=False, encoder=each) for each in ("vela", "search"))
    assert len(searched.data) < len(plain.data) <= len(vela) and searched.after.cycles <= plain.after.cycles
    assert npu_encode.compile(searched.data, placement=False, encoder="search").data == searched.data


def test_build_gives_the_arena_the_size_that_placement_chose():
    small = rereading()
    system = npu_encode.memory_system(board="corstone-300")
    model = npu_encode.build(PlaceConstants(1, sram_budget="128K", memory_system=system)(npu_encode.load(small)))
    assert npu_encode.inspect(model.data).sram_bytes > npu_encode.inspect(small).sram_bytes
    assert npu_encode.verify(small, model.data).equal


@pytest.mark.exhaustive
def test_a_raw_file_with_an_empty_cache_has_the_figures_of_the_tflite_file():
    options = BUILDS["u65"] | {"arena_cache_size": 0}
    plain, raw = (npu_encode.compile(STRIPED, format=kind, **options) for kind in ("tflite", "raw"))
    figures = [(each.sram_bytes, each.cycles) for each in map(npu_encode.inspect, (plain.data, raw.data))]
    assert figures[0] == figures[1] and figures[0][0] == 0
    assert npu_encode.compile(raw.data, memory_mode="Dedicated_Sram").after.sram_bytes == 0
