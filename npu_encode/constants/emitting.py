"""The one way out: from programs to commands, and on into a file."""

from collections.abc import Sequence
from typing import NamedTuple

from npu_encode.constants.link import assemble_pool
from npu_encode.containers.container import CallContent, Container, NpuCall
from npu_encode.npu.program import Program
from npu_encode.npu.stream import Assembly


class Emission(NamedTuple):
    data: bytes
    assemblies: list[Assembly]


def emit_pool(programs: Sequence[Program], stop_masks: Sequence[int] = ()) -> list[tuple[CallContent, Assembly]]:
    """Links and assembles programs that share their constants."""
    constants, assemblies = assemble_pool(programs, stop_masks)
    results = []
    for program, assembly in zip(programs, assemblies, strict=True):
        sizes = {buffer.region or 0: buffer.size_bytes for buffer in program.parameters}
        steps = [step for side in program.host_steps or () for step in side]
        offsets = {tensor.number: tensor.offset for step in steps for tensor in (*step.reads, *step.writes)}
        results.append((CallContent(assembly.commands, constants, sizes, offsets), assembly))
    return results


def emit(container: Container, programs: Sequence[Program]) -> Emission:
    """Puts programs back into the file that they came from. There is one for each NPU operator, under its name."""
    by_name, assemblies = {program.name: program for program in programs}, []
    contents: dict[NpuCall, CallContent] = {}
    for calls in container.groups:
        results = emit_pool([by_name[call.name] for call in calls], [call.stream.stop_mask for call in calls])
        contents |= {call: content for call, (content, _) in zip(calls, results, strict=True)}
        assemblies += [assembly for _, assembly in results]
    return Emission(container.rewritten(contents), assemblies)
