"""Decides which encoded bytes stand in for each weight and scale operand."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from npu_encode.codec.order import core_orders, to_stream_order, weight_shape
from npu_encode.codec.scales import RECORD_BYTES, core_record_bytes, split_records
from npu_encode.constants.orders import misordered_weights
from npu_encode.constants.trace import Read
from npu_encode.constants.weights import WeightStream, WeightStreams
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import ALIGNMENT, padded
from npu_encode.npu.operations import WeightedKernel, WindowKernel
from npu_encode.npu.program import SCALE_OPERANDS, WEIGHT_OPERANDS, Program, blaming


class Piece(NamedTuple):
    """One core's stream. A raw read yields a piece for each core, an encoded read only its own."""

    read: Read
    operand: str
    source: WeightStream | bytes
    was_raw: bool  # if so, the bytes that the kernel read before cannot stay

    @property
    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.content


def find_pieces(program: Program, reads: list[Read], weight_streams: WeightStreams | None) -> list[Piece]:
    """The content of weight pieces is final only after `weight_streams.compress()`. Without those, it is as read."""
    pieces = []
    for (index, family), group in groupby(reads, lambda read: (read.kernel, read.operand.rstrip("1"))):
        kernel, per_core = program.operations[index], list(group)
        with blaming(program, index):
            try:
                if family == "weights" and weight_streams is None:
                    pieces += [Piece(read, read.operand, read.origin.content, False) for read in per_core]
                elif family == "weights" and weight_streams:
                    assert isinstance(kernel, WeightedKernel)
                    pieces += _weight_pieces(kernel, per_core, program, weight_streams)
                else:
                    assert isinstance(kernel, WindowKernel)
                    pieces += _scale_pieces(kernel, per_core, program.accelerator)
            except InputError as error:
                raise InputError(f"{family}: {error}") from None
    return pieces


def _weight_pieces(kernel: WeightedKernel, reads: list[Read], program: Program, known: WeightStreams) -> list[Piece]:
    orders = core_orders(kernel, program.accelerator)
    if any(read.origin.buffer.is_raw for read in reads):
        if len(reads) > 1:
            raise InputError("raw weights are one range for all cores; leave the second core's range absent")
        streams = known.of_raw(reads[0].origin, weight_shape(kernel), kernel.weight_zero_point, orders)
        return [
            Piece(reads[0], operand, stream, True) for operand, stream in zip(WEIGHT_OPERANDS, streams, strict=False)
        ]
    misordered = [
        misordered_weights(program, *pair) for pair in zip((r.origin.content for r in reads), orders, strict=False)
    ]
    try:
        if len(reads) != len(orders):
            raise InputError(f"the kernel keeps {len(orders)} core(s) busy, but has {len(reads)} stream(s)")
        if any((read.span.offset | read.span.length) % ALIGNMENT for read in reads):
            raise InputError(f"a stream's offset and length must be multiples of {ALIGNMENT}")
        return [
            Piece(read, read.operand, known.of_encoded(read.origin, order), False)
            if weights is None
            else Piece(read, read.operand, known.of_values(to_stream_order(weights, order)), True)
            for read, order, weights in zip(reads, orders, misordered, strict=True)
        ]
    except InputError as error:
        if reads[0].origin.buffer.region is not None:  # lifted from a file, so certainly meant as a stream
            raise
        raise InputError(
            f"{error}. A flat uint8 constant counts as encoded: give raw weights their OHWI shape"
        ) from None


def _scale_pieces(kernel: WindowKernel, reads: list[Read], accelerator: Accelerator) -> list[Piece]:
    channels = kernel.ofm.depth
    needs = core_record_bytes(channels, accelerator.cores)
    constant = reads[0].origin.buffer.values
    assert constant is not None
    if constant.itemsize != 1 or (constant.ndim > 1 and constant.shape[1:] != (RECORD_BYTES,)):
        raise InputError(f"the constant is {constant.dtype} {constant.shape}; scale records are uint8 (channels, 10)")
    if len(reads) == 1 and reads[0].span.length == channels * RECORD_BYTES:
        if constant.ndim > 1 and reads[0].origin.offset % RECORD_BYTES:
            raise InputError(f"they start inside a record, at byte {reads[0].origin.offset} of the constant")
        records = np.frombuffer(reads[0].origin.content, np.uint8).reshape(channels, RECORD_BYTES)
        is_raw = len(needs) > 1 or bool((reads[0].span.offset | reads[0].span.length) % ALIGNMENT)
        streams = split_records(records, accelerator.cores)
        return [
            Piece(reads[0], operand, stream, is_raw) for operand, stream in zip(SCALE_OPERANDS, streams, strict=False)
        ]
    fits = len(reads) == len(needs) and all(
        read.span.length >= need
        and (read.span.offset | read.span.length) % ALIGNMENT == 0
        and not read.origin.buffer.is_raw
        for read, need in zip(reads, needs, strict=True)
    )
    if not fits:
        given = " + ".join(str(read.span.length) for read in reads)
        raise InputError(
            f"the length is {given}, but {channels} channels need {channels * RECORD_BYTES} bytes of raw records, "
            f"or an encoded stream for each core that is aligned and padded to {ALIGNMENT} bytes"
        )
    pairs = zip(reads, needs, strict=True)
    return [Piece(read, read.operand, padded(read.origin.content[:need]), False) for read, need in pairs]
