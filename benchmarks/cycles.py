"""The cycle model against published FVP counters.

    python -m benchmarks.cycles FOLDER [--fit]

FOLDER holds `counters.csv` and `builds/`, and for Ethos-U85 also `memory_modes.csv`, `sweeps.csv` and `vela.ini`.
`--fit` searches the grid below for the model's free parameters, on all networks and with each left out in turn.
"""

import argparse
import csv
import itertools
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_header, print_row
from npu_encode.api.memories import memory_system_for
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.cycles.counters import total
from npu_encode.cycles.hardware import FITTED, Hardware
from npu_encode.cycles.memory_system import Adapter, MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.parallel import in_threads

GRIDS = {
    # The published sweep of latency and bandwidth rules out more bus cycles.
    "u55": {
        "bus_cycles": (0, 2, 4),
        "job_cycles": (0, 4, 8),
        "kernel_cycles": (0, 20, 40),
        "weight_bursts": (8, 12, 16, 24),
        "command_bursts": (1, 2, 4),
        "feature_map_bursts": (8, 12, 16, 24),
        "copy_bursts": (8, 16, 24),
    },
    "u85": {
        "bus_cycles": (0, 4, 8),
        "kernel_cycles": (20, 40, 60, 80),
        "fill_cycles": (40, 80, 120),
        "command_bursts": (2, 3, 4),
        "write_bursts": (4, 8, 16),
        "depthwise_cycles": (6, 8, 10),
        "least_channels": (16, 32, 64),
    },
}
COLUMNS = ("npu_active", "axi0_rd_beats", "axi0_wr_beats", "axi1_rd_beats")
_MOST_OF_A_TABLE = 18  # rows in the fit, so that the sweeps of one network do not outweigh the rest
_TOTAL_EXCESS = 550  # a total is rounded up, and lies up to 1,100 above the active cycles


class Build(NamedTuple):
    table: str
    network: str
    model: Container
    system: MemorySystem
    measured: np.ndarray


def builds_in(folder: Path, table: str = "counters") -> list[Build]:
    found, model_of = [], cache(lambda name: open_model((folder / "builds" / name).read_bytes()))
    with (folder / f"{table}.csv").open() as file:
        for given in csv.DictReader(file):
            row = {key.replace("sram_", "axi0_").replace("ext_", "axi1_"): value for key, value in given.items()}
            row.setdefault("npu_active", str(int(row.get("npu_total", 0)) - _TOTAL_EXCESS))
            adapter = {f"axi1.{key}": int(row[f"axi1_{key}"]) for key in Adapter._fields if f"axi1_{key}" in row}
            names = (folder / "vela.ini", row.get("system_config"), row.get("memory_mode"))
            system = memory_system_for(
                model_of(row["file"]), *(names if names[0].exists() else ((), None, None)), adapter
            )
            measured = np.array([float(row.get(column) or "nan") for column in COLUMNS])
            found.append(Build(table, re.split("_u[568]5", row["file"])[0], model_of(row["file"]), system, measured))
    return found


def errors(build: Build, hardware: Hardware | None = None) -> np.ndarray:
    """Relative, in the order of COLUMNS."""
    counters = total(estimate(call.stream, build.system, hardware).counters for call in build.model.calls)
    return np.array(counters[:4]) / build.measured - 1


def fit(builds: list[Build], tried: dict[tuple[Hardware, int], float], numbers: list[int]) -> Hardware:
    """Coordinate descent from the middle of the grid, on the mean square error of the numbered builds."""

    def loss(hardware: Hardware) -> float:
        new = [number for number in numbers if (hardware, number) not in tried]
        found = in_threads(lambda number: errors(builds[number], hardware)[0], new, "fitting")
        tried.update({(hardware, number): error for number, error in zip(new, found, strict=True)})
        return sum(tried[hardware, number] ** 2 for number in numbers)

    family = builds[0].model.accelerator.family_package
    best = FITTED[family]._replace(**{name: choices[len(choices) // 2] for name, choices in GRIDS[family].items()})
    for _ in itertools.count():
        start = best
        for name, choices in GRIDS[family].items():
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
    print_header("network", "accelerator", *COLUMNS)
    found = [errors(build) for build in builds]
    for build, own in zip(builds, found, strict=True):
        print_row(build.network, build.model.accelerator.name, *(f"{error:+.1%}".replace("+nan%", "") for error in own))
    for name, reduce in (("mean", np.nanmean), ("worst", np.nanmax)):
        print_row(name, "", *(f"{error:.1%}" for error in reduce(np.abs(found), axis=0)))
    for table in ("memory_modes", "sweeps") if (arguments.folder / "memory_modes.csv").exists() else ():
        more = builds_in(arguments.folder, table)
        own = np.abs([errors(build)[0] for build in more])
        builds += more[:: -(-len(more) // _MOST_OF_A_TABLE)]
        print(f"\n{table}.csv: {own.mean():.1%} on average, {own.max():.1%} at worst")
    if arguments.fit:
        tried, family = dict[tuple[Hardware, int], float](), builds[0].model.accelerator.family_package
        print(f"\nOn all networks: {fit(builds, tried, list(range(len(builds))))}\n")
        print_header("left out", "its mean error", "its worst", "parameters")
        for network in dict.fromkeys(build.network for build in builds):
            hardware = fit(builds, tried, [n for n, build in enumerate(builds) if build.network != network])
            own = np.abs([errors(build, hardware)[0] for build in builds if build[:2] == ("counters", network)])
            print_row(
                network, f"{own.mean():.1%}", f"{own.max():.1%}", [getattr(hardware, name) for name in GRIDS[family]]
            )


if __name__ == "__main__":
    main()
