"""What `--calibration` loses at several flash budgets, beside plain rounding to the same bytes of weights.

    python -m benchmarks.lossy MODEL DATA_FOLDER SHARE...

MODEL is a classifier that ends in a softmax. The folder holds `calibration.npy`, `test.npy` and `test_labels.npy`.
Each share is a budget, as a part of Vela's file. Top-1 and KL are those of the compiled file on `test.npy`.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import npu_encode
from benchmarks.measure import STANDARD_OPTIONS, print_header, print_row
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.fitting.filters import Change, Filter, filters_of
from npu_encode.fitting.float_copy import FloatCopy
from npu_encode.fitting.ladders import coded_bytes
from npu_encode.fitting.measures import Kind, Measure
from npu_encode.fitting.storing import changed_model
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Piece, excerpt_of


def outputs(model: TfliteModel, data: Path) -> np.ndarray:
    compiled = npu_encode.compile(model.data, placement=False, check=False, **STANDARD_OPTIONS).data
    [output] = npu_encode.run(compiled, data=data).outputs
    return output.values * output.scale


def judged(model: TfliteModel, data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns each sample's top class, and its scores before the softmax."""
    softmax = next(EditableModel(model).layers("SOFTMAX"))
    before = excerpt_of([Piece(tuple(softmax.graph.layers[: softmax.position]))])
    return outputs(model, data).argmax(-1), outputs(before.model, data)


def filters_in(model: TfliteModel) -> list[Filter]:
    return filters_of(FloatCopy(model).products.values(), ())


def plainly_rounded(source: TfliteModel, like: TfliteModel) -> TfliteModel:
    """Rounds all weights to the nearest multiple of one step, which is chosen to give as many bytes as in `like`."""
    filters, size = filters_in(source), sum(coded_bytes(each.first.weights) for each in filters_in(like))
    low, high = 1.0, 256.0
    for _ in range(12):
        step = (low * high) ** 0.5
        changes = {
            each: Change(np.rint(each.first.weights / step).astype(np.int16), step, np.zeros(1)) for each in filters
        }
        fits = sum(coded_bytes(change.weights) for change in changes.values()) <= size
        low, high = (low, step) if fits else (step, high)
    return changed_model(source, changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("shares", nargs="+", type=float)
    given = parser.parse_args()
    source, test = TfliteModel(given.model.read_bytes()), given.data / "test.npy"
    labels, (classes, scores) = np.load(given.data / "test_labels.npy"), judged(source, test)
    size = npu_encode.compile(source.data, placement=False, check=False, **STANDARD_OPTIONS).before.file_bytes

    def loss(model: TfliteModel) -> list[str]:
        own, own_scores = judged(model, test)
        points = 100 * (np.mean(own == labels) - np.mean(classes == labels))
        kl = Measure(0, Kind.CLASSES).distance(scores, own_scores)
        return [f"{kl:.4f}", f"{np.mean(own == classes):.1%}", f"{points:+.1f}"]

    estimated, measured = ("held-out KL", "held-out agreement"), ("KL", "agreement", "top-1")
    print_header("model", "budget", "bytes", *estimated, *measured, "plain: KL", "plain: top-1", "seconds")
    for share in given.shares:
        start, options = time.perf_counter(), {"calibration": given.data / "calibration.npy", **STANDARD_OPTIONS}
        result = npu_encode.compile(source.data, flash_budget=int(share * size), **options)
        if result.loss and result.changed_model:
            seconds, changed = round(time.perf_counter() - start), TfliteModel(result.changed_model)
            estimates = f"{result.loss.divergence:.4f}", f"{result.loss.outputs[0].agreement:.1%}"
            plain = loss(plainly_rounded(source, changed))[::2]
            print_row(given.model.stem, f"{share:.2f}", len(result.data), *estimates, *loss(changed), *plain, seconds)


if __name__ == "__main__":
    main()
