"""What is done to a source model before Vela gets it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work
from npu_encode.vela.options import VelaOptions

_LAYERS_NAMED = 3


class Remedy(NamedTuple):
    lowering: Lowering
    site: Site
    layer: str
    cause: str = ""  # the fault, with `{}` for the layer; none if it is only for speed


@dataclass(frozen=True)
class Edits:
    """With none, Vela gets the model as it is."""

    least_risk: Risk | None = None  # from which a lowering is taken without asking the check
    remedies: tuple[Remedy, ...] = ()  # for the faults that the check found, and for speed
    whole_inputs: tuple[int, ...] = ()  # the positions of those that Vela's plan must not overwrite

    def with_remedies(self, more: Sequence[Remedy]) -> "Edits":
        return replace(self, remedies=(*self.remedies, *more))

    def lowerings_at(self, site: Site) -> frozenset[Lowering]:
        return frozenset(each.lowering for each in self.remedies if each.site == site)


def lower(model: Any, lowerings: Sequence[Lowering], edits: Edits, options: VelaOptions) -> tuple[Work, list[Remedy]]:
    """Changes an editable model, and returns what else is to be done, and the remedies that were applied."""
    work, applied = Work(options), []
    for lowering in reversed(lowerings) if edits.least_risk else ():
        asked = {each.site: each for each in edits.remedies if each.lowering == lowering}
        if lowering.is_optional and not asked:
            continue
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
    """Yields a sentence for each lowering, apart for faults and for speed."""
    for lowering, is_fault in dict.fromkeys((each.lowering, bool(each.cause)) for each in remedies):
        own = [each for each in remedies if (each.lowering, bool(each.cause)) == (lowering, is_fault)]
        first, *rest = sorted(own, key=lambda each: each.site)
        others = [each.layer for each in rest[: _LAYERS_NAMED - 1]]
        if len(own) > _LAYERS_NAMED:
            others.append(f"{len(own) - _LAYERS_NAMED} more")
        also = f", and so for {', '.join(others)}" if others else ""
        if is_fault:
            yield f"{first.cause.replace('{}', first.layer, 1)}; it {lowering.instead} instead{also}"
        elif lowering.instead:
            yield f"{first.layer} {lowering.instead}{also}"
