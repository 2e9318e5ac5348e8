"""Renesas RUHMI sources: for each NPU operator a file of commands, one of constants and a table of its tensors."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.payload import read_payload
from npu_encode.containers.raw import Port, Ports, port_info, raw_call
from npu_encode.containers.source.arrays import CArray, arrays_of
from npu_encode.containers.source.replacing import Held, cell_value, replaced
from npu_encode.containers.source.statements import Statements
from npu_encode.containers.source.tables import Row, Step, model_of, new_arrays
from npu_encode.containers.source.text import FileEdits, SourceText, Stretch
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.schema import NPU_OPERATOR
from npu_encode.errors import InputError, located
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION

_ARRAY = re.compile(r"\b(\w*sub_\d+)_(?:command_stream|model_data|tensors)\s*\[")
_NUMBER = r"-?(?:0[xX][\da-fA-F]+|\d+)[uUlL]*"
_ROW = re.compile(
    rf'\{{\s*"(?P<name>[^"]*)"\s*,\s*{_NUMBER}\s*,\s*(?P<bytes>[^,{{}}"]+),\s*"(?P<role>\w+)"\s*,\s*(?P<offset>{_NUMBER})'
)
_STORED = {"COMMAND_STREAM": "command_stream", "MODEL": "model_data"}


def prefix_of(source: SourceText) -> str | None:
    """Returns a name like `sub_0000` if this is one of such an operator's files."""
    return found[1] if (found := _ARRAY.search(source.code)) else None


def files_beside(prefix: str, path: Path | None) -> list[Path]:
    if not path:
        raise InputError(f"this is one of the files of {prefix}", "give its path, so that the others can be found")
    found = path.parent.glob(f"{prefix}_*")
    return sorted(each for each in found if each.suffix.lower() in (".c", ".h") and each.is_file())


def is_part(prefix: str, array: CArray) -> bool:
    return array.name in (f"{prefix}_{part}" for part in ("tensors", *_STORED.values()))


def ruhmi_model(sources: Sequence[SourceText], prefix: str) -> Held:
    homes = {array.name: (source, array) for source in sources[::-1] for array in arrays_of(source)}
    table = next((source for source in sources if _ROW.search(source.code)), None)
    for part in ("tensors", *_STORED.values()):
        if not table if part == "tensors" else f"{prefix}_{part}" not in homes:
            raise InputError(f"{prefix}_{part}.c is missing beside it", "keep the operator's files in one folder")
    assert table
    matches, stored = list(_ROW.finditer(table.code)), {role: homes[f"{prefix}_{n}"] for role, n in _STORED.items()}
    skipped = {table.path: [match.span() for match in matches]}
    for home, array in stored.values():
        skipped.setdefault(home.path, []).append(array.body)
    value = partial(cell_value, Statements(sources, skipped), table)
    with located(table.path.name, "generate the files again"):
        rows, step = _graph(matches, {role: array for role, (_, array) in stored.items()}, value)

    def edits_for(data: bytes, files: Sequence[SourceText]) -> list[FileEdits]:
        statements = Statements(files, skipped)
        edits: list[FileEdits] = [{table.path: {}}]  # the table goes with the arrays, even if it stays as it is
        for number, (array, content) in new_arrays(rows, data).items():
            cells = [(table, matches[number].span("bytes"))]
            edits += replaced(statements, homes[array.name][0], array, content, cells)
        return edits

    return Held(model_of(rows, [step], step.inputs[4:], step.outputs), edits_for)


def _graph(
    matches: list[re.Match[str]], stored: dict[str, CArray], value: Callable[[Stretch], int]
) -> tuple[list[Row], Step]:
    def numbers(role: str) -> list[int]:
        return [number for number, match in enumerate(matches) if match["role"] == role]

    rows = []
    for match in matches:
        size, offset = (value(match.span(field)) for field in ("bytes", "offset"))
        info, array = TensorInfo(match["name"], (size,), np.dtype(np.uint8)), stored.get(match["role"])
        rows.append(Row(info, -1 if array or offset >= 1 << 31 else offset, array))
    own = [numbers(role) for role in (*_STORED, "ARENA")]
    own.append(numbers("FAST_SCRATCH") or own[-1])
    if any(len(each) != 1 for each in own):
        raise InputError("it must list one COMMAND_STREAM, one MODEL and one ARENA")
    step = Step(NPU_OPERATOR, [each[0] for each in own] + numbers("INPUT_TENSOR"), numbers("OUTPUT_TENSOR"))
    sizes = {
        region: rows[tensor].info.size_bytes
        for region, tensor in zip((ARENA_REGION, FAST_REGION), step.inputs[2:], strict=False)
    }
    commands, constants = (array.require_whole() for array in stored.values())
    call = raw_call("main", read_payload(commands), constants, sizes, Ports((), ()))
    for tensor in step.inputs[4:] + step.outputs:
        offset = rows[tensor].offset - rows[step.inputs[2]].offset
        rows[tensor] = rows[tensor]._replace(info=_typed(call, rows[tensor].info, offset, tensor in step.outputs))
    return rows, step


def _typed(call: NpuCall, info: TensorInfo, offset: int, is_output: bool) -> TensorInfo:
    """The table has no types, so each is that of the first kernel to read the tensor, or the last to write it."""
    found = port_info(call, Port(info.shape, 1, offset, ARENA_REGION), info.name, is_output, any_size=True)
    return found._replace(shape=(info.size_bytes // found.dtype.itemsize,), zero_point=0)
