"""What an offload is: a lowering that is taken only where it pays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece, excerpt_of
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work, by_layer

Layers = Sequence[Layer]
LOWERED = "operators lowered"


class Offload(NamedTuple):
    lowering: Lowering
    takes: Callable[[Layer], Layers]  # from the first of some layers that it replaces together, all of them
    is_slow: Callable[[Layers], bool]  # whether it is worth trying although Vela has them all on the NPU
    title: str = LOWERED  # in the summary


def offload(
    instead: str,
    takes: Callable[[Layer], Layers],
    replace: Callable[[Layers, Work], None],
    is_slow: Callable[[Layers], bool] = lambda _layers: False,
) -> Offload:
    """`replace` inserts what takes the layers' place. It raises `InputError` where that would not be exact."""

    def lower(firsts: Layers, work: Work) -> None:
        for first in firsts:
            if first in first.graph.layers and (layers := takes(first)):
                replace(layers, work)
                first.graph.remove(*layers)

    risks = by_layer(lambda layer, _options: Risk.UNKNOWN if takes(layer) else None)
    return Offload(Lowering("", instead, risks, lower, is_optional=True), takes, is_slow)


def of_kinds(*kinds: str) -> Callable[[Layer], Layers]:
    """Makes the `takes` of an offload that replaces one layer at a time."""
    return lambda layer: [layer] if layer.kind in kinds and layer.inputs and layer.outputs else []


def reference_results(piece: Piece, runs: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
    """Runs some layers on the reference kernels. Each run has the piece's inputs, and gives its outputs."""
    runner = GraphRunner(excerpt_of([piece]).model)
    return [complete([runner.infer(inputs)], Simulator())[0] for inputs in runs]
