"""Stores a constant operand of an elementwise layer only along the axes on which it varies, or not at all."""

import numpy as np

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.views import view
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import buffer_of, gather, view_of
from npu_encode.npu.chains import is_regular
from npu_encode.npu.memory import ALIGNMENT, Address, Space, encoded_constant
from npu_encode.npu.program import input_maps, with_broadcast


def broadcast_constants(draft: Draft) -> None:
    for index, kernel in enumerate(draft.operations):
        if not isinstance(kernel, ops.Binary) or kernel.loop or kernel.chain or not is_regular(kernel):
            continue
        maps = input_maps(kernel)
        constants = [name for name, each in maps.items() if buffer_of(each).space is Space.CONSTANT]
        if len(maps) != 2 or len(constants) != 1:
            continue
        stored, [other] = maps.pop(constants[0]), maps.values()
        values = gather(stored, np.frombuffer(buffer_of(stored).content, np.uint8)).view(stored.dtype)
        if other.shape != kernel.ofm.shape:
            continue
        if ops.adds_plainly(kernel) and not values.any() and view_of(other) == view_of(kernel.ofm):
            draft.operations[index] = None  # as at the end of Vela's softmax
        elif (fewer := _varying_part(values)).nbytes + ALIGNMENT < values.nbytes:
            place = Address(encoded_constant("broadcast", fewer.tobytes()), 0)
            smaller = view(stored.dtype, place, fewer.shape)._replace(zero_point=stored.zero_point)
            draft.operations[index] = draft.reshaped(with_broadcast(kernel, constants[0], smaller)) or kernel


def _varying_part(values: np.ndarray) -> np.ndarray:
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values
