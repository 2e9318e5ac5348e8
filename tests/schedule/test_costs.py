"""The pick, on made-up costs."""

import re
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_encode.schedule.costs import Budgets, Cost, front, pick
from tests.support.paths import ROOT

GIVEN = Cost(1000, 1000, 100_000)
SIZES = st.integers(500, 1500)


class Option(NamedTuple):
    cost: Cost
    changes: int = 1
    overwrites_inputs: bool = False
    is_slower_elsewhere: bool = False
    is_lowered: bool = False


OPTIONS = st.lists(
    st.builds(Cost, SIZES, SIZES, st.integers(50_000, 150_000), st.just(0)).map(Option),
    max_size=12,
).map(lambda options: [Option(GIVEN, 0), *options])


@given(OPTIONS)
def test_without_a_budget_nothing_gets_worse(options):
    size, sram, cycles, _ = pick(options, GIVEN, Budgets()).cost
    assert size <= GIVEN.file_bytes and sram <= GIVEN.sram_bytes and cycles <= 1.001 * GIVEN.cycles


@given(OPTIONS, SIZES, SIZES, st.integers(0, 500), st.integers(0, 500))
def test_looser_budgets_give_no_slower_and_no_beaten_result(options, sram, flash, more_sram, more_flash):
    tight, loose = Budgets(sram, flash), Budgets(sram + more_sram, flash + more_flash)
    before, after = (pick(front(options), GIVEN, budgets).cost for budgets in (tight, loose))
    if tight.allow(before):
        assert loose.allow(after) and after.cycles <= 1.001 * before.cycles and not before.beats(after)


def test_a_gain_within_noise_is_dropped():
    own = Option(GIVEN, 0)
    assert pick([own, Option(GIVEN._replace(cycles=99_950))], GIVEN, Budgets()) is own
    assert pick([own, Option(GIVEN._replace(cycles=99_800))], GIVEN, Budgets()) is not own


def test_an_input_is_overwritten_only_for_a_budget_below_the_given_need():
    options = [Option(GIVEN, 0), Option(Cost(900, 800, 90_000), overwrites_inputs=True)]
    picked = [pick(options, GIVEN, Budgets(sram)) for sram in (None, 5000, 1000, 999)]
    assert [each.overwrites_inputs for each in picked] == [False, False, False, True]


def test_the_scheduler_never_asks_which_npu_it_has():
    asking = re.compile(r"\.engine\b|(?<!itertools)\.product\b|family_package|[\"']ethos-u|npu\.u[58]5|\.macs\b")
    paths = [path for name in ("schedule", "layers", "compiler") for path in (ROOT / "npu_encode" / name).rglob("*.py")]
    assert len(paths) > 30 and not [path.name for path in paths if asking.search(path.read_text(encoding="utf-8"))]
    assert asking.search((ROOT / "npu_encode" / "cycles" / "steps.py").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("cost", "is_taken"),
    [
        (Cost(5096, 1000, 110_000, 0), True),
        (Cost(5097, 1000, 110_000, 0), False),
        (Cost(1000, 1001, 110_000, 0), False),
        (Cost(1000, 1000, 201_000, 0), False),
        (Cost(1500, 1000, 90_000, 100_000), True),
        (Cost(1010, 1000, 91_000, 100_000), False),
    ],
)
def test_a_lowering_may_add_4_kib_for_the_cpus_work_or_a_tenth_of_the_cycles(cost, is_taken):
    given = GIVEN._replace(cpu_cycles=100_000)
    assert pick([Option(given, 0), Option(cost, is_lowered=True)], given, Budgets()).is_lowered == is_taken
