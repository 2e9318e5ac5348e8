"""A Cortex-M33 under Unicorn, wired to the board's memories and peripherals."""

import contextvars
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from npu_encode.corstone.emulator.memory import PAGE_BYTES, BoardMemory
from npu_encode.corstone.emulator.peripherals import Peripheral, ProtocolError
from npu_encode.errors import InputError

NO_END_ADDRESS = 0xFFFF_FFFE
_STOP_RETRY_SECONDS = 0.02


def load_unicorn() -> Any:
    try:
        import unicorn
        import unicorn.arm_const
    except ImportError:
        raise InputError("the emulator needs Unicorn", "install it with `pip install 'npu-encode[emulator]'`") from None
    return unicorn


class Cpu:
    def __init__(
        self, memory: BoardMemory, peripherals: Mapping[int, Peripheral], has_ended: Callable[[], bool]
    ) -> None:
        self._unicorn, self._memory, self._has_ended = load_unicorn(), memory, has_ended
        self._failure: BaseException | None = None
        self._stopping = threading.Event()
        self._core = self._new_core(peripherals)

    def _new_core(self, peripherals: Mapping[int, Peripheral]) -> Any:
        unicorn = self._unicorn
        core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        core.ctl_set_cpu_model(unicorn.arm_const.UC_CPU_ARM_CORTEX_M33)
        for bank, content in self._memory.banks.items():
            rights = unicorn.UC_PROT_READ | (
                unicorn.UC_PROT_EXEC if bank in self._memory.board.code else unicorn.UC_PROT_WRITE
            )
            rights = unicorn.UC_PROT_ALL if self._memory.is_whole_board else rights
            core.mem_map_ptr(bank.base, len(content), rights, content.ctypes.data)
        for base, peripheral in peripherals.items():
            core.mmio_map(base, PAGE_BYTES, self._on_read, peripheral, self._on_write, peripheral)
        return core

    def run(self, time_limit_seconds: float, stopping: threading.Event) -> bool:
        """Whether the program ended in time. `stopping` is set when a peripheral should give up what it is doing.

        The CPU has its own thread, because Unicorn would swallow a KeyboardInterrupt raised in a callback.
        """
        finished, self._stopping = threading.Event(), stopping
        deadline = time.monotonic() + time_limit_seconds
        thread = threading.Thread(target=contextvars.copy_context().run, args=(self._execute, finished), daemon=True)
        try:
            thread.start()
            while (
                not (in_time := finished.wait(_STOP_RETRY_SECONDS) or bool(self._failure))
                and time.monotonic() < deadline
            ):
                self._while_it_runs()
        finally:
            stopping.set()
            while thread.is_alive():
                self._core.emu_stop()  # has no effect before the CPU has started, hence the loop
                thread.join(_STOP_RETRY_SECONDS)
        if in_time and self._failure:
            raise self._failure
        return in_time

    def _execute(self, finished: threading.Event) -> None:
        registers = self._unicorn.arm_const
        stack, entry = self._memory.banks[self._memory.board.code[0]][:8].view("<u4").tolist()
        try:
            self._core.reg_write(registers.UC_ARM_REG_SP, stack)
            self._boot(entry)
        except self._unicorn.UcError as error:
            address = self._core.reg_read(registers.UC_ARM_REG_PC)
            self._fail(ProtocolError(f"crashed near {address:#x}: {error}"))
        except Exception as error:
            self._fail(error)
        finally:
            finished.set()

    def _boot(self, entry: int) -> None:
        self._core.emu_start(entry, NO_END_ADDRESS)

    def _while_it_runs(self) -> None:
        """It is called again and again, from the thread that waits."""

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def _on_read(self, _core: Any, offset: int, size: int, peripheral: Peripheral) -> int:
        return self._access(size, peripheral.read, offset) or 0

    def _on_write(self, _core: Any, offset: int, size: int, value: int, peripheral: Peripheral) -> None:
        self._access(size, peripheral.write, offset, value)
        if self._has_ended():
            self._core.emu_stop()

    def _access(self, size: int, action: Callable[..., int | None], *arguments: int) -> int | None:
        """Unicorn may run a few more instructions after it is told to stop, and those must change nothing."""
        if self._failure is None:
            try:
                if size != 4:
                    raise ProtocolError(f"made an access of {size} byte(s) to a 32-bit register")
                return action(*arguments)
            except Exception as error:
                self._failure = error
        self._core.emu_stop()
        return None
