"""Writes the kit's files: its fixed sources, and the cases as C."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import resources

from npu_encode import __version__
from npu_encode.board.cases import Case, values_for
from npu_encode.board.log import Target, label_text
from npu_encode.codegen.c_names import comment_text
from npu_encode.codegen.c_pair import aligned_offset
from npu_encode.codegen.c_source import GENERATED_MARK, byte_lines, payload_of
from npu_encode.codegen.inference_plan import InferencePlan, Transfer, plan_inference, whole_lines
from npu_encode.codegen.micro_resolver import resolver_macros
from npu_encode.containers.container import NpuCall
from npu_encode.containers.state import state_of
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.errors import InputError

_SOURCES = ("npu_kit.h", "npu_kit.c", "npu_kit_pmu.h", "npu_kit_driver.c", "npu_kit_tflm.cc")
_SPARE_BYTES = 1024  # for other releases of TFLite Micro
_UNKNOWN_KERNELS_BYTES = 16384

_CHOICE = """\
/* To hold fewer cases in flash, define NPU_KIT_ONLY as one's number, or NPU_KIT_FIRST and NPU_KIT_LAST, for all of the
 * kit's files. The logs of several such builds can be read as one. */
#ifdef NPU_KIT_ONLY
#define NPU_KIT_FIRST NPU_KIT_ONLY
#define NPU_KIT_LAST NPU_KIT_ONLY
#endif
#ifndef NPU_KIT_FIRST
#define NPU_KIT_FIRST 0
#endif
#ifndef NPU_KIT_LAST
#define NPU_KIT_LAST (NPU_KIT_CASES - 1)
#endif
#if NPU_KIT_FIRST < 0 || NPU_KIT_FIRST > NPU_KIT_LAST || NPU_KIT_LAST >= NPU_KIT_CASES
#error "the kit has no such case"
#endif
"""

_PLACEMENT = """\
/* The NPU reads the models where they lie. Define NPU_KIT_SECTION as the section of your own, in quotes. */
#ifndef NPU_KIT_PLACED
#ifdef NPU_KIT_SECTION
#define NPU_KIT_PLACED __attribute__((section(NPU_KIT_SECTION), aligned(16)))
#else
#define NPU_KIT_PLACED __attribute__((aligned(16)))
#endif
#endif
"""


def kit_files(cases: Sequence[Case], target: Target) -> dict[str, bytes]:
    fixed = {name: resources.files(__package__).joinpath(f"kit/{name}").read_bytes() for name in _SOURCES}
    own = {"npu_kit_cases.h": _header(cases, target), "npu_kit_cases.c": _source(cases)}
    return fixed | {name: "".join(f"{line}\n" for line in lines).encode() for name, lines in own.items()}


def bare_plan(case: Case) -> InferencePlan | None:
    """Returns None for a model that needs an interpreter."""
    with suppress(InputError):
        plan = plan_inference(case.model, allows_setup=True)
        for call in case.model.calls:
            _call(case, call, only_once=False)
        return None if any(isinstance(step, Transfer) and step.converts for step in plan.steps) else plan
    return None


def arena_bytes(cases: Sequence[Case]) -> int:
    """Returns what does for every case, with either adapter."""
    arenas = filter(None, (micro_arena(each.model) for each in cases))
    sizes = [each.size_bytes + (_SPARE_BYTES if each.is_exact else _UNKNOWN_KERNELS_BYTES) for each in arenas]
    sizes += [each.arena_bytes + each.fast_bytes for each in filter(None, map(bare_plan, cases))]
    return whole_lines(max(sizes))


def _header(cases: Sequence[Case], target: Target) -> Iterator[str]:
    models = [each.model for each in cases]
    identity = zlib.crc32(" ".join([str(target), *(label_text(*each) for each in enumerate(cases))]).encode())
    yield f"/* The kit's cases, {GENERATED_MARK} {__version__}, with the bytes of flash that each takes."
    for number, case in enumerate(cases):
        yield f" * {number:3} {len(case.model.data):10}  {comment_text(case.name)} ({case.build.value})"
    yield from (" */", "#ifndef NPU_KIT_CASES_H", "#define NPU_KIT_CASES_H", "")
    yield f"#define NPU_KIT_CASES {len(cases)}"
    yield f"#define NPU_KIT_ARENA_BYTES {arena_bytes(cases)}"
    fast_bytes = max((each.sram_bytes for each in models if each.has_dedicated_sram), default=0)
    yield f"#define NPU_KIT_FAST_MEMORY_BYTES {fast_bytes} /* for the driver's ethosu_init */"
    yield f"#define NPU_KIT_HAS_RESOURCE_VARIABLES {int(any(state_of(each).resource_variables for each in models))}"
    yield f'#define NPU_KIT_ID "{identity:08x}"'
    yield f'#define NPU_KIT_BOARD "{target} {len(cases)}"'
    yield from ("", _CHOICE, *resolver_macros("NPU_KIT", models), "", "#endif")


def _source(cases: Sequence[Case]) -> Iterator[str]:
    yield from (f"/* The kit's cases, {GENERATED_MARK} {__version__}. */", '#include "npu_kit.h"', "", _PLACEMENT)
    entries = []
    for number, case in enumerate(cases):
        condition = f"#if NPU_KIT_FIRST <= {number} && {number} <= NPU_KIT_LAST"
        arrays, fields = _definition(number, case)
        yield from (condition, *arrays, "#endif", "")
        entries += [condition, f"    {_braced(*fields)},", "#endif"]
    yield from ("const struct npu_kit_case npu_kit_cases[] = {", *entries, "};")


def _definition(number: int, case: Case) -> tuple[list[str], list[object]]:
    """Returns the arrays of a case, and the fields of its `npu_kit_case`."""
    model, plan = case.model, bare_plan(case)
    steps, state = (plan.steps, plan.state) if plan else ([], [])
    offsets = {step[:2]: step.offset for step in steps if isinstance(step, Transfer)}
    spans = [
        _braced(offsets.get((True, port), 0), info.size_bytes, info.dtype.itemsize, values_for(info).value)
        for port, info in enumerate(model.inputs)
    ]
    spans += [_braced(offsets.get((False, port), 0), info.size_bytes, 1, 0) for port, info in enumerate(model.outputs)]
    spans += [_braced(each.offset, each.size_bytes, 1, each.initial_byte) for each in state]
    calls = [_call(case, each, only_once=True) for each in (plan.setup if plan else ())]
    calls += [_call(case, each, only_once=False) for each in steps if isinstance(each, NpuCall)]
    arrays = [f"static const uint8_t model_{number}[] NPU_KIT_PLACED = {{", *byte_lines(model.data), "};"]
    arrays.append(f"static const struct npu_kit_span spans_{number}[] = {_braced(*spans)};")
    if calls:
        arrays.append(f"static const struct npu_kit_call calls_{number}[] = {_braced(*calls)};")
    return arrays, [
        f'"{label_text(number, case)}"',
        f"model_{number}",
        len(model.data),
        hex(zlib.crc32(model.data)),
        _braced(*map(hex, case.checksums)),
        len(model.inputs),
        len(model.outputs),
        len(state),
        f"spans_{number}",
        state_of(model).resource_variables,
        *((plan.arena_bytes, plan.fast_bytes, len(calls), f"calls_{number}") if plan else (0, 0, 0, "NULL")),
    ]


def _call(case: Case, call: NpuCall, only_once: bool) -> str:
    parts = payload_of(call), call.constants.content
    return _braced(
        *(each for part in parts for each in (aligned_offset(case.model.data, part), len(part))), int(only_once)
    )


def _braced(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
