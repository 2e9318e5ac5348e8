"""The work of the EncodeConstants pass."""

from collections.abc import Sequence
from dataclasses import replace

from npu_encode.constants.fills import shrink_fills
from npu_encode.constants.pack import pack_constants
from npu_encode.constants.pieces import find_pieces
from npu_encode.constants.staging import stage_pieces
from npu_encode.constants.trace import trace_constants
from npu_encode.constants.weights import Encoder, WeightStreams
from npu_encode.npu.checks import check_alignment
from npu_encode.npu.operations import Copy, WeightedKernel
from npu_encode.npu.program import Program, blaming
from npu_encode.vela.blocks import with_block


def encode_programs(programs: Sequence[Program], encoder: Encoder = Encoder.VELA) -> list[Program]:
    """Encodes each constant once, and stores it once, across all the programs."""
    programs = [_with_weight_orders(program) for program in programs]
    traces = [trace_constants(program) for program in programs]
    weight_streams = WeightStreams()
    pieces = [
        find_pieces(program, trace.streams, weight_streams) for program, trace in zip(programs, traces, strict=True)
    ]
    weight_streams.compress(encoder)
    staged = [stage_pieces(*each) for each in zip(programs, traces, pieces, strict=True)]
    staged = pack_constants(shrink_fills(staged))
    for program in staged:
        for index, operation in enumerate(program.operations):
            if isinstance(operation, Copy):
                with blaming(program, index):
                    check_alignment(operation, program.accelerator)
    return staged


def _with_weight_orders(program: Program) -> Program:
    operations = list(program.operations)
    for index, operation in enumerate(operations):
        if isinstance(operation, WeightedKernel):
            with blaming(program, index):
                operations[index] = with_block(operation, program.accelerator)
    return replace(program, operations=tuple(operations))
