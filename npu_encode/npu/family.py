"""What differs between generations of the NPU. Code above `npu/` reaches it only through `accelerator.family`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import Block, Kernel, Operation, WeightedKernel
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
    architecture_word: int  # of a payload's header, as Vela writes it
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
    micro_block: Callable[[Kernel, Accelerator], Block]  # what the MACs compute at once
    block_range: Callable[[Kernel, Accelerator], tuple[Block, Block]]  # the step between blocks, and the largest
    blocks_fit: Callable[[Kernel, Blocks, Accelerator], np.ndarray]
    with_block: Callable[[Kernel, Block, Accelerator], Kernel]  # for one that fits
    with_defaults: Callable[[Kernel, Accelerator], Kernel]  # fills in what the fit depends on, such as the traversal
    least_block_gain: float  # the share of a layer's modelled cycles that a new block must save
    # The input channels of one job where they are not, from the output block's depth and an element's bytes.
    input_block_depth: Callable[[int, int, Accelerator], int] = lambda depth, _element_bytes, _accelerator: depth
    fault_of: Callable[[Kernel], str | None] = lambda _kernel: None  # why the NPU would compute a kernel wrongly
    without_fault: Callable[[Kernel], Kernel] = lambda kernel: kernel  # the same arithmetic, where a form is known
    chain_registers: frozenset[str] = frozenset()  # they must be written anew before, inside and after a chain
