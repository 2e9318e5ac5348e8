"""A program in layer form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from npu_encode.layers.tensors import HIGH, LOW, Tensor, Use, bytes_in_use, moved, tensors_of, uses_of
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ALIGNMENT, Address, Buffer, Space
from npu_encode.npu.program import Program

_WIDEST_ALIGNMENT = 256


@dataclass(frozen=True, eq=False)
class Network:
    """Each operation of its program is a layer, a step of the CPU's, or a kernel or a copy that is not understood."""

    program: Program
    sram: Buffer  # the caller's region. A tensor that is pinned lies in it, and any other in an allocation.
    cpu_alignment: int = ALIGNMENT  # of the tensors that the CPU uses
    given_addresses: Mapping[Buffer, int] | None = None  # where the input has each allocation, until it is changed
    reuses_inputs: bool = False  # whether it may overwrite what the input leaves whole
    hinders_rolling: bool = False  # whether a rewrite has laid a tensor out so that it cannot be a rolling buffer

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Those in SRAM."""
        used = (access.buffer for operation in self.program.operations for access in accesses(operation))
        buffers = dict.fromkeys(each for each in (self.sram, *used) if each.region == self.sram.region)
        return tensors_of(uses_of(self.program, buffers))

    @cached_property
    def tensor_of(self) -> dict[Use, Tensor]:
        return {use: tensor for tensor in self.tensors for use in tensor.uses}

    @cached_property
    def uses(self) -> dict[tuple[int, str], Use]:
        """By operation and operand."""
        return {(use.index, use.operand): use for use in self.tensor_of}

    @cached_property
    def bytes_in_use(self) -> np.ndarray:
        """During each operation."""
        always = np.array([[0, len(self.program.operations), 0, 0]])
        return bytes_in_use(np.concatenate([always, *(tensor.outline for tensor in self.tensors)]))[1:-1]

    def use(self, index: int, operand: str) -> Use | None:
        """Finds one in whichever region."""
        return self.uses.get((index, operand)) or self._uses_elsewhere.get((index, operand))

    def sources(self, index: int) -> frozenset[int]:
        """Returns the operations that wrote a kernel's inputs, in whichever region."""
        reads = (self.use(index, name) for name in ("ifm", "ifm2"))
        return frozenset(source.index for read in reads if read for source in read.sources)

    @cached_property
    def tensors_elsewhere(self) -> list[Tensor]:
        """Those in other regions, which keep their addresses."""
        return tensors_of(uses_of(self.program, [each for each in self.program.parameters if each is not self.sram]))

    @cached_property
    def _uses_elsewhere(self) -> dict[tuple[int, str], Use]:
        return {(use.index, use.operand): use for tensor in self.tensors_elsewhere for use in tensor.uses}

    def alignment_of(self, tensor: Tensor) -> int:
        return self.cpu_alignment if tensor.is_shared_with_the_cpu else ALIGNMENT

    def with_program(self, program: Program, **changes: Any) -> "Network":
        return replace(self, program=program, given_addresses=None, **changes)


def allocation(size_bytes: int, sram: Buffer) -> Buffer:
    return Buffer("tensor", Space.ALLOCATION, (size_bytes,), region=sram.region)


def with_allocations(program: Program, sram: Buffer) -> Network:
    """Takes each tensor that may move out of the region."""
    tensors = tensors_of(uses := uses_of(program, [sram]))
    # The file does not say which alignment its tensors were asked to have, so they keep the one that all of them have.
    alignment = max(math.gcd(_WIDEST_ALIGNMENT, *(use.low for use in uses if use.of_the_cpu)), ALIGNMENT)
    origins, addresses = dict[Use, Address](), dict[Buffer, int]()
    for tensor in (each for each in tensors if not each.is_pinned):
        low, high = int(tensor.outline[0, LOW]), int(tensor.outline[-1, HIGH])
        start = low - low % (alignment if tensor.is_shared_with_the_cpu else ALIGNMENT)
        buffer = allocation(high - start, sram)
        addresses[buffer] = start
        origins |= dict.fromkeys(tensor.uses, Address(buffer, -start))
    return Network(moved(program, origins), sram, alignment, addresses)
