"""The encoded streams of any range of a layer's channels."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from npu_encode.codec.kernel_constants import scale_stream
from npu_encode.codec.order import to_stream_order
from npu_encode.constants.store import StreamStore, Weights
from npu_encode.layers.recovery.recover import GivenLayer
from npu_encode.layers.slices import depth_slice
from npu_encode.layers.weights import values_of, weights_key
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.program import stream_name
from npu_encode.schedule.thresholds import MOST_STREAM_GROWTH

STREAM_OVERHEAD_BYTES = 32  # a palette, a header and padding
Cuts = Mapping[Hashable, Sequence[int]]  # by a layer's weights, the channels at which it must be cut, and at no others


class _SmallStreams(NamedTuple):
    """A layer whose streams in the input are smaller than the compressor's."""

    cuts: Sequence[int]
    growth_bytes: int
    work: float  # its share of all the outputs


class LayerStreams:
    """Weights that the input has in the same order keep the input's stream."""

    def __init__(
        self, given: Sequence[GivenLayer], accelerator: Accelerator, store: StreamStore, searches: bool
    ) -> None:
        self.accelerator, self._store, self._searches = accelerator, store, searches
        self._given: dict[bytes, bytes] = {}  # by the digest of their weights
        self._streams: dict[Hashable, list[bytes]] = {}
        self._worth_keeping: dict[Hashable, _SmallStreams] = {}
        outputs, total_bytes = Counter[Hashable](), 0
        for layer in given:
            outputs[weights_key(layer.kernel)] += math.prod(layer.kernel.ofm.shape)
        for key, layer in {weights_key(layer.kernel): layer for layer in given}.items():
            size = sum(span.length for each in layer.slices for span in each.weights)
            if (growth := sum(map(self._note, layer.slices)) - size) > MOST_STREAM_GROWTH * size:
                cuts = list(accumulate(each.ofm.depth for each in layer.slices[:-1]))
                self._worth_keeping[key] = _SmallStreams(cuts, growth, outputs[key] / outputs.total())
            total_bytes += size
        self._total_bytes = total_bytes

    def cuts_to_keep(self, likely_gain: float) -> Cuts:
        """Returns the input's cuts for each layer whose new streams would cost more flash than they save cycles.

        `likely_gain` is the share of a layer's cycles that another block or other cuts are taken to save.
        """
        layers = self._worth_keeping.items()
        return {key: own.cuts for key, own in layers if own.growth_bytes / self._total_bytes > likely_gain * own.work}

    def _note(self, kernel: ops.WeightedKernel) -> int:
        """Remembers a kernel's streams, and returns the bytes that the compressor takes for them."""
        orders, size = self.accelerator.family.weight_orders(kernel, self.accelerator), 0
        for span, order in zip(kernel.weights, orders, strict=True):
            weights = Weights(self._store.decoded(span.content, order), order)
            self._given[weights.digest] = span.content
            size += len(self._store.compressed(weights))
        return size

    def encoded(self, kernel: ops.WeightedKernel, first: int, end: int) -> dict[str, bytes]:
        """Returns the weight and scale streams for a range of channels, by name."""
        if (key := (weights_key(kernel), first, end)) not in self._streams:
            self._streams[key] = self._weight_streams(kernel, first, end)
        records, found = values_of(kernel.scales)[first:end], {}
        shares = self.accelerator.stream_channels(end - first)
        for number, stream in enumerate(self._streams[key]):
            if number < len(shares):
                own = records[shares[number]].tobytes()
                found[stream_name("scales", number)] = scale_stream(own, kernel, self.accelerator)
            found[stream_name("weights", number)] = stream
        return found

    def _weight_streams(self, kernel: ops.WeightedKernel, first: int, end: int) -> list[bytes]:
        part, values, family = depth_slice(kernel, first, end), values_of(kernel.weights), self.accelerator.family
        pairs = zip(
            family.weight_shares(part, self.accelerator), family.weight_orders(part, self.accelerator), strict=True
        )
        sequences = [Weights(to_stream_order(values[first:end][share], order), order) for share, order in pairs]
        return [self._given.get(each.digest) or self._store.shortest([each], self._searches)[0] for each in sequences]
