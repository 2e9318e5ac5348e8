"""Edits a program whose feature maps may go anywhere: each that moves gets fresh addresses, to be packed afterwards."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import place_of
from npu_encode.npu.memory import Address, Buffer, Space, aligned
from npu_encode.npu.program import Program
from npu_encode.schedule.packing import usage
from npu_encode.schedule.webs import Touch, Web, find_webs, resized, shifted

_WIDEST_ALIGNMENT = 256


class Values:
    def __init__(self, program: Program, buffer: Buffer) -> None:
        self._program, self.buffer = program, buffer
        self.operations: list[Any] = list(program.operations)  # None where one was removed
        self.copies: dict[int, ops.Copy] = {}  # new ones, by the operation that they come before
        webs = find_webs(program, buffer)
        self.touches = {(touch.index, touch.operand): touch for web in webs for touch in web.touches}
        self.webs: dict[Touch, Web] = {touch: web for web in webs for touch in web.touches}
        # The bytes in use during each operation.
        always = np.array([[0, len(self.operations), 0, 0]])
        self.usage = usage(np.concatenate([always, *(web.rectangles for web in webs)]))[1:-1]
        self.streams = list(accumulate(isinstance(each, ops.HostStep) for each in program.operations))
        self.fresh_from = self._end = aligned(max([buffer.size_bytes, *(web.high for web in webs)]), _WIDEST_ALIGNMENT)

    def sources(self, index: int) -> frozenset[int]:
        """Returns the operations that wrote a kernel's inputs, in whichever region."""
        reads = (each.get((index, name)) for each in (self.touches, self._others) for name in ("ifm", "ifm2"))
        return frozenset(source.index for read in reads if read for source in read.sources)

    @cached_property
    def _others(self) -> dict[tuple[int, str], Touch]:
        buffers = [each for each in self._program.buffers() if each is not self.buffer and each.space is Space.CALLER]
        webs = (web for buffer in buffers for web in find_webs(self._program, buffer))
        return {(touch.index, touch.operand): touch for web in webs for touch in web.touches}

    def is_whole(self, index: int) -> bool:
        """Whether only kernels read a kernel's output, each all of it and nothing else with it."""
        write, kernel = self.touches.get((index, "ofm")), self._program.operations[index]
        if not write or not isinstance(kernel, ops.Kernel) or kernel.loop or any(kernel.ofm.tiles[1:]):
            return False
        readers = [
            (each, self._program.operations[each.index]) for each in write.readers if each.operand.startswith("ifm")
        ]
        return len(readers) == len(write.readers) and all(
            each.sources == {write}
            and not each.reads_old_bytes
            and not getattr(reader, "loop", None)
            and _form(getattr(reader, each.operand)) == _form(kernel.ofm)
            for each, reader in readers
        )

    def fresh(self, size: int, alignment: int = _WIDEST_ALIGNMENT) -> int:
        start = aligned(self._end, alignment)
        self._end = start + size
        return start

    def dense(self, like: ops.FeatureMap, offset: int, pixel_depth: int) -> ops.FeatureMap:
        """Returns a feature map in NHWC, whose pixels have room for so many channels."""
        size, tiles = like.element_bytes, (Address(self.buffer, offset), None, None, None)
        strides = like.width * pixel_depth * size, pixel_depth * size, size
        return ops.FeatureMap(
            *like[:4], like.height, like.height, like.width, ops.Layout.NHWC, *strides, *like[-3:-1], tiles
        )

    def redirect(self, index: int, place: ops.FeatureMap) -> None:
        """Makes a kernel write its whole output to another place, and its readers read it there."""
        write = self.touches[index, "ofm"]
        for touch in (write, *write.readers):
            if kernel := self.operations[touch.index]:
                own = place._replace(
                    dtype=getattr(kernel, touch.operand).dtype, zero_point=getattr(kernel, touch.operand).zero_point
                )
                self.operations[touch.index] = replace(kernel, **{touch.operand: own})

    def move(self, web: Web, distance: int) -> None:
        for touch in web.touches:
            self.operations[touch.index] = shifted(self.operations[touch.index], {touch.operand: distance})

    def afresh(self) -> "Values":
        """Takes back every edit."""
        self.operations, self.copies, self._end = list(self._program.operations), {}, self.fresh_from
        return self

    def program(self) -> Program:
        """Returns the very program that it was given if nothing was changed."""
        if all(new is old for new, old in zip(self.operations, self._program.operations, strict=True)):
            return self._program
        operations = (each for n, own in enumerate(self.operations) for each in (self.copies.get(n), own) if each)
        return resized(replace(self._program, operations=tuple(operations)), self.buffer, self._end)


def _form(feature_map: ops.FeatureMap) -> tuple[object, ...]:
    return feature_map.shape, feature_map.element_bytes, feature_map.layout, place_of(feature_map)
