"""A kernel's weights and scale records as plain values, and any range of its channels as a kernel of its own."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from npu_encode.codec.fast import encode_fast
from npu_encode.codec.kernel_constants import (
    decode_stream,
    encode_stream,
    form_of,
    records_of,
    scale_stream,
    weights_of,
)
from npu_encode.codec.order import to_stream_order
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.codec.search.encoder import searched
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import is_regular, own_inputs
from npu_encode.npu.memory import Buffer, Space, Span
from npu_encode.npu.program import Program, stream_name
from npu_encode.npu.weight_order import StreamOrder, weight_shape
from npu_encode.vela.compressor import MAX_WEIGHT

AnyKernel = TypeVar("AnyKernel", bound=ops.Kernel)
STREAM_OVERHEAD_BYTES = 32  # a palette, a header and padding
_SAMPLED_WEIGHTS = 1 << 16
_MOST_GROWTH = 0.005


def weights_key(kernel: ops.WeightedKernel) -> tuple[object, ...]:
    """Returns a key that is equal for kernels with the same weights in the same order."""
    order = kernel.block and min(kernel.block.depth, kernel.ofm.depth), kernel.traversal, kernel.ifm.element_bytes
    reach = (kernel.window, kernel.engine) if kernel.engine else kernel.window[-2:]
    return type(kernel), weight_shape(kernel), reach, *order, *(span.content for span in kernel.weights)


def channels_of(feature_map: ops.FeatureMap, first: int, end: int) -> ops.FeatureMap:
    """`first` must be a multiple of 16 in NHCWB16."""
    is_bricked = feature_map.layout is ops.Layout.NHCWB16
    distance = (
        first // ops.BRICK_DEPTH * feature_map.stride_c_bytes if is_bricked else first * feature_map.element_bytes
    )
    return feature_map._replace(
        depth=end - first, tiles=tuple(tile and tile.plus(distance) for tile in feature_map.tiles)
    )


def depth_slice(kernel: AnyKernel, first: int, end: int) -> AnyKernel:
    """Returns the kernel for a range of output channels. Its streams are still those of the whole."""
    changes: dict[str, Any] = {name: channels_of(each, first, end) for name, each in maps_by_channel(kernel).items()}
    chain = tuple(depth_slice(member, first, end) for member in kernel.chain)
    return replace(kernel, awaits_previous=kernel.awaits_previous and not first, chain=chain, **changes)


def maps_by_channel(member: ops.Kernel) -> dict[str, ops.FeatureMap]:
    """Returns those of one member's feature maps that have a channel for each output channel."""
    is_broadcast = isinstance(member, ops.Elementwise)
    inputs = {} if ops.sums_channels(member) else own_inputs(member)
    return {name: each for name, each in inputs.items() if not is_broadcast or each.depth == member.ofm.depth} | {
        "ofm": member.ofm
    }


class Layers:
    """Reads each kernel's constants once, and encodes each sequence of weights once."""

    def __init__(self, programs: Sequence[Program], is_thrifty: bool = False) -> None:
        self._is_thrifty = is_thrifty
        self.accelerator: Accelerator = programs[0].accelerator
        self._programs, self._searches = programs, not programs[0].needs_precedent
        self._values: dict[tuple[object, ...], np.ndarray] = {}
        self._costs: dict[tuple[object, ...], np.ndarray] = {}
        self._streams: dict[tuple[object, ...], list[bytes]] = {}
        self._raw: dict[tuple[object, ...], Span] = {}
        self._growth: dict[tuple[object, ...], float] = {}

    def weights(self, kernel: ops.WeightedKernel) -> np.ndarray:
        if (key := weights_key(kernel)) not in self._values:
            contents = [span.content for span in kernel.weights]
            if kernel.weights[0].buffer.is_raw:
                self._values[key] = np.frombuffer(contents[0], np.int16).reshape(weight_shape(kernel))
            else:
                self._values[key] = weights_of(kernel, contents, self.accelerator)
        return self._values[key]

    def records(self, kernel: ops.WeightedKernel) -> np.ndarray:
        if kernel.scales[0].buffer.is_raw:
            return np.frombuffer(kernel.scales[0].content, np.uint8).reshape(-1, RECORD_BYTES)
        return records_of(kernel.ofm.depth, [span.content for span in kernel.scales], self.accelerator)

    def must_keep(self, kernel: ops.Operation) -> bool:
        """Whether to leave a kernel's streams whole. Vela's new core sometimes beats the compressor that we call."""
        if isinstance(kernel, ops.Kernel) and not is_regular(kernel):
            return True
        if not self._is_thrifty or not isinstance(kernel, ops.WeightedKernel) or kernel.weights[0].buffer.is_raw:
            return False
        if (key := weights_key(kernel)) not in self._growth:
            orders = self.accelerator.family.weight_orders(kernel, self.accelerator)
            anew = [encode_stream(decode_stream(s.content, o), o) for s, o in zip(kernel.weights, orders, strict=True)]
            self._growth[key] = sum(map(len, anew)) / sum(span.length for span in kernel.weights) - 1
        return self._growth[key] > _MOST_GROWTH

    def with_values(self, kernel: ops.WeightedKernel, weights: np.ndarray, records: np.ndarray) -> ops.WeightedKernel:
        """Returns the kernel with raw constants, which suit any block."""
        return replace(
            kernel, weights=(self._raw_span("weights", weights),), scales=(self._raw_span("scales", records),)
        )

    def stacked(self, kernel: ops.WeightedKernel, parts: Sequence[Any]) -> ops.WeightedKernel:
        """Returns the kernel with the channels of all the parts, one after another."""
        weights, records = (np.concatenate([read(part) for part in parts]) for read in (self.weights, self.records))
        return self.with_values(kernel, weights, records)

    def _raw_span(self, name: str, values: np.ndarray) -> Span:
        if (key := (values.shape, values.tobytes())) not in self._raw:
            buffer = Buffer(
                f"raw_{name}_{len(self._raw)}", Space.CONSTANT, values.shape, str(values.dtype), values=values
            )
            self._raw[key] = Span(buffer, 0, buffer.size_bytes)
        return self._raw[key]

    def estimated_bytes(self, kernel: ops.WeightedKernel) -> np.ndarray:
        """Returns the bytes of constants before each channel and after the last, from the weights' entropy."""
        if (key := weights_key(kernel)) not in self._costs:
            rows = self.weights(kernel).reshape(kernel.ofm.depth, -1)
            codes = rows[:, :: rows.size // _SAMPLED_WEIGHTS | 1] + MAX_WEIGHT
            lengths = np.log2(codes.size / np.maximum(np.bincount(codes.ravel()), 1)).astype(np.float32)
            bits = lengths[codes].sum(axis=1, dtype=np.float64) * rows.size / codes.size
            if kernel.engine and kernel.engine.weight_format & ops.WeightFormat.FAST:
                bits[:] = 8 * len(encode_fast(rows.ravel(), False)) / len(rows)
            self._costs[key] = np.concatenate([[0], np.cumsum(bits * 1.03 / 8 + RECORD_BYTES)])
        return self._costs[key]

    def encoded(self, kernel: ops.WeightedKernel, first: int, end: int) -> dict[str, bytes]:
        """Returns the streams for a range of channels, by name. Those of a whole kernel stay as they are encoded."""
        accelerator, records = self.accelerator, self.records(kernel)[first:end]
        if (key := (weights_key(kernel), first, end)) not in self._streams:
            if end - first == kernel.ofm.depth and not kernel.weights[0].buffer.is_raw:
                self._streams[key] = [span.content for span in kernel.weights]
            else:
                part, family, weights = (
                    depth_slice(kernel, first, end),
                    accelerator.family,
                    self.weights(kernel)[first:end],
                )
                pairs = zip(
                    family.weight_shares(part, accelerator), family.weight_orders(part, accelerator), strict=True
                )
                self._streams[key] = [self._shortest(to_stream_order(weights[s], o), o) for s, o in pairs]
        found: dict[str, bytes] = {}
        shares = accelerator.stream_channels(end - first)
        for number, stream in enumerate(self._streams[key]):
            for share in shares[number : number + 1]:
                found[stream_name("scales", number)] = scale_stream(records[share].tobytes(), kernel, accelerator)
            found[stream_name("weights", number)] = stream
        return found

    def _shortest(self, values: np.ndarray, order: StreamOrder) -> bytes:
        if (digest := _digest(values, order)) not in self._known:
            options = [encode_stream(values, order)]
            if self._searches and not order.is_fast:
                with searched([values]) as found:
                    options += found
            self._known[digest] = min(options, key=len)
        return self._known[digest]

    @cached_property
    def _known(self) -> dict[bytes, bytes]:
        """The streams that the programs have already, by their values, so that equal weights stay one stream."""
        streams: dict[bytes, StreamOrder] = {}
        for kernel in weighted_kernels(op for program in self._programs for op in program.operations):
            if not kernel.weights[0].buffer.is_raw:
                orders = self.accelerator.family.weight_orders(kernel, self.accelerator)
                streams |= {span.content: order for span, order in zip(kernel.weights, orders, strict=True)}
        return {_digest(decode_stream(stream, order), order): stream for stream, order in streams.items()}


def _digest(values: np.ndarray, order: StreamOrder) -> bytes:
    return hashlib.sha256(values.data).digest() + form_of(order)


def weighted_kernels(operations: Iterable[ops.Operation]) -> list[ops.WeightedKernel]:
    return [each for each in operations if isinstance(each, ops.WeightedKernel)]


def is_unstaged(program: Program) -> bool:
    """Whether every kernel reads its weights and scales straight from the constants."""
    spans = (span for kernel in weighted_kernels(program.operations) for span in (*kernel.weights, *kernel.scales))
    return all(span.buffer.space is Space.CONSTANT for span in spans)
