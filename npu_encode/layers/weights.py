"""A layer's weights and scale records as plain values, which suit any block and any slice."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from npu_encode.codec.fast import encode_fast
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import Buffer, Space, Span, aligned
from npu_encode.npu.weight_order import order_key
from npu_encode.vela.compressor import MAX_WEIGHT

Weighted = TypeVar("Weighted", bound=ops.WeightedKernel)
_SAMPLED_WEIGHTS, _ABOVE_THE_ENTROPY = 1 << 16, 1.03
_ESTIMATES: WeakKeyDictionary[Buffer, dict[Hashable, np.ndarray]] = WeakKeyDictionary()


def values_of(spans: Sequence[Span]) -> np.ndarray:
    """Returns a layer's weights as OHWI, or its scale records. Either has a row for each output channel."""
    values = spans[0].buffer.values
    assert values is not None and spans[0].buffer.is_raw
    return values


class RawConstants:
    """Makes one buffer for equal values, so that equal constants can be told by identity."""

    def __init__(self) -> None:
        self._by_content: dict[tuple[object, ...], Span] = {}
        self._by_parts: dict[tuple[Span, ...], Span] = {}

    def span_of(self, values: np.ndarray) -> Span:
        buffer = Buffer(f"raw_{len(self._by_content)}", Space.CONSTANT, values.shape, str(values.dtype), values=values)
        return self._by_content.setdefault((values.shape, buffer.content), Span(buffer, 0, buffer.size_bytes))

    def stacked(self, kernel: Weighted, parts: Sequence[ops.WeightedKernel]) -> Weighted:
        """Returns the kernel with the channels of all the parts, one after another."""
        weights, scales = tuple(each.weights[0] for each in parts), tuple(each.scales[0] for each in parts)
        return replace(kernel, weights=(self._joined(weights),), scales=(self._joined(scales),))

    def _joined(self, spans: tuple[Span, ...]) -> Span:
        if len(spans) == 1:
            return spans[0]
        if spans not in self._by_parts:
            self._by_parts[spans] = self.span_of(np.concatenate([values_of([span]) for span in spans]))
        return self._by_parts[spans]


def weights_key(kernel: ops.WeightedKernel) -> Hashable:
    """Returns a key that is equal for layers with the same weights in the same order."""
    return kernel.weights[0].buffer, order_key(kernel)


def estimated_bytes(kernel: ops.WeightedKernel, accelerator: Accelerator) -> np.ndarray:
    """Returns the bytes of constants before each channel and after the last, from the weights' entropy."""
    known = _ESTIMATES.setdefault(kernel.weights[0].buffer, {})
    if (key := order_key(kernel)) not in known:
        rows = values_of(kernel.weights).reshape(kernel.ofm.depth, -1)
        codes = rows[:, :: rows.size // _SAMPLED_WEIGHTS | 1] + MAX_WEIGHT
        lengths = np.log2(codes.size / np.maximum(np.bincount(codes.ravel()), 1)).astype(np.float32)
        bits = lengths[codes].sum(axis=1, dtype=np.float64) * rows.size / codes.size
        if accelerator.family.weight_orders(kernel, accelerator)[0].is_fast:
            bits[:] = 8 * len(encode_fast(rows.ravel(), False)) / len(rows)
        known[key] = np.concatenate([[0], np.cumsum(bits * _ABOVE_THE_ENTROPY / 8 + RECORD_BYTES)])
    return known[key]


def rough_stream_bytes(kernel: ops.Kernel, accelerator: Accelerator) -> int:
    """Rounds to a quarter of an octave, so that layers of one shape are timed once."""
    if not isinstance(kernel, ops.WeightedKernel):
        return 0
    return aligned(round(2 ** (round(4 * math.log2(estimated_bytes(kernel, accelerator)[-1] + 16)) / 4)))
