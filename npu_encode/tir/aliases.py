"""Names stretches of a written function's buffers, as `T.decl_buffer(..., data=)` does."""

from collections.abc import Mapping
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from npu_encode.npu.memory import Span


def with_aliases(function: tirx.PrimFunc, spans: Mapping[str, Span]) -> tirx.PrimFunc:
    """Each address inside a span is written as an element of its alias. Buffers must have distinct names."""
    statements = list(function.body.seq) if isinstance(function.body, tirx.SeqStmt) else [function.body]
    declarations = [each for each in statements if not isinstance(each, tirx.Evaluate)]
    buffers = {each.name: each for each in (*function.params, *(statement.buffer for statement in declarations))}
    aliases = {
        tirx.decl_buffer((span.length,), "uint8", name, elem_offset=span.offset, layout=None): span
        for name, span in spans.items()
        if span.buffer.name in buffers
    }

    def through_alias(load: Any) -> Any:
        offset = load.indices[0].value
        for alias, span in aliases.items():
            if load.source.name in (span.buffer.name, f"{span.buffer.name}_bytes") and span.offset <= offset < span.end:
                return tirx.BufferLoad(alias, [tirx.IntImm("int32", offset - span.offset)])
        return load

    if not aliases:
        return function
    declared = [tirx.DeclBuffer(alias, data=buffers[span.buffer.name].data) for alias, span in aliases.items()]
    calls = [tvm_ffi.structural_map(each, (ir.TensorLoad, through_alias)) for each in statements[len(declarations) :]]
    return function.with_body(tirx.SeqStmt([*declarations, *declared, *calls]))
