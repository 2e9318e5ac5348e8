"""The cycle model against published FVP counters.

    python -m benchmarks.cycles FOLDER [--fit]

FOLDER holds `counters.csv` and `builds/`. `--fit` searches the grid below for the model's free parameters, on
all networks and with each left out in turn.
"""

import argparse
import csv
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_header, print_row
from npu_encode.api.memories import memory_system_for
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.cycles.hardware import Hardware
from npu_encode.cycles.model import estimate

# The published sweep of latency and bandwidth rules out more bus cycles.
GRID = Hardware._make([(0, 2, 4), (0, 4, 8), (0, 20, 40), (8, 12, 16, 24), (1, 2, 4), (8, 12, 16, 24), (8, 16, 24)])
COLUMNS = ("npu_active", "axi0_rd_beats", "axi0_wr_beats", "axi1_rd_beats")


class Build(NamedTuple):
    network: str
    model: Container
    measured: np.ndarray


def builds_in(folder: Path) -> list[Build]:
    with (folder / "counters.csv").open() as file:
        return [
            Build(
                row["file"].rsplit("_", 1)[0],
                open_model((folder / "builds" / row["file"]).read_bytes()),
                np.array([int(row[column]) for column in COLUMNS]),
            )
            for row in csv.DictReader(file)
        ]


def errors(build: Build, hardware: Hardware) -> np.ndarray:
    """Relative, in the order of COLUMNS."""
    [call] = build.model.calls
    return np.array(estimate(call.stream, memory_system_for(build.model), hardware).counters[:4]) / build.measured - 1


def fit(builds: list[Build], tried: dict[tuple[Hardware, int], float], numbers: list[int]) -> Hardware:
    """Coordinate descent from the middle of the grid, on the mean square error of the numbered builds."""

    def loss(hardware: Hardware) -> float:
        for number in numbers:
            if (hardware, number) not in tried:
                tried[hardware, number] = errors(builds[number], hardware)[0]
        return sum(tried[hardware, number] ** 2 for number in numbers)

    best = Hardware._make(choices[len(choices) // 2] for choices in GRID)
    for _ in itertools.count():
        start = best
        for name, choices in GRID._asdict().items():
            best = min((best._replace(**{name: choice}) for choice in choices), key=loss)
        if best == start:
            break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    builds = builds_in(arguments.folder)
    print_header("network", "accelerator", *COLUMNS, "seconds")
    found = []
    for build in builds:
        start = time.perf_counter()
        found.append(errors(build, Hardware()))
        seconds = f"{time.perf_counter() - start:.2f}"
        print_row(build.network, build.model.accelerator.name, *(f"{error:+.1%}" for error in found[-1]), seconds)
    for name, reduce in (("mean", np.mean), ("worst", np.max)):
        print_row(name, "", *(f"{error:.1%}" for error in reduce(np.abs(found), axis=0)), "")
    if arguments.fit:
        tried: dict[tuple[Hardware, int], float] = {}
        print(f"\nOn all networks: {fit(builds, tried, list(range(len(builds))))}\n")
        print_header("left out", "its mean error", "its worst", "parameters")
        for network in dict.fromkeys(build.network for build in builds):
            hardware = fit(builds, tried, [n for n, build in enumerate(builds) if build.network != network])
            own = np.abs([errors(build, hardware)[0] for build in builds if build.network == network])
            print_row(network, f"{own.mean():.1%}", f"{own.max():.1%}", tuple(hardware))


if __name__ == "__main__":
    main()
