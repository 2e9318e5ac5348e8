"""Tells a hand-written program's inputs from its outputs, and refuses reads of memory that nothing wrote."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses, buffer_of, perform_copy
from npu_encode.npu.memory import TABLES, Buffer, Space, Span
from npu_encode.npu.operations import Copy, FeatureMap, Kernel
from npu_encode.npu.program import OperationError, Program, feature_maps
from npu_encode.npu.spare_lanes import spare_lanes


class Interface(NamedTuple):
    """By the index of the parameter. One that is changed in place is both."""

    inputs: dict[int, TensorInfo]
    outputs: dict[int, TensorInfo]


def interface_of(program: Program, declared: Mapping[str, tuple[float, int]]) -> Interface:
    """`declared` has scales and zero points by name. Without one, a parameter has that of its feature maps."""
    read_first, written = _follow_writes(program)
    interface = Interface({}, {})
    for index, buffer in enumerate(program.parameters):
        info = TensorInfo(buffer.name, buffer.shape, np.dtype(buffer.dtype))
        maps = [each for each in _feature_maps(program) if buffer_of(each) is buffer and each.dtype == buffer.dtype]
        found = [declared[buffer.name]] if buffer.name in declared else [(fm.scale, fm.zero_point) for fm in maps]
        first, last = (TensorInfo(*info[:3], *found[end]) if found else info for end in (0, -1))
        if buffer in read_first or not written[buffer].any():
            interface.inputs[index] = first
        elif buffer.spans_read_later and (gap := _first_gap(program, buffer, written[buffer])) is not None:
            raise InputError(
                f"{program.name}: nothing writes byte {gap} of the output {buffer.name!r}",
                "cover all of it, or make it smaller",
            )
        if written[buffer].any() and buffer.spans_read_later:
            interface.outputs[index] = last
    if not interface.outputs:
        raise InputError(
            f"{program.name}: no call writes a parameter, so there is no output", "write the result to one"
        )
    return interface


def _first_gap(program: Program, output: Buffer, written: np.ndarray) -> int | None:
    if written.all():
        return None
    covered = written | spare_lanes(program.operations, Span(output, 0, output.size_bytes))
    return None if covered.all() else int(covered.argmin())


def _feature_maps(program: Program) -> Iterator[FeatureMap]:
    for operation in program.operations:
        if isinstance(operation, Kernel):
            yield from feature_maps(operation).values()


def _follow_writes(program: Program) -> tuple[set[Buffer], dict[Buffer, np.ndarray]]:
    """The parameters that are read before they are written, and the bytes of each buffer that hold a value."""
    written = {buffer: np.full(buffer.size_bytes, buffer.space is Space.CONSTANT) for buffer in program.buffers()}
    read_first = set()
    for index, operation in enumerate(program.operations):
        for access in accesses(operation):
            cells = access.view(written[access.buffer])
            if access.writes:
                cells[...] = True
            elif cells.all():
                continue
            elif access.buffer.space is Space.CALLER:
                read_first.add(access.buffer)
            elif access.buffer is TABLES:
                raise OperationError(program, index, "its table is not loaded; copy it right before this call")
            elif isinstance(operation, Kernel):
                problem = f"{access.operand}: it reads bytes of {access.buffer.name!r} that no earlier call wrote"
                raise OperationError(program, index, problem)
        if isinstance(operation, Copy):
            if operation.source.buffer.space is Space.ALLOCATION:  # copying a gap is harmless until it is read
                perform_copy(operation, written[operation.source.buffer], written[operation.destination.buffer])
        elif program.accelerator.kernels_destroy_tables and not getattr(operation, "table", None) and TABLES in written:
            written[TABLES][:] = False
    return read_first, written
