"""Meets a flash budget that nothing lossless does, by changing the source model's weights as little as it can."""

from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline, baseline_of, rescheduled
from npu_encode.compiler.flow import Choice, choose
from npu_encode.compiler.outcomes import Outcomes
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, FlashBudgetError
from npu_encode.fitting.encoder import Fit, LossyEncoder
from npu_encode.graph.excerpts import Excerpt
from npu_encode.report.results import Gain
from npu_encode.schedule.costs import Budgets
from npu_encode.source.builds import build_with_vela

_AIM, _LEAST_SHARE = 0.994, 0.985  # of the budget, for the smallest build of the changed model
_ATTEMPTS = 12


class Fitted(NamedTuple):
    fit: Fit
    choice: Choice


def fit_to_budget(
    encoder: LossyEncoder, source: TfliteModel, first: Baseline, settings: Settings, lossless: int
) -> Fitted:
    """`lossless` is the size of the smallest file with the source's own weights.

    How large a file some weights make is only known once it is built. So each attempt corrects the next, first by a
    quick build, and then by the full one.
    """
    budget = settings.budgets.flash_bytes or 0
    overhead = lossless - sum(encoder.old_sizes.values())
    slack, best, tried = lossless - _quick_size(source, first, settings), None, set[bytes]()
    for attempt in range(_ATTEMPTS):
        fit = encoder.fit(wanted := _AIM * budget - overhead)
        size, is_last = _quick_size(fit.model, first, settings) + slack, attempt >= _ATTEMPTS - 2
        is_stuck = fit.model.data in tried or wanted <= encoder.least_size
        if _LEAST_SHARE * budget <= size <= budget or is_stuck or is_last:
            choice, built = _full_build(fit, first, settings)
            size, slack = built, slack + built - size
            if choice and (not best or size > best.choice.smallest_bytes):
                best = Fitted(fit, choice)
            if choice and (size >= _LEAST_SHARE * budget or fit.model.data in tried):
                break
            if not choice and wanted <= encoder.least_size:
                break
        tried.add(fit.model.data)
        # The last attempts must fit, even if that leaves some of the budget unspent.
        overhead = size - wanted + (1 - _LEAST_SHARE) * budget * (attempt >= _ATTEMPTS - 3)
    if not best:
        raise CheckError(
            f"nothing fits --flash-budget {budget:,}, even with the coarsest weights: the smallest reached is "
            f"{size:,} bytes, of which {max(size - round(fit.size), 0):,} are commands, scales and such",
            "raise the budget, or use a model with fewer channels or layers",
        )
    return best._replace(choice=_beside_the_source(best.choice, source, first, settings))


def _quick_size(model: TfliteModel, first: Baseline, settings: Settings) -> int:
    container = build_with_vela(Excerpt(model), first.options, first.edits).container
    outcomes = Outcomes(Baseline(container, container, first.options), settings._replace(placement=False))
    return min(each.cost.file_bytes for each in outcomes.within(Budgets()))


def _full_build(fit: Fit, first: Baseline, settings: Settings) -> tuple[Choice | None, int]:
    """Returns the choice if it keeps the budgets, and the size of the smallest file."""
    try:
        choice = choose(fit.model, baseline_of(fit.model, first.options, check=first.check is not None), settings)
    except FlashBudgetError as error:
        return None, error.smallest_bytes
    return choice, choice.smallest_bytes


def _beside_the_source(choice: Choice, source: TfliteModel, first: Baseline, settings: Settings) -> Choice:
    """Compares the result with Vela's build of the source's own weights."""
    rival = first if choice.rival.options == first.options else rescheduled(source, first, choice.rival.options)
    old, new = (cost_of_build(each.plain, settings.system) for each in (rival, choice.rival))
    gain = Gain("weights changed", *(before - after for before, after in zip(old, new, strict=True)))
    return choice._replace(rival=rival, gains=(gain, *choice.gains))
