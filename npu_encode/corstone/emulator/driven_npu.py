"""The NPU as firmware on Arm's core driver finds it: with an interrupt, a whole PMU, and any AXI settings."""

from npu_encode.corstone.emulator.engine import Engine
from npu_encode.corstone.emulator.memory import BoardMemory
from npu_encode.corstone.emulator.npu import (
    CMD,
    GATING,
    ID,
    IRQ,
    PMCNTENSET,
    PMCR,
    PMU_ON,
    RESET,
    RUNNING,
    Npu,
)
from npu_encode.corstone.emulator.peripherals import TimingAdapters

_IDS = {"U55": 0x1010_4201, "U65": 0x1006_6001, "U85": 0x2000_7000}
_PMCNTENCLR, _PMCCNTR, _PMCCNTR_HIGH = 0x188, 0x1A0, 0x1A4
_PLAIN = (*range(0x18C, 0x1A0, 4), 0x1A8, 0x1AC)  # overflow flags, interrupt masks and the cycle counter's events
_RESET_CYCLES, _COUNTS_CYCLES = 1 << 2, 1 << 31


class DrivenNpu(Npu):
    def __init__(self, engine: Engine, memory: BoardMemory, adapters: TimingAdapters) -> None:
        super().__init__(engine, memory, adapters)
        self.notices: set[str] = set()
        self._others = {CMD: GATING, ID: _IDS[engine.accelerator.product], **dict.fromkeys(_PLAIN, 0)}
        self._cycles = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._status & RUNNING)

    @property
    def interrupts(self) -> bool:
        return bool(self._status & IRQ)

    def finish(self) -> None:
        """Lets the time pass until the NPU is done."""
        while self.is_busy:
            self._poll()

    def _read(self, offset: int) -> int:
        enabled = self._settings.get(PMCNTENSET, 0)
        own = self._others | {
            _PMCNTENCLR: enabled,
            _PMCCNTR: self._cycles & 0xFFFF_FFFF,
            _PMCCNTR_HIGH: self._cycles >> 32,
        }
        return own[offset] if offset in own else super()._read(offset)

    def _write(self, offset: int, value: int) -> None:
        if offset in _PLAIN:
            self._others[offset] = 0 if offset < 0x194 else value  # no counter overflows
        elif offset == _PMCNTENCLR:
            self._settings[PMCNTENSET] = self._settings.get(PMCNTENSET, 0) & ~value
        elif offset in (_PMCCNTR, _PMCCNTR_HIGH):
            self._cycles = (
                self._cycles >> 32 << 32 | value if offset == _PMCCNTR else value << 32 | self._cycles & 0xFFFF_FFFF
            )
        elif offset in self._counters:
            self._counts[offset] = value
        else:
            super()._write(offset, value)
            self._others[CMD] = {CMD: value & GATING, RESET: GATING}.get(offset, self._others[CMD])
            if offset == RESET or (offset == PMCR and value & _RESET_CYCLES):
                self._cycles = 0
            if offset == PMCR:
                self._settings[PMCR] = value & PMU_ON  # its bits that reset read as 0

    def _execute(self) -> int:
        done, status = len(self.runs), super()._execute()
        if self._settings.get(PMCR, 0) & PMU_ON and self._settings.get(PMCNTENSET, 0) & _COUNTS_CYCLES:
            self._cycles += sum(each.active_cycles for each in self.runs[done:])
        return status

    def _beyond_the_model(self, deed: str) -> None:
        self.notices.add(f"the firmware {deed}; its counters are rougher for that")

    def _require_awake(self) -> None:
        """Releases of the driver differ in the gating that they allow."""
