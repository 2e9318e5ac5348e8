"""The front, and the budget for cycles."""

import json
from functools import cache
from itertools import pairwise

import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.errors import InputError
from npu_encode.report.text import compilation_text
from npu_encode.vela.sizes import VELAS, parse_cycles
from tests.support.paths import MODELS

MODEL, U55 = MODELS / "ds_cnn.tflite", {"accelerator_config": "ethos-u55-128", "check": False}


@cache
def front():
    return npu_encode.explore(MODEL, **U55)


def test_each_point_is_faster_than_the_one_before_and_beats_velas_builds():
    points, builds = front().points, front().builds
    assert len(points) > 5 and [each.name for each in builds] == ["Vela --optimise Performance", "Vela --optimise Size"]
    assert all(a.sram_bytes < b.sram_bytes and a.cycles > b.cycles for a, b in pairwise(points))
    assert all(any(p.sram_bytes <= each.sram_bytes and p.cycles < each.cycles for p in points) for each in builds)


def test_a_point_can_be_had_with_its_budget():
    for point in (*front().points[::3], front().points[-1]):
        after = npu_encode.compile(MODEL, sram_budget=point.sram_bytes, **U55).after
        assert (after.sram_bytes, after.cycles, after.file_bytes) == (point.sram_bytes, point.cycles, point.file_bytes)


@pytest.mark.parametrize("budget", ["vela", 150_000])
def test_a_cycle_budget_with_the_least_sram_gives_the_first_point_within_it(budget):
    result = npu_encode.compile(MODEL, sram_budget="min", cycle_budget=budget, **U55)
    most = result.before.cycles if budget == "vela" else budget
    assert result.after.cycles <= most
    assert result.after.sram_bytes == next(each.sram_bytes for each in front().points if each.cycles <= most)


def test_a_cycle_budget_that_nothing_meets_writes_nothing_and_names_the_fewest(tmp_path):
    with pytest.raises(npu_encode.CheckError, match=r"--cycle-budget 1,000: the fewest reached are [\d,]+ .*more SRAM"):
        npu_encode.compile(MODEL, tmp_path / "out.tflite", cycle_budget="1k", **U55)
    assert not list(tmp_path.iterdir())


def test_the_summary_says_how_little_sram_would_do_and_that_budget_does():
    result = npu_encode.compile(MODELS / "striped.tflite", **U55)
    assert any(
        f"about {result.enough_sram_bytes:,} bytes of SRAM" in line for line in compilation_text(result, "a", "b")
    )
    less = npu_encode.compile(MODELS / "striped.tflite", sram_budget=result.enough_sram_bytes, **U55).after
    assert less.sram_bytes < 0.8 * result.after.sram_bytes and less.cycles <= result.before.cycles


def test_the_command_gives_json_and_a_page_in_which_a_name_stays_text(tmp_path, capsys):
    (model := tmp_path / "<b>a.tflite").write_bytes((MODELS / "striped_vela.tflite").read_bytes())
    assert main(["explore", str(model), "--json", "--sram-budget", "60K", "--report", str(tmp_path / "a.html")]) == 0
    result, page = json.loads(capsys.readouterr().out), (tmp_path / "a.html").read_text()
    assert result["points"] and all(
        each["sram_bytes"] <= 61440 < result["builds"][0]["sram_bytes"] for each in result["points"]
    )
    assert page.count("<circle") == len(result["points"]) + 1 and "<b>" not in page


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        ("Vela", VELAS),
        ("1,500,000", 1_500_000),
        ("1.5M", 1_500_000),
        ("350 k", 350_000),
        (1.5e6, 1_500_000),
        ("2e5", 200_000),
    ],
)
def test_cycles_are_read_as_people_type_them(text, cycles):
    assert parse_cycles(text) == cycles


@pytest.mark.parametrize("text", ["", "0", "-5", "1.500", "1,500k", "2.5", "10ms", "min"])
def test_what_is_no_number_of_cycles_is_refused(text):
    with pytest.raises(InputError, match="--cycle-budget"):
        parse_cycles(text)
