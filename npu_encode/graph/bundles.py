"""Finds the tensors that share their channels, so that channels can be dropped or put in another order.

A *bundle* starts at the layers that make its channels, runs through layers that treat each channel by itself, and ends
at the layers that sum over them. One that reaches any other layer, or an input or output of the model, is left alone.
"""

import copy
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from npu_encode.graph.editing import Graph, Layer
from npu_encode.graph.products import Product
from npu_encode.sim.cpu.quantised import is_quantised

_OF_TWO = ("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM")
_OF_ONE = "AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR QUANTIZE".split()
_OF_ONE += "RELU RELU6 RELU_N1_TO_1 LEAKY_RELU LOGISTIC TANH HARD_SWISH".split()


@dataclass(eq=False)
class Bundle:
    graph: Graph
    tensors: list[int] = field(default_factory=list)
    makers: list[Product] = field(default_factory=list)  # with the depthwise layers on the way
    users: list[Product] = field(default_factory=list)
    reshapes: list[Layer] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.makers[0].weights)

    def weights_in(self, user: Product) -> np.ndarray:
        """Returns a user's weights by output, place and channel. A dense layer may read a flattened map."""
        return user.weights.reshape(len(user.weights), -1, self.depth)

    def select(self, channels: np.ndarray) -> None:
        """Keeps these channels, in this order. The products must be stored afterwards."""
        graph, depth = self.graph, self.depth
        for user in self.users:
            user.weights = self.weights_in(user)[:, :, channels].reshape(*user.weights.shape[:3], -1)
        for maker in self.makers:
            maker.keep_outputs(channels)
        for number in self.tensors:
            *outer, last = graph.info(number).shape
            tensor = graph.tensors[number] = copy.copy(graph.tensors[number])
            tensor.shape, tensor.shapeSignature = [*outer, last // depth * len(channels)], None
        for layer in self.reshapes:
            shape = list(graph.info(layer.outputs[0]).shape)
            layer.inputs = [layer.inputs[0], graph.add_integers(shape)]
            if hasattr(layer.options, "newShape"):
                layer.options.newShape = shape


def find_bundles(graph: Graph, products: dict[Layer, Product], untouched: Collection[int]) -> list[Bundle]:
    roots = list(range(len(graph.tensors)))

    def root(tensor: int) -> int:
        while roots[tensor] != tensor:
            roots[tensor] = tensor = roots[roots[tensor]]
        return tensor

    barred = {*graph.inputs, *graph.outputs}
    for layer in graph.layers:
        product = products.get(layer)
        if product and not product.is_depthwise:
            continue
        if passed := layer.position not in untouched and _passed_inputs(layer, product):
            for tensor in passed:
                roots[root(tensor)] = root(layer.outputs[0])
        else:
            barred.update(tensor for tensor in layer.inputs + layer.outputs if tensor >= 0)
    bundles: dict[int, Bundle] = defaultdict(lambda: Bundle(graph))
    for layer in graph.layers:
        for tensor in layer.outputs:
            bundles[root(tensor)].tensors.append(tensor)
        if product := products.get(layer):
            bundles[root(layer.outputs[0])].makers.append(product)
            bundles[root(layer.inputs[0])].users += [product] * (not product.is_depthwise)
        elif layer.kind == "RESHAPE" and layer.outputs:
            bundles[root(layer.outputs[0])].reshapes.append(layer)
    written = {tensor for layer in graph.layers for tensor in layer.outputs}
    barred_roots = {
        root(t) for t, each in enumerate(graph.tensors) if t in barred or t not in written or each.isVariable
    }
    return [bundle for key, bundle in bundles.items() if key not in barred_roots and _lines_up(bundle)]


def _passed_inputs(layer: Layer, depthwise: Product | None) -> list[int]:
    """Returns the inputs whose channels the layer passes on one by one, or none if it does anything else."""
    graph = layer.graph
    if len(layer.outputs) != 1 or layer.input(0) is None or not is_quantised(graph.tensors[layer.outputs[0]]):
        return []
    first, depth = layer.inputs[:1], graph.info(layer.outputs[0]).shape[-1:]
    if layer.kind == "RESHAPE":
        return first
    if layer.kind in _OF_TWO:
        passed = [t for t in layer.inputs if graph.values(t) is None or graph.info(t).shape[-1:] not in ((), (1,))]
        return passed if all(graph.info(tensor).shape[-1:] == depth for tensor in passed) else []
    if depthwise is None and layer.kind not in (*_OF_ONE, "PAD", "MEAN"):
        return []  # its input may be no array at all, like a variable's handle
    shape, operand = graph.info(first[0]).shape, layer.input(1)
    values = None if operand is None else graph.values(operand)
    if layer.kind in ("PAD", "MEAN") and values is not None and shape:
        is_apart = not values[-1].any() if layer.kind == "PAD" else len(shape) - 1 not in values.ravel() % len(shape)
        return first * is_apart
    return first * (shape[-1:] == depth and (layer.kind in _OF_ONE or depthwise is not None))


def _lines_up(bundle: Bundle) -> bool:
    """Whether each tensor's last axis is the channels. Only a dense layer may read several pixels as one."""
    if not bundle.makers or not bundle.users or any(len(each.weights) != bundle.depth for each in bundle.makers):
        return False
    dense = {user.layer for user in bundle.users if not user.axes}
    for tensor in bundle.tensors:
        [last] = bundle.graph.info(tensor).shape[-1:] or [0]
        is_flattened = last and not last % bundle.depth and dense.issuperset(bundle.graph.readers(tensor))
        if last != bundle.depth and not (is_flattened and any(tensor in each.outputs for each in bundle.reshapes)):
            return False
    return all(not user.weights.shape[3] % bundle.depth for user in bundle.users)
