"""A network while a rewrite changes it. What it says of uses and tensors is of the network as it was."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np

from npu_encode.cycles.alone import FastMemory, cycles_alone, stand_in
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.shortlist import with_likely_block
from npu_encode.layers.network import Network, allocation
from npu_encode.layers.weights import RawConstants, rough_stream_bytes
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import view_of
from npu_encode.npu.chains import is_regular, output_map
from npu_encode.npu.memory import Address, Buffer, aligned
from npu_encode.npu.program import operand_of, with_operands

_KERNEL_BYTES = 160


class Draft:
    def __init__(self, network: Network, memory: FastMemory, cycles_per_flash_byte: float) -> None:
        """The last is what a byte of the file is worth."""
        self.memory, self.cycles_per_flash_byte = memory, cycles_per_flash_byte
        self.kernel_cycles = _KERNEL_BYTES * cycles_per_flash_byte  # what the commands of one more kernel are worth
        self.network, self.uses, self.accelerator = network, network.uses, network.program.accelerator
        self.operations: list[Any] = list(network.program.operations)  # None where one was removed
        self.inserted: dict[int, Sequence[ops.Operation]] = {}  # by the operation that they come before
        self.hinders_rolling = network.hinders_rolling
        self.new_tensors: set[Buffer] = set()
        self.constants = RawConstants()
        # The command stream that each operation belongs to.
        self.streams = list(accumulate(isinstance(each, ops.HostStep) for each in self.operations))

    def is_whole(self, index: int) -> bool:
        """Whether a kernel is read whole, and writes each result where it computes it."""
        kernel = self.network.program.operations[index]
        return isinstance(kernel, ops.Kernel) and is_regular(kernel) and self.is_read_whole(index)

    def is_read_whole(self, index: int) -> bool:
        """Whether only kernels read a kernel's output, each all of it and nothing else with it."""
        given = self.network.program.operations
        write, kernel = self.uses.get((index, "ofm")), given[index]
        if not write or not isinstance(kernel, ops.Kernel) or kernel.loop:
            return False
        output = output_map(kernel)
        return not any(output.tiles[1:]) and all(
            read.operand.startswith("ifm")
            and read.sources == {write}
            and not read.reads_old_bytes
            and not getattr(given[read.index], "loop", None)
            and _form(operand_of(given[read.index], read.operand)) == _form(output)
            for read in write.readers
        )

    def reshaped(self, kernel: Any) -> Any:
        """Chooses the traversal and the block of a kernel whose shape has changed. Returns None if no block fits."""
        is_windowed = isinstance(kernel, ops.WindowKernel)
        return with_likely_block(
            replace(kernel, traversal=None) if is_windowed else kernel, self.accelerator, self.memory
        )

    def cycles(self, kernels: Sequence[ops.Kernel], system: MemorySystem | None = None) -> np.ndarray:
        """Models each by itself."""
        accelerator, memory = self.accelerator, self.memory
        stand_ins = [stand_in(each, rough_stream_bytes(each, accelerator), memory) for each in kernels]
        return cycles_alone(stand_ins, accelerator, system or memory.system, is_direct=not memory.holds_constants)

    def can_insert_before(self, index: int) -> bool:
        """A kernel between a table's load and its use may destroy it."""
        kernel = self.operations[index]
        return not kernel.awaits_previous and not (kernel.table and self.accelerator.kernels_destroy_tables)

    def replace(self, index: int, operations: Sequence[ops.Operation]) -> None:
        """The last of them takes the index."""
        self.inserted[index], self.operations[index] = operations[:-1], operations[-1]

    def new_tensor(self, size_bytes: int) -> Address:
        self.new_tensors.add(buffer := allocation(size_bytes, self.network.sram))
        return Address(buffer, 0)

    def bricks_for(self, like: ops.FeatureMap, shape: tuple[int, int, int]) -> ops.FeatureMap:
        """Returns a new tensor in NHCWB16."""
        (height, width, depth), pixel_bytes = shape, ops.BRICK_DEPTH * like.element_bytes
        row_bytes = width * aligned(depth) * like.element_bytes
        geometry = *shape, height, height, width, ops.Layout.NHCWB16, row_bytes, pixel_bytes, width * pixel_bytes
        tiles = self.new_tensor(height * row_bytes), None, None, None
        return ops.FeatureMap(like.dtype, *geometry, like.zero_point, like.scale, tiles)

    def redirect(self, index: int, place: ops.FeatureMap) -> None:
        """Makes a kernel write its whole output to another place, and its readers read it there."""
        write = self.uses[index, "ofm"]
        for use in (write, *write.readers):
            if kernel := self.operations[use.index]:
                old = operand_of(kernel, use.operand)
                new = place._replace(dtype=old.dtype, zero_point=old.zero_point)
                self.operations[use.index] = with_operands(kernel, {use.operand: new})

    def finished(self) -> Network:
        """Returns the very network that it was given if nothing was changed."""
        program = self.network.program
        if all(new is old for new, old in zip_longest(self.operations, program.operations)):
            return self.network
        operations = (
            each for n, own in enumerate(self.operations) for each in (*self.inserted.get(n, ()), own) if each
        )
        return self.network.with_program(
            replace(program, operations=tuple(operations)), hinders_rolling=self.hinders_rolling
        )


def dense(like: ops.FeatureMap, start: Address, pixel_depth: int) -> ops.FeatureMap:
    """Returns a feature map in NHWC, whose pixels have room for so many channels."""
    pixel_bytes = pixel_depth * like.element_bytes
    return like._replace(
        tile_height_0=like.height,
        tile_height_1=like.height,
        tile_width_0=like.width,
        layout=ops.Layout.NHWC,
        stride_y_bytes=like.width * pixel_bytes,
        stride_x_bytes=pixel_bytes,
        stride_c_bytes=like.element_bytes,
        tiles=(start, None, None, None),
    )


def _form(feature_map: ops.FeatureMap) -> tuple[object, ...]:
    return feature_map.shape, feature_map.element_bytes, feature_map.layout, view_of(feature_map)
