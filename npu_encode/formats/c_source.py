"""The C that holds a model's bytes, and runs it through Arm's core driver."""

from collections.abc import Callable, Iterator

import numpy as np

from npu_encode.formats.c_interface import CInterface
from npu_encode.formats.container import NpuCall
from npu_encode.formats.inference_plan import Transfer
from npu_encode.npu.memory import ALIGNMENT

_BYTES_PER_LINE = 24
_CACHE_LINE_BYTES = 32  # Cortex-M55's; the driver cleans and invalidates the workspace
_DECIMALS = [f"{value}," for value in range(256)]

_DRIVER = """\
#if defined(__has_include)
#if __has_include(<ethosu_driver.h>)
#include <ethosu_driver.h>
#define NPU_ENCODE_HAS_DRIVER_HEADER
#endif
#endif
#ifndef NPU_ENCODE_HAS_DRIVER_HEADER
struct ethosu_driver;
int ethosu_invoke_v3(struct ethosu_driver* driver, const void* payload, const int payload_size,
                     uint64_t* const bases, const size_t* sizes, const int count, void* user_argument);
#endif
"""

_QUANTISE = """\
/* Halves round away from zero, as in TFLite. NaN becomes the lowest value. */
static int32_t quantise(float value, float scale, int32_t zero_point, int32_t lowest, int32_t highest) {
  const float steps = value / scale;
  int32_t whole;
  float rest;
  if (!(steps > (float)(lowest - zero_point))) return lowest;
  if (steps >= (float)(highest - zero_point)) return highest;
  whole = (int32_t)steps;
  rest = steps - (float)whole;
  return whole + (rest >= 0.5f) - (rest <= -0.5f) + zero_point;
}
"""


def preamble(summary: str, header: str, prefix: str, sections: dict[str, str]) -> Iterator[str]:
    """`sections` has the default for each macro `PREFIX_KIND_SECTION`, which a build may define otherwise."""
    yield from (f"/* {summary} */", f'#include "{header}"', "", "#include <stddef.h>", "#include <string.h>", "")
    for kind, section in sections.items():
        macro = f"{prefix.upper()}_{kind}_SECTION"
        yield from (f"#ifndef {macro}", f'#define {macro} "{section}"', "#endif")
    yield from ("#ifdef __ELF__", "#define PLACED(name, step) __attribute__((section(name), aligned(step)))", "#else")
    yield from ("#define PLACED(name, step) __attribute__((aligned(step)))", "#endif", "")


def array_definition(declarator: str, prefix: str, content: bytes) -> Iterator[str]:
    yield f"{declarator}[{len(content)}] PLACED({prefix.upper()}_MODEL_SECTION, {ALIGNMENT}) = {{"
    for start in range(0, len(content), _BYTES_PER_LINE):
        yield "".join([_DECIMALS[value] for value in content[start : start + _BYTES_PER_LINE]])
    yield from ("};", "")


def payload_of(call: NpuCall) -> bytes:
    return call.payload.header + call.payload.commands


def run_definition(interface: CInterface, address_of: Callable[[bytes], str]) -> Iterator[str]:
    """`address_of` gives the C expression for where a payload or a pool of constants is stored."""
    plan, prefix = interface.plan, interface.prefix
    yield _DRIVER
    memories = {"arena": (interface.arena_pool, plan.arena_bytes, "WORKSPACE")}
    if plan.fast_bytes:
        memories["fast"] = interface.fast_pool, plan.fast_bytes, "FAST"
    for name, (pool, size, kind) in memories.items():
        if pool is None:
            placed = f"PLACED({prefix.upper()}_{kind}_SECTION, {_CACHE_LINE_BYTES})"
            yield f"static uint8_t {name}_memory[{size}] {placed};\n"
    if any(isinstance(step, Transfer) and step.converts and step.is_input for step in plan.steps):
        yield _QUANTISE
    if plan.state:
        yield from ("static int has_state;", "", f"void {prefix}_reset(void) {{ has_state = 0; }}", "")
    yield interface.signature + " {"
    for name, (pool, _, _) in memories.items():
        yield f"  uint8_t* const {name} = {f'(uint8_t*)workspace_pools->{pool}' if pool else f'{name}_memory'};"
    if not plan.inputs:
        yield "  (void)inputs;"
    if plan.state:
        yield "  if (!has_state) {"
        yield from (
            f"    memset(arena + {each.offset}, {each.initial_byte}, {each.size_bytes});" for each in plan.state
        )
        yield from ("    has_state = 1;", "  }")
    for step in plan.steps:
        if isinstance(step, Transfer):
            yield from _transfer(step, interface.member(step.is_input, step.port))
        else:
            constants = step.constants.content
            regions = {address_of(constants) if constants else "0": len(constants)}
            yield from _invocation(step, address_of, regions | {name: size for name, (_, size, _) in memories.items()})
    yield from ("  return 0;", "}", "")


def _invocation(call: NpuCall, address_of: Callable[[bytes], str], regions: dict[str, int]) -> Iterator[str]:
    payload = payload_of(call)
    yield "  {"
    yield f"    uint64_t bases[] = {{{', '.join(f'(uintptr_t)({base})' for base in regions)}}};"
    yield f"    const size_t sizes[] = {{{', '.join(map(str, regions.values()))}}};"
    yield f"    if (ethosu_invoke_v3((struct ethosu_driver*)devices->ethos_u, {address_of(payload)}, {len(payload)},"
    yield f"                         bases, sizes, {len(regions)}, NULL) != 0) return -1;"
    yield "  }"


def _transfer(step: Transfer, member: str) -> Iterator[str]:
    info, place = step.stored, f"arena + {step.offset}"
    if not step.converts:
        yield f"  memcpy({f'{place}, {member}' if step.is_input else f'{member}, {place}'}, {info.size_bytes});"
        return
    kind, size, scale = f"{info.dtype}_t", info.dtype.itemsize, f"{info.scale.hex()}f"
    limits, element = np.iinfo(info.dtype), f"{place} + i * {size}"
    yield f"  for (size_t i = 0; i < {info.size_bytes // size}; ++i) {{"
    if step.is_input:
        arguments = f"((const float*){member})[i], {scale}, {info.zero_point}, {limits.min}, {limits.max}"
        yield from (
            f"    const {kind} value = ({kind})quantise({arguments});",
            f"    memcpy({element}, &value, {size});",
        )
    else:
        yield from (f"    {kind} value;", f"    memcpy(&value, {element}, {size});")
        yield f"    ((float*){member})[i] = {scale} * (float)(value - ({info.zero_point}));"
    yield "  }"
