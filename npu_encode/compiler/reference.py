"""Runs a source model on the reference kernels, on seeded inputs that are chosen to show faults."""

from typing import NamedTuple

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import tensor_bytes
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel, Graph, Layer
from npu_encode.sim.graph import GraphRunner, Values, Watcher
from npu_encode.sim.input_values import random_inputs
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator

MAX_ITERATIONS = 1000  # of a WHILE loop, which a made-up input may keep from ending
_PATTERNS = ("patches", "noise", "faint", "extremes", "patches", "noise")
_FEWEST_TRIALS, _FEWEST_WITH_STATE = 2, 3
_TRIAL_BYTES = 1 << 24  # of tensors in all trials together; a model that is larger gets the fewest
_PATCHES = 3  # along each axis
_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")
# Last layers that map many inputs to one output, and layers that only pass their result on.
_SATURATING = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "ARG_MAX", "ARG_MIN")
_PASSING = (*_SATURATING, "RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE", "CAST", "CONCATENATION")
_TELLING_INDICES = 64  # so many results of an ARG_MAX show a fault well enough


class Trial(NamedTuple):
    """One inference. State carries over from each trial to the next."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    hidden: dict[int, bytes]  # by position, the input of each last layer whose saturated output says little about it


class NoReferenceError(InputError):
    def __init__(self, layer: Layer, cause: str) -> None:
        super().__init__(f"no reference kernel can run {layer} ({cause})")
        self.position = layer.position


def has_state(model: TfliteModel) -> bool:
    return any(tensor.isVariable for graph in model.model.subgraphs for tensor in graph.tensors or ()) or any(
        kind == "READ_VARIABLE" for kind, _ in model.cpu_operators
    )


def reference_trials(model: TfliteModel, watcher: Watcher | None = None) -> list[Trial]:
    """Runs the model. Every prefix of one model gets the same inputs. Raises `NoReferenceError`."""
    graph = EditableModel(model).main
    if unrepeatable := next((layer for layer in graph.layers if layer.kind in _RANDOM), None):
        raise NoReferenceError(unrepeatable, "its results are random")
    last_layers = {Site(0, layer.position) for layer in graph.layers if layer.kind in _SATURATING and _is_last(layer)}
    hidden: dict[int, bytes] = {}

    def watch(site: Site, operands: Values, results: Values) -> Values:
        if site in last_layers and all(map(_says_little, results.values())):
            hidden[site.operator] = next(iter(operands.values())).tobytes()
        return watcher(site, operands, results) if watcher else results

    trials, runner = [], None
    try:
        runner = GraphRunner(model, watcher=watch, max_iterations=MAX_ITERATIONS)
        for number in range(_trial_count(model)):
            inputs, hidden = [_input(graph, tensor, number) for tensor in graph.inputs], {}
            trials.append(Trial(inputs, complete([runner.infer(inputs)], Simulator())[0], hidden))
    except InputError as error:
        if not graph.layers:
            return []
        raise NoReferenceError(graph.layers[runner.position if runner else 0], error.problem) from None
    return trials


def made_up_inputs(model: TfliteModel, count: int) -> list[list[np.ndarray]]:
    graph = EditableModel(model).main
    return [[_input(graph, tensor, number) for tensor in graph.inputs] for number in range(count)]


def _trial_count(model: TfliteModel) -> int:
    size = sum(tensor_bytes(tensor) for graph in model.model.subgraphs for tensor in graph.tensors or ())
    fewest = _FEWEST_WITH_STATE if has_state(model) else _FEWEST_TRIALS
    return min(max(_TRIAL_BYTES // max(size, 1), fewest), len(_PATTERNS))


def _is_last(layer: Layer) -> bool:
    followers = {layer}
    for later in layer.graph.layers[layer.position :]:
        if any(tensor in later.inputs for each in followers for tensor in each.outputs):
            if later.kind not in _PASSING:
                return False
            followers.add(later)
    return True


def _says_little(output: np.ndarray) -> bool:
    if output.dtype.kind == "f":
        return False
    if output.itemsize > 2:
        return output.size < _TELLING_INDICES
    return 2 * int(np.isin(output, (output.min(), output.max())).sum()) > output.size


def _input(graph: Graph, tensor: int, trial: int) -> np.ndarray:
    info, random = graph.info(tensor), np.random.default_rng([trial, tensor])
    pattern = _PATTERNS[trial % len(_PATTERNS)]
    if info.dtype.kind in "iu" and info.dtype.itemsize <= 2:
        return _pattern(info, pattern, random)
    quantisers = [layer for layer in graph.readers(tensor) if layer.kind == "QUANTIZE" and layer.outputs]
    if info.dtype.kind == "f" and quantisers and (inner := graph.info(quantisers[0].outputs[0])).dtype.kind in "iu":
        steps = _pattern(inner._replace(shape=info.shape), pattern, random).astype(np.float64)
        return np.asarray((steps - inner.zero_point) * inner.scale, info.dtype)
    return random_inputs([info], random)[0]


def _pattern(info: TensorInfo, name: str, random: np.random.Generator) -> np.ndarray:
    """Makes one input. Patches survive pooling, which averages noise away, and faint inputs do not saturate."""
    low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
    values = random.uniform(low, high + 1, info.shape)
    if name == "patches" and values.size:
        coarse = random.uniform(low, high + 1, [min(size, _PATCHES) for size in info.shape])
        values = (values + 3 * coarse[np.ix_(*(np.arange(n) * min(n, _PATCHES) // n for n in info.shape))]) / 4
    elif name == "faint":
        values = random.normal(info.zero_point, (high - low) / 32, info.shape)
    elif name == "extremes":
        values = np.where(values > (low + high) / 2, high, low)
    return np.asarray(np.floor(values).clip(low, high), info.dtype)
