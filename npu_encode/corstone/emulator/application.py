"""Runs a user's own firmware on the emulated Corstone board, with the NPU's interrupt."""

import threading
import time
from typing import Any

import numpy as np

from npu_encode.corstone.emulator.cpu import NO_END_ADDRESS, Cpu
from npu_encode.corstone.emulator.driven_npu import DrivenNpu
from npu_encode.corstone.emulator.engine import Engine
from npu_encode.corstone.emulator.memory import PAGE_BYTES, BoardMemory
from npu_encode.corstone.emulator.peripherals import ProtocolError, by_page
from npu_encode.corstone.emulator.system import SYSTEM_BASE, AnyAdapters, AnyUart, Plain, SystemControl
from npu_encode.corstone.memory_map import SECURE, map_of
from npu_encode.errors import InputError

_DEVICES = range(0x4000_0000, 0x6000_0000), range(0xE000_0000, 0xE010_0000)
_HANDLER_STACK, _HANDLER_STACK_BYTES = 0xF000_0000, 1 << 16
_MOST_HANDLER_INSTRUCTIONS = 10_000_000
_NO_COPROCESSOR = 17
_WAITS = (b"\x20\xbf", b"\x30\xbf", b"\xaf\xf3\x02\x80", b"\xaf\xf3\x03\x80")  # WFE and WFI, short and long
_MOST_IDLE_WAITS = 10_000
_PATIENCE_SECONDS = 0.05
_NEWER_CPU = "build it with -mcpu=cortex-m33, whose code the board's Cortex-M55 or M85 runs too"
_EXCEPTIONS = {2: "made a supervisor call, as an RTOS does", 7: "hit a breakpoint, as semihosting does"}


class Application(Cpu):
    """The handler of the interrupt runs on a second core over the same memory, so the first needs no saved state.

    The NPU finishes when the firmware sleeps or polls its status, or else a moment after it was started.
    """

    def __init__(self, elf: bytes, engine: Engine) -> None:
        board = map_of(engine.accelerator)
        memory, adapters = BoardMemory(elf, board, is_whole_board=True), AnyAdapters(board.adapter_stride)
        self._return = board.code[0].base + board.code[0].size_bytes - 2  # no code lies there
        self.uart, self.npu, self._system = AnyUart(), DrivenNpu(engine, memory, adapters), SystemControl(board)
        devices = by_page(board, self.uart, self.npu, adapters)
        devices |= {base ^ SECURE: each for base, each in devices.items()} | {SYSTEM_BASE: self._system}
        super().__init__(memory, devices, lambda: self.uart.has_ended or self._system.asks_for_reset)
        self.notices: set[str] = set()
        self._lock = threading.RLock()
        self._busy_since: float | None = None
        self._unknown: dict[int, Plain] = {}
        self._handler_core = self._new_core(devices)
        self._handler_core.mem_map(_HANDLER_STACK, _HANDLER_STACK_BYTES)
        for core in (self._core, self._handler_core):
            core.hook_add(self._unicorn.UC_HOOK_MEM_UNMAPPED, self._on_unmapped)
            core.hook_add(self._unicorn.UC_HOOK_INTR, self._on_exception)
            for address in _long_shifts(memory):
                core.hook_add(self._unicorn.UC_HOOK_CODE, self._on_long_shift, begin=address, end=address)

    def _boot(self, entry: int) -> None:
        registers, idle = self._unicorn.arm_const, 0
        board = self._memory.board
        if not any(each.address | SECURE == board.code[0].base for each in self._memory.segments):
            places = f"{board.code[0].base ^ SECURE:#x} or {board.code[0].base:#x}".replace("0x0 ", "0 ")
            raise InputError(f"the firmware has no vector table at {places}", f"link it for Corstone-{board.number}")
        while not (self._has_ended() or self._failure or self._stopping.is_set()):
            try:
                self._core.emu_start(entry | 1, NO_END_ADDRESS)
            except self._unicorn.UcError as error:
                if not self._has_slept(self._core):
                    raise self._explained(error, self._core) from None
            entry = self._core.reg_read(registers.UC_ARM_REG_PC)
            idle = 0 if self._interrupt() else idle + 1
            if idle > _MOST_IDLE_WAITS:
                raise ProtocolError(f"sleeps near {entry:#x}, and no interrupt of the NPU is due or enabled")

    def _has_slept(self, core: Any) -> bool:
        address = core.reg_read(self._unicorn.arm_const.UC_ARM_REG_PC)
        return self._memory.seen_by_cpu(address - 4)[:4].tobytes().endswith(_WAITS)

    def _explained(self, error: Any, core: Any) -> Exception:
        address = core.reg_read(self._unicorn.arm_const.UC_ARM_REG_PC)
        if error.errno == self._unicorn.UC_ERR_INSN_INVALID:
            return InputError(f"the emulator's Cortex-M33 has no instruction like the one at {address:#x}", _NEWER_CPU)
        return ProtocolError(f"crashed near {address:#x}: {error}")

    def _while_it_runs(self) -> None:
        """Serves firmware that spins on a flag instead of sleeping."""
        now = time.monotonic()
        self._busy_since = (self._busy_since or now) if self.npu.is_busy or self.npu.interrupts else None
        if self._busy_since and now - self._busy_since > _PATIENCE_SECONDS:
            try:
                self._interrupt()
            except Exception as error:
                self._fail(error)

    def _interrupt(self) -> bool:
        """Lets the NPU finish, and runs its handler if that is allowed. Returns whether the NPU had anything to say."""
        registers, core = self._unicorn.arm_const, self._handler_core
        with self._lock:
            was_busy, vector = self.npu.is_busy, self._system.npu_vector
            self.npu.finish()
            if not self.npu.interrupts or vector is None or self._core.reg_read(registers.UC_ARM_REG_PRIMASK):
                return was_busy
            entry = int.from_bytes(self._memory.seen_by_cpu(vector)[:4].tobytes(), "little")
            core.reg_write(registers.UC_ARM_REG_SP, _HANDLER_STACK + _HANDLER_STACK_BYTES)
            core.reg_write(registers.UC_ARM_REG_LR, self._return | 1)
            try:
                core.emu_start(entry | 1, self._return, count=_MOST_HANDLER_INSTRUCTIONS)
            except self._unicorn.UcError as error:
                raise self._explained(error, core) from None
            has_returned = core.reg_read(registers.UC_ARM_REG_PC) == self._return
            if not (self._failure or self._has_ended()) and (self.npu.interrupts or not has_returned):
                raise ProtocolError("has a handler for the NPU's interrupt that does not clear it and return")
            return True

    def _access(self, size: int, action: Any, *arguments: int) -> int | None:
        """Takes an access of any size."""
        with self._lock:
            return super()._access(4, action, *arguments)

    def _on_unmapped(self, core: Any, _kind: int, address: int, *_: Any) -> bool:
        if is_device := any(address in each for each in _DEVICES):
            device = self._unknown.setdefault(page := address - address % PAGE_BYTES, Plain())
            core.mmio_map(page, PAGE_BYTES, self._on_read, device, self._on_write, device)
            if address in _DEVICES[0]:
                self.notices.add(f"the device at {page:#x} is not emulated, so it only kept what was written to it")
        return is_device

    def _on_exception(self, core: Any, number: int, _: Any) -> None:
        address = core.reg_read(self._unicorn.arm_const.UC_ARM_REG_PC)
        if number in _EXCEPTIONS:
            self._fail(
                InputError(
                    f"the firmware {_EXCEPTIONS[number]}, near {address:#x}", "the emulator needs bare metal and UART0"
                )
            )
        elif number == _NO_COPROCESSOR:
            self._fail(
                InputError(f"the emulator's Cortex-M33 has no instruction like the one at {address:#x}", _NEWER_CPU)
            )
        else:
            self._fail(ProtocolError(f"took a fault near {address:#x}"))
        core.emu_stop()

    def _on_long_shift(self, core: Any, address: int, *_: Any) -> None:
        cause = f"the 64-bit shift at {address:#x} is Cortex-M55 code, which the emulator would compute wrongly"
        self._fail(InputError(cause, f"add +nomve to -mcpu, or {_NEWER_CPU}"))
        core.emu_stop()


def _long_shifts(memory: BoardMemory) -> list[int]:
    """Finds all that looks like an ORRS with SP or PC as its last operand. Data that does is never executed."""
    found = []
    for _, address, content in memory.segments:
        if address is not None:
            halves = np.frombuffer(content, "<u2", len(content) // 2)
            places = np.flatnonzero((halves[:-1] & 0xFFF0 == 0xEA50) & (halves[1:] & 0xD == 0xD))
            found += [(address + 2 * place) ^ alias for place in places.tolist() for alias in (0, SECURE)]
    return found
