"""What differs between generations of the NPU. Code above `npu/` reaches it only through `accelerator.family`."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import Kernel, Operation, WeightedKernel
from npu_encode.npu.program import Program
from npu_encode.npu.weight_order import WeightOrder


class Decoder(Protocol):
    def set_register(self, name: str, value: int) -> None: ...

    def operation(self, command: str, parameter: int) -> Operation: ...

    def repeated_at(self, command: str, parameter: int) -> list[int] | None:
        """If the command starts the latest kernel again, returns the address of each of its feature maps."""


class Family(NamedTuple):
    registers: frozenset[str]  # the other commands start or await operations
    address_registers: Mapping[str, str]  # by feature map, in the order in which they are written
    kernels_in_flight: int
    read_commands: Callable[[bytes], Iterator[tuple[int, str, int]]]  # each command's word, name and value
    command_words: Callable[[str, int], tuple[int, ...]]
    decoder: Callable[[Accelerator, Mapping[int, Buffer]], Decoder]
    encode_operation: Callable[[Operation, Accelerator], tuple[dict[str, int], str, int]]
    check_operation: Callable[[Operation, Accelerator], int]
    check_alignment: Callable[[Operation, Accelerator], None]
    is_covered: Callable[[Kernel, Kernel], bool]  # whether the second kernel's BLOCKDEP is safe after the first
    block_dependency: Callable[[Kernel, Kernel, Accelerator, int], int]  # a safe one, up to a limit
    reuse_idle_registers: Callable[[Program], Program]
    weight_orders: Callable[[WeightedKernel, Accelerator], list[WeightOrder]]  # one for each stream
