"""Users' own firmware on the emulator."""

import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.detect import open_model
from tests.support.oracles import old_litert, seeded_runs
from tests.support.paths import MODELS

pytestmark = pytest.mark.usefixtures("emulator_tools")
SOURCES, KEYWORD = Path(__file__).with_name("application"), (MODELS / "keyword.tflite").read_bytes()
RUNS = seeded_runs(KEYWORD, 1)
M33, M55 = ("-mcpu=cortex-m33",), ("-mcpu=cortex-m55", "-mfloat-abi=hard")
SHIFT = "volatile uint64_t wide = 0x123456789; print_hex((wide << 4) >> 32, 2)"


@cache
def compiled(accelerator):
    return open_model(npu_encode.compile(KEYWORD, accelerator_config=accelerator).data)


def firmware(folder, accelerator="ethos-u55-128", cpu=M33, **macros):
    model = compiled(accelerator)
    [call], graph, plan = model.calls, model.model.subgraphs[0], model.arena_plan[0]
    arrays = {"payload": call.payload.with_commands(call.payload.commands), "constants": call.constants.content}
    arrays["input"] = RUNS[0][0].tobytes()
    usual = {"NPU_BASE": 0x48102000, "WAIT": '"wfe"', "CLEAR": 2, "ENABLE": 1, "EXTRA": "", "OUTPUT_BYTES": 12}
    usual |= {
        "ARENA_BYTES": model.used_arena_bytes,
        "INPUT_AT": plan[graph.inputs[0]],
        "OUTPUT_AT": plan[graph.outputs[0]],
    }
    lines = [f"#define {name} {value}" for name, value in (usual | macros).items()]
    place = '__attribute__((section(".model"), aligned(16)))'
    lines += [f"static const uint8_t {name}[] {place} = {{{str(list(data))[1:-1]}}};" for name, data in arrays.items()]
    (folder / "model.h").write_text("\n".join(lines))
    flags = ["-mthumb", "-O1", "-ffreestanding", "-nostdlib", "-I", folder, "-T", SOURCES / "link.ld"]
    subprocess.run(["arm-none-eabi-gcc", *cpu, *flags, SOURCES / "main.c", "-o", folder / "a.elf"], check=True)
    return folder / "a.elf"


@pytest.mark.parametrize(
    "options",
    [{}, {"WAIT": '"wfi"', "accelerator": "ethos-u65-512"}, {"WAIT": '""', "NPU_BASE": 0x58102000}],
    ids=["WFE", "WFI on U65", "spinning"],
)
def test_firmware_on_arms_driver_gives_the_references_outputs(options, tmp_path):
    result = npu_encode.run(firmware(tmp_path, **options), backend="emulator", time_limit=60)
    rounds = re.findall(r"cycles (\w+) output (\w+)", result.uart)
    assert [output for _, output in rounds] == [old_litert(KEYWORD, RUNS)[0][0].tobytes().hex()] * 2
    assert sum(int(cycles, 16) for cycles, _ in rounds) == result.cycles > 0


def test_the_command_shows_the_uart_also_when_the_firmware_fails(tmp_path, capsys):
    command = ["run", str(firmware(tmp_path)), "--backend", "emulator"]
    assert main(command) == 0 and capsys.readouterr().out.startswith("hello\ncycles ")
    assert main([*command, "--accelerator-config", "ethos-u55-64"]) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("hello\n") and "ended with exit code 1" in printed.err
    assert main(command[:2]) == 2 and "add --backend emulator" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"ENABLE": 0}, "no interrupt of the NPU is due or enabled"),
        ({"CLEAR": 0}, "does not clear it"),
        ({"EXTRA": "WORD(0x05000000) = 0"}, "crashed near"),
        ({"EXTRA": "for (;;) {}"}, "did not print EXITTHESIM"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_faulty_firmware_is_named(macros, message, tmp_path):
    with pytest.raises(npu_encode.CheckError, match=message):
        npu_encode.run(
            firmware(tmp_path, **macros),
            backend="emulator",
            accelerator_config="ethos-u55-128",
            time_limit=1 if "EXIT" in message else 60,
        )


@pytest.mark.parametrize(
    "code",
    [
        "lsll r0, r1, #4",
        "asrl r0, r1, r2",
        "lsrl r2, r3, #9",
        "lsll r0, r1, r9",
        "csel r0, r1, r2, eq",
        "vadd.i32 q0, q1, q2",
    ],
)
def test_cortex_m55_code_is_refused_with_the_flag_that_avoids_it(code, tmp_path):
    elf = firmware(tmp_path, cpu=M55, EXTRA=f'__asm volatile("{code}" ::: "r0", "r1", "r2", "r3")')
    with pytest.raises(npu_encode.InputError, match="-mcpu=cortex-m33") as caught:
        npu_encode.run(elf, backend="emulator")
    assert caught.value.uart == "hello\n"


def test_with_that_flag_wide_shifts_and_floats_are_right(tmp_path):
    extra = SHIFT + "; volatile float half = 0.5f; print_hex((int)(half * 14), 1)"
    elf = firmware(tmp_path, cpu=(*M33, "-mfloat-abi=hard"), EXTRA=extra)
    assert npu_encode.run(elf, backend="emulator").uart.startswith("hello\n127cycles")
