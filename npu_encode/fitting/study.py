"""Finds out, on real inputs, what each filter would save and lose at each step."""

from collections.abc import Sequence

import numpy as np

from npu_encode.fitting.filters import Change, Filter
from npu_encode.fitting.float_copy import FloatCopy
from npu_encode.fitting.ladders import RUNGS, Ladder, coded_bytes, ladder_of
from npu_encode.fitting.rounding import Moments, Rounder
from npu_encode.fitting.spool import Spool
from npu_encode.progress import track

_PROBED_RUNGS = (4, 7, 10)
_PROBED_ELEMENTS, _FEWEST_PROBED = 4e9, 24  # elements of tensors computed in all probes; samples


def source_moments(copy: FloatCopy, filters: Sequence[Filter], inputs: Spool) -> dict[Filter, Moments]:
    """Runs the source. Also gives each of the copy's measures its variance."""
    moments = {each: Moments(each, len(inputs)) for each in filters}
    powers = np.zeros((len(copy.measures), 3))
    for number in track(range(len(inputs)), "running the calibration inputs"):
        values = copy.run(inputs.load(number), {}, rounds=True)
        for each in filters:
            for use in each.uses:
                moments[each].add(use, values[use.layer.inputs[0]])
        for row, measure in enumerate(copy.measures):
            real = copy.real(measure.tensor, values).astype(np.float64)
            powers[row] += real.size, real.sum(), np.square(real).sum()
    copy.measures = [
        measure._replace(
            variance=max(squares / count - (sums / count) ** 2, (copy.info(measure.tensor).scale or 1e-6) ** 2)
        )
        for measure, (count, sums, squares) in zip(copy.measures, powers.tolist(), strict=True)
    ]
    return moments


def ladders_of(copy: FloatCopy, moments: dict[Filter, Moments], inputs: Spool) -> dict[Filter, Ladder]:
    sizes, errors, probes = {}, {}, dict[tuple[Filter, int], Change]()
    for each in track(moments, "trying coarser weights"):
        rounder = Rounder(moments[each])
        changes = [rounder.rounded(step) for step in RUNGS]
        sizes[each] = [coded_bytes(change.weights, is_guess=True) for change in changes]
        errors[each] = [rounder.error(change) for change in changes]
        probes |= {(each, rung): changes[rung] for rung in _PROBED_RUNGS}
    losses = _losses(copy, probes, inputs)
    return {
        each: ladder_of(
            coded_bytes(each.first.weights, is_guess=True),
            sizes[each],
            errors[each],
            {rung: losses[each, rung] for rung in _PROBED_RUNGS},
        )
        for each in moments
    }


def _losses(
    copy: FloatCopy, probes: dict[tuple[Filter, int], Change], inputs: Spool
) -> dict[tuple[Filter, int], float]:
    """Returns the distance at the outputs that each change makes when it is the only one."""
    samples = max(_PROBED_ELEMENTS / (copy.elements * len(probes)), _FEWEST_PROBED)
    count, losses = min(int(np.ceil(samples / copy.batch_size)), len(inputs)), dict.fromkeys(probes, 0.0)
    for number in track(range(count), "weighing each layer"):
        source = copy.run(inputs.load(number * len(inputs) // count), {}, rounds=False)
        for (each, rung), change in probes.items():
            changed = copy.rerun(source, {use.layer: change for use in each.uses})
            losses[each, rung] += copy.distance(source, changed) / count
    return losses
