"""An interpreter with LiteRT's methods, for compiled and source models."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npu_encode.api.inputs import ModelSource, naming, opened
from npu_encode.arguments import checked
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.sim.input_values import fitted
from npu_encode.sim.kernels import Assumption
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator


@checked
class Interpreter:
    """Stands in for `ai_edge_litert.interpreter.Interpreter`. State is kept from one `invoke` to the next.

    Only inputs and outputs have indices; take them from the details. LiteRT's other arguments, such as
    `num_threads`, are accepted and have no effect. `delegate` runs only that one of an ExecuTorch program.
    """

    def __init__(
        self,
        model_path: ModelSource | None = None,
        model_content: ModelSource | None = None,
        *_: Any,
        delegate: int | None = None,
        **__: Any,
    ) -> None:
        model = model_content if model_path is None else model_path
        if model is None or (model_path is not None and model_content is not None):
            raise InputError("give either model_path or model_content")
        self._model = model
        with opened(model) as self._container:
            self._delegate, self._runner = delegate, runner_for(self._container, delegate=delegate)
            self._inputs, self._outputs = self._runner.inputs, self._runner.outputs
        self._infos = [*self._inputs, *self._outputs]
        self._values = [np.zeros(info.shape, info.dtype) for info in self._infos]
        self._simulator = Simulator()
        self._announced: set[Assumption] = set()

    def allocate_tensors(self) -> None:
        """Sizes are fixed, so the constructor has done it."""

    def get_input_details(self) -> list[dict[str, Any]]:
        return [_details(index, info) for index, info in enumerate(self._inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [_details(index, info) for index, info in enumerate(self._outputs, len(self._inputs))]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return self.get_input_details() + self.get_output_details()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(inputs), "outputs": sorted(outputs)}
            for key, (inputs, outputs) in self._container.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> Callable[..., dict[str, np.ndarray]]:
        signatures = self._container.signatures
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key not in signatures:
            raise InputError(f"the main subgraph has the signatures {list(signatures)}", "name one, or use set_tensor")
        inputs, outputs = signatures[key]

        def run(**values: np.ndarray) -> dict[str, np.ndarray]:
            if values.keys() != inputs.keys():
                raise InputError(f"the signature takes {sorted(inputs)}, not {list(values)}", "give those")
            for name, value in values.items():
                self.set_tensor(inputs[name], value)
            self.invoke()
            return {name: self.get_tensor(len(self._inputs) + position) for name, position in outputs.items()}

        return run

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        info = self._infos[self._checked(input_index, len(self._inputs))]
        if tuple(tensor_size) != info.shape:
            raise InputError(f"input {info.name!r} is fixed at {info}", "run a batch one item at a time")

    def set_tensor(self, tensor_index: int, value: np.ndarray) -> None:
        """As in LiteRT, floats for a quantised input are refused: they may be real values or a forgotten cast."""
        index = self._checked(tensor_index, len(self._inputs))
        self._values[index][...] = fitted(value, self._infos[index]._replace(scale=0.0))

    def get_tensor(self, tensor_index: int) -> np.ndarray:
        return self.tensor(tensor_index)().copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """Returns a function that gives the tensor itself, not a copy."""
        index = self._checked(tensor_index, len(self._infos))
        return lambda: self._values[index]

    def invoke(self) -> None:
        count = len(self._inputs)
        with naming(self._model):
            [outputs] = complete([self._runner.infer(self._values[:count])], self._simulator)
        self._values[count:] = [np.array(output) for output in outputs]
        for assumption in self._simulator.assumptions - self._announced:
            warnings.warn(assumption.value, stacklevel=3)  # past the check of arguments
            self._announced.add(assumption)

    def reset_all_variables(self) -> None:
        self._runner = runner_for(self._container, delegate=self._delegate)

    def _checked(self, index: int, count: int) -> int:
        if not 0 <= index < count:
            raise InputError(f"tensor {index} cannot be used here", "take the index from the input or output details")
        return int(index)


def _details(index: int, info: TensorInfo) -> dict[str, Any]:
    count = 1 if info.scale else 0
    return {
        "name": info.name,
        "index": index,
        "shape": np.array(info.shape, np.int32),
        "shape_signature": np.array(info.shape, np.int32),
        "dtype": info.dtype.type,
        "quantization": (info.scale, info.zero_point),
        "quantization_parameters": {
            "scales": np.full(count, info.scale, np.float32),
            "zero_points": np.full(count, info.zero_point, np.int32),
            "quantized_dimension": 0,
        },
        "sparsity_parameters": {},
    }
