"""Makes the choices that a hand-written call leaves open, as far as its constants depend on them."""

from dataclasses import replace

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES, pack_records, unpack_records
from npu_encode.constants.trace import trace_constants
from npu_encode.errors import InputError
from npu_encode.npu.blocks import has_block, with_block
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import WindowKernel
from npu_encode.npu.program import Program, blaming, with_buffers
from npu_encode.npu.weight_order import RecordLayout


def with_blocks(program: Program) -> Program:
    """Gives each kernel that reads scale records its block, and has its records in the layout that it then reads."""
    accelerator, operations, layouts = program.accelerator, list(program.operations), dict[int, RecordLayout]()
    for index, kernel in enumerate(operations):
        if isinstance(kernel, WindowKernel) and kernel.scales and (kernel.traversal is None or not has_block(kernel)):
            with blaming(program, index):
                operations[index] = chosen = with_block(kernel, accelerator)
            if (
                layout := accelerator.family.record_layout(chosen, accelerator)
            ) != RecordLayout() and not kernel.engine:
                layouts[index] = layout
    program = replace(program, operations=tuple(operations))
    return with_buffers(program, _records_in(layouts, program)) if layouts else program


def _records_in(layouts: dict[int, RecordLayout], program: Program) -> dict[Buffer, Buffer]:
    """Returns new constants for those with the convention's records, which some kernels read in another layout."""
    contents: dict[Buffer, np.ndarray] = {}
    done: dict[tuple[Buffer, int], tuple[int, ...]] = {}
    for read in (each for each in trace_constants(program).streams if each.kind == "scales" and each.kernel in layouts):
        buffer, offset, length = read.origin
        layout, given = layouts[read.kernel], np.frombuffer(buffer.content, np.uint8)
        place = slice(offset, offset + length - length % RECORD_BYTES)
        with blaming(program, read.kernel):
            if any(done.setdefault((buffer, at), layout[:2]) != layout[:2] for at in range(place.start, place.stop)):
                raise InputError("scales: calls on 8 bits and on 16 share these records", "give each its own")
            records = pack_records(*unpack_records(given[place].reshape(-1, RECORD_BYTES)), layout)
        contents.setdefault(buffer, given.copy())[place] = records.ravel()
    return {old: replace(old, values=new.view(old.dtype).reshape(old.shape)) for old, new in contents.items()}
