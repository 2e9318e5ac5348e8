"""Runs a TOSA graph on the standard's own reference model, from the package tosa-tools."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from npu_encode.containers.tosa import TosaModel
from npu_encode.errors import InputError
from npu_encode.sim.cpu.references import tosa_results
from npu_encode.sim.cpu.worker import KernelError, run_isolated
from npu_encode.sim.graph import Inference


class TosaRunner:
    notices: tuple[str, ...] = ()

    def __init__(self, model: TosaModel) -> None:
        self.inputs, self.outputs, self._model = model.inputs, model.outputs, model
        if find_spec("tosa_tools"):
            self._module = "tosa_tools.tosa_reference_model"
        elif find_spec("tosa_reference_model"):  # its name in the releases that ExecuTorch 1.5 pins
            self._module = "tosa_reference_model"
        else:
            raise InputError(
                "a TOSA graph can only be checked or run with its reference model",
                "pip install tosa-tools, or compile it with --no-check",
            )

    def results(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            outputs = run_isolated(tosa_results, self._model.data, inputs, self._module)
        except KernelError as error:
            raise InputError(
                f"TOSA's reference model cannot run it ({error})", "check the graph and its input"
            ) from None
        return [each.astype(info.dtype).reshape(info.shape) for each, info in zip(outputs, self.outputs, strict=True)]

    def infer(self, inputs: Sequence[np.ndarray]) -> Inference:
        yield from ()
        return self.results(inputs)
