"""Lifts a compiled model to TIR, runs the passes, and emits it again."""

from collections.abc import Sequence
from pathlib import Path

import tvm

from npu_encode.constants.link import link_constants
from npu_encode.formats.container import Container
from npu_encode.formats.files import FilePath, write_file
from npu_encode.npu.memory import ALIGNMENT
from npu_encode.npu.stream import write_stream
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import module_text, to_module


def rewrite(container: Container, passes: Sequence[tvm.transform.Pass], dump_tir: FilePath | None = None) -> bytes:
    payloads, pools = {}, {}
    for number, (pool, calls) in enumerate(container.pools.items()):
        prefix = f"pool{number}_" if number else ""
        module = to_module([call.stream.program(call.name) for call in calls])
        _dump(module, dump_tir, f"{prefix}0_lifted")
        for step, each in enumerate(passes, 1):
            module = each(module)
            _dump(module, dump_tir, f"{prefix}{step}_{each.info.name}")
        content, programs = link_constants(to_programs(module))
        # TFLite Micro would take a tensor that lost all its data for one that it has to allocate.
        pools[pool] = content or pool.content[:ALIGNMENT]
        streams = {program.name: write_stream(program) for program in programs}
        payloads |= {call: call.payload.with_commands(streams[call.name]) for call in calls}
    return container.rewritten(payloads, pools)


def _dump(module: tvm.IRModule, folder: FilePath | None, name: str) -> None:
    if folder is not None:
        write_file(Path(folder, f"{name}.py"), module_text(module).encode())
