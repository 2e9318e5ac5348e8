"""Decides which encoded bytes stand in for each weight and scale operand."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from npu_encode.codec.kernel_constants import scale_stream
from npu_encode.codec.order import to_stream_order
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.constants.orders import misordered_weights
from npu_encode.constants.trace import Read
from npu_encode.constants.weights import WeightStream, WeightStreams
from npu_encode.errors import InputError, located
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import ALIGNMENT, aligned, padded
from npu_encode.npu.operations import WeightedKernel, WindowKernel
from npu_encode.npu.program import Program, blaming, stream_name
from npu_encode.npu.weight_order import weight_shape


class Piece(NamedTuple):
    """One stream, as it will be stored. Raw weights or scales give a piece for each core."""

    read: Read
    operand: str
    source: WeightStream | bytes
    was_raw: bool  # if so, the bytes that the kernel read before cannot stay

    @property
    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.content


def find_pieces(program: Program, reads: list[Read], weight_streams: WeightStreams | None) -> list[Piece]:
    """Weights get their content from `weight_streams.compress()`. Without `weight_streams`, they stay as they are."""
    pieces = []
    for (index, family), group in groupby(reads, lambda read: (read.kernel, read.kind)):
        kernel, per_core = program.operations[index], _raw_halves_joined(list(group))
        with blaming(program, index), located(family):
            if family == "weights" and weight_streams is None:
                pieces += [Piece(read, read.operand, read.origin.content, False) for read in per_core]
            elif family == "weights" and weight_streams:
                assert isinstance(kernel, WeightedKernel)
                pieces += _weight_pieces(kernel, per_core, program, weight_streams)
            else:
                assert isinstance(kernel, WindowKernel)
                pieces += _scale_pieces(kernel, per_core, program.accelerator)
    return pieces


def _raw_halves_joined(reads: list[Read]) -> list[Read]:
    """For two cores, TVM 0.18 names the two halves of a raw constant, and means that its channels are dealt out."""
    if len(reads) != 2 or not reads[0].origin.buffer.is_raw:
        return reads
    first, second = reads
    if second.origin.start != first.origin.start.plus(first.origin.length) or first.copies != second.copies:
        return reads
    length = first.origin.length + second.origin.length
    return [first._replace(span=first.span.start.span(length), origin=first.origin.start.span(length))]


def _weight_pieces(kernel: WeightedKernel, reads: list[Read], program: Program, known: WeightStreams) -> list[Piece]:
    orders = program.accelerator.family.weight_orders(kernel, program.accelerator)
    if any(read.origin.buffer.is_raw for read in reads):
        if len(reads) > 1:
            raise InputError(
                "raw weights are one range for all cores", "make the second range follow the first, or leave it absent"
            )
        shares = program.accelerator.family.weight_shares(kernel, program.accelerator)
        streams = known.of_raw(reads[0].origin, weight_shape(kernel), kernel.weight_zero_point, orders, shares)
        return [Piece(reads[0], stream_name("weights", n), stream, True) for n, stream in enumerate(streams)]
    misordered = [
        misordered_weights(program, *pair) for pair in zip((r.origin.content for r in reads), orders, strict=False)
    ]
    is_lifted = reads[0].origin.buffer.region is not None  # and so certainly meant as a stream
    with located("", "" if is_lifted else "a flat uint8 constant counts as encoded, so give raw weights their shape"):
        if len(reads) != len(orders):
            raise InputError(f"the kernel keeps {len(orders)} core(s) busy, but has {len(reads)} stream(s)")
        if any((read.span.offset | read.span.length) % ALIGNMENT for read in reads):
            raise InputError(f"a stream's offset and length must be multiples of {ALIGNMENT}")
        return [
            Piece(read, read.operand, known.of_encoded(read.origin, order), False)
            if weights is None
            else Piece(read, read.operand, known.of_values(to_stream_order(weights, order), order), True)
            for read, order, weights in zip(reads, orders, misordered, strict=True)
        ]


def _scale_pieces(kernel: WindowKernel, reads: list[Read], accelerator: Accelerator) -> list[Piece]:
    channels = kernel.ofm.depth
    shares = accelerator.stream_channels(channels)
    multiple = accelerator.family.record_layout(kernel, accelerator).multiple
    needs = [RECORD_BYTES * aligned(len(share), multiple) for share in shares]
    constant = reads[0].origin.buffer.values
    assert constant is not None
    if constant.itemsize != 1 or (constant.ndim > 1 and constant.shape[1:] != (RECORD_BYTES,)):
        raise InputError(f"the constant is {constant.dtype} {constant.shape}", "scale records are uint8 (channels, 10)")
    if len(reads) == 1 and reads[0].span.length == channels * RECORD_BYTES:
        if constant.ndim > 1 and reads[0].origin.offset % RECORD_BYTES:
            raise InputError(f"they start inside a record, at byte {reads[0].origin.offset} of the constant")
        records = np.frombuffer(reads[0].origin.content, np.uint8).reshape(channels, RECORD_BYTES)
        is_raw = needs != [reads[0].span.length] or bool((reads[0].span.offset | reads[0].span.length) % ALIGNMENT)
        streams = [scale_stream(records[share].tobytes(), kernel, accelerator) for share in shares]
        return [Piece(reads[0], stream_name("scales", n), stream, is_raw) for n, stream in enumerate(streams)]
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
