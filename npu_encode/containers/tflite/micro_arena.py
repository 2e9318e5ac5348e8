"""The least arena in which TFLite Micro loads a model, on a 32-bit CPU and built with `TF_LITE_STATIC_MEMORY`.

Its records grow down from the arena's end, and stay. The start holds the planner's own tables first, and the tensors
afterwards (`micro_allocator.cc`).
"""

from typing import Any, NamedTuple

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.micro_kernels import record_bytes, scratch_requests
from npu_encode.containers.tflite.micro_planner import Lives, bytes_to_place, planned_tensors, unplanned_tensors
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, tensor_bytes
from npu_encode.npu.memory import ALIGNMENT, aligned

_ALLOCATORS = 128
_SUBGRAPH, _TENSOR, _OPERATOR, _SCRATCH_HANDLE = 8, 12, 32, 4
_PORT, _QUANTISATION, _ZERO_POINT = 36, 16, 4
_LIFETIME, _PLACEMENT, _REQUEST, _SPARE_REQUESTS = 24, 40, 12, 12
_PADDING = 4 * ALIGNMENT  # for an arena that starts anywhere, and between records of different alignment


class MicroArena(NamedTuple):
    head_bytes: int  # from the start: tensors and scratch buffers, or the planner's tables if those take more
    tail_bytes: int
    is_exact: bool  # or else some kernel needs more, by an amount that is not known

    @property
    def size_bytes(self) -> int:
        return self.head_bytes + self.tail_bytes


def micro_arena(model: Container) -> MicroArena | None:
    """Returns None for a file that TFLite Micro's interpreter does not run."""
    if not isinstance(model, TfliteModel) or model.has_fixed_plan:
        return None
    lives, graphs = Lives(model), model.model.subgraphs
    operators = [(graphs[number], operator) for number, _, operator in model.operators()]
    records = [record_bytes(model.model, *each) for each in operators]
    scratch = [
        (size, *steps)
        for (number, position), steps in lives.scratch.items()
        for size in scratch_requests(model.model, graphs[number], graphs[number].operators[position])
    ]
    tensors = [(number, index) for number, graph in enumerate(graphs) for index in range(len(graph.tensors or ()))]
    variables = [
        graphs[g].tensors[t] for g, t in tensors if graphs[g].tensors[t].isVariable and model.arena_plan[g][t] < 0
    ]
    tail = _ALLOCATORS + _SUBGRAPH * len(graphs) + _TENSOR * len(tensors) + _SCRATCH_HANDLE * len(scratch)
    tail += _OPERATOR * len(operators) + sum(filter(None, records)) + _port_bytes(graphs[0])
    tail += sum(aligned(tensor_bytes(each)) for each in variables)
    placed = sum(bytes_to_place(model, *each) > 0 for each in tensors) - len(variables) + len(scratch)
    planning = _LIFETIME * (len(tensors) + len(scratch)) + _PLACEMENT * placed
    planning += _REQUEST * (len(scratch) + _SPARE_REQUESTS)
    free = [*(each[1:] for each in unplanned_tensors(model, lives)), *scratch]
    head = max(_packed_end(planned_tensors(model, lives), free), model.arena_bytes, planning)
    return MicroArena(aligned(head), aligned(tail) + _PADDING, None not in records)


def _port_bytes(graph: Any) -> int:
    total = 0
    for port in indices(graph.inputs) + indices(graph.outputs):
        scales = getattr(graph.tensors[port].quantization, "scale", None)
        total += _PORT + (0 if scales is None else _QUANTISATION + _ZERO_POINT * len(scales))
    return total


def _packed_end(planned: list[tuple[int, int, int, int]], free: list[tuple[int, int, int]]) -> int:
    """Gives each free buffer the lowest gap, the largest first. A buffer ends in its first and its last step."""
    taken = list(planned)
    for size, first, last in sorted(free, key=lambda each: aligned(each[0]))[::-1]:
        offset = 0
        for start, end, _, _ in sorted(each for each in taken if each[2] <= last and each[3] >= first):
            if start - offset >= size:
                break
            offset = max(offset, end)
        taken.append((offset, offset + aligned(size), first, last))
    return max((end for _, end, _, _ in taken), default=0)
