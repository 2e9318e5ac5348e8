"""Renesas RUHMI sources: for each NPU operator a file of commands, one of constants and a table of its tensors."""

import re
from pathlib import Path

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.envelope import Envelope, Refilled
from npu_encode.containers.payload import read_payload
from npu_encode.containers.raw import Port, Ports, port_info, raw_call
from npu_encode.containers.source.arrays import CArray, c_arrays
from npu_encode.containers.source.respelling import new_lengths, new_values, respelled
from npu_encode.containers.source.tables import Row, Step, model_of, new_arrays
from npu_encode.containers.source.text import SourceText, Stretch
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.schema import NPU_OPERATOR
from npu_encode.errors import InputError, located
from npu_encode.files import read_file
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION

_ARRAY = re.compile(r"\b(\w*sub_\d+)_(?:command_stream|model_data|tensors)\s*\[")
_NUMBER = r"-?(?:0[xX][\da-fA-F]+|\d+)[uUlL]*"
_ROW = re.compile(
    rf'\{{\s*"(?P<name>[^"]*)"\s*,\s*{_NUMBER}\s*,\s*(?P<bytes>{_NUMBER})\s*,\s*"(?P<role>\w+)"\s*,\s*(?P<offset>{_NUMBER})'
)
_STORED = {"COMMAND_STREAM": "command_stream", "MODEL": "model_data"}


def prefix_of(source: SourceText) -> str | None:
    """Returns a name like `sub_0000` if this is one of such an operator's files."""
    return found[1] if (found := _ARRAY.search(source.code)) else None


def ruhmi_model(source: SourceText, prefix: str, path: Path | None) -> Envelope:
    if not path:
        raise InputError(f"this is one of the files of {prefix}", "give its path, so that the others can be found")
    beside = sorted(
        each for each in path.parent.glob(f"{prefix}_*") if each.suffix.lower() in (".c", ".h") and each != path
    )
    texts = {each.name: SourceText(read_file(each)) for each in beside if each.is_file()} | {path.name: source}
    arrays = {
        name: [each for each in c_arrays(text) if not each.problem or "tensors" not in each.name]
        for name, text in texts.items()
    }
    homes = {array.name: (name, array) for name, own in arrays.items() for array in own}
    table = next((name for name, text in reversed(texts.items()) if _ROW.search(text.code)), None)
    for part in ("tensors", *_STORED.values()):
        if not table if part == "tensors" else f"{prefix}_{part}" not in homes:
            raise InputError(f"{prefix}_{part}.c is missing beside it", "keep the operator's files in one folder")
    assert table
    matches = list(_ROW.finditer(texts[table].code))
    with located(table, "generate the files again"):
        rows, step = _graph(matches, {role: homes[f"{prefix}_{part}"][1] for role, part in _STORED.items()})

    def refill(data: bytes) -> Refilled:
        edits: dict[str, dict[Stretch, str]] = {name: {} for name in texts}
        for number, (array, content) in new_arrays(rows, data).items():
            home, others = homes[array.name][0], [name for name in homes if name != array.name]
            edits[home] |= new_values(texts[home], array, content)
            edits[table][matches[number].span("bytes")] = respelled(matches[number]["bytes"], len(content))
            for name, text in texts.items():
                bodies = [each.body for each in arrays[name]] + [each.span() for each in matches if name == table]
                edits[name] |= new_lengths(text, array, len(content), bodies, others)[0]
        files = {
            name: texts[name].edited(own)
            for name, own in edits.items()
            if own or name in (path.name, table, *(home for home, _ in homes.values()))
        }
        return Refilled(files.pop(path.name), files)

    return Envelope(model_of(rows, [step], step.inputs[4:], step.outputs), refill, tuple(beside))


def _graph(matches: list[re.Match[str]], stored: dict[str, CArray]) -> tuple[list[Row], Step]:
    def numbers(role: str) -> list[int]:
        return [number for number, match in enumerate(matches) if match["role"] == role]

    rows = []
    for match in matches:
        size, offset = (int(match[field].rstrip("uUlL"), 0) for field in ("bytes", "offset"))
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
