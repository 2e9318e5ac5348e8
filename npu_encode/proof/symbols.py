"""Runs command streams over symbols instead of values.

A constant byte is its value, and a byte that the caller left is a number made of its address. Each element that a
kernel computes gets a 64-bit fingerprint of its formula: the kernel's arithmetic, that channel's weights and scales,
and the symbols under its window. So the symbol does not depend on where anything lies, on the order of the kernels, or
on how a layer is cut into kernels and blocks. Different formulas share a fingerprint with a chance of about 2^-63.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from itertools import permutations
from typing import Any, cast

import numpy as np

from npu_encode.codec.kernel_constants import records_of
from npu_encode.codec.scales import ScaleRecords, unpack_records
from npu_encode.errors import CheckError, located
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import (
    accesses,
    buffer_of,
    gather,
    in_whole_bricks,
    parts,
    perform_copy,
    repeat_of,
    scatter,
)
from npu_encode.npu.chains import as_stored, members, output_map, own_inputs
from npu_encode.npu.loops import iterations, times_of
from npu_encode.npu.memory import ARENA_REGION, TABLES, Buffer, Space, Span
from npu_encode.npu.scaling import is_linear
from npu_encode.npu.stream import Stream
from npu_encode.npu.weight_order import Channels, weight_shape
from npu_encode.progress import track
from npu_encode.proof.prints import COMPUTED, CONSTANT_END, factors, fingerprint, folded, mixed
from npu_encode.proof.sums import linear_outputs, maxima
from npu_encode.proof.weights import Decoded, Weights

_REGION_SHIFT = 32
_NO_TABLE, _PADDING, _INSERTED_ZERO = (np.uint64(number) for number in (1 << 62, 2**62 + 1, 2**62 + 2))
_LOOP_CHUNK_BYTES = 1 << 20
# All other fields of a kernel are part of its formula. These are checked by `rules.py`, or show in the symbols.
_NOT_ARITHMETIC = "ifm ifm2 ofm scales weights padding loop table_slot unit_broadcast".split()
_NOT_ARITHMETIC += "block shram ifm2_start block_dependency awaits_previous engine routing chain origin".split()


def initial_symbols(region: int, size: int) -> np.ndarray:
    return np.arange(region << _REGION_SHIFT, (region << _REGION_SHIFT) + size, dtype=np.uint64)


def addresses_in(symbols: np.ndarray, region: int) -> np.ndarray:
    """Returns the addresses in a region whose first contents are among the symbols."""
    return (symbols[symbols >> np.uint64(_REGION_SHIFT) == region] & np.uint64(2**_REGION_SHIFT - 1)).astype(np.int64)


class Machine:
    """Symbolic memory, which lasts from one stream to the next."""

    def __init__(self, sizes: Mapping[int, int], weights: Weights) -> None:
        self._arena_start = 0
        self.regions = {region: initial_symbols(region, size) for region, size in sizes.items()}
        self.consumed = {region: np.zeros(size, bool) for region, size in sizes.items()}  # first contents that are read
        self.kernels: list[tuple[int, str]] = []  # a digest of each kernel's output, and its name
        self._weights, self._tables = weights, np.full(TABLES.size_bytes, _NO_TABLE)
        self._links: dict[int, np.ndarray] = {}
        self._sums = np.zeros(0, np.uint64)  # what the latest kernel left in the accumulators

    def run(self, stream: Stream, arena_start: int = 0) -> None:
        self._tables[:], self._arena_start = _NO_TABLE, arena_start
        for word, step in track(list(stream.numbered_steps()), "proving"):
            if isinstance(step, ops.IndexedCopy):
                self._indexed_copy(step)
            elif isinstance(step, ops.Copy):
                perform_copy(step, self._cells(step.source.buffer), self._cells(step.destination.buffer))
            elif isinstance(step, ops.Kernel):
                name, digest = f"kernel {len(self.kernels)} ({ops.kind_name(step)} at word {word})", 0
                chunk = max(_LOOP_CHUNK_BYTES // sum(part.box.size for part in parts(step.ifm)), 1)
                with located(name):
                    for first in range(0, times_of(step), chunk):
                        part = iterations(step, first, min(first + chunk, times_of(step)))
                        digest += self._kernel(part, stream.accelerator)
                self.kernels.append((digest % 2**64, name))
                if stream.accelerator.kernels_destroy_tables and not step.table:
                    self._tables[:] = _NO_TABLE

    def consume(self, symbols: np.ndarray) -> None:
        """Notes which of the caller's bytes a result depends on."""
        if symbols.size and symbols.min() < COMPUTED:
            for region, marks in self.consumed.items():
                marks[addresses_in(symbols, region)] = True

    def _cells(self, buffer: Buffer) -> np.ndarray:
        if buffer.space is Space.CONSTANT:
            return np.frombuffer(buffer.content, np.uint8)
        if buffer is TABLES:
            return self._tables
        return self.regions[buffer.region or 0][self._arena_start if buffer.region == ARENA_REGION else 0 :]

    def _constant(self, span: Span, what: str) -> bytes:
        cells = self._cells(span.buffer)[span.offset : span.end]
        if cells.max() >= CONSTANT_END:
            raise CheckError(f"its {what} are not constants: the buffer is stale or overwritten")
        return cells.astype(np.uint8).tobytes()

    def _indexed_copy(self, copy: ops.IndexedCopy) -> None:
        """Any byte that it may write depends on all that it may read."""
        *read, written = (access.view(self._cells(access.buffer)) for access in accesses(copy))
        inputs = [each.astype(np.uint64) for each in read]
        for each in inputs:
            self.consume(each)
        written[...] = _opaque(written.shape, inputs, copy.is_scatter)

    def _kernel(self, kernel: ops.Kernel, accelerator: Accelerator) -> int:
        ofm, repeat = output_map(kernel), repeat_of(kernel, "ofm")
        if ops.only_copies(kernel):
            output, self._sums = self._read(kernel, "ifm"), self._sums[:0]
        else:
            output = self._bytes_of_chain(kernel, accelerator)
            output = self._without_added_zeros(kernel, output) if ops.adds_plainly(kernel) else output
        cells, bricks = self._cells(buffer_of(ofm)), in_whole_bricks(ofm)
        if bricks.depth > ofm.depth and _lies_within(bricks, len(cells)) and not repeat:
            scatter(bricks, cells, mixed(gather(bricks, cells)))  # the spare lanes may or may not be overwritten
        scatter(ofm, cells, output, repeat)
        return int(output.sum())

    def _without_added_zeros(self, kernel: ops.Kernel, output: np.ndarray) -> np.ndarray:
        """Where one addend is the constant 0, the sum has the bytes of the other."""
        cells = output, self._read(kernel, "ifm"), self._read(kernel, "ifm2")
        sums, *addends = (each.reshape(*each.shape[:-1], -1, kernel.ofm.element_bytes) for each in cells)
        for one, other in permutations(addends):
            sums = np.where(one.any(axis=-1, keepdims=True), sums, other)
        return sums.reshape(output.shape)

    def _bytes_of_chain(self, kernel: ops.Kernel, accelerator: Accelerator) -> np.ndarray:
        for member in members(kernel):
            self._links[member.routing.ofm_link] = symbols = self._computed(member, accelerator)
        self._links.clear()
        symbols, size = as_stored(member, symbols) if kernel.engine else symbols, member.ofm.element_bytes
        if size == 1:
            return symbols
        cells = symbols[..., None] ^ np.arange(size, dtype=np.uint64)
        if self._weights.keeps_values and isinstance(member, ops.WeightedKernel) and member.ifm.element_bytes == size:
            cells = self._with_copied_bytes(member, symbols, cells)
        return np.reshape(cells, (*symbols.shape[:-1], -1))

    def _with_copied_bytes(self, kernel: ops.Kernel, symbols: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """An output that has the symbol of an input is a copy of it, and so has its bytes."""
        known, firsts = np.unique(self._elements(kernel, "ifm"), return_index=True)
        places = np.searchsorted(known, symbols).clip(max=len(known) - 1)
        given = self._read(kernel, "ifm").reshape(-1, cells.shape[-1])
        return np.where((known[places] == symbols)[..., None], given[firsts[places]], cells)

    def _read(self, kernel: ops.Kernel, name: str) -> np.ndarray:
        """Returns the symbols of the bytes that the kernel takes from one input."""
        feature_map = getattr(kernel, name)
        if name == "ifm":
            feature_map = feature_map._replace(depth=ops.needed_ifm_shape(kernel)[2])
        return gather(feature_map, self._cells(buffer_of(feature_map)), repeat_of(kernel, name)).astype(
            np.uint64, copy=False
        )

    def _elements(self, kernel: ops.Kernel, name: str) -> np.ndarray:
        feature_map, link = getattr(kernel, name), getattr(kernel.routing, f"{name}_link")
        if not feature_map.tiles[0]:  # a scalar is part of the formula
            return self._links[link].reshape(feature_map.shape).copy() if link >= 0 else np.zeros((1, 1, 1), np.uint64)
        self.consume(symbols := self._read(kernel, name))
        size = feature_map.element_bytes
        if size == 1:
            return symbols
        cells = symbols.reshape(*symbols.shape[:-1], -1, size)
        if not self._weights.keeps_values:
            return folded(cells, "bytes")
        # An element that was written whole gets its own symbol back, so that a copy of it is still that element.
        is_whole = (cells == cells[..., :1] ^ np.arange(size, dtype=np.uint64)).all(axis=-1)
        return np.where(is_whole, cells[..., 0], folded(cells, "bytes"))

    def _computed(self, kernel: ops.Kernel, accelerator: Accelerator) -> np.ndarray:
        """Returns a symbol for each element of one member's result."""
        symbols, *others = inputs = [self._elements(kernel, name) for name in own_inputs(kernel)]
        if self._weights.keeps_values and (found := self._in_any_form(kernel, inputs, accelerator)) is not None:
            self._sums = found.copy() if isinstance(kernel, ops.WindowKernel) else found[:0]
            return found
        if isinstance(kernel, ops.Resize | ops.MatrixProduct):
            symbols = _opaque(kernel.ofm.shape, [symbols, *others], kernel.padding)
        elif isinstance(kernel, ops.WindowKernel):
            symbols = _windows(kernel, folded(symbols, "channels")[..., None] if ops.sums_channels(kernel) else symbols)
            symbols = sum((each * factors("ifm2", 1) for each in others), symbols + self._channels(kernel, accelerator))
        else:
            if _is_swapped(kernel):
                symbols, others = np.broadcast_to(others[0], symbols.shape).copy(), [symbols]
            if kernel.engine and symbols.shape != kernel.ofm.shape:
                symbols = np.broadcast_to(symbols, kernel.ofm.shape).copy()
            symbols += others[0] * factors("ifm2", 1) if others else np.uint64(0)
        if kernel.engine and kernel.engine.start is ops.Start.KEPT:
            if self._sums.shape != symbols.shape:
                raise CheckError("it goes on from sums that the kernel before it did not leave")
            symbols += self._sums * factors("kept", 1)
        symbols += fingerprint(_arithmetic(kernel), self._table(kernel))
        self._sums = mixed(symbols) if not kernel.engine or isinstance(kernel, ops.WindowKernel) else mixed(symbols)[:0]
        return symbols

    def _table(self, kernel: ops.Kernel) -> bytes | None:
        if not (table := kernel.table):
            return None
        self.consume(symbols := self._tables[table.offset : table.end])
        if (symbols == _NO_TABLE).any():
            raise CheckError("its lookup table was never loaded, or was destroyed")
        return hashlib.sha256(symbols.tobytes()).digest()

    def _in_any_form(self, kernel: ops.Kernel, inputs: list[np.ndarray], accelerator: Accelerator) -> np.ndarray | None:
        """Returns symbols that do not depend on the kernel's form, if `sums.py` has a rule for it."""
        if ops.is_plain_maximum(kernel):
            return maxima(kernel, inputs)
        if not isinstance(kernel, ops.WindowKernel) or not is_linear(kernel):
            return None
        marks = set[np.uint64]()
        if isinstance(kernel, ops.WeightedKernel):
            weights, layout = (
                np.zeros(weight_shape(kernel), np.int16),
                accelerator.family.record_layout(kernel, accelerator),
            )
            for channels, decoded in self._streams(kernel, accelerator):
                weights[channels], marks = decoded.values, marks | {decoded.mark}
            records = unpack_records(self._records(kernel, accelerator), layout)
        else:
            assert isinstance(kernel, ops.Pooling) and kernel.ofm_scale
            weights = np.ones((1, kernel.window.height, kernel.window.width, 1), np.int16)
            records = ScaleRecords(*(np.array([each]) for each in (0, *kernel.ofm_scale)))
        ofm, clamps = kernel.ofm, (kernel.activation, kernel.clip_range, kernel.routing.is_clamped)
        settings = kernel.rounding, clamps, ofm.dtype, ofm.zero_point, ops.accumulator_of(kernel), self._table(kernel)
        return linear_outputs(kernel, inputs[0], weights, records, fingerprint(settings, sorted(filter(None, marks))))

    def _channels(self, kernel: ops.WindowKernel, accelerator: Accelerator) -> np.ndarray:
        """Returns a fingerprint of each output channel's scale record and weights."""
        found = np.zeros(kernel.ofm.depth, np.uint64)
        if kernel.scales:
            found += folded(self._records(kernel, accelerator).astype(np.uint64), "records")
        for channels, decoded in self._streams(kernel, accelerator) if isinstance(kernel, ops.WeightedKernel) else ():
            found[channels] += decoded.prints
        return mixed(found)

    def _records(self, kernel: ops.WindowKernel, accelerator: Accelerator) -> np.ndarray:
        return records_of(kernel.ofm.depth, [self._constant(span, "scales") for span in kernel.scales], accelerator)

    def _streams(self, kernel: ops.WeightedKernel, accelerator: Accelerator) -> Iterator[tuple[Channels, Decoded]]:
        family = accelerator.family
        orders, shares = family.weight_orders(kernel, accelerator), family.weight_shares(kernel, accelerator)
        if len(orders) != len(kernel.weights):
            raise CheckError(f"it has {len(kernel.weights)} weight stream(s), but needs {len(orders)}")
        for channels, span, order in zip(shares, kernel.weights, orders, strict=True):
            yield channels, self._weights.of(self._constant(span, "weights"), order)


def _opaque(shape: tuple[int, ...], inputs: list[np.ndarray], details: object) -> np.ndarray:
    """Returns symbols of which each depends on its place and on every input, for what is never cut or reordered."""
    digests = [(each.shape, hashlib.sha256(np.ascontiguousarray(each).data).digest()) for each in inputs]
    return mixed(np.arange(math.prod(shape), dtype=np.uint64) + fingerprint(shape, digests, details)).reshape(shape)


def _lies_within(feature_map: ops.FeatureMap, size: int) -> bool:
    return all(feature_map.tiles[tile].offset + box.high <= size for tile, box, _ in parts(feature_map))  # type: ignore[union-attr]


@cache
def _arithmetic_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in _NOT_ARITHMETIC]


def _is_swapped(kernel: ops.Kernel) -> bool:
    """Whether its first operand comes through IFM2, which is the only one that can be broadcast."""
    return isinstance(kernel, ops.Binary) and kernel.reversed_operands and kernel.scalar is None


def _arithmetic(kernel: ops.Kernel) -> tuple[object, ...]:
    maps = [*own_inputs(kernel).values(), kernel.ofm]
    if isinstance(kernel, ops.Binary) and _is_swapped(kernel):
        maps, kernel = [kernel.ifm2, kernel.ifm, kernel.ofm], replace(kernel, reversed_operands=False)
    return (
        type(kernel).__name__,
        [getattr(kernel, name) for name in _arithmetic_fields(cast(Any, type(kernel)))],
        [(each.dtype, each.zero_point) for each in maps],
        kernel.ifm.depth - ops.needed_ifm_shape(kernel)[2],
        (_accumulator(kernel), *kernel.engine[1:3]) if kernel.engine else kernel.shram and kernel.shram.accumulator,
        kernel.routing.is_clamped,
        ops.is_padded_average(kernel),
    )


def _accumulator(kernel: ops.Kernel) -> ops.Accumulator:
    """A whole sum over channels that 32 bits hold for every input is the same in any accumulator."""
    assert kernel.engine
    accumulator, start, has_output = kernel.engine[:3]
    if (
        isinstance(kernel, ops.Pooling)
        and kernel.mode is ops.PoolingMode.SUM
        and start is ops.Start.ZERO
        and has_output
    ):
        terms = kernel.window.height * kernel.window.width * kernel.ifm.depth
        extremes = [terms * (value - kernel.ifm.zero_point) for value in ops.FULL_CLAMP[kernel.ifm.dtype]]
        if kernel.ifm.element_bytes < 4 and all(-(1 << 31) <= each < 1 << 31 for each in extremes):
            return ops.Accumulator.INT32
    return accumulator


def _windows(kernel: ops.WindowKernel, symbols: np.ndarray) -> np.ndarray:
    """Sums the symbols under each window, with another factor for each row and each column of it."""
    window, padding = kernel.window, kernel.padding
    sizes = ops.window_input_size(kernel.ofm, window, padding, ops.Upscale.NONE)
    axes = [
        (window.height, window.stride_y, window.dilation_y, (padding.top, padding.bottom), kernel.ofm.height),
        (window.width, window.stride_x, window.dilation_x, (padding.left, padding.right), kernel.ofm.width),
    ]
    if kernel.upscale:
        symbols = symbols.repeat(2, -3).repeat(2, -2)[..., : sizes[0], : sizes[1], :]
        if kernel.upscale is ops.Upscale.ZEROS:
            symbols[..., 1::2, :, :] = symbols[..., 1::2, :] = _INSERTED_ZERO
    if any(padding):
        margins = [(0, 0)] * (symbols.ndim - 3) + [axes[0][3], axes[1][3], (0, 0)]
        symbols = np.pad(symbols, margins, constant_values=_PADDING)
    for axis, (taps, stride, dilation, _, count) in zip((-3, -2), axes, strict=True):
        rows = np.moveaxis(symbols, axis, 0)
        first, *others = (rows[tap * dilation :: stride][:count] for tap in range(taps))
        total = first.copy(order="K") if others else first
        for view, factor in zip(others, factors(f"axis {axis}", len(others)), strict=True):
            total += view * factor
        symbols = np.moveaxis(total, 0, axis)
    return symbols
