import itertools
import json
import re
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.schedule.sharing import shares_of
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator
from tests.support.oracles import seeded_runs, simulated
from tests.support.paths import MODELS, shared

TWO = [str(MODELS / "keyword.tflite"), str(MODELS / "striped.tflite")]
BOARD = ["--board", "corstone-300"]


def together(models, folder, capsys, *flags):
    code = main(["compile", *map(str, models), "-o", str(folder), "--together", "--json", *BOARD, *flags])
    return code, json.loads(capsys.readouterr().out)


@settings(derandomize=True, max_examples=80)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(1, 30), st.integers(1, 99)), min_size=1, max_size=4), min_size=1, max_size=3
    ),
    st.integers(0, 90),
)
def test_the_budget_is_spent_where_it_buys_most(trades, budget):
    fitting = [each for each in itertools.product(*trades) if sum(size for size, _ in each) <= budget]
    shares = shares_of(budget, trades)
    assert (shares is None) == (not fitting)
    if fitting:
        cycles = sum(
            min(time for size, time in own if size <= share) for own, share in zip(trades, shares, strict=True)
        )
        assert sum(shares) <= budget and cycles == min(sum(time for _, time in each) for each in fitting)


def test_the_flash_budget_is_for_the_sum(tmp_path, capsys):
    code, loose = together(TWO, tmp_path / "loose", capsys, "--flash-budget", "1M")
    budget = loose["file_bytes"] - 64
    code, tight = together(TWO, tmp_path / "tight", capsys, "--flash-budget", str(budget))
    assert (
        code == 0
        and sum(each.stat().st_size for each in tmp_path.glob("tight/*.tflite")) == tight["file_bytes"] <= budget
    )
    code, failure = together(TWO, tmp_path / "none", capsys, "--flash-budget", "30K")
    assert code == 1 and "the least in all is" in failure["error"] and not (tmp_path / "none").exists()
    assert (
        main(["compile", *TWO, "-o", str(tmp_path / "apart"), "--flash-budget", "30K", "--no-placement", *BOARD]) == 0
    )
    assert "budgets are for each model" in capsys.readouterr().out


def test_models_that_run_in_turns_in_one_arena_give_what_each_gives_alone(tmp_path, capsys):
    sources = [shared("models/source/dtln.tflite"), shared("models/source/mnist_lstm_int8.tflite"), TWO[0]]
    code, product = together(sources, tmp_path, capsys)
    header = dict(re.findall(r"#define (\w+) (\d+)", (tmp_path / "npu_models.h").read_text()))
    arena, turns = np.zeros(int(header["NPU_MODELS_ARENA_BYTES"]), np.uint8), []
    for each in product["models"]:
        data = (path := Path(each["outputs"][0])).read_bytes()
        model, name = open_model(data), f"DEFAULT_{path.stem.upper()}"
        offset, size = int(header[f"{name}_ARENA_OFFSET"]), int(header[f"{name}_ARENA_SIZE"])
        assert (offset, size) == (each["arena_offset"], each["arena_size"]) and size >= each["runtime_arena_bytes"]
        runs = seeded_runs(data)
        turns.append(
            (runner_for(model), arena[offset : offset + size], micro_arena(model), runs, simulated(data, runs))
        )
    assert code == 0 and len(arena) < sum(each["arena_size"] for each in product["models"])
    assert sum(bool(npu_encode.inspect(each["outputs"][0]).state_spans) for each in product["models"]) == 2
    # As TFLite Micro allocates: it uses all of a window, and leaves the state at the start and its records at the end.
    for number in sorted(range(3), key=lambda n: list(header.values()).index(str(product["models"][n]["arena_size"]))):
        runner, window, needs, *_ = turns[number]
        window[:], own = 0x55, runner._store.arena.content
        window[: len(own)], window[-needs.tail_bytes :] = own, number
    for inference, (number, (runner, window, needs, runs, expected)) in itertools.product(range(3), enumerate(turns)):
        assert (window[-needs.tail_bytes :] == number).all()
        runner._store.arena.content[:] = window[: len(own := runner._store.arena.content)]
        [outputs] = complete([runner.infer(runs[inference])], Simulator())
        assert all(map(np.array_equal, outputs, expected[inference]))
        window[: needs.head_bytes] = 0xAA
        window[: len(own)] = runner._store.arena.content
