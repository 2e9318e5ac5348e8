"""Model Library Format: the archive that `tvmc` of TVM 0.18 wrote for microcontrollers."""

import io
import json
import struct
import tarfile
from collections.abc import Sequence
from importlib import resources
from typing import Any

from npu_encode.codegen.c_interface import CInterface, header_text, section_notes
from npu_encode.codegen.c_names import comment_text
from npu_encode.codegen.c_source import array_definition, payload_of, preamble, run_definition, summary_of
from npu_encode.codegen.inference_plan import plan_inference, whole_lines
from npu_encode.containers.container import Container

_VERSION = 7
_SECTIONS = {"MODEL": ".rodata.tvm", "WORKSPACE": ".bss.noinit.tvm", "FAST": ".bss.ethosu_fast_memory"}
_NO_PARAMETERS = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)  # TVM's list of tensors; ours are all in the C
_RUNTIME_HEADERS = ("c_runtime_api.h", "crt/error_codes.h", "crt/stack_allocator.h")


def model_library(container: Container, name: str, pools: Sequence[str] = (), arena_pool: str | None = None) -> bytes:
    """Packs the archive. With `pools`, the caller provides the workspace, in the one named `arena_pool`."""
    prefix = f"tvmgen_{name}"
    interface = CInterface(prefix, plan_inference(container), tuple(pools), arena_pool)
    summary = summary_of(container)
    stored = dict.fromkeys(part for call in container.calls for part in (payload_of(call), call.constants.content))
    arrays = {content: f"npu_data_{number}" for number, content in enumerate(filter(None, stored))}
    source = [*preamble(summary, f"{prefix}.h", prefix, _SECTIONS)]
    for content, array in arrays.items():
        source += array_definition(f"static const uint8_t {array}", prefix, content)
    source += run_definition(interface, arrays.__getitem__)
    declarations = [*section_notes(prefix, _SECTIONS), *interface.declarations()]
    metadata = _metadata(name, container, interface, sum(map(len, arrays)))
    runtime_types = resources.files(__package__).joinpath("mlf_runtime_types.h").read_bytes()
    return _archive(
        {
            "metadata.json": json.dumps(metadata, indent=2, sort_keys=True).encode(),
            f"codegen/host/include/{prefix}.h": header_text(prefix, summary, declarations).encode(),
            f"codegen/host/src/{name}_lib0.c": "\n".join(source).encode(),
            f"parameters/{name}.params": _NO_PARAMETERS,
            f"src/{name}.relay": _signature_note(container).encode(),
            **{f"runtime/include/tvm/runtime/{header}": runtime_types for header in _RUNTIME_HEADERS},
        },
        empty_folders=["templates"],
    )


def _signature_note(container: Container) -> str:
    sides = {"input": container.inputs, "output": container.outputs}
    lines = [f"// {side} {comment_text(info.name)}: {info}\n" for side, infos in sides.items() for info in infos]
    return "".join(["// The model was compiled without Relay.\n", *lines])


def _metadata(name: str, container: Container, interface: CInterface, constant_bytes: int) -> dict[str, Any]:
    plan = interface.plan
    infos = [*plan.inputs, *plan.outputs]
    tensors = [
        (member, {"dtype": str(info.dtype), "size": info.size_bytes})
        for member, info in zip(interface.members, infos, strict=True)
    ]
    main = {
        "device": 1,
        "inputs": dict(tensors[: len(plan.inputs)]),
        "outputs": dict(tensors[len(plan.inputs) :]),
        "io_size_bytes": sum(info.size_bytes for info in infos),
        "constants_size_bytes": constant_bytes,
        "workspace_size_bytes": plan.arena_bytes + whole_lines(plan.fast_bytes),
    }
    module = {
        "model_name": name,
        "export_datetime": "1970-01-01 00:00:00Z",  # the same model gives the same bytes
        "memory": {"functions": {"main": [main], "operator_functions": []}},
        "target": [f"ethos-u -accelerator_config={container.accelerator.name}", "c"],
        "executors": ["aot"],
        "style": "full-model",
        "external_dependencies": [],
    }
    return {"version": _VERSION, "modules": {name: module}}


def _archive(files: dict[str, bytes], empty_folders: Sequence[str]) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for path in empty_folders:
            entry = tarfile.TarInfo(path)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
    return output.getvalue()
