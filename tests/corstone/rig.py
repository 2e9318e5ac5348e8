"""Runs models on a board whose machine, memory system or firmware a test chooses."""

import shutil

from npu_encode.api.memories import memory_system_for
from npu_encode.containers.detect import open_model
from npu_encode.corstone.board import Board
from npu_encode.corstone.emulator.machine import Emulator
from npu_encode.corstone.toolchain import COMPILER, SOURCES, Toolchain
from npu_encode.sim.runner import complete, runner_for
from tests.support.oracles import seeded_runs
from tests.support.paths import MODELS, require

COMPILED = MODELS / "striped_vela.tflite"
TIME_LIMIT_SECONDS = 120


def require_compiler():
    require(shutil.which(COMPILER), f"{COMPILER} is not installed")


def planted(folder, file, old, new):
    """A toolchain whose firmware has one passage replaced."""
    sources = shutil.copytree(SOURCES, folder / "firmware", copy_function=shutil.copyfile)
    text = (sources / file).read_text()
    assert text.count(old) == 1
    (sources / file).write_text(text.replace(old, new))
    return Toolchain(sources)


def emulated_board(model, accelerator=None, time_limit=TIME_LIMIT_SECONDS, **options):
    return Board(Emulator(accelerator or model.accelerator, time_limit), memory_system_for(model), **options)


def outputs_on(board, model, runs=None):
    """All the runs at once, each in an instance of its own."""
    runs = runs or seeded_runs(model.data, 1)
    return complete([runner_for(model, seed).infer(inputs) for seed, inputs in enumerate(runs)], board)


def compiled_example():
    return open_model(COMPILED.read_bytes())
