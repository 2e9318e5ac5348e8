"""What is done to a source model before Vela gets it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.graph.softmax import Table
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work
from npu_encode.vela.options import VelaOptions

_LAYERS_NAMED = 3


class Remedy(NamedTuple):
    lowering: Lowering
    site: Site
    layer: str
    cause: str  # with `{}` for the layer


@dataclass(frozen=True)
class Edits:
    """With none, Vela gets the model as it is."""

    least_risk: Risk | None = None  # from which a lowering is taken without asking the check
    remedies: tuple[Remedy, ...] = ()  # for the faults that the check found
    tables: tuple[Table, ...] = ()  # that take the place of softmax layers

    def with_remedies(self, more: Sequence[Remedy]) -> "Edits":
        return replace(self, remedies=(*self.remedies, *more))

    def lowerings_at(self, site: Site) -> frozenset[Lowering]:
        return frozenset(each.lowering for each in self.remedies if each.site == site)


def lower(model: Any, lowerings: Sequence[Lowering], edits: Edits, options: VelaOptions) -> tuple[Work, list[Remedy]]:
    """Changes an editable model, and returns what else is to be done, and the remedies that were applied."""
    work, applied = Work(options), []
    for lowering in reversed(lowerings) if edits.least_risk else ():
        asked = {each.site: each for each in edits.remedies if each.lowering == lowering}
        layers = []
        for layer, risk in lowering.risks(model, options).items():
            if layer.site in asked or risk >= (edits.least_risk or Risk.CERTAIN):
                layers.append(layer)
                known = Remedy(lowering, layer.site, str(layer), f"Vela miscompiles {{}}: {lowering.fault}")
                applied.append(asked.get(layer.site, known))
        if layers:
            lowering.lower(layers, work)
    return work, list(dict.fromkeys(applied))


def remedy_notes(remedies: Sequence[Remedy]) -> Iterator[str]:
    """Yields a sentence for each lowering."""
    for lowering in dict.fromkeys(each.lowering for each in remedies):
        own = sorted((each for each in remedies if each.lowering == lowering), key=lambda each: each.site)
        others = [each.layer for each in own[1:_LAYERS_NAMED]]
        if len(own) > _LAYERS_NAMED:
            others.append(f"{len(own) - _LAYERS_NAMED} more")
        also = f", and so for {', '.join(others)}" if others else ""
        yield f"{own[0].cause.replace('{}', own[0].layer, 1)}; it {lowering.instead} instead{also}"
