"""Adds up the cycles and the flash of a compiled model by layer."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from npu_encode.compiler.memory_use import KernelNames, operation_labels
from npu_encode.containers.container import NpuCall
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses
from npu_encode.report.results import Inspection, LayerCost, NpuOperator

_COMPUTING = ("MACs", "output unit")


def layer_costs(
    calls: Sequence[NpuCall], inspection: Inspection, names: KernelNames, hertz: float
) -> tuple[LayerCost, ...]:
    """Returns the layers, the costliest first. Kernels without a name are grouped by what they do."""
    cycles: dict[str, Counter[str]] = defaultdict(Counter)
    counts, sizes = Counter[str](), Counter[str]()
    stored, groups = set[Hashable](), 0
    for call, operator in zip(calls, inspection.npu_operators, strict=True):
        program = call.stream.unrolled.program(call.name)
        known, made_up = list(names.get(call.name, ())), _made_up_names(program.operations, operator, groups)
        groups += len(set(made_up))
        merged = [(known[n] if n < len(known) else None) or name for n, name in enumerate(made_up)]
        labels = operation_labels(program, {call.name: merged})
        counts.update(labels)
        for label, cost in zip(labels, operator.costs, strict=True):
            cycles[label][cost.bound] += cost.cycles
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


def _made_up_names(operations: tuple[ops.Operation, ...], operator: NpuOperator, numbered: int) -> list[str]:
    """Names each kernel. The stripes of a layer share their weights, and its slices follow one another."""
    weights = {reader: each.offset for each in operator.constants if each.kind == "weights" for reader in each.readers}
    titles: dict[Hashable, str] = {}
    names: list[str] = []
    previous, count = None, 0
    for index, kernel in enumerate(operations):
        if isinstance(kernel, ops.Kernel):
            key = _likeness(kernel), weights.get(index)
            if key not in titles and previous and _is_next_slice(previous, kernel):
                titles[key] = names[-1]
            elif key not in titles:
                window = (
                    f" {kernel.window.height}x{kernel.window.width}" if isinstance(kernel, ops.WindowKernel) else ""
                )
                shape = f"width {kernel.ofm.width}" + f", from depth {kernel.ifm.depth}" * ops.sums_channels(kernel)
                titles[key], count = f"layer {numbered + count}: {ops.kind_name(kernel)}{window}, {shape}", count + 1
            names.append(titles[key])
            previous = kernel
    return names


def _likeness(kernel: ops.Kernel) -> Hashable:
    maps = ((each.width, each.zero_point, each.dtype) for each in (kernel.ifm, kernel.ofm))
    details = (getattr(kernel, name, None) for name in ("window", "ofm_scale", "operand_scales"))
    return ops.kind_name(kernel), kernel.activation, *maps, *details


def _is_next_slice(previous: ops.Kernel, kernel: ops.Kernel) -> bool:
    written = [access.extent for access in accesses(previous) if access.writes]
    read = [access.extent for access in accesses(kernel) if access.operand == "ifm"]
    is_fed = any(a.buffer is b.buffer and a.offset < b.end and b.offset < a.end for a in written for b in read)
    return _likeness(previous) == _likeness(kernel) and not is_fed
