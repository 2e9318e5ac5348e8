"""Builds the firmware with the GNU toolchain for Arm."""

import shutil
from functools import cache
from pathlib import Path

from npu_encode.corstone.job import DDR_FILE, Job
from npu_encode.corstone.processes import run_program, scratch_folder
from npu_encode.errors import InputError

COMPILER = "arm-none-eabi-gcc"
SOURCES = Path(__file__).resolve().with_name("firmware")

# The boards' Cortex-M55 and M85 run Cortex-M33 code, and Unicorn runs nothing newer.
_CPU_FLAGS = ("-mcpu=cortex-m33", "-mthumb", "-mfloat-abi=soft")
# There is no C library, so loops must not become calls to memcpy.
_C_FLAGS = ("-std=gnu11", "-O2", "-ffreestanding", "-fno-tree-loop-distribute-patterns", "-nostdlib")
_TIME_LIMIT_SECONDS = 300


class Toolchain:
    def __init__(self, sources: Path = SOURCES) -> None:
        compiler = shutil.which(COMPILER)
        if compiler is None:
            raise InputError(
                f"the firmware needs {COMPILER}, which is not on PATH",
                "install it with `apt install gcc-arm-none-eabi`, or get the Arm GNU Toolchain from developer.arm.com",
            )
        self._compiler, self._sources = str(Path(compiler).absolute()), sources

    def build(self, job: Job) -> bytes:
        """An ELF file that holds the firmware and the job."""
        with scratch_folder() as folder:
            (folder / "firmware.o").write_bytes(_firmware_object(self._compiler, self._sources, job.board.number))
            (folder / "job.c").write_text(job.source, encoding="ascii")
            (folder / DDR_FILE).write_bytes(job.ddr)
            flags = [
                "-I",
                str(self._sources),
                "-L",
                str(self._sources),
                "-T",
                str(self._sources / f"corstone_{job.board.number}.ld"),
            ]
            return _compile(self._compiler, [*flags, "firmware.o", "job.c"], folder)


@cache
def _firmware_object(compiler: str, sources: Path, board: int) -> bytes:
    """All that is the same for every job on one board."""
    with scratch_folder() as folder:
        return _compile(compiler, ["-r", f"-DCORSTONE={board}", *map(str, sorted(sources.glob("*.c")))], folder)


def _compile(compiler: str, arguments: list[str], folder: Path) -> bytes:
    command = [compiler, *_CPU_FLAGS, *_C_FLAGS, "-pipe", *arguments, "-o", "built"]
    outcome = run_program(command, folder, _TIME_LIMIT_SECONDS)
    if outcome.exit_code != 0 or not (folder / "built").exists():
        lines = outcome.errors.strip().splitlines() or ["it gave no reason"]
        cause = next((line for line in lines if "error" in line and "ld returned" not in line), lines[0])
        raise InputError(f"{compiler} cannot build the firmware ({cause})", "check that it is GCC 8 or later")
    return (folder / "built").read_bytes()
