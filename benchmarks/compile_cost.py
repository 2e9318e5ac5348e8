"""Time and peak memory of `npu-encode compile` for source models.

    python -m benchmarks.compile_cost FOLDER_OR_MODEL... [--repeats N] [--cold] [--explore] [flags for npu-encode]

The baseline is the time of `vela` plus that of importing TVM and Numba. Targets: 2 times that for kws_int8, 3 times for
mobilenet_v2, and 5 times for person_detect with a budget. `explore` may take twice a budget's time, and a run with an
empty Numba cache 2.5 times that of a later one.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import STANDARD_BUILD, Cost, is_compiled, models_in, print_header, print_row, python


def with_empty_cache(*command: str | Path) -> Cost:
    with tempfile.TemporaryDirectory() as cache:
        return python(*command, environment={**os.environ, "NUMBA_CACHE_DIR": cache})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cold", action="store_true", help="also time a run with an empty Numba cache")
    parser.add_argument("--explore", action="store_true", help="time explore in place of compile")
    arguments, own_flags = parser.parse_known_args()
    print_header("model", "import s", "Vela s", "ours", "ratio", "cold over warm", "Vela MiB", "ours")
    with tempfile.TemporaryDirectory() as folder:
        action = ["explore"] if arguments.explore else ["compile", "-o", f"{folder}/ours.tflite"]
        for model in (each for each in models_in(arguments.models) if not is_compiled(each)):
            commands = (
                ("-c", "import tvm, numba"),
                ("-m", "ethosu.vela", model, *STANDARD_BUILD, "--output-dir", folder),
                ("-m", "npu_encode", *action, model, *STANDARD_BUILD, *own_flags),
            )
            # In turns, so that a machine whose speed drifts is fair to all.
            rounds = [[python(*command) for command in commands] for _ in range(arguments.repeats)]
            start, vela, ours = map(min, zip(*rounds, strict=True))
            times = start.seconds, vela.seconds, ours.seconds, ours.seconds / (start.seconds + vela.seconds)
            cold = f"{with_empty_cache(*commands[-1]).seconds / ours.seconds:.2f}" if arguments.cold else ""
            print_row(model.stem, *(f"{each:.2f}" for each in times), cold, round(vela.peak_mib), round(ours.peak_mib))


if __name__ == "__main__":
    main()
