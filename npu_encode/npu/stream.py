"""Reads and writes whole command streams."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from npu_encode import limits
from npu_encode.errors import InputError, located
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.block_dependency import is_covered
from npu_encode.npu.chains import chained, goes_on, members
from npu_encode.npu.checks import check_alignment
from npu_encode.npu.loops import iterations, looped, times_of, unrolled
from npu_encode.npu.memory import Buffer, Space
from npu_encode.npu.operations import Copy, Kernel, Loop, Operation
from npu_encode.npu.program import Program, addresses, feature_maps
from npu_encode.npu.waits import KERNELS_DONE, Queue, Step, Wait, with_waits

STOP_MASK = 0xFFFF


@dataclass(frozen=True)
class Stream:
    """A command stream as it was written, waits included."""

    accelerator: Accelerator
    regions: Mapping[int, Buffer]
    steps: tuple[Step, ...]
    positions: tuple[int, ...]  # the word of each step's command: of each iteration of a loop, and of a chain's last
    size_bytes: int
    stop_mask: int = STOP_MASK
    is_lax: bool = False  # see `Decoder.is_lax`

    def numbered_steps(self) -> Iterator[tuple[int, Step]]:
        """Yields each step with the word of its first command."""
        firsts = accumulate(map(times_of, self.steps), initial=0)
        return ((self.positions[first], step) for step, first in zip(self.steps, firsts, strict=False))

    @cached_property
    def unrolled(self) -> "Stream":
        return self if len(self.steps) == len(self.positions) else replace(self, steps=tuple(unrolled(self.steps)))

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
            elif isinstance(step, Kernel):
                if previous and has_waited and not (has_copied and is_covered(previous, step, self.accelerator)):
                    found.append(replace(iterations(step, 0, 1), awaits_previous=True))
                    found += [iterations(step, 1, step.loop.times)] if step.loop else []
                else:
                    found.append(step)
                previous, has_waited = step, False
        return tuple(found)

    @cached_property
    def regions_used(self) -> frozenset[int | None]:
        return frozenset(at.buffer.region for operation in self.operations for at in addresses(operation))

    def program(self, name: str = "main") -> Program:
        parameters = tuple(buffer for buffer in self.regions.values() if buffer.space is Space.CALLER)
        return Program(name, self.accelerator, parameters, self.operations)


class _Run:
    """A kernel, and the repetitions of it at constant steps that have been read so far."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._times = kernel, 1
        self._latest = [each.tiles[0].offset for each in feature_maps(kernel).values() if each.tiles[0]]
        self._steps: list[int] = []

    def extends_to(self, offsets: list[int]) -> bool:
        steps = [new - old for new, old in zip(offsets, self._latest, strict=True)]
        if self._times > 1 and steps != self._steps:
            return False
        self._latest, self._steps, self._times = offsets, steps, self._times + 1
        return True

    def operations(self) -> list[Operation]:
        steps = dict(zip(feature_maps(self._kernel), self._steps, strict=False))
        return looped(self._kernel, Loop(self._times, **steps)) if steps else [self._kernel]


def read_stream(commands: bytes, accelerator: Accelerator, regions: Mapping[int, Buffer]) -> Stream:
    family, run = accelerator.family, None
    decoder = family.decoder(accelerator, regions)
    steps: list[Step] = []
    positions: list[int] = []
    names: dict[int, str] = {}
    chain: list[Kernel] = []
    for position, name, value in family.read_commands(commands):
        if name in family.registers:
            decoder.set_register(name, value)
            continue
        if not (run and (offsets := decoder.repeated_at(name, value)) and run.extends_to(offsets)):
            steps += run.operations() if run else ()
            if chain and name not in ("ELEMENTWISE", "DMA_WAIT"):
                raise InputError(f"OP_{name} at word {position} stands in the middle of a chain")
            if name == "STOP":
                if 4 * (position + 1) != len(commands):
                    raise InputError(f"commands follow the OP_STOP at word {position}")
                return _checked(
                    Stream(accelerator, regions, tuple(steps), tuple(positions), len(commands), value, decoder.is_lax),
                    names,
                )
            with located(f"OP_{name} at word {position}"):
                step = _wait(name, value, len(chain)) if name.endswith("_WAIT") else decoder.operation(name, value)
            if isinstance(step, Kernel) and step.engine:
                chain, run = [*chain, step], None
                if goes_on(step):
                    continue
                step, chain = chained(chain), []
            run = _Run(step) if isinstance(step, Kernel) else None
            steps += [] if run else [step]
        positions.append(position)
        names[position] = name
    raise InputError("the command stream does not end in OP_STOP")


def _wait(name: str, parameter: int, late_by: int) -> Wait:
    if parameter > 3:
        raise InputError(f"Vela never emits this wait with parameter {parameter}")
    return Wait(Queue(name), parameter, late_by)


def _checked(stream: Stream, names: Mapping[int, str]) -> Stream:
    accelerator, traffic = stream.accelerator, 0
    for word, step in stream.numbered_steps():
        if not isinstance(step, Wait):
            with located(f"OP_{names[word]} at word {word}"):
                limits.TRAFFIC_BYTES.check(traffic := traffic + accelerator.family.check_operation(step, accelerator))
                check_alignment(step, accelerator)
    return stream


class Assembly(NamedTuple):
    """Commands that were written, with the `steps` and `positions` that reading them would give."""

    commands: bytes
    accelerator: Accelerator
    steps: tuple[Step, ...]
    positions: tuple[int, ...]


def assemble(program: Program, stop_mask: int = STOP_MASK) -> Assembly:
    """Writes the program's commands with the waits that it needs. Every buffer must have its region."""
    return assemble_steps(with_waits(program.operations, program.accelerator), program.accelerator, stop_mask)


def assemble_steps(steps: Iterable[Step], accelerator: Accelerator, stop_mask: int = STOP_MASK) -> Assembly:
    family, steps = accelerator.family, tuple(steps)
    words: list[int] = []
    waits: list[int] = []
    positions: list[int] = []
    written: dict[str, int] = {}

    def start(*commands: int) -> None:
        """Registers go before the waits, so that the NPU has fetched them by the time those end."""
        positions.extend(range(len(words), len(words) + len(waits) + len(commands)))
        words.extend((*waits, *commands))
        waits.clear()

    def write(registers: Mapping[str, int]) -> None:
        for register, value in registers.items():
            if written.get(register) != value:
                written[register] = value
                words.extend(family.command_words(register, value))

    def forget() -> None:
        for register in family.chain_registers:
            written.pop(register, None)

    for step in steps:
        if isinstance(step, Wait):
            waits += family.command_words(step.queue.value, step.unfinished)
        elif isinstance(step, Kernel) and step.chain:
            forget()
            for member in members(step):
                registers, name, parameter = family.encode_operation(member, accelerator)
                write(registers)
                start(*family.command_words(name, parameter))
                del positions[len(positions) - goes_on(member) :]
                forget()
        else:
            registers, name, parameter = family.encode_operation(step, accelerator)
            command, loop = family.command_words(name, parameter), getattr(step, "loop", None)
            for _ in range(times_of(step)):
                write(registers)
                start(*command)
                if loop:
                    moving = family.address_registers.items()
                    registers = {key: written[key] + getattr(loop, fm) for fm, key in moving if key in registers}
    start(*family.command_words("STOP", stop_mask))
    return Assembly(np.array(words, "<u4").tobytes(), accelerator, steps, tuple(positions[:-1]))


def step_count(commands: bytes, accelerator: Accelerator) -> int:
    """Counts the waits and operations without decoding them."""
    family = accelerator.family
    return sum(name not in family.registers and name != "STOP" for _, name, _ in family.read_commands(commands))


def disassemble(commands: bytes, accelerator: Accelerator) -> Iterator[str]:
    for position, name, value in accelerator.family.read_commands(commands):
        command = f"  {name}" if name in accelerator.family.registers else f"OP_{name}"
        yield f"{position:7}  {command:<22} {value:>#12x}  {value}"
