"""Puts programs back into the file that they came from."""

from collections.abc import Sequence

from npu_encode.constants.link import link_constants
from npu_encode.containers.container import CallContent, Container
from npu_encode.npu.program import Program
from npu_encode.npu.stream import write_stream


def emit(container: Container, programs: Sequence[Program]) -> bytes:
    """`programs` has one for each of the file's NPU operators, under its name."""
    by_name, contents = {program.name: program for program in programs}, {}
    for calls in container.groups:
        constants, linked = link_constants([by_name[call.name] for call in calls])
        for call, program in zip(calls, linked, strict=True):
            sizes = {buffer.region or 0: buffer.size_bytes for buffer in program.parameters}
            contents[call] = CallContent(write_stream(program, call.stream.stop_mask), constants, sizes)
    return container.rewritten(contents)
