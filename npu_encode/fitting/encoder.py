"""Fits a model's weights into a number of bytes, one layer after another."""

from collections.abc import Collection
from typing import NamedTuple

from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.fitting.filters import Change, Filter, filters_of
from npu_encode.fitting.float_copy import FloatCopy, Samples
from npu_encode.fitting.ladders import STEPS, coded_bytes, share_out
from npu_encode.fitting.rounding import Moments, Rounder
from npu_encode.fitting.spool import Spool, spooled
from npu_encode.fitting.storing import changed_model
from npu_encode.fitting.study import ladders_of, source_moments
from npu_encode.graph.editing import Layer
from npu_encode.progress import track

_SPOOLED_ELEMENTS, _FEWEST_SAMPLES, _MOST_SAMPLES = 1 << 28, 64, 640


class Outcome(NamedTuple):
    """What became of one filter."""

    change: Change
    size: float
    loss: float  # as its ladder predicts it


class Fit(NamedTuple):
    model: TfliteModel
    outcomes: dict[Filter, Outcome]

    @property
    def size(self) -> float:
        """The bytes of the weights that may change, coded layer by layer."""
        return sum(outcome.size for outcome in self.outcomes.values())


class LossyEncoder:
    """Studies a source model once, and then fits it to any size. Layers at `untouched` positions stay as they are."""

    def __init__(self, source: TfliteModel, samples: Samples, untouched: Collection[int] = ()) -> None:
        self._source, self.copy = source, FloatCopy(source)
        most = min(max(_SPOOLED_ELEMENTS // self.copy.largest_tensor, _FEWEST_SAMPLES), _MOST_SAMPLES)
        self.samples = samples[:: -(-len(samples) // most)]
        self.filters = filters_of(self.copy.products.values(), untouched)
        self.old_sizes = {each: coded_bytes(each.first.weights) for each in self.filters}
        with spooled(self.copy.batches(self.samples if self.filters else ())) as inputs:
            moments = source_moments(self.copy, self.filters, inputs) if self.filters else {}
            self._ladders = ladders_of(self.copy, moments, inputs) if self.filters else {}
        # Weights that are used again must be settled before their later inputs are known.
        self._shared = {each: Rounder(moments[each]) for each in self.filters if len(each.uses) > 1}

    @property
    def least_size(self) -> float:
        return float(sum(ladder.sizes.min() for ladder in self._ladders.values()))

    def fit(self, size: float) -> Fit:
        """Fits each layer to the inputs that the changed layers before it give, and to the bytes that they left."""
        copy, outcomes = self.copy, dict[Filter, Outcome]()
        filter_of = {use.layer: each for each in self.filters for use in each.uses}
        layers = copy.layers[: max(map(copy.layers.index, filter_of)) + 1]
        last_readers = {tensor: layer for layer in layers for tensor in (*layer.outputs, *layer.inputs)}
        with spooled(copy.batches(self.samples)) as old, spooled(map(old.load, range(len(old)))) as new:
            for layer in track(layers, "choosing weights"):
                each = filter_of.get(layer)
                if each and each not in outcomes:
                    waiting = [other for other in self.filters if other not in outcomes]
                    room = size - sum(outcome.size for outcome in outcomes.values())
                    place = share_out([self._ladders[other] for other in waiting], room)[waiting.index(each)]
                    change = (self._shared.get(each) or _rounder(each, old, new)).rounded(float(STEPS[place]))
                    loss = self._ladders[each].losses[place]
                    outcomes[each] = Outcome(change, coded_bytes(change.weights), float(loss))
                for spool, own in ((old, None), (new, outcomes[each].change if each else None)):
                    self._advance(spool, layer, own)
                    for tensor in (tensor for tensor, reader in last_readers.items() if reader is layer):
                        spool.drop(tensor)
        return Fit(changed_model(self._source, {each: outcome.change for each, outcome in outcomes.items()}), outcomes)

    def _advance(self, spool: Spool, layer: Layer, change: Change | None) -> None:
        infos = {tensor: self.copy.info(tensor) for tensor in layer.outputs}
        small = [tensor for tensor, info in infos.items() if info.scale and info.dtype.itemsize == 1]
        for number in range(len(spool)):
            spool.save(number, self.copy.run_layer(layer, spool.load(number, layer.inputs), change, rounds=True), small)

    def distance(self, fit: Fit, samples: Samples) -> float:
        """Returns how far the fitted model's outputs are from the source's, by the measures that chose its weights."""
        copy, total = self.copy, 0.0
        changes = {use.layer: outcome.change for each, outcome in fit.outcomes.items() for use in each.uses}
        for batch in copy.batches(samples):
            count = len(next(iter(batch.values())))
            total += count * copy.distance(copy.run(batch, {}, rounds=True), copy.run(batch, changes, rounds=True))
        return total / len(samples)


def _rounder(filter_: Filter, old: Spool, new: Spool) -> Rounder:
    moments, x = Moments(filter_, len(old)), filter_.first.layer.inputs[0]
    for number in range(len(old)):
        moments.add(filter_.first, new.load(number, [x])[x], old.load(number, [x])[x])
    return Rounder(moments)
