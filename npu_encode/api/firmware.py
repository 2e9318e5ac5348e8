"""Runs a user's own firmware for a Corstone board."""

import re
from contextlib import suppress

from npu_encode.cycles.counters import Counters, total
from npu_encode.errors import CheckError, InputError
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import Accelerator, accelerator_named, accelerator_of_config
from npu_encode.report.runs import Run

ELF_MAGIC = b"\x7fELF"
_CONFIG_WORDS = re.compile(rb"COP1\x01...(....)|VEUM.{8}(....)", re.DOTALL)
_EXIT_CODE = re.compile(r"Application exit code: *(-?\d+)")  # as Arm's core platform prints it


def run_firmware(elf: bytes, backend: str, accelerator_config: str | None, seconds: float, fvp: FilePath | None) -> Run:
    """Raises `CheckError` if the firmware crashes, hangs, reports a failure or makes the NPU fault."""
    from npu_encode.corstone.emulator.machine import Emulator
    from npu_encode.corstone.fvp import Fvp

    if backend == "sim":
        raise InputError("this is firmware, which needs a board", "add --backend emulator or --backend fvp")
    accelerator = accelerator_named(accelerator_config) if accelerator_config else _accelerator_in(elf)
    if backend == "fvp":
        transcript, runs, notices = Fvp(accelerator, seconds, fvp).boot(elf), list[Counters](), set[str]()
    else:
        transcript, runs, notices = Emulator(accelerator, seconds).boot_application(elf)
    code = next((found for found in _EXIT_CODE.findall(transcript.text) if int(found)), None)
    faulted = transcript.detail and f"the NPU faulted: {transcript.detail}"
    if trouble := faulted or transcript.trouble or (code and f"the firmware ended with exit code {code}"):
        error = CheckError(trouble)
        error.uart = transcript.text
        raise error
    return Run(
        (),
        backend,
        tuple(sorted(notices)),
        total(runs) if runs else None,
        "modelled" if runs else None,
        transcript.text,
    )


def _accelerator_in(elf: bytes) -> Accelerator:
    found = set()
    for match in _CONFIG_WORDS.finditer(elf):
        with suppress(InputError):
            found.add(accelerator_of_config(int.from_bytes(match[1] or match[2], "little")))
    if len(found) != 1:
        raise InputError("its models do not say which one NPU the board has", "give --accelerator-config")
    return found.pop()
