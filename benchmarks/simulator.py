"""The simulator's speed beside LiteRT's reference kernels, and the start-up of `npu-encode run`.

    python -m benchmarks.simulator FOLDER_OR_MODEL...

Targets: a warm inference of mobilenet_v2 in at most 2 times LiteRT's time, and `run` on a keyword model in
under 3 times `import numba`.
"""

import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

from ai_edge_litert import interpreter as litert

import npu_encode
from benchmarks.measure import models_in, print_header, print_row, python


def warm_seconds(interpreter: Any) -> float:
    interpreter.allocate_tensors()
    return min(timeit.repeat(interpreter.invoke, number=1, repeat=4))


if __name__ == "__main__":
    print_header("model", "LiteRT s", "simulator s", "ratio", "`import numba` s", "`run` s", "ratio")
    for model in models_in(map(Path, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as folder:
            compiled = Path(folder, "compiled.tflite")
            npu_encode.compile(model, compiled, accelerator_config="ethos-u55-128")
            theirs = warm_seconds(
                litert.Interpreter(str(model), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
            )
            ours = warm_seconds(npu_encode.Interpreter(compiled))
            numba, command = (
                python("-c", "import numba", repeats=5),
                python("-m", "npu_encode", "run", compiled, repeats=5),
            )
        figures = theirs, ours, ours / theirs, numba.seconds, command.seconds, command.seconds / numba.seconds
        print_row(model.stem, *(f"{figure:.3g}" for figure in figures))
