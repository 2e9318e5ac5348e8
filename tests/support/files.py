"""Models in the forms in which users have them."""

import io
import struct

import flatbuffers
import numpy as np

from npu_encode.containers.tflite.schema import operator_kind, tensor_info

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 4096\n"


def _rows(data, spell, separator=", ", per_row=12):
    spellings = [spell(byte) for byte in range(256)]
    return [separator.join(spellings[byte] for byte in data[at : at + per_row]) for at in range(0, len(data), per_row)]


def xxd(data, name="model_tflite"):
    body = ",\n  ".join(_rows(data, "0x{:02x}".format))
    return f"unsigned char {name}[] = {{\n  {body}\n}};\nunsigned int {name}_len = {len(data)};\n"


def _kit(data):
    body = ",\n".join(_rows(data, hex, ", ", 20))
    return (
        '/* Generated { from "a.tflite" } */\n#include "BufAttributes.hpp"\n\nnamespace arm {\nnamespace app {\n'
        "extern const int originalImageSize = 192;\nextern const float anchor1[] = {38.5, 77, 47};\n"
        'static const char *labels[] = {"yes // no", "}"};\n'
        f"static const uint8_t nn_model[] MODEL_TFLITE_ATTRIBUTE =\n{{{body}}};\n\n"
        "const uint8_t * GetModelPointer()\n{\n    return nn_model;\n}\n} /* namespace app */\n}\n"
    )


def _by_hand(data):
    body = ", // naïve row\n\t".join(_rows(data, lambda byte: str(byte - 256 * (byte > 127)), ",/*·*/"))
    head = "const uint8_t icon[4] = {1, 2, 3, 4};\n// int8_t old[] = {9};\n"
    head += '__attribute__((aligned(16), section(".rodata")))\n'
    return f"{head}alignas(16) const int8_t g_model[{len(data)}] = {{\n#pragma once\n{body},\n}};"


def _words(data):
    words = np.frombuffer(data, "<u4")
    return "const uint32_t words[] {" + ",".join(f"0x{word:08X}UL" for word in words) + "};"


def _literals(data):
    return (
        "const unsigned char model[] =\n" + "\n".join(f'"{row}"' for row in _rows(data, "\\x{:02x}".format, "")) + ";\n"
    )


C_FORMS = {
    "xxd": lambda data: xxd(data).encode(),
    "capitals": lambda data: xxd(data).upper().encode(),
    "kit, CRLF and BOM": lambda data: _kit(data).replace("\n", "\r\n").encode("utf-8-sig"),
    "by hand, code page": lambda data: _by_hand(data).encode("cp1252"),
    "UTF-16": lambda data: _by_hand(data).replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian, no BOM": lambda data: xxd(data).encode("utf-16-be"),
    "words": lambda data: _words(data).encode(),
    "string literals": lambda data: _literals(data).encode(),
}


def _delegate(raw, scratch):
    with np.load(io.BytesIO(raw)) as arrays:
        blocks = {"vela_bin_stream": b"", "cmd_data": arrays["cmd_data"].tobytes()}
        blocks["weight_data"] = arrays["weight_data"].tobytes()
        blocks |= (
            {"scratch_data": scratch} if scratch else {"scratch_size": struct.pack("<I", arrays["scratch_shape"][0])}
        )
        for role in ("input", "output"):
            rows = np.column_stack([arrays[f"{role}_{field}"] for field in ("shape", "elem_size", "offset", "region")])
            blocks[f"{role}s"] = struct.pack("<i", len(rows)) + rows.astype("<i4").tobytes()
    blocks["vela_end_stream"] = b""
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


TRAILING_SEGMENT = b"a constant of the CPU's"


def pte(raw, in_segment, scratch=None):
    """An ExecuTorch program of one delegate, from Vela's raw output. It stores a `scratch` as release 0.6 does."""
    builder, delegate = flatbuffers.Builder(), _delegate(raw, scratch)

    def table(*fields):
        builder.StartObject(8)
        for slot, kind, value in fields:
            getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
        return builder.EndObject()

    def tables(slot, *items):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return slot, "UOffsetTRelative", builder.EndVector()

    reference = (1, "UOffsetTRelative", table((0, "Int8", in_segment)))
    plans = tables(
        1, table(tables(7, table((0, "UOffsetTRelative", builder.CreateString("EthosUBackend")), reference)))
    )
    if not in_segment:
        builder.Prep(16, len(delegate))
        builder.Finish(
            table(plans, tables(3, table((0, "UOffsetTRelative", builder.CreateByteVector(delegate))))), b"ET12"
        )
        return bytes(builder.Output())
    second = len(delegate) + -len(delegate) % 128
    segments = table((1, "Uint64", len(delegate))), table((0, "Uint64", second), (1, "Uint64", len(TRAILING_SEGMENT)))
    builder.Finish(table(plans, tables(4, *segments)), b"ET12")
    program = bytes(builder.Output())
    size, body = len(program) + 32, delegate.ljust(second, b"\0") + TRAILING_SEGMENT
    header = struct.pack(
        "<I4s4sIQQQ",
        struct.unpack_from("<I", program)[0] + 32,
        b"ET12",
        b"eh00",
        32,
        size,
        size + -size % 128,
        len(body),
    )
    return header + program[8:] + bytes(-size % 128) + body


def eon(model):
    """Writes a compiled model in the layout of an EON source."""
    graph, lists, rows = model.model.subgraphs[0], [], []

    def listed(name, values):
        lists.append(
            f"const TfArray<{len(values)}, int> {name} = {{ {len(values)}, {{ {','.join(map(str, values))} }} }};"
        )

    for n, (tensor, offset) in enumerate(zip(graph.tensors, model.arena_plan[0], strict=True)):
        data, info = model.buffer_content(tensor.buffer), tensor_info(tensor)
        listed(f"tensor_dimension{n}", info.shape)
        lists += [f"const uint8_t tensor_data{n}[{len(data)}] = {{ {str(list(data))[1:-1]}, }};"] * bool(data)
        place = f"tensor_data{n}" if data else f"(tensor_arena + {offset})"
        kind = {"int8": "Int8", "uint8": "UInt8"}[info.dtype.name]
        rows.append(
            f"{{ kTfLiteArenaRw, kTfLite{kind}, (int32_t*){place}, &tensor_dimension{n}, {info.size_bytes}, {{}}, }},"
        )
    for n, operator in enumerate(graph.operators):
        listed(f"inputs{n}", operator.inputs)
        listed(f"outputs{n}", operator.outputs)
    kinds = ", ".join("OP_" + operator_kind(model.model, each).replace("-", "").upper() for each in graph.operators)
    ends = f"int in_tensor_indices[] = {{ {graph.inputs[0]} }}; int out_tensor_indices[] = {{ {graph.outputs[0]} }};"
    return "\n".join([*lists, "TensorInfo_t tensorData[] = {", *rows, "};", f"ops used_ops[] = {{ {kinds} }};", ends])
