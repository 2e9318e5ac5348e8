"""What the application and the CPU's operators read and write in the arena, around each NPU operator."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, operator_kind, schema, tensor_bytes
from npu_encode.npu.operations import HostStep, HostTensor, Role

_FLOAT = schema.TensorType.FLOAT32
Around = tuple[tuple[HostStep, ...], tuple[HostStep, ...]]


def steps_around(
    model: Any, plan: Sequence[int], calls: Collection[int], whole: Collection[int], fixed: Collection[int]
) -> dict[int, Around]:
    """Returns the steps before and after the NPU operators at the positions `calls`. Only the last has steps after it.

    `whole` has the inputs that must stay whole. State stays in place, and so do unused tensors and the `fixed` ones.
    """
    graph = model.subgraphs[0]
    scratch = {tensor for position in calls for tensor in indices(graph.operators[position].inputs)[:OWN_INPUTS]}

    def placed(tensors: Iterable[int], role: Role = Role.MOVABLE) -> tuple[HostTensor, ...]:
        sizes = {t: tensor_bytes(graph.tensors[t]) for t in tensors if t >= 0 and plan[t] >= 0 and t not in scratch}
        found = {
            t: HostTensor(t, plan[t], size, Role.PINNED if t in state or t in fixed else role)
            for t, size in sizes.items()
            if size
        }
        # Vela lists each version of a variable as a tensor of its own. One of them stands for all.
        return tuple({each[1:] if t in state else t: each for t, each in found.items()}.values())

    state = {number: None for number, tensor in enumerate(graph.tensors) if tensor.isVariable}
    used = {t for each in (graph, *graph.operators) for t in indices(each.inputs) + indices(each.outputs)}
    unused = [tensor for tensor in range(len(plan)) if tensor not in used]
    steps = [HostStep(writes=placed(unused, Role.PINNED) + placed([*state, *indices(graph.inputs)]))]
    found: dict[int, Around] = {}
    for position, operator in enumerate(graph.operators):
        inputs, outputs = placed(indices(operator.inputs)), placed(indices(operator.outputs))
        if operator_kind(model, operator) == "QUANTIZE" and inputs and graph.tensors[inputs[0].number].type == _FLOAT:
            outputs = placed(indices(operator.outputs), Role.TRAILING)
        if position in calls:
            found[position], steps = ((*steps, HostStep(reads=inputs)), ()), [HostStep(reads=outputs)]
        else:
            steps.append(HostStep(reads=inputs, writes=outputs + placed(indices(operator.intermediates))))
    end = HostStep(reads=placed([*state, *indices(graph.outputs)]) + placed(whole, Role.KEPT))
    return found | {max(calls): (found[max(calls)][0], (*steps, end))}
