"""Each test runs on the emulator and, under `pytest -m fvp`, on Arm's FVP."""

import csv
import os
from functools import cache
from types import SimpleNamespace

import pytest

import npu_encode
from npu_encode.api.memories import memory_system_for
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.link import link_constants
from npu_encode.constants.weights import Encoder
from npu_encode.containers.container import NpuCall, caller_region
from npu_encode.containers.payload import Payload
from npu_encode.corstone.board import Board
from npu_encode.corstone.emulator.machine import Emulator
from npu_encode.corstone.fvp import VARIABLE, Fvp, find_fvp
from npu_encode.cycles.memory_system import board_memories
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import encoded_constant
from npu_encode.sim.device import Memory
from tests.corstone.rig import COMPILED, TIME_LIMIT_SECONDS, outputs_on, require_compiler
from tests.support.builds import in_ci_if
from tests.support.files import pte
from tests.support.oracles import installed_litert, largest_error, seeded_runs
from tests.support.paths import MODELS, shared, shared_files
from tests.support.programs import write_stream
from tests.support.vela import build as vela_build
from tests.support.vela import example

CYCLE_BOUND = 0.08  # of active cycles, between the model and the FVP

# The options of `compile` for each build. None is the file as Vela wrote it.
BUILDS = {
    "before": None,
    "after": {},
    "searched": {"encoder": "search"},
}

_DEDICATED_SRAM = (
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U65_High_End",
    "--memory-mode=Dedicated_Sram",
    "--arena-cache-size=16384",
)
EXAMPLES = {
    "smallest-npu": ("keyword", "ethos-u55-32"),
    "cpu-operator-between": ("mixed", "ethos-u55-256"),
    "stripes": ("striped", "ethos-u55-128", "--optimise=Size"),
    "separate-io": ("keyword", "ethos-u55-64", "--separate-io-regions", "--cop-format=COP2"),
    "one-core-u65": ("keyword", "ethos-u65-256"),
    "arena-behind-axi1": ("striped", "ethos-u65-512", *_DEDICATED_SRAM),
}


@pytest.fixture(params=["emulator", pytest.param("fvp", marks=pytest.mark.fvp)])
def backend(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator_tools")
    else:
        # Whoever names an FVP wants it tested, so then its absence is a failure.
        if not os.environ.get(VARIABLE):
            try:
                find_fvp(ACCELERATORS["ethos-u55-128"])
            except npu_encode.InputError:
                pytest.skip(f"Arm's Corstone-300 FVP is not on PATH, and {VARIABLE} is not set")
        require_compiler()
    return request.param


def board_of(backend, accelerator, system, **options):
    return Board({"emulator": Emulator, "fvp": Fvp}[backend](accelerator, TIME_LIMIT_SECONDS), system, **options)


@cache
def built(data, build):
    return data if BUILDS[build] is None else npu_encode.compile(data, **BUILDS[build]).data


def assert_agrees_with_the_simulator(backend, model, **options):
    ours, theirs = npu_encode.run(model, **options), npu_encode.run(model, backend=backend, **options)
    assert [each.values.tobytes() for each in theirs.outputs] == [each.values.tobytes() for each in ours.outputs]
    assert abs(ours.cycles - theirs.cycles) <= CYCLE_BOUND * theirs.cycles and theirs.cycles > 0
    assert (ours.cycles_label, theirs.cycles_label) == ("modelled", "measured" if backend == "fvp" else "modelled")
    if backend == "emulator":
        assert theirs.counters == ours.counters
    return theirs


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_outputs_and_cycles_agree_with_the_simulator(backend, name, build):
    result = assert_agrees_with_the_simulator(backend, built(example(*EXAMPLES[name]).data, build))
    if name == "arena-behind-axi1":
        assert result.counters.axi1_write_beats > 0


@pytest.mark.parametrize("wrapped", [bytes, lambda raw: pte(raw, True)], ids=["npz", "pte"])
def test_raw_models_agree_with_the_simulator(backend, wrapped):
    raw = vela_build((MODELS / "keyword.tflite").read_bytes(), "ethos-u65-256", "--output-format=raw")
    assert_agrees_with_the_simulator(backend, built(wrapped(raw), "after"))


def test_the_timing_adapters_take_the_users_values(backend):
    slow = assert_agrees_with_the_simulator(backend, COMPILED, timing_adapter={"axi1.bwcap": 25})
    assert slow.cycles > npu_encode.run(COMPILED, backend=backend).cycles


def test_several_inputs_share_one_boot_for_each_npu_operator(backend, tmp_path):
    source, model = (MODELS / "mixed.tflite").read_bytes(), example(*EXAMPLES["cpu-operator-between"])
    runs, board = seeded_runs(source, 3), board_of(backend, model.accelerator, memory_system_for(model), keep=tmp_path)
    assert largest_error(outputs_on(board, model, runs), installed_litert(source, runs)) == 0
    assert len(list(tmp_path.glob("*.elf"))) == 2 and len(board.counters) == 6


@pytest.mark.parametrize(
    ("name", "build"),
    [
        in_ci_if(build == "before" or "cp_kws_cnn_small" in name, name, build)
        for name in shared_files("golden/*/model.tflite")
        for build in BUILDS
    ],
)
def test_golden_models_give_their_expected_bytes(backend, name, build):
    model = shared(name)
    [output] = npu_encode.run(built(model.read_bytes(), build), [model.with_name("input.bin")], backend=backend).outputs
    assert output.values.tobytes() == model.with_name("expected.bin").read_bytes()


@pytest.mark.parametrize("encoder", [None, *Encoder])
def test_the_golden_bare_stream_gives_its_expected_bytes(backend, encoder):
    folder, accelerator = shared("golden/cp_raw_conv_u55-128"), ACCELERATORS["ethos-u55-128"]
    files = SimpleNamespace(**{path.stem: path.read_bytes() for path in folder.glob("*.bin")})
    arena, output = Memory.undefined(len(files.arena)), (1024, 1152)
    arena.store(0, files.input)

    def call_of(commands, pool):
        regions = {0: encoded_constant("constants", pool, 0), 1: caller_region(1, len(files.arena), [output])}
        return NpuCall("main", Payload(b"", commands, accelerator), regions)

    call = call_of(files.cmd, files.weights)
    if encoder:
        pool, [program] = link_constants(encode_programs([call.stream.program()], encoder))
        call = call_of(write_stream(program), pool)
    board_of(backend, accelerator, board_memories(accelerator, False)).run(call, [{1: arena}])
    assert arena.content[slice(*output)].tobytes() == files.expected


@pytest.mark.parametrize("name", ["rnnoise_INT8_u55-256.tflite", "kws_micronet_m_u65-256.tflite"])
def test_the_firmware_sets_up_the_board_that_the_published_counters_are_for(backend, name):
    rows = csv.DictReader(shared("fvp/counters.csv").read_text().splitlines())
    [published] = [row for row in rows if row["file"] == name]
    counters = npu_encode.run(shared(f"fvp/builds/{name}"), backend=backend).counters
    columns = ("npu_active", "axi0_rd_beats", "axi0_wr_beats", "axi1_rd_beats")
    assert counters[:4] == pytest.approx([int(published[column]) for column in columns], rel=CYCLE_BOUND)
