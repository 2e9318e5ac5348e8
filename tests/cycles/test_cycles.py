"""The cycle model against published FVP counters, and against what must hold for any hardware."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from benchmarks.cycles import builds_in, errors
from npu_encode.containers.detect import open_model
from npu_encode.cycles.hardware import Hardware
from npu_encode.cycles.memory_system import adapter_of_vela, board_memories
from npu_encode.cycles.model import estimate, is_slower
from tests.support.paths import MODELS, shared

STRIPED = MODELS / "striped_vela.tflite"


def test_the_published_counters():
    builds = builds_in(shared("fvp"))
    cycles, axi0_read, axi0_written, axi1_read = np.abs([errors(build, Hardware()) for build in builds]).T
    is_u65 = np.array([build.model.accelerator.can_have_cache for build in builds])
    assert len(builds) == 24
    assert cycles.mean() <= 0.03 and cycles.max() <= 0.08
    assert axi1_read[~is_u65].max() <= 0.005 and axi1_read[is_u65].max() <= 0.02
    assert max(axi0_read.max(), axi0_written.max()) <= 0.05


@pytest.mark.parametrize(
    ("latency", "cap", "published"),
    [
        (64, 25, 179059),
        (64, 50, 105059),
        (64, 100, 77059),
        (64, 200, 77059),
        (64, 0, 77059),
        (16, 50, 103059),
        (16, 200, 34059),
    ],
)
def test_the_published_sweep_of_latency_and_bandwidth(latency, cap, published):
    adapter = {"axi1.rlatency": latency, "axi1.bwcap": cap}
    cycles = npu_encode.inspect(shared("fvp/builds/rnnoise_INT8_u55-256.tflite"), timing_adapter=adapter).cycles
    assert cycles == pytest.approx(published, rel=0.1)


def test_every_kernel_takes_time_and_flash_beats_match_the_counted_bytes():
    result = npu_encode.inspect(STRIPED)
    [operator] = result.npu_operators
    assert min(cost.cycles for cost in operator.costs if cost.kind != "copy") > 0
    assert 8 * result.beats["axi1_read_beats"] == pytest.approx(result.flash_read_bytes + operator.command_bytes, abs=8)
    assert {"weights", "output unit"} <= {cost.bound for cost in operator.costs}


def test_no_memory_is_faster_than_the_macs_allow():
    free = {
        f"axi{port}.{name}": 0 for port in (0, 1) for name in ("rlatency", "wlatency", "maxr", "bwcap", "pulse_off")
    }
    macs = 64 * 64 * 32 * 9 * (3 + 48)  # the first two layers
    in_sram = npu_encode.inspect(STRIPED, memory_mode="Sram_Only").cycles
    assert (
        macs / 128
        < npu_encode.inspect(STRIPED, timing_adapter=free).cycles
        <= in_sram
        < npu_encode.inspect(STRIPED).cycles
    )


def test_a_vela_system_configuration_replaces_the_default():
    fast, slow = (
        npu_encode.inspect(STRIPED, system_config=f"Ethos_U55_{name}_Embedded").cycles for name in ("High_End", "Deep")
    )
    assert slow > 1.3 * fast


@cache
def striped_stream():
    return open_model(STRIPED.read_bytes()).calls[0].stream


def counters_with_flash_at(scale, latency=64, name="Board"):
    section = {"axi1_port": "OffChipFlash", "offchipflash_clock_scale": scale, "offchipflash_read_latency": latency}
    board = board_memories(striped_stream().accelerator, has_dedicated_sram=False)
    flash = adapter_of_vela(name, section, 1, board.ports[1])
    return estimate(striped_stream(), board._replace(ports=(board.ports[0], flash))).counters


@settings(max_examples=40)
@given(st.floats(-3.5, 0).map(lambda power: 10**power), st.floats(1, 1.2), st.integers(0, 200))
def test_cycles_follow_the_bandwidth_of_flash_smoothly(scale, step, latency):
    slow, fast = (counters_with_flash_at(each, latency) for each in (scale / step, scale))
    assert fast.active_cycles >= fast.axi1_read_beats / scale
    assert not is_slower(fast.active_cycles, slow.active_cycles)
    assert not is_slower(slow.active_cycles, fast.active_cycles * step)


def test_the_kits_own_system_keeps_the_boards_adapter():
    board = npu_encode.inspect(STRIPED).cycles
    assert counters_with_flash_at(0.125, name="Ethos_U55_High_End_Embedded").active_cycles == board
    assert counters_with_flash_at(0.125).active_cycles > board


def test_a_memory_without_bandwidth_is_refused():
    with pytest.raises(npu_encode.InputError, match="offchipflash_clock_scale is 0"):
        counters_with_flash_at(0)


def test_a_bad_adapter_value_is_refused():
    with pytest.raises(npu_encode.InputError, match="rlatency, wlatency"):
        npu_encode.inspect(STRIPED, timing_adapter={"axi1.speed": 3})


def test_the_published_counters_of_ethos_u85():
    cycles, *beats = np.abs([errors(build) for build in builds_in(shared("fvp/u85"))]).T
    assert cycles.mean() <= 0.05 and cycles.max() <= 0.15
    assert np.nanmax(beats) <= 0.07


def test_the_published_sweeps_of_ethos_u85():
    builds = [build for build in builds_in(shared("fvp/u85"), "sweeps") if "mobilenet" not in build.network]
    assert len(builds) > 40 and max(abs(errors(build)[0]) for build in builds) <= 0.17
