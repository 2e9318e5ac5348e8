"""Finds and runs Arm's Fixed Virtual Platform of a Corstone board."""

import math
import os
import shutil
import signal
from pathlib import Path

from npu_encode.corstone.processes import Outcome, run_program, scratch_folder
from npu_encode.corstone.transcript import EXIT_TAG, LOOK_CLOSER, PREFIX, Transcript
from npu_encode.errors import InputError
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import Accelerator

VARIABLE = "NPU_ENCODE_FVP"

_UART = ("out_file=-", "unbuffered_output=1", "shutdown_on_eot=1")
_PROGRAMS = {"U55": "SSE-300_Ethos-U55", "U65": "SSE-300_Ethos-U65", "U85": "SSE-320"}
_PARAMETERS = {
    "Corstone-300": (
        "ethosu.num_macs={macs}",
        "mps3_board.visualisation.disable-visualisation=1",
        *(f"mps3_board.telnetterminal{number}.start_telnet=0" for number in (0, 1, 2, 5)),
        *(f"mps3_board.uart0.{setting}" for setting in (*_UART, f"shutdown_tag={EXIT_TAG}")),
    ),
    "Corstone-320": (
        "mps4_board.subsystem.ethosu.num_macs={macs}",
        "mps4_board.visualisation.disable-visualisation=1",
        "vis_hdlcd.disable_visualisation=1",
        "mps4_board.telnetterminal0.start_telnet=0",
        *(f"mps4_board.uart0.{setting}" for setting in _UART),
    ),
}
_GRACE_SECONDS = 5  # the FVP's own limit comes after ours, and ends it even if this process is killed outright
_QUOTED_CHARACTERS = 200


def find_fvp(accelerator: Accelerator, given: FilePath | None = None) -> str:
    """`given`, or else the environment variable, names the program or a folder that holds it. PATH comes last."""
    names = [f"{prefix}_Corstone_{_PROGRAMS[accelerator.product]}" for prefix in ("FVP", "VHT")]
    origin, place = (VARIABLE, os.environ.get(VARIABLE) or None) if given is None else ("--fvp", os.fspath(given))
    if place is None:
        candidates = names
    elif os.path.isdir(place):
        candidates = [os.path.join(place, name) for name in names]
    else:
        candidates = [place, os.path.join(os.curdir, place)]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return str(Path(found).absolute())
    if place is not None:
        raise InputError(
            f"{origin} is {place!r}, which is neither a program nor a folder with {names[0]}", "correct it"
        )
    raise InputError(
        f"{names[0]} is not on PATH",
        f"get the {accelerator.board} FVP from developer.arm.com (Arm Ecosystem FVPs) and name it "
        f"with --fvp or {VARIABLE}, or use --backend emulator",
    )


class Fvp:
    cycles_label = "measured"

    def __init__(self, accelerator: Accelerator, time_limit_seconds: float, program: FilePath | None = None) -> None:
        self.notices: set[str] = set()
        self._program = find_fvp(accelerator, program)
        self._accelerator, self._time_limit_seconds = accelerator, time_limit_seconds

    def boot(self, elf: bytes) -> Transcript:
        # No `--fast`: it would leave the counters without meaning.
        settings = (each.format(macs=self._accelerator.macs) for each in _PARAMETERS[self._accelerator.board])
        parameters = [word for each in settings for word in ("-C", each)]
        own_limit = str(math.ceil(self._time_limit_seconds) + _GRACE_SECONDS)
        command = [self._program, *parameters, "-a", "firmware.elf", "--timelimit", own_limit]
        with scratch_folder() as folder:
            (folder / "firmware.elf").write_bytes(elf)
            outcome = run_program(command, folder, self._time_limit_seconds, _with_own_python(Path(self._program)))
        errors = "".join(f"\n{line}" for line in outcome.errors.splitlines())
        return Transcript(outcome.output + errors, self._trouble(outcome))

    def _trouble(self, outcome: Outcome) -> str | None:
        if outcome.exit_code is None:
            return f"the FVP did not finish in {self._time_limit_seconds:g} s and was stopped; raise --time-limit"
        if outcome.exit_code == 0:
            return None
        if outcome.exit_code < 0:
            ending = f"crashed ({signal.strsignal(-outcome.exit_code)})"
        else:
            ending = f"failed with exit code {outcome.exit_code}"
        return f"the FVP {ending}{_last_words(outcome)}; {LOOK_CLOSER}"


def _with_own_python(program: Path) -> dict[str, str]:
    """The Corstone-320 FVP needs the libpython that it ships, in `python/lib` two folders above its own."""
    folders = [
        str(each / "python" / "lib") for each in program.resolve().parents[:3] if (each / "python" / "lib").is_dir()
    ]
    return (
        {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, (*folders, os.environ.get("LD_LIBRARY_PATH"))))}
        if folders
        else {}
    )


def _last_words(outcome: Outcome) -> str:
    """A missing library or licence is the usual cause, and only the FVP's own message says which."""
    lines = [line.strip() for line in f"{outcome.output}\n{outcome.errors}".splitlines() if PREFIX not in line]
    lines = [line for line in lines if line.isprintable() and line not in ("", EXIT_TAG)]
    telling = [line for line in lines if "error" in line.lower()] or lines[-1:]
    return f", saying {telling[0][:_QUOTED_CHARACTERS]!r}" if telling else ""
