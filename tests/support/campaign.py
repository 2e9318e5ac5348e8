"""Compiles random graphs, and judges each result by kernels from outside this project.

python -m tests.support.campaign [COUNT [FIRST_SEED [u55|u85]]]
"""

import sys
from collections import Counter
from typing import NamedTuple

import numpy as np

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from tests.support.oracles import OracleError, largest_error, old_litert, seeded_runs, simulated, tflite_micro
from tests.support.tangles import JUDGED_BY_MICRO, tangle


class Outcome(NamedTuple):
    verdict: str  # right, steered, approximate, refused, no oracle or WRONG
    reason: str = ""


def options_for(seed, family="u55"):
    random = np.random.default_rng([seed, 1])
    accelerator = str(random.choice([name for name, each in ACCELERATORS.items() if each.family_package == family]))
    is_u65 = "u65" in accelerator
    options = {
        "accelerator_config": accelerator,
        "config": ["Arm/vela.ini"],
        "system_config": "Ethos_U65_High_End" if is_u65 else "Ethos_U55_High_End_Embedded",
        "memory_mode": "Dedicated_Sram" if is_u65 and random.random() < 0.7 else "Shared_Sram",
        "vela_args": ["--debug-force-legacy-core"] * (random.random() < 0.35),
    }
    if "u85" in accelerator:
        mode = str(random.choice(["Shared_Sram", "Dedicated_Sram", "Sram_Only"]))
        options |= {"system_config": "Ethos_U85_SYS_DRAM_Mid", "memory_mode": mode, "vela_args": []}
    return (
        options
        | [{}, {}, {"optimise": "Size"}, {"arena_cache_size": int(random.integers(2000, 30000))}][random.integers(4)]
    )


def judge(seed, family="u55", **more):
    """The inputs are not those of compile's own check."""
    source, layers = tangle(seed)
    runs = seeded_runs(source, 3, seed)
    try:
        expected = (tflite_micro if JUDGED_BY_MICRO.intersection(layers) else old_litert)(source, runs)
    except OracleError as error:
        return Outcome("no oracle", " ".join(str(error).split()))
    try:
        result = npu_encode.compile(source, **options_for(seed, family), **more)
    except npu_encode.NpuEncodeError as error:
        return Outcome("refused", str(error))
    try:
        error = largest_error(in_source_order(source, result.data, runs), expected)
    except npu_encode.NpuEncodeError as hazard:
        return Outcome("WRONG", str(hazard))
    notes = " | ".join(result.notices)
    if error:
        return Outcome("approximate" if "approximate" in notes else "WRONG", f"by {error:g}: {notes}")
    return Outcome("steered", notes) if "instead" in notes else Outcome("right", notes)


def in_source_order(source, compiled, runs):
    """Runs a compiled model whose inputs and outputs Vela may have reordered."""
    before, after = open_model(source), open_model(compiled)
    inputs, outputs = [info.name for info in before.inputs], [info.name for info in after.outputs]
    results = simulated(compiled, [[run[inputs.index(info.name)] for info in after.inputs] for run in runs])
    return [[result[outputs.index(info.name)] for info in before.outputs] for result in results]


def main(count=1000, first=0, family="u55"):
    verdicts = Counter()
    for seed in range(first, first + count):
        outcome = judge(seed, family)
        verdicts[outcome.verdict] += 1
        if outcome != Outcome("right"):
            print(seed, *outcome, sep="\t", flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))
    return int("WRONG" in verdicts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), *sys.argv[3:]))
