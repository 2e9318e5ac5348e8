"""A Corstone board as a device that runs NPU operators."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from npu_encode.containers.container import NpuCall
from npu_encode.corstone.job import Job, jobs_for
from npu_encode.corstone.toolchain import Toolchain
from npu_encode.corstone.transcript import Report, Transcript, read_report
from npu_encode.cycles.counters import Counters
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.errors import located
from npu_encode.files import FilePath, write_file
from npu_encode.npu.memory import REGION_NAMES
from npu_encode.sim.device import Regions, Runnable


class Machine(Protocol):
    """The FVP or the emulator."""

    @property
    def cycles_label(self) -> str: ...

    @property
    def notices(self) -> set[str]: ...

    def boot(self, elf: bytes) -> Transcript: ...


class Board:
    """Boots the machine once for each NPU operator, with all of that operator's runs."""

    def __init__(
        self, machine: Machine, system: MemorySystem, keep: FilePath | None = None, toolchain: Toolchain | None = None
    ) -> None:
        self.counters: list[Counters] = []  # one for each run so far
        self.cycles_label = machine.cycles_label
        self._machine, self._system, self._toolchain = machine, system, toolchain or Toolchain()
        self._keep, self._boots = keep, 0
        self._notices: set[str] = set()

    @property
    def notices(self) -> set[str]:
        return self._notices | self._machine.notices

    def run(self, call: Runnable, runs: Sequence[Regions]) -> None:
        assert isinstance(call, NpuCall)  # a board gets the file's own bytes, not our reading of them
        for job in jobs_for(call, runs, self._system):
            with located(f"NPU operator {call.name}"):
                report = self._boot(job)
            self._take_results(job, report)
            self._notices.update(
                f"the {REGION_NAMES[region]} region does not fit Corstone-{job.board.number}'s "
                f"{job.board.sram.size_bytes >> 20} MiB of SRAM, so it is in DDR, with the timing of SRAM"
                for region in job.spilled
                if region in call.stream.regions_used
            )
            self._notices.update(
                f"the timing adapter of AXI{port} did not take its settings, so the cycles are for another memory"
                for port in report.unset_adapters
            )

    def _boot(self, job: Job) -> Report:
        elf = self._toolchain.build(job)
        self._boots += 1
        self._save("elf", elf)
        transcript = self._machine.boot(elf)
        self._save("log", transcript.text.encode())
        return read_report(transcript, len(job.runs))

    def _save(self, suffix: str, content: bytes) -> None:
        if self._keep is not None:
            write_file(Path(self._keep, f"boot_{self._boots}.{suffix}"), content)

    def _take_results(self, job: Job, report: Report) -> None:
        for regions, (counters, changes) in zip(job.runs, report.runs, strict=True):
            self.counters.append(counters)
            for region, offset, content in changes:
                regions[region].store(offset, content)
            # A board cannot tell a byte that was left alone from one that was given the value that it had.
            for region, offset, length in job.results:
                regions[region].part(offset, length).written[:] = True
