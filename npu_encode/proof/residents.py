"""Proves that a file which copies its resident constants once computes what one does that copies them every time."""

from npu_encode.containers.container import NpuCall
from npu_encode.containers.hidden_tensors import overlaps
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.containers.tflite.schema import OWN_INPUTS, comparable, indices, tensor_bytes
from npu_encode.containers.tflite.state import exposed_state, state_spans
from npu_encode.errors import CheckError
from npu_encode.npu.operations import Operation
from npu_encode.npu.program import with_buffers
from npu_encode.proof.races import find_races


def prove_copied_once(every_time: TfliteModel, once: TfliteModel) -> None:
    """Both must run the same operations, and nothing else may ever write the constants' bytes."""
    if not (residents := residents_of(once)):
        raise CheckError("its resident constants are not copied first, or a stream overwrites them")
    if len(once.calls) != len(every_time.calls) + 1 or once.sram_bytes != every_time.sram_bytes:
        raise CheckError("the file changed beyond the copy of its resident constants")
    for number, (old, new) in enumerate(zip(every_time.calls, once.calls, strict=False)):
        operations = _in_the_regions_of(old, new)
        if number == 0:
            operations = _in_the_regions_of(old, residents.call) + operations
        if operations != old.stream.operations or next(find_races(new.stream), None):
            raise CheckError(f"{old.name} runs other operations once its constants are resident, or has a race")
    if _cpu_side(once, 1, len(every_time.model.subgraphs[0].tensors)) != _cpu_side(every_time, 0, None):
        raise CheckError("the file changed outside the NPU's commands and constants")
    main, plan = every_time.model.subgraphs[0], every_time.arena_plan[0]
    scratch = {
        t for site in every_time.sites.values() for t in indices(main.operators[site.operator].inputs)[:OWN_INPUTS]
    }
    tensors = [(at, at + tensor_bytes(main.tensors[t])) for t, at in enumerate(plan) if at >= 0 and t not in scratch]
    is_state = any(start <= residents.span[0] and residents.span[1] <= end for start, end in state_spans(once))
    if overlaps([residents.span], tensors) or not is_state or exposed_state(once):
        raise CheckError("a tensor, or TFLite Micro's planner, may overwrite its resident constants")


def _in_the_regions_of(old: NpuCall, new: NpuCall) -> tuple[Operation, ...]:
    sizes = ({number: each.size_bytes for number, each in call.regions.items()} for call in (old, new))
    if next(sizes) != next(sizes) or old.constants.content != new.constants.content:
        raise CheckError(f"{old.name} has other memory once its constants are resident")
    return with_buffers(new.stream.program(), {new.regions[n]: old.regions[n] for n in new.regions}).operations


def _cpu_side(model: TfliteModel, first_operator: int, tensor_count: int | None) -> object:
    """Returns the main subgraph without its commands, and without the operators that only hold state."""
    main = model.model.subgraphs[0]
    commands = {main.operators[site.operator].inputs[0] for site in model.sites.values() if not site.subgraph}
    operators = [op for at, op in enumerate(main.operators) if at >= first_operator and (0, at) not in model.holders]
    tensors = [
        (comparable(tensor), model.buffer_content(tensor.buffer), model.arena_plan[0][number])
        for number, tensor in enumerate(main.tensors[:tensor_count])
        if number not in commands
    ]
    return list(map(comparable, operators)), tensors, indices(main.inputs), indices(main.outputs)
