"""The Cortex-M's own registers, and the board's devices as any firmware may use them."""

from npu_encode.corstone.emulator.peripherals import TimingAdapters, Uart
from npu_encode.corstone.memory_map import MemoryMap
from npu_encode.cycles.memory_system import Adapter

SYSTEM_BASE = 0xE000_E000
_TICKS, _ENABLES, _DISABLES, _CPUID, _VTOR, _AIRCR = 0x18, 0x100, 0x180, 0xD00, 0xD08, 0xD0C
_TICK_CONTROL, _HAS_WRAPPED = 0x10, 1 << 16
_RESET_REQUEST = 0x05FA_0004


class Plain:
    """Registers that only keep what was written."""

    def __init__(self) -> None:
        self.values: dict[int, int] = {}

    def read(self, offset: int) -> int:
        return self.values.get(offset, 0)

    def write(self, offset: int, value: int) -> None:
        self.values[offset] = value


class SystemControl(Plain):
    def __init__(self, board: MemoryMap) -> None:
        self.values, self._interrupt = {_CPUID: 0x410F_D220, _VTOR: board.code[0].base}, board.npu_interrupt
        self._enable, self._disable = (first + self._interrupt // 32 * 4 for first in (_ENABLES, _DISABLES))
        self.asks_for_reset = False

    @property
    def npu_vector(self) -> int | None:
        """The address of the NPU's entry in the vector table, while its interrupt is enabled."""
        is_enabled = self.read(self._enable) >> self._interrupt % 32 & 1
        return self.values[_VTOR] + 4 * (16 + self._interrupt) if is_enabled else None

    def read(self, offset: int) -> int:
        if offset == _TICKS:  # it counts down, so that a delay ends
            self.values[_TICKS] = super().read(_TICKS) - 1000 & 0xFF_FFFF
        return super().read(self._enable if offset == self._disable else offset) | _HAS_WRAPPED * (
            offset == _TICK_CONTROL
        )

    def write(self, offset: int, value: int) -> None:
        if offset in (self._enable, self._disable):
            offset, value = (
                self._enable,
                self.read(self._enable) | value if offset == self._enable else self.read(self._enable) & ~value,
            )
        self.asks_for_reset |= offset == _AIRCR and value & 0xFFFF_0004 == _RESET_REQUEST
        super().write(offset, value)


class AnyUart(Uart):
    def __init__(self) -> None:
        super().__init__()
        self._others = Plain()

    def read(self, offset: int) -> int:
        return self._others.read(offset)

    def write(self, offset: int, value: int) -> None:
        if offset in (self._DATA, self._CONTROL):
            super().write(offset, value)
        if offset not in (self._DATA, self._STATE):
            self._others.write(offset, value)


class AnyAdapters(TimingAdapters):
    def settings(self, port: int) -> Adapter:
        """One that was never set delays nothing."""
        is_on = self._values[port * self._stride + self._MODE] & 1
        found = Adapter(*(self._values[port * self._stride + at] * is_on for at in self._SETTINGS))
        return found if found.pulse_on else found._replace(pulse_on=1, pulse_off=0)

    def _known(self, offset: int) -> int:
        self._values.setdefault(offset, 0)
        return offset
