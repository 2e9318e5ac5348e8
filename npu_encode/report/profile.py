"""Adds up the cycles and the flash of a compiled model by layer."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from npu_encode.containers.container import NpuCall
from npu_encode.npu.memory import Space
from npu_encode.npu.operations import Copy, Operation
from npu_encode.report.naming import Labels
from npu_encode.report.results import Inspection, LayerCost, NpuOperator

_COMPUTING = ("MACs", "output unit")


def layer_costs(
    calls: Sequence[NpuCall], inspection: Inspection, labels_by_call: Labels, hertz: float
) -> tuple[LayerCost, ...]:
    """Returns the layers, the costliest first."""
    cycles: dict[str, Counter[str]] = defaultdict(Counter)
    counts, sizes = Counter[str](), Counter[str]()
    stored = set[Hashable]()
    for call, operator in zip(calls, inspection.npu_operators, strict=True):
        labels = labels_by_call[call.name]
        counts.update(labels)
        for number, (operation, cost) in enumerate(zip(call.stream.unrolled.operations, operator.costs, strict=True)):
            served = _bytes_by_reader(operation, number, operator) if cost.cycles else Counter()
            shares = {reader: cost.cycles * size // served.total() for reader, size in served.items()}
            for reader, share in [(number, cost.cycles - sum(shares.values())), *shares.items()]:
                cycles[labels[reader]][cost.bound] += share
        for constant in operator.constants:
            if (place := (call.constants, constant.offset, constant.size_bytes)) not in stored:
                stored.add(place)
                sizes[labels[constant.readers[0]]] += constant.size_bytes
    layers = []
    for label, own in cycles.items():
        total, computing = own.total(), sum(own[unit] for unit in _COMPUTING)
        is_computing = 2 * computing >= total
        busiest = max(own, key=lambda unit: ((unit in _COMPUTING) == is_computing, own[unit]))
        figures = counts[label], total, total / max(inspection.cycles, 1), 1000 * total / hertz, sizes[label]
        layers.append(LayerCost(label, *figures, "MACs" if is_computing else "memory", busiest))
    return tuple(sorted(layers, key=lambda layer: -layer.cycles))


def _bytes_by_reader(operation: Operation, number: int, operator: NpuOperator) -> Counter[int]:
    """One copy may fetch the constants of many layers, and each of them bears its part of the wait."""
    served = Counter[int]()
    if isinstance(operation, Copy) and operation.source.buffer.space is Space.CONSTANT:
        start = operation.source.offset
        for constant in operator.constants:
            later = [reader for reader in constant.readers if reader > number]
            if later and start <= constant.offset < start + operation.length:
                served[later[0]] += constant.size_bytes
    return served
