import re
import shutil
import subprocess

import pytest
from ethosu.vela.ethos_u55_regs import ethos_u55_regs as vela

import npu_encode
from models.layers import Network
from npu_encode import CheckError, InputError
from npu_encode.containers.detect import open_model
from npu_encode.corstone import job
from npu_encode.corstone.emulator.engine import Engine, FaultError
from npu_encode.corstone.emulator.peripherals import TimingAdapters
from npu_encode.corstone.toolchain import COMPILER, SOURCES, Toolchain
from npu_encode.corstone.transcript import Transcript, read_report
from npu_encode.npu.accelerators import ACCELERATORS
from tests.corstone.rig import COMPILED, compiled_example, emulated_board, outputs_on, planted
from tests.support.oracles import installed_litert, largest_error, seeded_runs
from tests.support.paths import MODELS, require
from tests.support.vela import build

pytestmark = pytest.mark.usefixtures("emulator_tools")


def under_qemu(elf):
    """What the firmware printed. QEMU must exit by itself, and with 0."""
    require(shutil.which("qemu-system-arm"), "qemu-system-arm is not installed")
    command = "qemu-system-arm -M mps3-an547 -display none -monitor none -serial stdio -no-reboot -kernel".split()
    return subprocess.check_output([*command, elf], stdin=subprocess.DEVNULL, text=True, timeout=60)


def test_the_same_elf_boots_under_qemu_finds_no_npu_says_so_and_exits(tmp_path):
    npu_encode.run(COMPILED, backend="emulator", keep=tmp_path)
    printed = under_qemu(tmp_path / "boot_1.elf")
    with pytest.raises(InputError, match="no NPU: nothing answers at 0x48102000; use the FVP"):
        read_report(Transcript(printed), 1)


def test_a_cpu_fault_is_reported_under_qemu(tmp_path):
    model, toolchain = compiled_example(), planted(tmp_path, "main.c", "npu_check_identity(", "__builtin_trap(); (")
    with pytest.raises(CheckError, match="the firmware crashed near 0x1000"):
        outputs_on(emulated_board(model, toolchain=toolchain, keep=tmp_path), model)
    assert "error CPU fault: exception 0x3\n" in under_qemu(tmp_path / "boot_1.elf")


@pytest.mark.parametrize("board", [300, 320])
def test_the_sources_compile_without_a_warning(board):
    flags = "-mcpu=cortex-m55 -ffreestanding -std=c11 -Wall -Wextra -Wpedantic -Wshadow -fsyntax-only".split()
    flags.append(f"-DCORSTONE={board}")
    result = subprocess.run([COMPILER, *flags, *SOURCES.glob("*.c")], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_registers_and_events_have_the_numbers_in_velas_tables():
    """The firmware and the emulator are both ours, so they could agree on a wrong number."""
    text = "".join((SOURCES / name).read_text() for name in ("npu.c", "pmu.c", "pmu.h"))
    ours = {name: int(at, 16) for name, at in re.findall(r"#define (\w+)\S* REGISTER\(..._BASE \+ (0x\w+)", text)}
    assert [ours.pop(name) for name in ("POWER_CTRL", "AXI_SRAM", "AXI_EXT")] == [0x38, 0x50, 0x54]  # of Ethos-U85
    theirs = {each.name: each.value for table in (vela.BASE, vela.BASE_POINTERS, vela.PMU) for each in table}
    renamed = {"QBASE_HIGH": "QBASE1", "BASEP_HIGH": "BASEP1"}
    assert len(ours) == 19
    assert ours == {name: theirs.get(renamed.get(name, name), theirs.get(f"{name}0")) for name in ours}
    events = [vela.pmu_event_type(int(number)).name for number in re.findall(r"PMU_A\w+ = (\d+)", text)]
    beats = [f"AXI{port}_{kind}" for port in (0, 1) for kind in ("RD_DATA_BEAT_RECEIVED", "WR_DATA_BEAT_WRITTEN")]
    assert events == ["NPU_ACTIVE", *beats]


@pytest.mark.parametrize(
    ("field", "name"),
    [
        ("bus_status", "bus fault"),
        ("cmd_parse_error", "command parse error"),
        ("wd_fault", "weight decoder fault"),
        ("ecc_fault", "ECC fault"),
        ("irq_raised", "stop before the end of the commands"),
    ],
)
def test_each_npu_fault_is_reported_by_name(field, name, monkeypatch):
    status = vela.status_r()
    setattr(status.bits, field, 1)

    def fail(*_):
        raise FaultError(status.word, "planted")

    monkeypatch.setattr(Engine, "execute", fail)
    with pytest.raises(CheckError, match=f"NPU operator main: NPU fault: {name}, with STATUS"):
        npu_encode.run(COMPILED, backend="emulator")


@pytest.mark.parametrize("name", ["ethos-u55-256", "ethos-u65-256"])
def test_another_npu_than_the_models_is_refused(name):
    model = compiled_example()
    with pytest.raises(InputError, match=f"wrong NPU: .* with CONFIG {ACCELERATORS[name].config_word:#x}"):
        outputs_on(emulated_board(model, ACCELERATORS[name]), model)


def test_an_adapter_that_drops_bits_of_a_setting_gets_a_notice(monkeypatch):
    write = TimingAdapters.write
    monkeypatch.setattr(TimingAdapters, "write", lambda self, offset, value: write(self, offset, value & 0xFFF))
    result = npu_encode.run(COMPILED, backend="emulator", timing_adapter={"axi1.rlatency": 0x1010})
    assert [notice[:26] for notice in result.notices if "adapter" in notice] == ["the timing adapter of AXI1"]


def test_an_arena_too_large_for_sram_goes_to_ddr():
    net = Network(seed=5)
    source = net.serialise(net.pool("MAX", net.input(1, 384, 384, 16), (8, 8), (3, 3)))
    model, [inputs] = build(source), seeded_runs(source, 1)
    assert open_model(model).arena_bytes > 2 << 20
    result = npu_encode.run(model, inputs, backend="emulator")
    assert largest_error([[result.outputs[0].values]], installed_litert(source, [inputs])) == 0
    assert any("arena region does not fit" in notice for notice in result.notices)


def test_runs_that_do_not_fit_ddr_together_take_several_boots(tmp_path, monkeypatch):
    source, model = (MODELS / "striped.tflite").read_bytes(), compiled_example()
    room = len(model.data) + 2 * sum(buffer.size_bytes for n, buffer in model.calls[0].regions.items() if n)
    monkeypatch.setattr(job, "DDR", job.DDR._replace(size_bytes=room))
    runs = seeded_runs(source, 3)
    outputs = outputs_on(emulated_board(model, keep=tmp_path), model, runs)
    assert largest_error(outputs, installed_litert(source, runs)) == 0
    assert len(list(tmp_path.glob("*.elf"))) == 2

    monkeypatch.setattr(job, "DDR", job.DDR._replace(size_bytes=len(model.data)))
    with pytest.raises(InputError, match="bytes of DDR"):
        outputs_on(emulated_board(model), model)


def test_the_build_writes_nothing_beside_the_sources_and_takes_odd_paths(tmp_path, monkeypatch):
    odd = tmp_path / 'a "b" $c; \\é'
    sources, scratch = shutil.copytree(SOURCES, odd / "firmware"), odd / "tmp"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    source, model = (MODELS / "striped.tflite").read_bytes(), compiled_example()
    before, runs = sorted(odd.rglob("*")), seeded_runs(source, 1)
    outputs = outputs_on(emulated_board(model, toolchain=Toolchain(sources)), model, runs)
    assert largest_error(outputs, installed_litert(source, runs)) == 0
    assert sorted(odd.rglob("*")) == before


def test_a_failed_build_quotes_the_compiler(tmp_path):
    model, toolchain = compiled_example(), planted(tmp_path, "uart.c", "DATA = ", "NO_SUCH_NAME = ")
    with pytest.raises(InputError, match=r"cannot build the firmware \(.*NO_SUCH_NAME"):
        outputs_on(emulated_board(model, toolchain=toolchain), model)
