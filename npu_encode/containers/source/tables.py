"""Makes a `.tflite` model of tensors and operators that a source lists in tables, and finds its new arrays again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.builder import GraphBuilder
from npu_encode.containers.tflite.model import FIXED_PLAN, PLAN, TfliteModel
from npu_encode.errors import InputError


class Row(NamedTuple):
    info: TensorInfo
    offset: int = -1  # in the arena
    array: CArray | None = None  # of commands or constants


class Step(NamedTuple):
    kind: str
    inputs: list[int]
    outputs: list[int]


def model_of(rows: Sequence[Row], steps: Sequence[Step], inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
    """Its plan is marked as fixed, since code that we do not rewrite knows the offsets."""
    used = [*inputs, *outputs, *(tensor for step in steps for tensor in step.inputs + step.outputs)]
    if not all(-1 <= tensor < len(rows) for tensor in used):
        raise InputError("it refers to a tensor that its table lacks", "generate it again")
    graph = GraphBuilder()
    for info, _, array in rows:
        values = np.frombuffer(array.require_whole(), np.uint8) if array else None
        if array and len(array.data) != info.size_bytes:
            cause = f"the array {array.name} has {len(array.data):,} bytes, but its table says {info.size_bytes:,}"
            raise InputError(cause, "generate the files again")
        dtype = np.uint8 if array else info.dtype
        graph.tensor(info.shape, dtype, info.scale or None, info.zero_point, values=values, name=info.name)
    for step in steps:
        graph.operator(*step)
    graph.metadata(PLAN.decode(), np.array([0, 1, len(rows), *(row.offset for row in rows)], "<i4").tobytes())
    graph.metadata(FIXED_PLAN.decode(), b"1")
    return graph.serialise(inputs, outputs)


def new_arrays(rows: Sequence[Row], data: bytes) -> dict[int, tuple[CArray, bytes]]:
    """Returns each tensor's old array and its content in a rewritten model."""
    model = TfliteModel(data)
    tensors = model.model.subgraphs[0].tensors
    return {n: (row.array, model.buffer_content(tensors[n].buffer)) for n, row in enumerate(rows) if row.array}
