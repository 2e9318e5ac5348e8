"""Runs a TFLite model from any of its subgraphs, and keeps track of which have run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, tensor_info
from npu_encode.sim.graph import GraphRunner, Inference


class SubgraphRunner(GraphRunner):
    def __init__(self, model: TfliteModel, seed: int = 0, entry: int = 0) -> None:
        super().__init__(model, seed)
        self._entry, self._graph = entry, model.model.subgraphs[entry]
        self.reached: set[int] = set()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [tensor_info(self._graph.tensors[tensor]) for tensor in indices(self._graph.inputs)]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [tensor_info(self._graph.tensors[tensor]) for tensor in indices(self._graph.outputs)]

    def infer(self, inputs: Sequence[np.ndarray], subgraph: int | None = None) -> Inference:
        return super().infer(inputs, self._entry if subgraph is None else subgraph)

    def _subgraph(self, number: int, inputs: Sequence[Any], depth: int) -> Inference:
        self.reached.add(number)
        return super()._subgraph(number, inputs, depth)
