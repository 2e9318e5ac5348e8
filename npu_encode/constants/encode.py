"""The work of the EncodeConstants pass."""

from collections.abc import Sequence
from dataclasses import replace

from npu_encode.constants.defaults import with_blocks
from npu_encode.constants.fills import pack_scalars, tile_fills
from npu_encode.constants.orders import with_orders
from npu_encode.constants.pack import pack_constants
from npu_encode.constants.pieces import find_pieces
from npu_encode.constants.staging import stage_pieces
from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.constants.weights import Encoder, WeightStreams
from npu_encode.npu.checks import check_alignment
from npu_encode.npu.operations import Copy, Layout
from npu_encode.npu.program import Program, blaming


def encode_programs(
    programs: Sequence[Program],
    encoder: Encoder = Encoder.VELA,
    keeps_precedent: bool = False,
    store: StreamStore | None = None,
) -> list[Program]:
    """Encodes each constant once, and stores it once, across all the programs."""
    programs = [with_blocks(program) for program in programs]
    traces = [trace_constants(program) for program in programs]
    weight_streams = WeightStreams(store or StreamStore())
    pieces = [
        find_pieces(program, trace.streams, weight_streams) for program, trace in zip(programs, traces, strict=True)
    ]
    weight_streams.compress(encoder)
    programs = [
        with_orders(program, ((piece.read.kernel, piece.operand, piece.content) for piece in own))
        for program, own in zip(programs, pieces, strict=True)
    ]
    staged = pack_scalars([stage_pieces(*each) for each in zip(programs, traces, pieces, strict=True)])
    staged = without_precedent(staged) if encoder is Encoder.SEARCH and not keeps_precedent else pack_constants(staged)
    for program in staged:
        for index, operation in enumerate(program.operations):
            if isinstance(operation, Copy):
                with blaming(program, index):
                    check_alignment(operation, program.accelerator)
    return staged


def without_precedent(programs: Sequence[Program]) -> list[Program]:
    """Saves bytes with forms that no NPU has run: fills in NHWC tiles, and any value in an idle register."""
    return [replace(each, needs_precedent=False) for each in pack_constants(tile_fills(programs, Layout.NHWC))]


def repack_programs(programs: Sequence[Program]) -> list[Program]:
    """Drops what nothing reads any longer from copies and constants, and leaves the weights encoded as they are."""
    traces = [(program, trace_constants(program)) for program in programs]
    staged = [stage_pieces(program, trace, find_pieces(program, trace.streams, None)) for program, trace in traces]
    return pack_constants(pack_scalars(staged))
