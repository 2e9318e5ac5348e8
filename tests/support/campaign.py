"""Compiles random graphs, and judges each result by kernels from outside this project.

python -m tests.support.campaign tflite|tosa|onnx [COUNT [FIRST_SEED]]
"""

import sys
from collections import Counter
from typing import NamedTuple

import numpy as np

import npu_encode
from models.onnx_layers import output_steps, runtime_outputs
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.report.text import verification_text
from tests.support.onnx_graphs import random_onnx, steps_allowed
from tests.support.oracles import OracleError, largest_error, simulated
from tests.support.random_models import extreme_runs, random_model, without_custom
from tests.support.tosa_graphs import random_tosa, tosa_reference

_OLD_CORE = ["--debug-force-legacy-core"]


class Outcome(NamedTuple):
    verdict: str  # right, lowered, on the CPU, refused, no oracle, WRONG, or FALSE ALARM from verify
    reason: str = ""


def options_for(seed, family=None):
    random = np.random.default_rng([seed, 1])
    family = family or random.choice(["u55", "u55", "u85"])
    accelerator = str(random.choice([name for name, each in ACCELERATORS.items() if each.family_package == family]))
    is_u65 = "u65" in accelerator
    options = {
        "accelerator_config": accelerator,
        "config": ["Arm/vela.ini"],
        "system_config": "Ethos_U65_High_End" if is_u65 else "Ethos_U55_High_End_Embedded",
        "memory_mode": "Dedicated_Sram" if is_u65 and random.random() < 0.7 else "Shared_Sram",
        "vela_args": _OLD_CORE if random.random() < 0.2 else [],
    }
    if "u85" in accelerator:
        mode = str(random.choice(["Shared_Sram", "Dedicated_Sram", "Sram_Only"]))
        options |= {"system_config": "Ethos_U85_SYS_DRAM_Mid", "memory_mode": mode, "vela_args": []}
    return (
        options
        | [{}, {}, {"optimise": "Size"}, {"arena_cache_size": int(random.integers(2000, 30000))}][random.integers(4)]
    )


def outcome_of(result):
    notes = " | ".join(result.notices)
    return Outcome(
        "on the CPU" if "on the CPU instead" in notes else "lowered" if "instead" in notes else "right", notes
    )


def judge(seed, family=None, **more):
    """The inputs are not those of compile's own check."""
    source, runs, oracle, (form, *_) = random_model(seed)
    options = options_for(seed, family) | more
    if form in ("IF", "WHILE") and "u85" not in options["accelerator_config"]:
        options["vela_args"] = _OLD_CORE if form == "WHILE" else []  # each of Vela's cores fails on the other
    return _judged(source, runs, oracle, options, without_custom)


def judge_tosa(seed):
    source = random_tosa(seed)
    return _judged(source, extreme_runs(source, seed), tosa_reference, options_for(seed) | {"vela_args": []})


def judge_onnx(seed):
    source, images = random_onnx(seed)
    try:
        result = npu_encode.compile(source, **options_for(seed) | {"vela_args": []})
    except npu_encode.NpuEncodeError as error:
        return Outcome("refused", str(error))
    ours, expected = simulated(result.data, [[each[None]] for each in images]), runtime_outputs(source, images)
    if ours[0][0].shape != expected[0][0].shape:
        return Outcome("WRONG", f"the shape is {ours[0][0].shape}")
    error, allowed = round(largest_error(ours, expected) / output_steps(source)[0]), steps_allowed(source, images)
    return Outcome("WRONG", f"by {error} steps, not {allowed}") if error > allowed else outcome_of(result)


def _judged(source, runs, oracle, options, made_runnable=bytes):
    try:
        expected = oracle(made_runnable(source), runs)
    except (OracleError, RuntimeError) as error:
        return Outcome("no oracle", " ".join(str(error).split()))
    try:
        result = npu_encode.compile(source, **options)
    except npu_encode.NpuEncodeError as error:
        return Outcome("refused", str(error))
    try:
        error = largest_error(in_source_order(source, made_runnable(result.data), runs), expected)
    except npu_encode.NpuEncodeError as hazard:
        return Outcome("WRONG", str(hazard))
    if error:
        return Outcome("WRONG", f"by {error:g}: {result.notices}")
    found = npu_encode.verify(source, result.data)
    return outcome_of(result) if found.equal else Outcome("FALSE ALARM", " | ".join(verification_text(found)))


def in_source_order(source, compiled, runs):
    """Runs a compiled model whose inputs and outputs Vela may have reordered or renamed."""
    before, after = open_model(source), open_model(compiled)
    inputs, outputs = [info.name for info in before.inputs], [info.name for info in after.outputs]
    given, taken = (
        [names.index(info.name) if info.name in names else place for place, info in enumerate(infos)]
        for names, infos in ((inputs, after.inputs), (outputs, before.outputs))
    )
    results = simulated(compiled, [[run[place] for place in given] for run in runs])
    return [[result[place] for place in taken] for result in results]


def main(kind, count=1000, first=0):
    verdicts = Counter()
    for seed in range(first, first + count):
        outcome = {"tflite": judge, "tosa": judge_tosa, "onnx": judge_onnx}[kind](seed)
        verdicts[outcome.verdict] += 1
        print(seed, *outcome, sep="\t", flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
