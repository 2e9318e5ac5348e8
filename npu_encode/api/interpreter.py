"""An interpreter with LiteRT's methods, for compiled and source models."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from npu_encode.api.inputs import ModelSource, naming, opened
from npu_encode.api.tensor_table import TensorTable
from npu_encode.arguments import checked
from npu_encode.containers.pte.method import methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tensors import Signature
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.input_values import fitted
from npu_encode.sim.operands import Assumption
from npu_encode.sim.pte.memory import shared_state
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator


@checked
class Interpreter:
    """Stands in for `ai_edge_litert.interpreter.Interpreter`. State is kept from one `invoke` to the next.

    Take indices from the details. With `experimental_preserve_all_tensors` they are LiteRT's, and every tensor that a
    `.tflite` file lists can be read; a compiled file lists none from inside an NPU operator. LiteRT's other arguments,
    such as `num_threads`, are accepted and have no effect. Of an ExecuTorch program, `invoke` runs one `method`, or
    only one `delegate`, and each method is also a signature.
    """

    def __init__(
        self,
        model_path: ModelSource | None = None,
        model_content: ModelSource | None = None,
        *_: Any,
        delegate: int | None = None,
        method: str | None = None,
        experimental_preserve_all_tensors: bool = False,
        **__: Any,
    ) -> None:
        model = model_content if model_path is None else model_path
        if model is None or (model_path is not None and model_content is not None):
            raise InputError("give either model_path or model_content")
        self._model, self._keeps_all = model, experimental_preserve_all_tensors
        self._simulator = Simulator()
        self._announced: set[Assumption] = set()
        self._loaded: dict[str | None, Interpreter] = {}  # by method; each knows all the others
        with opened(model) as self._container:
            program = self._container if isinstance(self._container, PteModel) and delegate is None else None
            self._methods = {each.name: each for each in methods_of(program) if each.computes} if program else {}
            self._new_shared = partial(shared_state, program) if program else dict[int, np.ndarray]
            self._shared = self._new_shared()
            self._load(method or next(iter(self._methods), None), delegate)

    def _load(self, method: str | None, delegate: int | None = None) -> None:
        self._new_runner = partial(runner_for, self._container, delegate=delegate, method=method, shared=self._shared)
        self._runner = self._new_runner()
        self._tensors = TensorTable(self._container, self._runner, self._keeps_all)
        self._loaded[method] = self

    @property
    def _signatures(self) -> dict[str, Signature]:
        if not self._methods:
            return self._container.signatures
        return {
            name: Signature(
                {f"input_{number}": number for number in range(len(method.inputs))},
                {f"output_{number}": number for number in range(len(method.outputs))},
            )
            for name, method in self._methods.items()
        }

    def allocate_tensors(self) -> None:
        """Sizes are fixed, so the constructor has done it."""

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._tensors.details(index) for index in self._tensors.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._tensors.details(index) for index in self._tensors.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        _require_main(subgraph_index)
        return [self._tensors.details(index) for index in self._tensors.infos]

    def num_subgraphs(self) -> int:
        return len(self._container.model.subgraphs) if isinstance(self._container, TfliteModel) else 1

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(inputs), "outputs": sorted(outputs)}
            for key, (inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        signatures = self._signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key not in signatures:
            owner = "the program" if self._methods else "the main subgraph"
            raise InputError(f"{owner} has the signatures {list(signatures)}", "name one, or use set_tensor")
        if key in self._methods and key not in self._loaded:
            with naming(self._model):
                copy(self)._load(key)
        chosen = self._loaded.get(key, self)
        sides = zip(signatures[key], (chosen._tensors.inputs, chosen._tensors.outputs), strict=True)
        return SignatureRunner(chosen, *({name: own[n] for name, n in names.items()} for names, own in sides))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        info = self._tensors.infos[self._tensors.found(input_index, self._tensors.inputs)]
        if tuple(tensor_size) != info.shape:
            raise InputError(f"input {info.name!r} is fixed at {info}", "run a batch one item at a time")

    def set_tensor(self, tensor_index: int, value: np.ndarray) -> None:
        """As in LiteRT, floats for a quantised input are refused: they may be real values or a forgotten cast."""
        index = self._tensors.found(tensor_index, self._tensors.inputs)
        self._tensors.value(index)[...] = fitted(value, self._tensors.infos[index]._replace(scale=0.0))

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        _require_main(subgraph_index)
        return self.tensor(tensor_index)().copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """Returns a function that gives the tensor itself, not a copy."""
        index = self._tensors.found(tensor_index, self._tensors.infos)
        return lambda: self._tensors.value(index)

    def invoke(self) -> None:
        tensors = self._tensors
        if tensors.lists_all and isinstance(self._runner, GraphRunner):
            self._runner.observer = tensors.keep
        with naming(self._model):
            [outputs] = complete([self._runner.infer([*map(tensors.value, tensors.inputs)])], self._simulator)
        for index, output in zip(tensors.outputs, outputs, strict=True):
            tensors.keep(index, output)
        for assumption in self._simulator.assumptions - self._announced:
            warnings.warn(assumption.value, stacklevel=3)  # past the check of arguments
            self._announced.add(assumption)

    def reset_all_variables(self) -> None:
        self._shared.update(self._new_shared())
        for each in self._loaded.values():
            each._runner = each._new_runner()


class SignatureRunner:
    """Runs an interpreter on inputs that are given by the names of a signature."""

    def __init__(self, interpreter: Interpreter, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        self._interpreter, self._inputs, self._outputs = interpreter, inputs, outputs

    def __call__(self, **values: np.ndarray) -> dict[str, np.ndarray]:
        if values.keys() != self._inputs.keys():
            raise InputError(f"the signature takes {sorted(self._inputs)}, not {list(values)}", "give those")
        for name, value in values.items():
            self._interpreter.set_tensor(self._inputs[name], value)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._outputs)

    def _details(self, indices: dict[str, int]) -> dict[str, dict[str, Any]]:
        by_index = {each["index"]: each for each in self._interpreter.get_tensor_details()}
        return {name: by_index[index] for name, index in indices.items()}


def _require_main(subgraph_index: int) -> None:
    if subgraph_index:
        raise InputError(f"the tensors of subgraph {subgraph_index} are not kept", "ask for those of subgraph 0")
