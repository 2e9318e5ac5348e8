"""The UART and the timing adapters, as the firmware sees them."""

from typing import NamedTuple, Protocol

from npu_encode.corstone.memory_map import MemoryMap
from npu_encode.corstone.transcript import EXIT_TAG
from npu_encode.cycles.memory_system import Adapter


class ProtocolError(Exception):
    """The firmware did something that the hardware does not allow. The message completes "the firmware ..."."""


class Peripheral(Protocol):
    def read(self, offset: int) -> int: ...

    def write(self, offset: int, value: int) -> None: ...


class Shifted(NamedTuple):
    """A later page of a peripheral's registers."""

    peripheral: Peripheral
    distance: int

    def read(self, offset: int) -> int:
        return self.peripheral.read(offset + self.distance)

    def write(self, offset: int, value: int) -> None:
        self.peripheral.write(offset + self.distance, value)


def by_page(board: MemoryMap, uart: Peripheral, npu: Peripheral, adapters: Peripheral) -> dict[int, Peripheral]:
    pmu = {board.npu_base + board.pmu_offset: Shifted(npu, board.pmu_offset)}
    return {**pmu, board.uart_base: uart, board.npu_base: npu, board.adapters_base: adapters}


class Uart:
    _DATA, _STATE, _CONTROL, _BAUD_DIVIDER = 0x00, 0x04, 0x08, 0x10
    _END_OF_TRANSMISSION = 0x04

    def __init__(self) -> None:
        self.sent = bytearray()
        self.has_ended = False
        self._transmits = False

    def read(self, offset: int) -> int:
        if offset != self._STATE:
            raise ProtocolError(f"read the UART at {offset:#x}, which is not emulated")
        return 0  # never full

    def write(self, offset: int, value: int) -> None:
        if offset == self._DATA:
            if not self._transmits:
                raise ProtocolError("wrote to the UART before switching its transmitter on")
            if value == self._END_OF_TRANSMISSION:
                self.has_ended = True
            elif not self.has_ended:
                self.sent.append(value & 0xFF)
                self.has_ended = self.sent.endswith(EXIT_TAG.encode())
        elif offset == self._CONTROL:
            self._transmits = bool(value & 1)
        elif offset != self._BAUD_DIVIDER:
            raise ProtocolError(f"wrote to the UART at {offset:#x}, which is not emulated")


class TimingAdapters:
    _MODE, _VERSION = 0x28, 0x38
    _SETTINGS = range(0, 4 * len(Adapter._fields), 4)
    _KNOWN_VERSION = 0x1117

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._values = {port * self._stride + at: 0 for port in (0, 1) for at in (*self._SETTINGS, self._MODE)}

    def read(self, offset: int) -> int:
        if offset in (self._VERSION, self._stride + self._VERSION):
            return self._KNOWN_VERSION
        return self._values[self._known(offset)]

    def write(self, offset: int, value: int) -> None:
        self._values[self._known(offset)] = value

    def settings(self, port: int) -> Adapter:
        if self._values[port * self._stride + self._MODE] != 1:
            raise ProtocolError(f"started the NPU with the timing adapter of AXI{port} off")
        return Adapter(*(self._values[port * self._stride + at] for at in self._SETTINGS))

    def _known(self, offset: int) -> int:
        if offset not in self._values:
            raise ProtocolError(f"used the timing adapters at {offset:#x}, where they have no such register")
        return offset
