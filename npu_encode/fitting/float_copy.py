"""A copy of a source model that runs batches in floating point, with any of its weights changed.

A quantised tensor is held in steps from its zero point. Sums of whole steps are exact, whatever library adds them up.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import tensor_bytes
from npu_encode.fitting.filters import Change, gains_of
from npu_encode.fitting.formulas import CLAMPS, FORMULAS, has_formula, operands_of
from npu_encode.fitting.measures import measures_of
from npu_encode.fitting.windows import convolve
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.excerpts import Piece, excerpt_of
from npu_encode.graph.products import Product, read_product
from npu_encode.sim.cpu.quantised import bounds, fused_activation
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator

Samples = Sequence[Sequence[np.ndarray]]  # each has a value for every input of the model
Batch = dict[int, np.ndarray]  # by tensor, with a leading axis of samples
Changes = Mapping[Layer, Change]

_BATCH_ELEMENTS, _LARGEST_BATCH = 1 << 25, 32


class FloatCopy:
    def __init__(self, source: TfliteModel) -> None:
        self._source, self.graph = source, EditableModel(source).main
        self.info = cache(self.graph.info)
        products = {layer: product for layer in self.graph.layers if (product := read_product(layer))}
        self._formulas = {
            layer for layer in self.graph.layers if has_formula(layer) and fused_activation(layer.operator)
        }
        self.measures = measures_of(self.graph, products.__contains__, {*products, *self._formulas}.__contains__)
        # What a variable holds is taken from the source's own run, so it counts among the inputs.
        self._variables = [layer.outputs[0] for layer in self.graph.layers if layer.kind == "READ_VARIABLE"]
        self.layers = self._needed_layers()
        self.products = {layer: products[layer] for layer in self.layers if layer in products}
        self._alone = cache(lambda layer: excerpt_of([Piece((layer,))]).model)
        sizes = [tensor_bytes(self.graph.tensors[tensor]) for layer in self.layers for tensor in layer.outputs]
        self.elements, self.largest_tensor = max(sum(sizes), 1), max(sizes, default=1)
        self.batch_size = min(max(_BATCH_ELEMENTS // self.elements, 1), _LARGEST_BATCH)

    def _needed_layers(self) -> list[Layer]:
        needed, layers = {measure.tensor for measure in self.measures}, []
        for layer in reversed(self.graph.layers):
            if layer.kind != "READ_VARIABLE" and needed.intersection(layer.outputs):
                needed.update(layer.inputs)
                layers.append(layer)
        return layers[::-1]

    def batches(self, samples: Samples) -> Iterator[Batch]:
        """Yields the inputs, a few samples at a time."""
        model = EditableModel(self._source)
        model.main.outputs = self._variables
        runner = GraphRunner(TfliteModel(model.serialise())) if self._variables else None
        for start in range(0, len(samples), self.batch_size):
            rows = [samples[n] for n in range(start, min(start + self.batch_size, len(samples)))]
            rows = [[*row, *complete([runner.infer(row)], Simulator())[0]] for row in rows] if runner else rows
            columns = zip([*self.graph.inputs, *self._variables], zip(*rows, strict=True), strict=True)
            yield {tensor: _in_steps(np.stack(column), self.info(tensor)) for tensor, column in columns}

    def run(self, inputs: Batch, changes: Changes, rounds: bool) -> Batch:
        """Returns every tensor. Unless it `rounds`, results are only clamped, so small changes have small effects."""
        values = dict(inputs)
        for layer in self.layers:
            values |= self.run_layer(layer, values, changes.get(layer), rounds)
        return values

    def rerun(self, values: Batch, changes: Changes) -> Batch:
        """Like `run` without rounding, but computes only what differs from an earlier run."""
        new: Batch = {}
        for layer in self.layers:
            if layer in changes or not new.keys().isdisjoint(layer.inputs):
                new |= self.run_layer(layer, values | new, changes.get(layer), False)
        return values | new

    def run_layer(self, layer: Layer, values: Batch, change: Change | None, rounds: bool) -> Batch:
        if layer in self.products:
            steps = _product(self.products[layer], values[layer.inputs[0]], change)
        elif layer in self._formulas:
            steps = FORMULAS[layer.kind](layer, *(self.real(tensor, values) for tensor in operands_of(layer)))
            steps = steps / np.float32(self.info(layer.outputs[0]).scale or 1)
        else:
            return self._run_on_reference(layer, values)
        if (info := self.info(layer.outputs[0])).scale and info.dtype.kind != "f":
            low, high = bounds(info, layer.kind if layer.kind in CLAMPS else str(fused_activation(layer.operator)))
            np.clip(
                np.rint(steps, out=steps) if rounds else steps, low - info.zero_point, high - info.zero_point, steps
            )
        return {layer.outputs[0]: steps.reshape(-1, *info.shape)}

    def real(self, tensor: int, values: Batch) -> np.ndarray:
        info = self.info(tensor)
        steps = values[tensor] if tensor in values else _in_steps(np.asarray(self.graph.values(tensor))[None], info)
        return steps * np.float32(info.scale or 1)

    def distance(self, source: Batch, changed: Batch) -> float:
        """Returns the mean of all measures over a batch."""
        pairs = ((each, [self.real(each.tensor, side) for side in (source, changed)]) for each in self.measures)
        return sum(measure.distance(*sides) for measure, sides in pairs) / len(self.measures)

    def _run_on_reference(self, layer: Layer, values: Batch) -> Batch:
        runner, piece = GraphRunner(self._alone(layer)), Piece((layer,))
        columns = [_as_stored(values[tensor], self.info(tensor)) for tensor in piece.inputs]
        rows = [
            complete([runner.infer([column[n % len(column)] for column in columns])], Simulator())[0]
            for n in range(max(map(len, columns), default=1))
        ]
        results = zip(piece.outputs, zip(*rows, strict=True), strict=True)
        return {tensor: _in_steps(np.stack(column), self.info(tensor)) for tensor, column in results}


def _product(product: Product, x: np.ndarray, change: Change | None) -> np.ndarray:
    weights = (change or product).weights.astype(np.float32)
    gains = gains_of(product) * (change.step if change else 1)
    if axes := product.axes:
        sums = convolve(x.reshape(-1, *x.shape[2:]), weights, axes)
    else:
        sums = x.reshape(-1, weights.shape[3]) @ weights[:, 0, 0].T
    sums *= gains.astype(np.float32)
    sums += ((change.biases(product) if change else product.biases) * gains).astype(np.float32)
    return sums


def _in_steps(stored: np.ndarray, info: TensorInfo) -> np.ndarray:
    return stored.astype(np.float32) - np.float32(info.zero_point) if info.scale else stored


def _as_stored(steps: np.ndarray, info: TensorInfo) -> np.ndarray:
    return np.asarray(np.rint(steps) + info.zero_point if info.scale else steps, info.dtype)
