"""Size, time and peak memory of `npu-encode compile` beside Vela's, for source models.

    python -m benchmarks.compile_cost FOLDER_OR_MODEL... [--repeats N] [flags for npu-encode]

Targets, beyond `import tvm`: on mobilenet_v2, at most 6 times Vela's time, and 2 times with --no-placement --no-check.
On a stream of 66,000 operations (deeplabv3) with those flags, at most 3 times Vela's time, and 2 times its memory.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measure import STANDARD_BUILD, is_compiled, models_in, print_header, print_row, python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments, own_flags = parser.parse_known_args()
    tvm = python("-c", "import tvm", repeats=arguments.repeats)
    print(f"`import tvm` takes {tvm.seconds:.2f} s\n")
    print_header(
        "model", "Vela bytes", "ours", "Vela s", "ours", "ratio", "ratio less TVM", "Vela MiB", "ours", "ratio"
    )
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "ours.tflite")
        for model in models_in(arguments.models):
            if is_compiled(model):
                continue
            commands = (
                ("-m", "ethosu.vela", model, *STANDARD_BUILD, "--output-dir", folder),
                ("-m", "npu_encode", "compile", model, "-o", output, *STANDARD_BUILD, *own_flags),
            )
            # In turns, so that a machine whose speed drifts is fair to both.
            rounds = [[python(*command) for command in commands] for _ in range(arguments.repeats)]
            vela, ours = map(min, zip(*rounds, strict=True))
            sizes = Path(folder, f"{model.stem}_vela.tflite").stat().st_size, output.stat().st_size
            times = vela.seconds, ours.seconds, ours.seconds / vela.seconds, (ours.seconds - tvm.seconds) / vela.seconds
            peaks = round(vela.peak_mib), round(ours.peak_mib), f"{ours.peak_mib / vela.peak_mib:.1f}"
            print_row(model.stem, *sizes, *(f"{value:.2f}" for value in times), *peaks)


if __name__ == "__main__":
    main()
