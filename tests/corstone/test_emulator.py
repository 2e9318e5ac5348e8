"""The emulator must catch firmware that breaks the hardware's rules, so each test plants one such fault."""

import base64
import os
import signal
import sys
import threading

import numpy as np
import pytest

import npu_encode
from npu_encode import CheckError, InputError
from npu_encode.containers.container import CallContent
from npu_encode.corstone.emulator.npu import AXI_LIMITS, CMD, Npu
from npu_encode.corstone.emulator.peripherals import Uart
from tests.corstone.rig import COMPILED, compiled_example, emulated_board, outputs_on, planted
from tests.support.programs import edited, removed
from tests.support.vela import example

pytestmark = pytest.mark.usefixtures("emulator_tools")

BASE = "BASEP(region) = work->regions[region].base"
FAULTS = {
    "before resetting it": ("npu.c", "    reset();", ""),
    "without waiting for its reset": ("npu.c", "STATUS & STATUS_RESETTING;", "0;"),
    "clock or power gating": ("npu.c", "CMD = CMD_STAY_AWAKE;", "CMD = 0xC;"),
    "AXI limit other than 0xf1f0000": ("npu.c", "== PRODUCT_U65", "!= PRODUCT_U65"),
    "without setting QSIZE": ("npu.c", "QSIZE = work->command_bytes;", ""),
    "no whole number of commands": ("npu.c", "work->command_bytes", "work->command_bytes - 1"),
    "QBASE to 0x7.*4, which is not aligned": ("npu.c", "work->commands;", "work->commands + 4;"),
    "BASEP0 to 0x70000008, which is not aligned": ("npu.c", BASE, f"{BASE} + 8"),
    "bus fault.*cannot reach the commands at 0x10000000": ("npu.c", "work->commands;", "0x10000000;"),
    "bus fault.*outside 'arena'": ("npu.c", BASE, "BASEP(region) = region ? 0x30000000 : work->regions[0].base"),
    "bus fault.*non-secure": ("npu.c", "PRIVILEGED_AND_SECURE = 1", "PRIVILEGED_AND_SECURE = 3"),
    "while it was running": ("npu.c", "!has_stopped(STATUS)", "0"),
    "without clearing its last interrupt": ("npu.c", "CMD = CMD_CLEAR_IRQ;", "CMD = CMD_START;"),
    "different AXI ports": ("npu.c", "{0, 2};", "{0, 0};"),
    "read-only or not emulated": ("npu.c", "QBASE_HIGH = 0;", "QREAD = 0;"),
    "access of 1 byte": ("npu.c", "QBASE_HIGH = 0;", "*(volatile uint8_t *)&QBASE_HIGH = 0;"),
    "event 36": ("pmu.h", "= 35", "= 36"),
    "timing adapter of AXI0 off": ("timing_adapter.c", "MODE(port) = MODE_ON;", ""),
    "before switching its transmitter on": ("startup.c", "uart_start();", ""),
}


def run_planted(folder, fault, **options):
    model = compiled_example()
    board = emulated_board(model, toolchain=planted(folder, *fault), **options)
    outputs_on(board, model)
    return board


@pytest.mark.parametrize("message", FAULTS)
def test_a_breach_of_the_protocol_is_named(message, tmp_path):
    with pytest.raises(CheckError, match=message):
        run_planted(tmp_path, FAULTS[message])


def copying_model(accelerator):
    builder = npu_encode.Builder(accelerator)
    builder.copy(builder.parameter("x", (48,), "uint8"), builder.parameter("y", (48,), "uint8"))
    return npu_encode.build(builder.module()).data


@pytest.mark.parametrize(("accelerator", "limit"), [("ethos-u55-64", 0x0F1F0000), ("ethos-u65-256", 0x1F3F0001)])
def test_the_evaluation_kits_axi_limits_are_set_before_the_first_command(accelerator, limit, monkeypatch):
    writes, write = [], Npu.write
    monkeypatch.setattr(Npu, "write", lambda npu, *access: (writes.append(access), write(npu, *access)))
    npu_encode.run(copying_model(accelerator), backend="emulator")
    assert writes[1:6] == [*((offset, limit) for offset in AXI_LIMITS), (CMD, 0)]


@pytest.mark.parametrize("left_out", ["uart_send(END_OF_TRANSMISSION);", "uart_send(*letter);"])
def test_either_the_tag_or_the_byte_ends_the_run(left_out, tmp_path):
    assert run_planted(tmp_path, ("startup.c", left_out, ";")).counters


def test_no_output_can_spell_the_tag_that_ends_the_run(tmp_path):
    values = np.frombuffer(base64.b64decode("EXITTHESIM00" * 6)[:48], np.uint8)
    result = npu_encode.run(copying_model("ethos-u55-64"), values, backend="emulator", keep=tmp_path)
    assert result.outputs[0].values.tolist() == values.tolist()
    assert (tmp_path / "boot_1.log").read_text().count("EXITTHESIM") == 1


def test_counters_follow_the_registers_that_the_firmware_wrote(tmp_path):
    honest = npu_encode.run(COMPILED).counters
    [swapped] = run_planted(tmp_path / "a", ("main.c", "job.adapters[port]", "job.adapters[1 - port]")).counters
    assert swapped.active_cycles > honest.active_cycles and swapped[1:] == honest[1:]
    [disabled] = run_planted(tmp_path / "b", ("pmu.c", "(1u << count) - 1", "1")).counters
    assert disabled == (honest.active_cycles, 0, 0, 0, 0)


def test_firmware_that_hangs_is_stopped(tmp_path):
    threads = threading.active_count()
    with pytest.raises(CheckError, match=r"did not finish in 0\.2 s; raise --time-limit"):
        run_planted(tmp_path, ("main.c", "npu_check_identity(", "for (;;); ("), time_limit=0.2)
    assert threading.active_count() == threads


def test_ctrl_c_stops_firmware_that_polls_a_register(tmp_path, monkeypatch):
    polls, threads = [], threading.active_count()

    def always_full(*_):
        polls.append(None)
        if len(polls) == 100:
            os.kill(os.getpid(), signal.SIGUSR1)
        return 1

    monkeypatch.setattr(Uart, "read", always_full)
    # SIGINT itself may be ignored where the tests run in the background.
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            npu_encode.run(COMPILED, backend="emulator")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda commands: b"\xff\x01\0\0" + commands, "command parse error.*unknown opcode 0x01ff at word 0"),
        (lambda commands: edited(commands, "OFM_BASE0", lambda _: 8 << 20), "bus fault.*outside 'arena'"),
        (lambda commands: removed(commands, "DMA_WAIT"), "a DMA_WAIT is missing"),
    ],
    ids=["opcode", "address", "race"],
)
def test_damaged_commands_fail_the_run(edit, message):
    model = example("keyword")
    [call] = model.calls
    damaged = model.rewritten({call: CallContent(edit(call.payload.commands), call.constants.content)})
    with pytest.raises(CheckError, match=message):
        npu_encode.run(damaged, backend="emulator")


def test_without_unicorn_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    with pytest.raises(InputError, match=r"pip install 'npu-encode\[emulator\]'"):
        npu_encode.run(COMPILED, backend="emulator")
