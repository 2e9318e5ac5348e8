"""Runs the CPU's operators in a comparison, in the same way for a source model and for its build."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.products import KINDS, read_product
from npu_encode.sim.graph import Host, Values
from npu_encode.sim.input_values import random_inputs
from npu_encode.source.stirring import Stirrer, keys_of_layer

_LOOP_LIMIT = 8  # iterations of a WHILE, which a made-up input may keep from ending
_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


class TrialHost(Host):
    """An operator that no kernel here can run, such as a custom one, gets a stand-in, so that the run goes on."""

    def __init__(self, model: TfliteModel) -> None:
        self.stirrer = Stirrer()
        self.stood_in: dict[Site, str] = {}  # with the reason
        self._model = model
        self._keys: dict[Site, np.ndarray | None] = {}

    @cached_property
    def _editable(self) -> EditableModel:
        return EditableModel(self._model)

    def results(self, site: Site, read: Callable[[int], Any], run_kernel: Callable[[], Values]) -> Values:
        layer = self._editable.graphs[site.subgraph].layers[site.operator]
        try:
            if layer.kind in _RANDOM:
                raise InputError("its results are random")
            results = run_kernel()
        except InputError as error:
            self.stood_in[site] = error.problem
            return _stand_in(layer, read)
        if (keys := self._keys_of(layer)) is not None:
            [tensor] = layer.outputs
            info = layer.graph.info(tensor)
            steps = self.stirrer.stirred(keys, results[tensor].astype(np.int64) - info.zero_point)
            return {tensor: (steps + info.zero_point).astype(info.dtype)}
        return results

    def holds(self, site: Site, condition: bool, iteration: int) -> bool:
        """While values are stirred, each branch is taken in turn, and a loop runs once or twice."""
        if (turn := self.stirrer.turn) is None:
            return condition and iteration < _LOOP_LIMIT
        is_loop = self._editable.graphs[site.subgraph].layers[site.operator].kind == "WHILE"
        return iteration <= turn % 2 if is_loop else turn % 2 == 0

    def _keys_of(self, layer: Layer) -> np.ndarray | None:
        if layer.kind in KINDS and layer.site not in self._keys:
            product = read_product(layer)
            self._keys[layer.site] = keys_of_layer(product) if product else None
        return self._keys.get(layer.site)


def _stand_in(layer: Layer, read: Callable[[int], Any]) -> Values:
    """Makes up results from all that the operator is given, so that they differ in two models if any of that does."""
    graph, options = layer.graph, layer.operator.customOptions
    digest = hashlib.sha256(layer.kind.encode() + bytes(b"" if options is None else options))
    for tensor in layer.inputs:
        if graph.is_feature_map(tensor):
            digest.update(np.asarray(read(tensor)).tobytes())
        elif tensor >= 0:
            digest.update(graph.content(tensor))
    random, results = np.random.default_rng(list(digest.digest())), {}
    for tensor in layer.outputs:
        results[tensor] = random_inputs([graph.info(tensor)], random)[0] if graph.holds_numbers(tensor) else np.zeros(0)
    return results
