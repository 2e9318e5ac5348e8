"""The tensors that an `Interpreter` shows, by index."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel
from npu_encode.sim.runner import Runner


class TensorTable:
    """Inputs and outputs are counted from 0, unless it `lists_all` tensors of a `.tflite` by their indices."""

    def __init__(self, container: Container, runner: Runner, wants_all: bool) -> None:
        self._graph = graph = EditableModel(container).main if isinstance(container, TfliteModel) else None
        self.infos = dict(enumerate([*runner.inputs, *runner.outputs]))
        self.inputs, self.outputs = list(self.infos)[: len(runner.inputs)], list(self.infos)[len(runner.inputs) :]
        self._values: dict[int, np.ndarray] = {}
        self._aliases = dict(zip([*graph.inputs, *graph.outputs], self.infos, strict=False)) if graph else {}
        self.lists_all = wants_all and graph is not None
        if graph and wants_all:
            self.infos, self.inputs, self.outputs, self._aliases = {}, graph.inputs, graph.outputs, {}
            for index in range(len(graph.tensors)):
                with suppress(InputError):  # a resource or a string
                    self.infos[index] = graph.info(index)

    def found(self, index: int, among: Collection[int]) -> int:
        """LiteRT's index of an input or output is understood too, where it is none of ours."""
        own = index if index in self.infos else self._aliases.get(index, -1)
        if own not in among:
            remedy = "take the index from the details; inner tensors need experimental_preserve_all_tensors=True"
            raise InputError(f"tensor {index} cannot be used here", remedy)
        return own

    def keep(self, index: int, value: np.ndarray) -> None:
        self._values[index] = np.array(value)

    def value(self, index: int) -> np.ndarray:
        if index not in self._values:
            info, constant = self.infos[index], self._graph.values(index) if self._graph and self.lists_all else None
            self.keep(index, np.zeros(info.shape, info.dtype) if constant is None else constant)
        return self._values[index]

    def details(self, index: int) -> dict[str, Any]:
        info, axis = self.infos[index], 0
        scales, zero_points = ([each] * bool(info.scale) for each in (info.scale, info.zero_point))
        if self._graph and self.lists_all and info.scale:
            stated = self._graph.tensors[index].quantization
            scales, axis = stated.scale, stated.quantizedDimension
            zero_points = zero_points if stated.zeroPoint is None else stated.zeroPoint
        return {
            "name": info.name,
            "index": index,
            "shape": np.array(info.shape, np.int32),
            "shape_signature": np.array(info.shape, np.int32),
            "dtype": info.dtype.type,
            "quantization": (info.scale, info.zero_point) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": axis,
            },
            "sparsity_parameters": {},
        }
