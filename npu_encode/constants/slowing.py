"""Stores fast weights in the standard form, which takes fewer bytes and more cycles to decode."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from npu_encode.codec.kernel_constants import weights_of
from npu_encode.codec.order import to_stream_order
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.constants.usage import stream_passes
from npu_encode.constants.weights import Encoder, WeightStreams
from npu_encode.npu.memory import Address, encoded_constant
from npu_encode.npu.operations import Operation, WeightedKernel, WeightFormat
from npu_encode.npu.program import Program

_COMMAND_BYTES = 16  # for each further stream of a kernel


class _Reader(NamedTuple):
    program: int
    operation: int
    kernel: WeightedKernel  # in the standard form, but still with its old streams


def has_fast_weights(operations: Iterable[Operation]) -> bool:
    engines = (getattr(each, "engine", None) for each in operations)
    return any(engine and engine.weight_format & WeightFormat.FAST for engine in engines)


def with_standard_weights(
    programs: Sequence[Program], share: float, encoder: Encoder, store: StreamStore
) -> list[Program]:
    """Converts layers until a share of the most that can be is saved, first those that save most for a weight."""
    accelerator, streams = programs[0].accelerator, WeightStreams(store)
    readers: dict[tuple[bytes, tuple[object, ...]], list[_Reader]] = defaultdict(list)
    standard = {}
    for number, program in enumerate(programs):
        for read in (read for read in trace_constants(program).streams if read.operand == "weights"):
            old: Any = program.operations[read.kernel]
            if old.engine and old.engine.weight_format & WeightFormat.FAST:
                form = WeightFormat(old.engine.weight_format & WeightFormat.SPARSE)
                new = replace(old, engine=old.engine._replace(weight_format=form))
                orders = accelerator.family.weight_orders(new, accelerator)
                if (key := (read.origin.content, tuple(orders))) not in standard:
                    weights = weights_of(old, [read.origin.content], accelerator)
                    pairs = zip(accelerator.family.weight_shares(new, accelerator), orders, strict=True)
                    standard[key] = [streams.of_values(to_stream_order(weights[s], o), o) for s, o in pairs]
                readers[key].append(_Reader(number, read.kernel, new))
    streams.compress(encoder)
    savings = {
        key: len(key[0]) - sum(len(each.content) for each in own) - _COMMAND_BYTES * (len(own) - 1) * len(readers[key])
        for key, own in standard.items()
    }
    work = {key: len(key[0]) * sum(stream_passes(reader.kernel) for reader in own) for key, own in readers.items()}
    wanted_bytes = share * sum(max(each, 0) for each in savings.values())
    operations = [list(program.operations) for program in programs]
    for key in sorted((key for key in savings if savings[key] > 0), key=lambda key: -savings[key] / work[key]):
        if wanted_bytes > 0:
            contents = [each.content for each in standard[key]]
            spans = tuple(Address(encoded_constant("weights", each), 0).span(len(each)) for each in contents)
            for number, index, kernel in readers[key]:
                operations[number][index] = replace(kernel, weights=spans)
            wanted_bytes -= savings[key]
    changed = [replace(each, operations=tuple(own)) for each, own in zip(programs, operations, strict=True)]
    return changed if changed == list(programs) else encode_programs(changed, encoder, store=store)
