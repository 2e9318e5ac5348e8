"""What every kind of model file offers to the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from npu_encode import limits
from npu_encode.containers.envelope import Envelope
from npu_encode.containers.payload import Payload
from npu_encode.containers.tensors import Signature, TensorInfo
from npu_encode.errors import BoundsError, InputError, located
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import ARENA_REGION, CONSTANT_REGION, FAST_REGION, REGION_NAMES, Buffer, Space, aligned
from npu_encode.npu.operations import HostStep
from npu_encode.npu.program import Program
from npu_encode.npu.stream import Stream, read_stream, step_count


def caller_region(region: int, size: int, live_out: Sequence[tuple[int, int]] | None) -> Buffer:
    if size < 0:
        raise InputError("it is damaged: a region has a negative size")
    limits.TENSOR_BYTES.check(size)
    spans = tuple(sorted(set(live_out))) if isinstance(live_out, list) else live_out
    return Buffer(REGION_NAMES[region], Space.CALLER, (size,), region=region, live_out=spans)


@dataclass(frozen=True, eq=False)
class NpuCall:
    """One run of the NPU: a command stream and the memory that it is given."""

    name: str
    payload: Payload
    regions: Mapping[int, Buffer]

    @property
    def constants(self) -> Buffer:
        """Calls that share a pool share this object."""
        return self.regions[CONSTANT_REGION]

    @cached_property
    def stream(self) -> Stream:
        with located(self.name, "the file is damaged, or not from Vela 3 to 5"):
            try:
                return read_stream(self.payload.commands, self.payload.accelerator, self.regions)
            except BoundsError as error:
                misplaced = "Vela misplaces a model's state under --separate-io-regions, so compile without that flag"
                error.locate("", misplaced * self.payload.separate_io)
                raise


class CallContent(NamedTuple):
    commands: bytes
    constants: bytes
    region_bytes: Mapping[int, int] = {}  # a region that is not listed keeps its size
    tensor_offsets: Mapping[int, int] = {}  # by number, for the file's plan


class CpuOperator(NamedTuple):
    kind: str
    outputs: tuple[str, ...]  # tensor names


class Pool(NamedTuple):
    """Memory that a runtime must be given apart from any other."""

    name: str
    size_bytes: int
    is_sram: bool


class Container(ABC):
    format: str
    data: bytes
    calls: list[NpuCall]
    is_from_onnx = False
    envelope: Envelope | None = None  # if the user's file is not the model's own bytes
    condition: str = ""  # of the preprocessor's, if its source holds several builds

    def check_limits(self) -> None:
        limits.STREAM_BYTES.check(sum(len(call.payload.commands) for call in self.calls))
        if sum(len(call.payload.commands) for call in self.calls) > 4 * limits.OPERATIONS.most:
            limits.OPERATIONS.check(sum(step_count(call.payload.commands, self.accelerator) for call in self.calls))
        limits.TENSOR_BYTES.check(self.arena_bytes)

    @property
    def is_readable(self) -> bool:
        """Whether every command stream is a valid one."""
        try:
            _ = [call.stream for call in self.calls]
        except InputError:
            return False
        return True

    @property
    def cpu_operators(self) -> list[CpuOperator]:
        return []

    @property
    @abstractmethod
    def inputs(self) -> list[TensorInfo]: ...

    @property
    @abstractmethod
    def outputs(self) -> list[TensorInfo]: ...

    @property
    def signatures(self) -> dict[str, Signature]:
        return {}

    @property
    def arena_bytes(self) -> int:
        """The arena that a runtime must be given for the file's plan."""
        return self.used_arena_bytes

    @property
    def used_arena_bytes(self) -> int:
        """The part of the arena in which tensors really lie."""
        return self.region_bytes(ARENA_REGION)

    def host_steps(self, call: NpuCall) -> tuple[tuple[HostStep, ...], tuple[HostStep, ...]] | None:
        """Returns what the CPU does in the arena before and after a call, if that is known for the whole inference."""
        return None

    @property
    @abstractmethod
    def whole_inputs(self) -> set[int]:
        """The positions of the inputs that an inference leaves as they were."""

    @staticmethod
    def stored_bytes(calls: Sequence[NpuCall]) -> int:
        """Counts the commands and constants of some calls."""
        constants = sum(each.size_bytes for each in {call.constants for call in calls})
        return constants + sum(aligned(len(call.payload.commands)) for call in calls)

    def programs(self) -> list[Program]:
        """Returns a program for each call, which knows its pool and the CPU's steps around it."""
        found = []
        for pool, calls in enumerate(self.groups):
            stored = self.stored_bytes(calls)
            found += [
                replace(
                    call.stream.program(call.name), pool=pool, host_steps=self.host_steps(call), stored_bytes=stored
                )
                for call in calls
            ]
        return found

    def room_for(self, region: int, sram_bytes: int) -> int:
        """Returns the size to which a region can grow if the model may use so much SRAM."""
        return sram_bytes

    def can_hold(self, region: int, size_bytes: int) -> bool:
        """Whether `rewritten` can give the region that size."""
        can_grow = region == self.sram_region and self.room_for(region, size_bytes) > 0
        return can_grow or size_bytes <= self.region_bytes(region)

    def named_spans(self, call: NpuCall) -> list[tuple[str, int, int]]:
        """Lists the tensors that lie in the arena when a call starts: name, start and end."""
        return []

    @abstractmethod
    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        """Returns the file with new content for each call, and all else as it was. A group shares its constants."""

    @abstractmethod
    def surroundings(self) -> object:
        """Returns all that `rewritten` must leave alone, in a form that can be compared."""

    @property
    def accelerator(self) -> Accelerator:
        accelerators = {call.payload.accelerator for call in self.calls}
        if len(accelerators) != 1:
            raise InputError(
                "the model's NPU operators are for different accelerators", "compile it again from its source"
            )
        return accelerators.pop()

    @property
    def groups(self) -> list[list[NpuCall]]:
        """The calls that the format lets share one pool of constants."""
        return [self.calls]

    def region_bytes(self, region: int) -> int:
        return max((call.regions[region].size_bytes for call in self.calls if region in call.regions), default=0)

    @cached_property
    def has_dedicated_sram(self) -> bool:
        """Whether the fast memory is a region apart from the arena. Vela's old core lists one size twice if not."""
        if not any(FAST_REGION in call.regions for call in self.calls):
            return False
        if self.region_bytes(FAST_REGION) != self.region_bytes(ARENA_REGION):
            return True
        return any(FAST_REGION in call.stream.regions_used for call in self.calls)

    @property
    def sram_region(self) -> int:
        return FAST_REGION if self.has_dedicated_sram else ARENA_REGION

    def sram_growth(self, contents: Mapping[NpuCall, CallContent]) -> int:
        """Counts the bytes that the fast memory's region gains with the new contents. It may also lose some."""
        region, size = self.sram_region, self.region_bytes(self.sram_region)
        sizes = [each.region_bytes.get(region, size) for call, each in contents.items() if region in call.regions]
        return max(sizes, default=size) - size

    def staging_growth(self, old: NpuCall, after: "Container", new: NpuCall) -> int:
        """Counts the bytes by which the fast memory in a call's header must have grown in a rewritten file."""
        return after.region_bytes(self.sram_region) - self.region_bytes(self.sram_region)

    @property
    def pools(self) -> list[Pool]:
        """Lists the runtime's pools, unless one arena holds everything."""
        return []

    @property
    def reserved_sram_bytes(self) -> int:
        """The SRAM that the runtime needs besides the NPU's region."""
        return 0

    @property
    def sram_bytes(self) -> int:
        own = self.region_bytes(FAST_REGION) if self.has_dedicated_sram else self.used_arena_bytes
        return own + self.reserved_sram_bytes
