"""`compare_with_pytorch`: runs an exported program on the simulator, beside the module that it came from."""

import copy
import importlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npu_encode.api.inputs import opened
from npu_encode.arguments import checked
from npu_encode.containers.pte.method import method_named
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.pte.values import data_of
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.evaluation.scores import Tally
from npu_encode.report.comparison import Comparison
from npu_encode.sim.input_values import fitted
from npu_encode.sim.pte.runner import PteRunner
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator


@checked
def compare_with_pytorch(program: Any, module: Any, inputs: Any, *, method: str | None = None) -> Comparison:
    """Says how far the outputs of a program are from those of the quantised module, which `convert_pt2e` gave.

    `program` is what `to_executorch` gave, or a model's path or bytes. `inputs` is a list of samples, each a tensor or
    a tuple of them. State carries over from one sample to the next, in a copy of the module.
    """
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise InputError("PyTorch is not installed", "pip install torch") from None
    model = getattr(program, "buffer", program)
    if not isinstance(model, str | os.PathLike | bytes):
        raise InputError(
            f"the program is of type {type(program).__name__}", "give what to_executorch() gave, or a path"
        )
    module = module.module() if isinstance(module, torch.export.ExportedProgram) else module
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the module is of type {type(module).__name__}", "give what convert_pt2e gave")
    with opened(model) as container, torch.no_grad():
        runner, simulator = runner_for(container, method=method), Simulator()
        samples = [_arrays(each, runner.inputs) for each in _samples(inputs, runner.inputs)]
        if not samples:
            raise InputError("there are no inputs", "give a list of samples")
        tensors = [[torch.tensor(array) for array in sample] for sample in samples]
        module, notices = copy.deepcopy(module), []
        if isinstance(container, PteModel):
            notices = _start_alike(module, tensors[0], container, method)
        steps = runner.output_steps if isinstance(runner, PteRunner) else [each.scale for each in runner.outputs]
        tallies = [Tally(info._replace(scale=step)) for info, step in zip(runner.outputs, steps, strict=True)]
        for sample, arguments in zip(samples, tensors, strict=True):
            [ours] = complete([runner.infer(list(map(fitted, sample, runner.inputs)))], simulator)
            theirs = _outputs(module, arguments, runner.outputs)
            for tally, info, step, own, right in zip(tallies, runner.outputs, steps, ours, theirs, strict=True):
                tally.add(_in_steps(right, info, step), _in_steps(own, info, step))
    scores = tuple(tally.score(math.prod(info.shape) > 1) for tally, info in zip(tallies, runner.outputs, strict=True))
    return Comparison(len(samples), scores, (*notices, *sorted(each.value for each in simulator.assumptions)))


def _samples(inputs: Any, infos: Sequence[TensorInfo]) -> Iterable[Any]:
    """One sample may also stand alone, and a tensor may hold a batch of them."""
    if hasattr(inputs, "shape"):
        is_batch = len(infos) == 1 and math.prod(inputs.shape) > math.prod(infos[0].shape)
        return list(inputs) if is_batch else [inputs]
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(f"the inputs are of type {type(inputs).__name__}", "give a list of samples")
    items = list(inputs)
    return [items] if len(items) == len(infos) > 1 and all(hasattr(each, "shape") for each in items) else items


def _arrays(sample: Any, infos: Sequence[TensorInfo]) -> list[np.ndarray]:
    """Returns what the module takes, which is floats where the program has a quantised port."""
    values = list(sample) if isinstance(sample, list | tuple) else [sample]
    if len(values) != len(infos):
        listed = ", ".join(map(str, infos))
        raise InputError(f"it has {len(infos)} input(s), but a sample has {len(values)}", f"give, in order: {listed}")
    real = [TensorInfo(each.name, each.shape, np.dtype("float32")) if each.scale else each for each in infos]
    return [fitted(_array(value), info) for value, info in zip(values, real, strict=True)]


def _array(value: Any) -> np.ndarray:
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)


def _start_alike(module: Any, sample: list[Any], program: PteModel, name: str | None) -> list[str]:
    """Clears each mutable buffer of the module whose values the program does not start from, and says so."""
    method = method_named(program, name)
    if not method.unset_state:
        return []
    datas = (data_of(program.file, method.values[index].table, program.named_data) for index in method.state)
    stored = {data.rstrip(b"\0") for data in datas if data is not None} | {b""}
    trial = copy.deepcopy(module)
    writes = {name: buffer._version for name, buffer in trial.named_buffers()}
    _call(trial, [each.clone() for each in sample])
    notices = []
    for name, buffer in module.named_buffers():
        if trial.get_buffer(name)._version != writes[name] and _array(buffer).tobytes().rstrip(b"\0") not in stored:
            buffer.zero_()
            notices.append(
                f"the program does not store the values in the module's buffer {name!r}, so both started from zeros; "
                "if they matter, export it with InitializedMutableBufferPass"
            )
    return notices


def _call(module: Any, arguments: list[Any]) -> Any:
    try:
        return module(*arguments)
    except Exception as error:  # it is the user's own code
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"the module fails on its inputs ({cause})", "give the one that was exported") from error


def _outputs(module: Any, arguments: list[Any], infos: Sequence[TensorInfo]) -> list[np.ndarray]:
    found = list(_leaves(_call(module, arguments)))
    if [each.shape for each in found] != [each.shape for each in infos]:
        ours, theirs = (", ".join(str(list(each.shape)) for each in side) for side in (infos, found))
        raise InputError(f"its outputs are {ours}, and the module's {theirs}", "give the module of that method")
    return found


def _leaves(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(each)
    elif value is not None:
        yield _array(value)


def _in_steps(values: np.ndarray, info: TensorInfo, step: float) -> np.ndarray:
    """Rounding hides only the float32 error of dequantising."""
    if values.dtype.kind != "f":
        return values.astype(np.int64) - info.zero_point
    return np.round(values.astype(np.float64) / step, 2) if step else values
