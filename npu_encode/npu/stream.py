"""Reads and writes whole command streams."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npu_encode import limits
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import Buffer, Space
from npu_encode.npu.operations import Copy, Operation
from npu_encode.npu.program import Program, addresses
from npu_encode.npu.u55.block_dependency import is_covered
from npu_encode.npu.u55.checks import check_alignment, check_operation
from npu_encode.npu.u55.commands import REGISTERS, STOP_MASK, command_words, read_commands
from npu_encode.npu.u55.decoding import Decoder
from npu_encode.npu.u55.encoding import encode_operation
from npu_encode.npu.waits import KERNELS_DONE, Queue, Step, Wait, with_waits


@dataclass(frozen=True)
class Stream:
    """A command stream as it was written, waits included."""

    accelerator: Accelerator
    regions: Mapping[int, Buffer]
    steps: tuple[Step, ...]
    positions: tuple[int, ...]  # the word at which each step's command stands
    size_bytes: int
    stop_mask: int = STOP_MASK

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The steps without their waits. A kernel is marked if it had a wait that the copies do not explain."""
        found: list[Operation] = []
        previous, has_waited, has_copied = None, False, False
        for step in self.steps:
            if isinstance(step, Wait):
                has_waited, has_copied = (True, False) if step == KERNELS_DONE else (has_waited, has_copied)
            elif isinstance(step, Copy):
                found.append(step)
                has_copied = True
            else:
                is_needed = previous and has_waited and not (has_copied and is_covered(previous, step))
                found.append(replace(step, awaits_previous=True) if is_needed else step)
                previous, has_waited = step, False
        return tuple(found)

    @cached_property
    def regions_used(self) -> frozenset[int | None]:
        return frozenset(
            at.buffer.region for step in self.steps if not isinstance(step, Wait) for at in addresses(step)
        )

    def program(self, name: str = "main") -> Program:
        parameters = tuple(buffer for buffer in self.regions.values() if buffer.space is Space.CALLER)
        return Program(name, self.accelerator, parameters, self.operations)


def read_stream(commands: bytes, accelerator: Accelerator, regions: Mapping[int, Buffer]) -> Stream:
    decoder = Decoder(accelerator, regions)
    steps: list[Step] = []
    positions: list[int] = []
    traffic = 0
    for position, name, value in read_commands(commands):
        if name in REGISTERS:
            decoder.set_register(name, value)
            continue
        if name == "STOP":
            if 4 * (position + 1) != len(commands):
                raise InputError(f"commands follow the OP_STOP at word {position}")
            return Stream(accelerator, regions, tuple(steps), tuple(positions), len(commands), value)
        try:
            step, touched = _step(decoder, name, value, accelerator)
            steps.append(step)
            limits.TRAFFIC_BYTES.check(traffic := traffic + touched)
        except InputError as error:
            raise type(error)(f"OP_{name} at word {position}: {error}") from None
        positions.append(position)
    raise InputError("the command stream does not end in OP_STOP")


def _step(decoder: Decoder, name: str, parameter: int, accelerator: Accelerator) -> tuple[Step, int]:
    """The step, and how many bytes it touches."""
    if name.endswith("_WAIT"):
        if parameter > 3:
            raise InputError(f"Vela never emits this wait with parameter {parameter}")
        return Wait(Queue(name), parameter), 0
    operation = decoder.operation(name, parameter)
    touched = check_operation(operation, accelerator)
    check_alignment(operation, accelerator)
    return operation, touched


def write_stream(program: Program, stop_mask: int = STOP_MASK) -> bytes:
    """The program's commands with the waits that it needs. Every buffer must have its region."""
    return write_steps(with_waits(program.operations, program.accelerator), program.accelerator, stop_mask)


def write_steps(steps: Iterable[Step], accelerator: Accelerator, stop_mask: int = STOP_MASK) -> bytes:
    words: list[int] = []
    waits: list[int] = []
    written: dict[str, int] = {}
    for step in steps:
        if isinstance(step, Wait):
            waits += command_words(step.queue.value, step.unfinished)
            continue
        registers, command, parameter = encode_operation(step, accelerator)
        for name, value in registers.items():
            if written.get(name) != value:
                written[name] = value
                words += command_words(name, value)
        # Registers go first, so that the NPU has fetched them by the time the wait ends.
        words += (*waits, *command_words(command, parameter))
        waits.clear()
    return np.array([*words, *waits, *command_words("STOP", stop_mask)], "<u4").tobytes()


def step_positions(commands: bytes) -> list[int]:
    """The word at which each wait and each operation stands."""
    return [position for position, name, _ in read_commands(commands) if name not in REGISTERS and name != "STOP"]
