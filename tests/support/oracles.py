"""Expected outputs from outside this project, and ours to compare with them."""

import pickle
import subprocess
from functools import cache

import numpy as np

from npu_encode.containers.detect import open_model
from npu_encode.sim.input_values import random_inputs
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator
from tests.support import oracle_process
from tests.support.paths import ROOT, require

# LiteRT 1.2.0, the last whose FULLY_CONNECTED rounds as the NPU does, and TFLite Micro. `.ci/run` makes it.
PYTHON = ROOT / ".venv-oracle/bin/python"


class OracleError(Exception):
    """The outside kernels cannot run a model."""


def installed_litert(model, runs):
    return list(oracle_process.litert(model, runs))


@cache
def _process():
    require(
        PYTHON.exists(), "there is no .venv-oracle with LiteRT 1.2.0 and TFLite Micro; .ci/run shows how to make it"
    )
    return subprocess.Popen([PYTHON, "-I", oracle_process.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _outside(engine, model, runs):
    pickle.dump((engine, model, runs), _process().stdin)
    _process().stdin.flush()
    try:
        answer = pickle.load(_process().stdout)
    except EOFError:
        _process().communicate()
        _process.cache_clear()
        answer = "it crashed"
    if isinstance(answer, str):
        raise OracleError(answer)
    return answer


def old_litert(model, runs):
    return _outside("litert", model, runs)


def tflite_micro(model, runs):
    return _outside("micro", model, runs)


def seeded_runs(model, count=3, seed=0):
    random = np.random.default_rng(seed)
    return [random_inputs(open_model(model).inputs, random) for _ in range(count)]


def simulated(model, runs, device=None):
    """One instance runs them all, on memory that is full of new noise each time."""
    runner, device = runner_for(open_model(model)), device or Simulator()
    return [complete([runner.infer(inputs)], device)[0] for inputs in runs]


def largest_error(ours, expected):
    pairs = [pair for run in zip(ours, expected, strict=True) for pair in zip(*run, strict=True)]
    assert all(a.dtype == b.dtype and a.size == b.size for a, b in pairs)
    return max(np.abs(a.ravel().astype(float) - b.ravel()).max() for a, b in pairs)
