"""Proves that two command streams compute the same values, for every input.

Both run side by side over symbolic memory. A constant byte is its value. Every other byte is a number that
nothing else has: the caller's bytes are numbered by place, and a kernel's output by kernel and position.
Copies move those numbers. If each pair of kernels has the same settings and reads the same numbers, then by
induction both write the same values.

Nothing may differ unless one of these rules allows it:

- A register that a kernel does not read, or on which none of its addresses depends, may hold another value.
- Copies may come and go, and constants may move, as long as every kernel reads the same.
- Weights may be encoded otherwise, within the limits that Vela's encoders keep.
- BLOCKDEP may be stricter.
- A wait may go if no copy races without it and, where it held a kernel back, it stood before a copy and
  BLOCKDEP does its work.
- Memory may end up different. That is returned as an `Effect`, and `outliving.py` shows that it never matters.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import numpy as np

from npu_encode.codec.decoder import decode_weights, decode_with_slices
from npu_encode.codec.limits import broken_limit
from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.errors import CheckError, InputError
from npu_encode.npu.addressing import buffer_of, gather, parts, perform_copy, repeat_of, scatter, tile_address
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import CONSTANT_REGION, TABLES, Buffer, Space, Span
from npu_encode.npu.operations import Binary, Copy, FeatureMap, Kernel, Repeat, WeightedKernel, kind_name
from npu_encode.npu.program import input_maps, stream_name, streams
from npu_encode.npu.stream import Stream
from npu_encode.npu.waits import KERNELS_DONE, Wait
from npu_encode.progress import track
from npu_encode.proof.races import find_races

_UNDEFINED = -1  # table memory that holds no table
_FIRST_SYMBOL = 256
_PLACED = ("ifm", "ifm2", "ofm", "block_dependency", "table_slot", "scales", "weights")


@dataclass(frozen=True)
class Effect:
    """What the two streams leave in the caller's memory. Each dictionary has an array of bytes for each region."""

    differs: dict[int, np.ndarray]
    consumed: dict[int, np.ndarray]  # whether a kernel reads the value that the caller left there
    _symbols: dict[int, range]
    _final: dict[int, np.ndarray]  # after the old stream

    def overwritten(self, region: int) -> np.ndarray:
        """The bytes that the old stream changes."""
        return self._final[region] != np.arange(self._symbols[region].start, self._symbols[region].stop)

    def spoiled_after(self, spoiled: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """The bytes that differ afterwards, given those that differed before."""
        by_symbol = np.concatenate([np.zeros(_FIRST_SYMBOL, bool), *(spoiled[each] for each in self._symbols), [False]])
        return {
            region: differs | by_symbol.take(self._final[region], mode="clip")
            for region, differs in self.differs.items()
        }


def prove_equivalent(before: Stream, after: Stream) -> Effect:
    """Raises `CheckError`, with the first difference, unless `after` is safe and its kernels equal those `before`."""
    if before.accelerator != after.accelerator:
        raise CheckError(f"the accelerator changed from {before.accelerator.name} to {after.accelerator.name}")
    if before.stop_mask != after.stop_mask:
        raise CheckError(f"the mask of OP_STOP changed from {before.stop_mask:#06x} to {after.stop_mask:#06x}")
    if race := next(find_races(after), None):
        raise CheckError(str(race))
    loops = [[step.loop for step in each.steps if isinstance(step, Kernel)] for each in (before, after)]
    return (_Comparison(before, after) if loops[0] == loops[1] else _Comparison(before.unrolled, after.unrolled)).run()


class _Started(NamedTuple):
    word: int
    kernel: Kernel
    has_waited: bool  # for the kernel before it to finish
    has_copied: bool  # since that wait


class _Machine:
    def __init__(self, stream: Stream, symbols: dict[int, range], dtype: type) -> None:
        self.stream, self._symbols, self._dtype = stream, symbols, dtype
        self._cells: dict[Buffer, np.ndarray] = {TABLES: np.full(TABLES.size_bytes, _UNDEFINED, dtype)}

    def cells(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._cells:
            if buffer.space is Space.CONSTANT:
                self._cells[buffer] = np.frombuffer(buffer.content, np.uint8)
            else:
                assert buffer.region is not None
                symbols = self._symbols[buffer.region]
                self._cells[buffer] = np.arange(symbols.start, symbols.stop, dtype=self._dtype)
        return self._cells[buffer]

    def read(self, span: Span) -> np.ndarray:
        return self.cells(span.buffer)[span.offset : span.end]

    def kernels(self) -> Iterator[_Started]:
        """Performs the copies on the way to each kernel."""
        has_waited = has_copied = False
        for word, step in self.stream.numbered_steps():
            if isinstance(step, Copy):
                perform_copy(step, self.cells(step.source.buffer), self.cells(step.destination.buffer))
                has_copied = True
            elif isinstance(step, Wait):
                has_waited, has_copied = (True, False) if step == KERNELS_DONE else (has_waited, has_copied)
            else:
                yield _Started(word, step, has_waited, has_copied)
                has_waited = False
                if self.stream.accelerator.kernels_destroy_tables and not step.table:
                    self._cells[TABLES][:] = _UNDEFINED


@cache
def _settings(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.name not in _PLACED)


def _output_bytes(kernel: Kernel) -> int:
    return times_of(kernel) * math.prod(kernel.ofm.shape) * kernel.ofm.element_bytes


def _place(feature_map: FeatureMap) -> tuple[Any, ...]:
    """Equal if every element has the same address and meaning."""
    found = parts(feature_map)
    bases = [tile_address(feature_map, part.tile).offset for part in found]
    return (
        _meaning(feature_map),
        feature_map.layout,
        buffer_of(feature_map).region,
        bases,
        [(part.box, part.place) for part in found],
    )


def _meaning(feature_map: FeatureMap) -> tuple[Any, ...]:
    return feature_map.dtype, feature_map.shape, feature_map.zero_point


def _is_constant(cells: np.ndarray) -> bool:
    return bool(cells.min() >= 0 and cells.max() < _FIRST_SYMBOL)


class _Comparison:
    def __init__(self, before: Stream, after: Stream) -> None:
        symbols, self._next_symbol = {}, _FIRST_SYMBOL
        if before.regions.keys() != after.regions.keys():
            raise CheckError("it uses other regions of memory")
        for region in sorted(before.regions.keys() - {CONSTANT_REGION}):
            # Both get the larger size, since a region that grew may now cover a tensor that lay beyond it.
            size = max(stream.regions[region].size_bytes for stream in (before, after))
            symbols[region] = range(self._next_symbol, self._next_symbol + size)
            self._next_symbol += size
        self._symbols, self._consumed = symbols, np.zeros(self._next_symbol, bool)
        self._kernels = [step for step in before.steps if isinstance(step, Kernel)]
        self._dtype = np.int32 if self._next_symbol + sum(map(_output_bytes, self._kernels)) < 2**31 else np.int64
        self._old, self._new = (_Machine(stream, symbols, self._dtype) for stream in (before, after))
        self._is_covered = before.accelerator.family.is_covered
        self._equal_streams: set[tuple[bytes, bytes, int]] = set()

    def run(self) -> Effect:
        counted, previous = track(range(len(self._kernels)), "proving"), None
        for number, old, new in zip_longest(counted, self._old.kernels(), self._new.kernels()):
            if old is None or new is None:
                raise CheckError("the number of kernels changed")
            try:
                self._compare(old.kernel, new.kernel)
                is_unheld = previous and old.has_waited and not new.has_waited
                if previous and is_unheld and not (old.has_copied and self._is_covered(previous, new.kernel)):
                    raise CheckError("it no longer waits for the kernel before it")
            except (CheckError, InputError) as error:
                raise CheckError(f"kernel {number} ({kind_name(new.kernel)} at word {new.word}): {error}") from None
            previous = new.kernel
        was, now = ({n: side.cells(side.stream.regions[n]) for n in self._symbols} for side in (self._old, self._new))
        consumed = {region: self._consumed[own.start : own.stop] for region, own in self._symbols.items()}
        return Effect({region: was[region] != now[region] for region in was}, consumed, self._symbols, was)

    def _consume(self, cells: np.ndarray) -> None:
        if cells.min() < len(self._consumed):
            self._consumed[cells[cells < len(self._consumed)]] = True

    def _compare(self, old: Kernel, new: Kernel) -> None:
        if type(old) is not type(new):
            raise CheckError(f"it was a {kind_name(old)}")
        for name in _settings(cast(Any, type(old))):
            if getattr(old, name) != getattr(new, name):
                raise CheckError(f"its {name} changed from {getattr(old, name)} to {getattr(new, name)}")
        if new.block_dependency > old.block_dependency:
            raise CheckError("its BLOCKDEP became weaker")
        if _place(old.ofm) != _place(new.ofm):
            raise CheckError("its OFM changed or moved")
        if isinstance(old, Binary) and isinstance(new, Binary) and _meaning(old.ifm2) != _meaning(new.ifm2):
            raise CheckError("its IFM2 changed its type, shape or zero point")
        for (name, old_map), new_map in zip(input_maps(old).items(), input_maps(new).values(), strict=True):
            self._compare_input(name.upper(), old_map, new_map, repeat_of(old, name))
        self._compare_streams(old, new)
        if old.table and new.table:
            table = self._new.read(new.table)
            if table.min() == _UNDEFINED or not np.array_equal(self._old.read(old.table), table):
                raise CheckError("its lookup table differs, or was destroyed")
            self._consume(table)
        first, self._next_symbol = self._next_symbol, self._next_symbol + _output_bytes(old)
        output = np.arange(first, self._next_symbol, dtype=self._dtype).reshape(times_of(old), *old.ofm.shape[:2], -1)
        scatter(old.ofm, self._old.cells(buffer_of(old.ofm)), output, repeat_of(old, "ofm"))
        scatter(new.ofm, self._new.cells(buffer_of(new.ofm)), output, repeat_of(new, "ofm"))

    def _compare_input(self, name: str, old: FeatureMap, new: FeatureMap, repeat: Repeat | None) -> None:
        if _meaning(old) != _meaning(new):
            raise CheckError(f"its {name} changed its type, shape or zero point")
        cells = gather(new, self._new.cells(buffer_of(new)), repeat)
        if (gather(old, self._old.cells(buffer_of(old)), repeat) != cells).any():
            raise CheckError(f"its {name} holds other values")
        self._consume(cells)
        # BLOCKDEP was worked out for the old addresses. Only constants cannot depend on the kernel before.
        if _place(old) != _place(new) and not _is_constant(cells):
            raise CheckError(f"its {name} moved")

    def _compare_streams(self, old: Kernel, new: Kernel) -> None:
        old_spans, new_spans = streams(old), streams(new)
        if old_spans.keys() != new_spans.keys():
            raise CheckError(f"it reads the streams {list(new_spans)}, where it read {list(old_spans)}")
        if not old_spans:
            return
        accelerator = self._old.stream.accelerator
        contents = {}
        for name in old_spans:
            pair = self._old.read(old_spans[name]), self._new.read(new_spans[name])
            if not all(map(_is_constant, pair)):
                raise CheckError(f"its {name} are not constants: the buffer is stale or overwritten")
            contents[name] = [cells.astype(np.uint8).tobytes() for cells in pair]
        for number, channels in enumerate(accelerator.stream_channels(old.ofm.depth)):
            name, need = stream_name("scales", number), RECORD_BYTES * len(channels)
            was, now = contents.get(name, (b"", b""))
            if len(now) < need or was[:need] != now[:need]:
                raise CheckError(f"its {name} differ")
        if isinstance(old, WeightedKernel):
            for number, order in enumerate(accelerator.family.weight_orders(old, accelerator)):
                was, now = contents.get(name := stream_name("weights", number), (b"", b""))
                key = was, now, order.stream_length
                if was != now and key not in self._equal_streams:
                    values, slices = decode_with_slices(now, order.stream_length)
                    if not np.array_equal(decode_weights(was, order.stream_length), values):
                        raise CheckError(f"its {name} differ")
                    if broken := broken_limit(slices):
                        raise CheckError(f"its {name} break a limit that Vela keeps: {broken}")
                    self._equal_streams.add(key)
