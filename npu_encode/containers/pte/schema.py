"""ExecuTorch's program schema: which fields point elsewhere."""

from npu_encode.containers.flatbuffer import OPAQUE, TableType, Union

IDENTIFIER = b"ET12"

_TEXT = TableType(1, {0: ("text", 1)})
_TENSOR = TableType(
    10, {2: ("sizes", 4), 3: ("dim_order", 1), 6: ("allocation", OPAQUE), 9: ("extra", TableType(5, {1: ("name", 1)}))}
)
_LISTS = {code: TableType(1, {0: ("items", size)}) for code, size in {7: 8, 8: 8, 9: 1, 10: 4, 11: 4}.items()}
_VALUE = TableType(2, {1: ("value", Union(0, {**dict.fromkeys((1, 2, 3, 4), OPAQUE), 5: _TENSOR, 6: _TEXT, **_LISTS}))})
_DELEGATE_CALL = TableType(3, {1: ("args", 4), 2: ("scratch", [TableType(2, {0: ("allocation", OPAQUE)})])})
_CALLS = {1: TableType(2, {1: ("args", 4)}), 2: _DELEGATE_CALL, **dict.fromkeys((3, 4, 5), OPAQUE)}
_FRAME = TableType(4, {0: ("file", 1), 2: ("name", 1), 3: ("context", 1)})
_CHAIN = TableType(
    4,
    {0: ("inputs", 4), 1: ("outputs", 4), 2: ("instructions", [TableType(2, {1: ("call", Union(0, _CALLS))})])}
    | {3: ("stack_trace", [TableType(1, {0: ("items", [_FRAME])})])},
)
_PAIR = TableType(2, {0: ("first", 1), 1: ("second", 1)})
_DELEGATE = TableType(3, {0: ("id", 1), 1: ("processed", OPAQUE), 2: ("compile_specs", [_PAIR])})
_PLAN = TableType(
    10,
    {0: ("name", 1), 1: ("container", _PAIR), 2: ("values", [_VALUE]), 3: ("inputs", 4), 4: ("outputs", 4)}
    | {5: ("chains", [_CHAIN]), 6: ("operators", [_PAIR]), 7: ("delegates", [_DELEGATE]), 8: ("buffer_sizes", 8)}
    | {9: ("buffer_devices", [OPAQUE])},
)
_BYTES = TableType(1, {0: ("data", 1)})
_SUBSEGMENTS = TableType(2, {1: ("offsets", 8)})
PROGRAM = TableType(
    8,
    {1: ("plans", [_PLAN]), 2: ("constants", [_BYTES]), 3: ("delegate_data", [_BYTES]), 4: ("segments", [OPAQUE])}
    | {5: ("constant_segment", _SUBSEGMENTS), 6: ("mutable_segments", [_SUBSEGMENTS])}
    | {7: ("named_data", [TableType(2, {0: ("key", 1)})])},
)
