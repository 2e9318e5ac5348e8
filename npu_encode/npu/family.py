"""What differs between generations of the NPU. Code above `npu/` reaches it only through `accelerator.family`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import Kernel, Operation, WeightedKernel
from npu_encode.npu.program import Program
from npu_encode.npu.weight_order import Channels, RecordLayout, StreamOrder


class Decoder(Protocol):
    @property
    def is_lax(self) -> bool:
        """Whether a kernel relied on one of `Family.chain_registers` that was not written anew."""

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
    reuse_idle_registers: Callable[[Program], Program]
    weight_orders: Callable[[WeightedKernel, Accelerator], Sequence[StreamOrder]]  # one for each stream
    weight_shares: Callable[[WeightedKernel, Accelerator], Sequence[Channels]]  # the output channels of each stream
    record_layout: Callable[[Kernel, Accelerator], RecordLayout]
    input_slice_depth: Callable[[Kernel, Accelerator], int]  # the input channels of one job, where they are summed
    # The same where they are not, from the depth of the output block and the bytes of an element.
    input_block_depth: Callable[[int, int, Accelerator], int] = lambda depth, _element_bytes, _accelerator: depth
    fault_of: Callable[[Kernel], str | None] = lambda _kernel: None  # why the NPU would compute a kernel wrongly
    without_fault: Callable[[Kernel], Kernel] = lambda kernel: kernel  # the same arithmetic, where a form is known
    chain_registers: frozenset[str] = frozenset()  # they must be written anew before, inside and after a chain
    # Whether we know which blocks fit. If not, every kernel keeps the block that Vela gave it.
    has_block_rules: bool = True
