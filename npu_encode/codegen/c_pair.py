"""A model as a `.c` and `.h` pair: its whole file in an array, and a function that runs it where one can."""

from npu_encode.codegen.c_interface import CInterface, header_text, section_notes
from npu_encode.codegen.c_names import comment_text
from npu_encode.codegen.c_source import array_definition, payload_of, preamble, run_definition, summary_of
from npu_encode.codegen.inference_plan import plan_inference
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.errors import InputError
from npu_encode.npu.memory import ALIGNMENT


def c_pair(container: Container, name: str, header_name: str) -> tuple[str, str]:
    """Writes the source and the header. The run function uses only the caller's memory, so it costs no RAM."""
    data, array = container.data, f"{name}_model"
    summary, sections = summary_of(container), {"MODEL": f".rodata.{array}"}
    declarations = [
        *section_notes(name, sections),
        f"/* The whole {container.format} file, and what its plan needs of an interpreter's arena. */",
        f"#define {array.upper()}_BYTES {len(data)}",
        f"#define {name.upper()}_ARENA_BYTES {container.arena_bytes}",
        f"extern const uint8_t {array}[{len(data)}];",
        "",
    ]
    if arena := micro_arena(container):
        bound = "" if arena.is_exact else " Its CPU kernels add more."
        declarations += [
            f"/* The arena to declare for TFLite Micro, on a 32-bit CPU.{bound} */",
            f"#define {name.upper()}_RUNTIME_ARENA_BYTES {arena.size_bytes}",
            "",
        ]
    if container.has_dedicated_sram:
        declarations += [
            "/* An interpreter needs this much fast memory besides, given to ethosu_init. Without it the model",
            " * overwrites its own tensors. TFLite Micro reserves room for it in the arena all the same. */",
            f"#define {name.upper()}_FAST_MEMORY_BYTES {container.sram_bytes}",
            "",
        ]
    source = [
        *preamble(summary, header_name, name, sections),
        *array_definition(f"const uint8_t {array}", name, data),
    ]
    try:
        plan = plan_inference(container)
        offsets = {
            content: aligned_offset(data, content)
            for call in container.calls
            for content in (payload_of(call), call.constants.content)
        }
    except InputError as error:
        declarations.append(f"/* There is no {name}_run: {comment_text(error.problem)}. */")
    else:
        pools = ("arena", "fast") if plan.fast_bytes else ("arena",)
        interface = CInterface(name, plan, pools, "arena", "fast")
        declarations += interface.declarations()
        source += run_definition(interface, lambda content: f"{array} + {offsets[content]}")
    return "\n".join(source), header_text(name, summary, declarations)


def aligned_offset(data: bytes, content: bytes) -> int:
    offset = data.find(content)
    while offset > 0 and offset % ALIGNMENT:
        offset = data.find(content, offset + 1)
    if offset < 0:
        raise InputError("the file does not align the NPU's data as the driver needs")
    return offset
