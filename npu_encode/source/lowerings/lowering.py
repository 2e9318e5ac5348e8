"""What a lowering is: a way to hand Vela some layers so that it gets them right, or runs them faster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from npu_encode.containers.container import Container
from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.source.routines.routine import Routine
from npu_encode.vela.options import VelaOptions


class Risk(IntEnum):
    """What can be told, without running anything, about Vela's own way with a layer."""

    UNKNOWN = 1  # the lowering is tried if the check finds the layer wrong
    LIKELY = 2  # without the check it is taken to be safe
    CERTAIN = 3  # it is always taken, since the check could miss so rare an error


@dataclass
class Work:
    """What a lowering may change beside the model."""

    options: VelaOptions
    # Each changes Vela's result, or returns its argument if the lowering proves needless.
    finishes: dict["Lowering", Callable[[Container], Container]] = field(default_factory=dict)
    routines: list[Routine] = field(default_factory=list)

    def routine(self, before: Layer, inputs: Sequence[int], outputs: Sequence[int]) -> Routine:
        """Inserts kernels of our own, which the caller then adds."""
        if not self.options.allows_routines:
            raise InputError("it needs kernels of our own, which a raw file and --separate-io-regions cannot get")
        self.routines.append(Routine(before, inputs, outputs))
        return self.routines[-1]


class Lowering(NamedTuple):
    fault: str  # what is known to go wrong, in a note about "Vela miscompiles this layer"
    instead: str  # what the layer then does, in the same note
    risks: Callable[[Any, VelaOptions], Mapping[Any, Risk]]  # finds the layers of a model that it can take
    lower: Callable[[Sequence[Any], Work], None]
    is_optional: bool = False  # whether it is never taken unasked


def by_layer(risk: Callable[[Any, VelaOptions], Risk | None]) -> Callable[[Any, VelaOptions], dict[Any, Risk]]:
    """Makes the `risks` of a lowering that looks at one layer at a time."""

    def risks(model: Any, options: VelaOptions) -> dict[Any, Risk]:
        return {layer: found for layer in model.layers() if (found := risk(layer, options))}

    return risks


def one_by_one(lower: Callable[[Any], object]) -> Callable[[Sequence[Any], Work], None]:
    """Makes the `lower` of a lowering that changes nothing but each layer."""

    def lower_all(layers: Sequence[Any], _work: Work) -> None:
        for layer in layers:
            lower(layer)

    return lower_all
