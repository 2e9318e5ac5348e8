"""The names that generated C shows to an application, and the header that declares them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from npu_encode.codegen.c_names import comment_text, distinct, identifier
from npu_encode.codegen.inference_plan import CACHE_LINE_BYTES, InferencePlan, whole_lines

_CACHE_NOTE = """\
/* With a data cache, define NPU_ENCODE_CLEAN_CACHE(address, bytes) and NPU_ENCODE_INVALIDATE_CACHE(address, bytes)
 * when you compile the source, for example as SCB_CleanDCache_by_Addr and SCB_InvalidateDCache_by_Addr. They are
 * applied to the workspace before and after each run of the NPU, and do nothing by default. Without them, you must
 * define both of the driver's hooks, ethosu_flush_dcache and ethosu_invalidate_dcache. */"""


@dataclass(frozen=True)
class CInterface:
    """That of TVM 0.18's ahead-of-time executor. Memory that no pool provides is a static array."""

    prefix: str
    plan: InferencePlan
    pools: tuple[str, ...] = ()  # the caller's memories
    arena_pool: str | None = None
    fast_pool: str | None = None

    @cached_property
    def members(self) -> list[str]:
        """For the inputs, then the outputs."""
        words = [identifier(info.name) for info in (*self.plan.inputs, *self.plan.outputs)]
        own_macros = f"{self.prefix.upper()}_"
        return distinct([f"tensor_{word}" if word.startswith(own_macros) else word for word in words])

    def member(self, is_input: bool, port: int) -> str:
        return f"inputs->{self.members[port]}" if is_input else f"outputs->{self.members[len(self.plan.inputs) + port]}"

    def pool_bytes(self, pool: str) -> int:
        return whole_lines({self.fast_pool: self.plan.fast_bytes, self.arena_pool: self.plan.arena_bytes}.get(pool, 0))

    @property
    def signature(self) -> str:
        parts = ["inputs", "outputs", *["workspace_pools"] * bool(self.pools), "devices"]
        listed = ",\n".join(f"    struct {self.prefix}_{part}* {part}" for part in parts)
        return f"int32_t {self.prefix}_run(\n{listed})"

    def declarations(self) -> Iterator[str]:
        plan, prefix = self.plan, self.prefix
        tensors = [*plan.inputs, *plan.outputs]
        own = {f"{pool.upper()}_WORKSPACE_POOL": self.pool_bytes(pool) for pool in self.pools}
        own["WORKSPACE"] = plan.arena_bytes
        stems = distinct([member.upper() for member in self.members], own)
        yield "/* Sizes in bytes. */"
        for stem, size in [*zip(stems, (info.size_bytes for info in tensors), strict=True), *own.items()]:
            yield f"#define {prefix.upper()}_{stem}_SIZE {size}"
        fields = [
            f"  void* {member}; /* {comment_text(info.name)}: {info}"
            + (f", scale {info.scale:.9g}, zero point {info.zero_point} */" if info.scale else " */")
            for member, info in zip(self.members, tensors, strict=True)
        ]
        structs = {"inputs": fields[: len(plan.inputs)], "outputs": fields[len(plan.inputs) :]}
        if self.pools:
            structs["workspace_pools"] = [
                f"  void* {pool}; /* aligned to {CACHE_LINE_BYTES} bytes, a cache line */" for pool in self.pools
            ]
        structs["devices"] = ["  void* ethos_u; /* a struct ethosu_driver*, from ethosu_reserve_driver() */"]
        for name, lines in structs.items():
            yield from ("", f"struct {prefix}_{name} {{", *(lines or ["  void* none;"]), "};")
        yield from ("", _CACHE_NOTE)
        yield from ("", "/* Runs one inference. Returns 0, or -1 if the driver fails. */", self.signature + ";")
        if plan.state:
            yield from ("", "/* The model keeps state in its workspace. This makes the next inference start afresh. */")
            yield f"void {prefix}_reset(void);"


def section_notes(prefix: str, sections: dict[str, str]) -> Iterator[str]:
    """Tells the reader of a header where the linker must put the NPU's data."""
    yield "/* The NPU cannot read ITCM or DTCM, and Arm's and TVM's linker scripts put .rodata* into ITCM unless a rule"
    yield " * names the section. Place these in memory that the NPU reaches, or define the macro as another section:"
    yield from (f" *   {section}  ({prefix.upper()}_{kind}_SECTION)" for kind, section in sections.items())
    yield " * Existing scripts keep a model in nn_model (Arm's evaluation kit, Alif, Nuvoton), nn_model_ext_flash"
    yield " * (Alif), ethos_model (CMSIS), tflm_model (Zephyr) or network_model_sec (Arm's core platform). */"
    yield ""


def header_text(prefix: str, summary: str, declarations: list[str]) -> str:
    guard = f"{prefix.upper()}_H_"
    opening = [f"/* {summary} */", f"#ifndef {guard}", f"#define {guard}", "", "#include <stdint.h>", ""]
    linked = [
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
        "",
        *declarations,
        "",
        "#ifdef __cplusplus",
        "}",
        "#endif",
    ]
    return "\n".join([*opening, *linked, "", "#endif", ""])
