"""The NPU's registers. They refuse any sequence but the one that Arm's driver is known to follow."""

from npu_encode.corstone.emulator.engine import Engine, Fault, FaultError, Setup
from npu_encode.corstone.emulator.memory import BoardMemory
from npu_encode.corstone.emulator.peripherals import ProtocolError, TimingAdapters
from npu_encode.corstone.memory_map import SECURE
from npu_encode.cycles.counters import Counters
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, CONSTANT_REGION, FAST_REGION, REGION_NAMES

ID, STATUS, CMD, RESET, QBASE = range(0x00, 0x14, 4)
QREAD, QCONFIG, QSIZE, PROT, CONFIG = range(0x18, 0x2C, 4)
REGIONCFG, PMCR, PMCNTENSET = 0x3C, 0x180, 0x184
AXI_LIMITS, BASEPS = range(0x40, 0x50, 4), range(0x80, 0xC0, 8)
_PMEVCNTR, _PMEVTYPER, _POWER_CTRL, _AXI_SRAM, _AXI_EXT = 0x300, 0x380, 0x38, 0x50, 0x54

_ADDRESS_WORDS = [word for low in (QBASE, *BASEPS) for word in (low, low + 4)]
_SETTINGS = {*_ADDRESS_WORDS, QCONFIG, QSIZE, REGIONCFG, *AXI_LIMITS, PMCR, PMCNTENSET}
_NEEDED = {"QBASE": QBASE, "QSIZE": QSIZE, "QCONFIG": QCONFIG, "REGIONCFG": REGIONCFG}
_EVENTS = dict(zip((35, 130, 135, 386, 391), Counters._fields, strict=True))

RUNNING, IRQ, _RESETTING, _END_REACHED = 1 << 0, 1 << 1, 1 << 3, 1 << 5  # STATUS
_START, CLEAR_IRQ, GATING = 1 << 0, 1 << 1, 0b1100  # CMD
_NON_SECURE = 1 << 1  # RESET and PROT
PMU_ON, _RESET_EVENTS = 1 << 0, 1 << 1  # PMCR
_IDS = {"U55": 0x1006_0000, "U65": 0x1006_0000, "U85": 0x2000_7000}  # as Vela writes them into its payloads
# The settings of the ports that the cycle model stands for.
_PORT_SETTINGS = {
    "U55": dict.fromkeys(AXI_LIMITS, 0x0F1F_0000),
    "U65": dict.fromkeys(AXI_LIMITS, 0x1F3F_0001),
    "U85": dict(zip(AXI_LIMITS, (0x20, 0x20, 0x24, 0x24), strict=True))
    | {_AXI_SRAM: 0x0002_0F0B, _AXI_EXT: 0x0002_1F3F, _POWER_CTRL: 0},
}
_BUSY_POLLS = 3  # a reset or a run lasts for this many reads of STATUS, so that firmware which does not wait fails


class Npu:
    def __init__(self, engine: Engine, memory: BoardMemory, adapters: TimingAdapters) -> None:
        self.fault_detail: str | None = None
        self.runs: list[Counters] = []
        self._engine, self._memory, self._adapters = engine, memory, adapters
        self._protection: int | None = None  # until the first reset
        self._settings: dict[int, int] = {}
        self._counters, self._kinds = (
            range(at, at + 4 * memory.board.pmu_counters, 4) for at in (_PMEVCNTR, _PMEVTYPER)
        )
        self._ports = _PORT_SETTINGS[engine.accelerator.product]
        self._writable = {*_SETTINGS, *self._kinds, *self._ports}
        self._counts = dict.fromkeys(self._counters, 0)
        self._status = self._polls_left = 0
        self._is_gated = False  # the NPU stays powered from a reset until a write to CMD allows gating
        self._started: Setup

    def read(self, offset: int) -> int:
        return self._read(self._as_on_u55(offset))

    def write(self, offset: int, value: int) -> None:
        self._write(self._as_on_u55(offset), value)

    def _as_on_u55(self, offset: int) -> int:
        moved = self._memory.board.pmu_offset
        if moved and PMCR <= offset < moved + PMCR:
            raise ProtocolError(f"used the NPU at {offset:#x}, but its PMU starts at {moved + PMCR:#x}")
        return offset - moved * (offset >= PMCR)

    def _read(self, offset: int) -> int:
        if offset == STATUS:
            return self._poll()
        self._require_reset_over()
        progress = self._settings.get(QSIZE, 0) if self._status & _END_REACHED else 0
        fixed = {ID: _IDS[self._engine.accelerator.product], CONFIG: self._engine.accelerator.config_word}
        readable = {**fixed, PROT: self._protection or 0, QREAD: progress, **self._counts}
        if offset not in readable and offset not in self._writable:
            raise ProtocolError(f"read the NPU at {offset:#x}, which is not emulated")
        return readable.get(offset, self._settings.get(offset, 0))

    def _write(self, offset: int, value: int) -> None:
        if offset == RESET:
            self._protection, self._settings, self._counts = value & 3, {}, dict.fromkeys(self._counters, 0)
            self._status, self._polls_left, self._is_gated = _RESETTING, _BUSY_POLLS, False
            return
        if self._protection is None:
            raise ProtocolError(f"wrote to the NPU at {offset:#x} before resetting it")
        self._require_reset_over()
        if self._status & RUNNING:
            raise ProtocolError(f"wrote to the NPU at {offset:#x} while it was running")
        if offset == CMD:
            self._command(value)
        elif offset not in self._writable:
            raise ProtocolError(f"wrote to the NPU at {offset:#x}, which is read-only or not emulated")
        elif offset in self._kinds and value not in _EVENTS:
            self._beyond_the_model(f"asked the PMU for event {value}, which is not modelled")
        else:
            self._require_awake()
            self._settings[offset] = value | (self._settings.get(offset, 0) if offset == PMCNTENSET else 0)
            if offset == PMCR and value & _RESET_EVENTS:
                self._counts = dict.fromkeys(self._counters, 0)

    def _beyond_the_model(self, deed: str) -> None:
        raise ProtocolError(deed)

    def _require_reset_over(self) -> None:
        if self._status & _RESETTING:
            raise ProtocolError("used the NPU without waiting for its reset to end")

    def _require_awake(self) -> None:
        if self._is_gated:
            raise ProtocolError("used the NPU with clock or power gating allowed")

    def _command(self, value: int) -> None:
        self._is_gated = bool(value & GATING)
        if value & CLEAR_IRQ:
            self._status &= ~IRQ
        if value & _START:
            self._require_awake()
            if self._status & (IRQ | Fault.BUS | Fault.PARSE):
                raise ProtocolError("started the NPU without clearing its last interrupt or fault")
            self._started = self._setup()
            self._status, self._polls_left = RUNNING, _BUSY_POLLS

    def _setup(self) -> Setup:
        settings = self._settings
        if missing := [name for name, offset in _NEEDED.items() if offset not in settings]:
            raise ProtocolError(f"started the NPU without setting {', '.join(missing)}")
        for limit in {limit: None for offset, limit in self._ports.items() if settings.get(offset) != limit}:
            self._beyond_the_model(f"started the NPU with an AXI limit other than {limit:#x}, which is not modelled")
        if settings[QSIZE] % 4 or not settings[QSIZE]:
            raise ProtocolError(f"set QSIZE to {settings[QSIZE]}, which is no whole number of commands")
        bases = [self._address(f"BASEP{region}", BASEPS[region]) for region in range(len(REGION_NAMES))]
        return Setup(self._address("QBASE", QBASE), settings[QSIZE], bases, self._memory_system())

    def _address(self, name: str, offset: int) -> int:
        address = self._settings.get(offset + 4, 0) << 32 | self._settings.get(offset, 0)
        if address % ALIGNMENT:
            raise ProtocolError(f"set {name} to {address:#x}, which is not aligned to {ALIGNMENT} bytes")
        return address

    def _memory_system(self) -> MemorySystem:
        # Of the two bits that choose an AXI limit, the upper one is the port.
        ports = [self._settings[REGIONCFG] >> 2 * region + 1 & 1 for region in range(len(REGION_NAMES))]
        adapters = self._adapters.settings(0), self._adapters.settings(1)
        system = MemorySystem(adapters, ports[CONSTANT_REGION], ports[ARENA_REGION], ports[FAST_REGION])
        if self._settings[QCONFIG] >> 1 & 1 != system.constants_port or any(
            port != system.port_of(region) for region, port in enumerate(ports) if BASEPS[region] in self._settings
        ):
            self._beyond_the_model("put commands and constants, or tensors and the arena, on different AXI ports")
        return system

    def _poll(self) -> int:
        if self._polls_left:
            self._polls_left -= 1
            if not self._polls_left:
                self._status = IRQ | self._execute() if self._status & RUNNING else 0
        return self._status

    def _execute(self) -> int:
        try:
            if (self._protection or 0) & _NON_SECURE and self._started.commands_address & SECURE:
                raise FaultError(Fault.BUS, "a non-secure NPU cannot reach secure memory")
            counters = self._engine.execute(self._started, self._memory)
        except FaultError as error:
            self.fault_detail = str(error)
            return error.fault
        self.runs.append(counters)
        enabled = self._settings.get(PMCNTENSET, 0) if self._settings.get(PMCR, 0) & PMU_ON else 0
        for number, (counter, kind) in enumerate(zip(self._counters, self._kinds, strict=True)):
            if enabled >> number & 1 and self._settings.get(kind) in _EVENTS:
                self._counts[counter] += getattr(counters, _EVENTS[self._settings[kind]])
                self._counts[counter] &= 0xFFFF_FFFF
        return _END_REACHED
