"""A network while a rewrite changes it. What it says of uses and tensors is of the network as it was."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from npu_encode.layers.network import Network, allocation
from npu_encode.layers.weights import RawConstants
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import view_of
from npu_encode.npu.chains import is_regular, output_map
from npu_encode.npu.memory import Address, Buffer
from npu_encode.npu.program import operand_of, with_operands


class Draft:
    def __init__(self, network: Network) -> None:
        self.network, self.uses, self.accelerator = network, network.uses, network.program.accelerator
        self.operations: list[Any] = list(network.program.operations)  # None where one was removed
        self.copies: dict[int, ops.Copy] = {}  # new ones, by the operation that they come before
        self.new_tensors: set[Buffer] = set()
        self.constants = RawConstants()
        # The command stream that each operation belongs to.
        self.streams = list(accumulate(isinstance(each, ops.HostStep) for each in self.operations))

    def is_whole(self, index: int) -> bool:
        """Whether only kernels read a kernel's output, each all of it and nothing else with it."""
        given = self.network.program.operations
        write, kernel = self.uses.get((index, "ofm")), given[index]
        if not write or not isinstance(kernel, ops.Kernel) or kernel.loop or not is_regular(kernel):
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

    def new_tensor(self, size_bytes: int) -> Address:
        self.new_tensors.add(buffer := allocation(size_bytes, self.network.sram))
        return Address(buffer, 0)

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
        if all(new is old for new, old in zip(self.operations, program.operations, strict=True)):
            return self.network
        operations = (each for n, own in enumerate(self.operations) for each in (self.copies.get(n), own) if each)
        return self.network.with_program(replace(program, operations=tuple(operations)))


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
