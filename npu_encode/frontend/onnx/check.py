"""Compares the TFLite model that was made from an ONNX one with ONNX Runtime, layer by layer.

Both are cut at every quantised tensor. Each layer gets the same made-up values on both sides, over the whole range of
their type, so no error builds up and none is hidden.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import onnx

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, InputError
from npu_encode.frontend.onnx.importing import first_line
from npu_encode.graph.editing import EditableModel
from npu_encode.sim.graph import GraphRunner, Host, Values
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator
from npu_encode.source.inputs import PATTERNS, made_up_input, patterned, trial_count, type_range

_MADE = "/made"  # ends the name of a layer's result, once the next layer no longer reads it
_MOST_STEPS = {1: 1, 2: 4}  # by the bytes of an element; TFLite's int16 kernels keep fewer bits of their factors


class Cut(NamedTuple):
    """A tensor that both models have."""

    info: TensorInfo  # as ONNX has it
    kind: str  # of the ONNX node that computes it
    tensor: int  # in the TFLite model
    order: tuple[int, ...]  # of its axes there
    shift: int  # by which its values are lower there
    coarseness: float = 1  # the step at which TFLite fixes the layer's result, in steps of the tensor


class _CutHost(Host):
    """Keeps each layer's result, and hands the next layer the made-up values instead."""

    def __init__(self, given: Values) -> None:
        self._given = given
        self.made: Values = {}

    def results(self, site: Site, read: Callable[[int], Any], run_kernel: Callable[[], Values]) -> Values:
        self.made |= (results := run_kernel())
        return {tensor: self._given.get(tensor, value) for tensor, value in results.items()}


def check_conversion(source: Any, converted: TfliteModel, cuts: Sequence[Cut], steps: Mapping[str, float]) -> None:
    """Raises `CheckError` if a layer is over a step off, or has another shape.

    `steps` has that of each output which is quantised only in the converted model.
    """
    graph, session = EditableModel(converted).main, _session(_cut_model(source, cuts))
    size = sum(cut.info.size_bytes for cut in cuts)
    for number, pattern in enumerate(PATTERNS[: trial_count(size, 2, PATTERNS.index("highest"))]):
        random = np.random.default_rng(number)
        inputs = [made_up_input(graph, tensor, pattern, [number, tensor], None) for tensor in graph.inputs]
        inner = {cut.info.name: patterned(cut.info, type_range(cut.info), pattern, random) for cut in cuts}
        expected = _results(
            session, {info.name: each for info, each in zip(converted.inputs, inputs, strict=True)} | inner
        )
        host = _CutHost({cut.tensor: _as_stored(cut, inner[cut.info.name], graph.info(cut.tensor)) for cut in cuts})
        [outputs] = complete([GraphRunner(converted, host=host).infer(inputs)], Simulator())
        for cut in cuts:
            right, most = (
                expected[cut.info.name + _MADE],
                _MOST_STEPS[cut.info.dtype.itemsize] * math.ceil(cut.coarseness),
            )
            _require_shape(f"{cut.kind} {cut.info.name!r}", cut.info.shape, right.shape)
            error = np.abs(
                host.made[cut.tensor].astype(np.int64) - _as_stored(cut, right, graph.info(cut.tensor))
            ).max()
            if error > most:
                raise _difference(f"{cut.kind} {cut.info.name!r} would be off by up to {error} steps")
        for info, values in zip(converted.outputs, outputs, strict=True):
            right = (inner | expected)[info.name]
            _require_shape(f"the output {info.name!r}", info.shape, np.shape(right))
            if not np.allclose(values, right, rtol=1e-5, atol=_MOST_STEPS[2] * steps.get(info.name, 0)):
                raise _difference(f"the output {info.name!r} would have other values")


def _as_stored(cut: Cut, values: np.ndarray, info: TensorInfo) -> np.ndarray:
    return (values.transpose(cut.order).astype(np.int64) - cut.shift).astype(info.dtype).reshape(info.shape)


def _require_shape(what: str, ours: Sequence[int], theirs: Sequence[int]) -> None:
    if tuple(ours) != tuple(theirs):
        raise _difference(f"{what} would have the shape {list(ours)}, not {list(theirs)}")


def _difference(problem: str) -> CheckError:
    return CheckError(
        f"its conversion to TFLite differs from ONNX Runtime: {problem}", "change that layer, and report this"
    )


def _cut_model(source: Any, cuts: Sequence[Cut]) -> bytes:
    """Each cut tensor becomes an input, and what its node made of it an output."""
    model, names = onnx.ModelProto(), {cut.info.name for cut in cuts}
    model.CopyFrom(source)
    graph = model.graph
    for node in graph.node:
        node.output[:] = [name + _MADE if name in names else name for name in node.output]
    results = [each.name for each in graph.output if each.name not in names] + [cut.info.name + _MADE for cut in cuts]
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    for info, *_ in cuts:
        graph.input.append(
            onnx.helper.make_tensor_value_info(info.name, onnx.helper.np_dtype_to_tensor_dtype(info.dtype), info.shape)
        )
    return bytes(model.SerializeToString())


def _session(model: bytes) -> Any:
    if not find_spec("onnxruntime"):
        raise InputError(
            "an ONNX model is checked with ONNX Runtime", "pip install onnxruntime, or compile it with --no-check"
        )
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its fused 8-bit kernels can saturate on some processors, so each node runs as it stands.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with _refusing():
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _results(session: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    with _refusing():
        values = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    return {each.name: value for each, value in zip(session.get_outputs(), values, strict=True)}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base
        cause = f"ONNX Runtime cannot run it, so nothing can check it ({first_line(error)})"
        raise InputError(cause, "export it again, or compile it with --no-check") from None
