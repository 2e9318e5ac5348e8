"""Lays several models out in one arena, and writes the header that says where.

Each model's interpreter gets a window of the arena. Tensors lie at a window's start and TFLite Micro's records at its
end, so windows with the same start and different ends share their tensors' bytes and keep their records apart.
No window holds state of a model whose window lies within it, or beside it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from npu_encode import __version__
from npu_encode.codegen.c_source import GENERATED_MARK
from npu_encode.codegen.inference_plan import whole_lines
from npu_encode.codegen.micro_resolver import resolver_macros
from npu_encode.containers.state import state_of
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.containers.tflite.model import TfliteModel

HEADER_NAME = "npu_models.h"
# Records that outgrew their place would overwrite another model's unnoticed, and other releases have other sizes.
_RECORDS_MARGIN = 1.5
_UNKNOWN_KERNELS_BYTES = 4096  # a guess, for a window that is shared with none. If it is too small, loading fails.


class Window(NamedTuple):
    name: str
    offset: int
    size_bytes: int
    is_exact: bool = True  # or else the needs of some kernel are not known


class _Need(NamedTuple):
    name: str
    state_end: int  # the tensors' bytes from here on are free between inferences
    head_bytes: int
    tail_bytes: int
    is_exact: bool
    has_state_in_tail: bool


def _need_of(name: str, model: TfliteModel) -> _Need:
    arena, state = micro_arena(model), state_of(model)
    assert arena
    state_end = max((end for _, end in state.arena_spans), default=0)
    tail = whole_lines(int(_RECORDS_MARGIN * arena.tail_bytes))
    in_tail = bool(state.unplanned_bytes or state.resource_variables)
    return _Need(name, whole_lines(state_end), whole_lines(arena.head_bytes), tail, arena.is_exact, in_tail)


def windows_for(models: Mapping[str, TfliteModel]) -> list[Window]:
    """Returns them in the order in which the interpreters must allocate, since that overwrites all of a window."""
    needs = [_need_of(*each) for each in models.items()]
    sharers = [each for each in needs if each.is_exact and not each.has_state_in_tail]
    guests = [each for each in sharers if not each.state_end]
    hosts = [each for each in sharers if each.state_end]
    # Models without state work above the state of the one that has most room there.
    group = [*sorted(hosts, key=lambda each: each.head_bytes - each.state_end)[-1:], *guests]
    start = group[0].state_end if group else 0
    offsets = [0 if each.state_end else start for each in group]
    end = max((offset + each.head_bytes for offset, each in zip(offsets, group, strict=True)), default=0)
    windows: list[Window] = []
    for offset, each in reversed(list(zip(offsets, group, strict=True))):
        end += each.tail_bytes
        windows.insert(0, Window(each.name, offset, end - offset))
    for each in needs:
        if each not in group:
            size = each.head_bytes + each.tail_bytes + (0 if each.is_exact else _UNKNOWN_KERNELS_BYTES)
            windows.append(Window(each.name, end, size, each.is_exact))
            end += size
    return windows


def arena_end(windows: list[Window]) -> int:
    return max(each.offset + each.size_bytes for each in windows)


def header_text(models: Mapping[str, TfliteModel], windows: list[Window]) -> str:
    """`models` are by names that are C identifiers."""
    lines = [
        f"/* One arena and one resolver for {len(models)} models, {GENERATED_MARK} {__version__}. */",
        "#ifndef NPU_MODELS_H",
        "#define NPU_MODELS_H",
        "",
        "/* Align the arena to 32 bytes. Give each model's interpreter `arena + OFFSET` and `SIZE`, and call their",
        " * AllocateTensors() once, in the order below. A model's inputs and outputs last only until another runs. */",
        f"#define NPU_MODELS_ARENA_BYTES {arena_end(windows)}",
    ]
    for name, offset, size, is_exact in windows:
        lines.append("")
        if not is_exact:
            lines.append("/* Its CPU kernels' needs are a guess. If it does not load, give it an arena of its own. */")
        lines += [f"#define {name.upper()}_ARENA_OFFSET {offset}", f"#define {name.upper()}_ARENA_SIZE {size}"]
    if fast := [each.sram_bytes for each in models.values() if each.has_dedicated_sram]:
        lines += ["", "/* For the driver's ethosu_init. */", f"#define NPU_MODELS_FAST_MEMORY_BYTES {max(fast)}"]
    return "\n".join([*lines, "", *resolver_macros("NPU_MODELS", list(models.values())), "", "#endif", ""])
