"""Puts a command stream that Vela did not make into a `.tflite` file of the form that Vela writes."""

import struct
from collections.abc import Sequence

import numpy as np

from npu_encode.containers.container import CallContent
from npu_encode.containers.payload import Payload
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.builder import GraphBuilder
from npu_encode.containers.tflite.schema import NPU_OPERATOR
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import ALIGNMENT

Placed = tuple[TensorInfo, int]  # a tensor and its offset in the arena

# The words of a COP1 header as Vela writes them. The driver compares the architecture version with the NPU's.
_CONFIG_ACTION, _PADDING_ACTION, _STREAM_ACTION = 0x0010_0001, 5, 2


def empty_payload(accelerator: Accelerator) -> Payload:
    words = (
        _CONFIG_ACTION,
        accelerator.config_word,
        accelerator.family.architecture_word,
        *[_PADDING_ACTION] * 3,
        _STREAM_ACTION,
    )
    return Payload(b"COP1" + struct.pack("<7I", *words), b"", accelerator)


def npu_model(
    content: CallContent,
    accelerator: Accelerator,
    arena_bytes: int,
    inputs: Sequence[Placed],
    outputs: Sequence[Placed],
) -> bytes:
    """Makes a model of one `ethos-u` operator."""
    graph = GraphBuilder()
    stored = {
        "ethos_u_command_stream": empty_payload(accelerator).with_commands(content.commands),
        "read_only": content.constants or bytes(ALIGNMENT),  # TFLite Micro would allocate a tensor without data
    }
    own = [
        graph.tensor([len(data)], "uint8", values=np.frombuffer(data, np.uint8), name=name)
        for name, data in stored.items()
    ]
    arena = graph.tensor([arena_bytes], "uint8", name="scratch")
    read, written = (
        [graph.tensor(it.shape, it.dtype, it.scale or None, it.zero_point, name=it.name) for it, _ in placed]
        for placed in (inputs, outputs)
    )
    graph.operator(NPU_OPERATOR, [*own, arena, arena, *read], written)
    plan = [-1, -1, 0, *(offset for _, offset in (*inputs, *outputs))]
    graph.metadata("OfflineMemoryAllocation", np.array([0, 1, len(plan), *plan], "<i4").tobytes())
    return graph.serialise(read, written)
