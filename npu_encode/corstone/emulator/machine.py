"""Boots an ELF file on the emulated Corstone board."""

import threading

from npu_encode.corstone.emulator.application import Application
from npu_encode.corstone.emulator.cpu import Cpu, load_unicorn
from npu_encode.corstone.emulator.engine import Engine
from npu_encode.corstone.emulator.memory import BoardMemory
from npu_encode.corstone.emulator.npu import Npu
from npu_encode.corstone.emulator.peripherals import ProtocolError, TimingAdapters, Uart, by_page
from npu_encode.corstone.memory_map import map_of
from npu_encode.corstone.transcript import EXIT_TAG, LOOK_CLOSER, Transcript
from npu_encode.cycles.counters import Counters
from npu_encode.errors import NpuEncodeError
from npu_encode.npu.accelerators import Accelerator


class Emulator:
    """Like the FVP, it is told which NPU it has and gets nothing else but the ELF file."""

    cycles_label = "modelled"

    def __init__(self, accelerator: Accelerator, time_limit_seconds: float) -> None:
        load_unicorn()
        self._time_limit_seconds = time_limit_seconds
        self._stopping = threading.Event()
        self._engine = Engine(accelerator, self._give_up_if_stopping)

    @property
    def notices(self) -> set[str]:
        return {assumption.value for assumption in self._engine.simulator.assumptions}

    def boot(self, elf: bytes) -> Transcript:
        board = map_of(self._engine.accelerator)
        memory, uart, adapters = BoardMemory(elf, board), Uart(), TimingAdapters(board.adapter_stride)
        npu = Npu(self._engine, memory, adapters)
        peripherals = by_page(board, uart, npu, adapters)
        self._stopping.clear()
        trouble = None
        try:
            if not Cpu(memory, peripherals, lambda: uart.has_ended).run(self._time_limit_seconds, self._stopping):
                trouble = f"the emulator did not finish in {self._time_limit_seconds:g} s; raise --time-limit"
        except ProtocolError as error:
            trouble = f"the firmware {error}; {LOOK_CLOSER}"
        return Transcript(uart.sent.decode(errors="replace"), trouble, npu.fault_detail)

    def boot_application(self, elf: bytes) -> tuple[Transcript, list[Counters], set[str]]:
        """Runs a user's own firmware. Also returns the counters of each run of the NPU, and notes."""
        application, trouble = Application(elf, self._engine), None
        try:
            if not application.run(self._time_limit_seconds, self._stopping):
                trouble = f"it did not print {EXIT_TAG} in {self._time_limit_seconds:g} s; raise --time-limit"
        except ProtocolError as error:
            trouble = f"the firmware {error}"
        except NpuEncodeError as error:
            error.uart = application.uart.sent.decode(errors="replace")
            raise
        npu, text = application.npu, application.uart.sent.decode(errors="replace")
        return Transcript(text, trouble, npu.fault_detail), npu.runs, self.notices | application.notices | npu.notices

    def _give_up_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise TimeoutError
