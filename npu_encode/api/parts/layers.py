"""Compares a source model with another model in depth: every subgraph, and every layer over its own range."""

from npu_encode.api.pair import Opened
from npu_encode.containers.npz import NpzModel
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.report.results import Verification
from npu_encode.source.comparing import Mismatch
from npu_encode.source.pieces import is_table
from npu_encode.source.reference import Reference

_FEWEST_STIRRINGS, _MOST_STIRRINGS = 6, 512
_DRAWS = 4  # for each entry of a table


def source_and_build(a: Opened, b: Opened) -> tuple[Opened, Opened] | None:
    """Returns None unless one is a TFLite source model, and the other could be a build of it."""
    for source, build in ((a, b), (b, a)):
        is_source = isinstance(source.container, TfliteModel) and not source.container.calls
        if is_source and isinstance(build.container, TfliteModel | NpzModel):
            return source, build
    return None


def compare_layers(source: Opened, build: Opened, seed: int) -> Verification:
    assert isinstance(source.container, TfliteModel)
    model = EditableModel(source.container)
    reference = Reference(Excerpt(source.container), seed, _stirrings(model))
    found = reference.compare(build.container, source.container)
    uncompared = [
        f"no reference kernel can run {model.graphs[site.subgraph].layers[site.operator]} ({reason})"
        for site, reason in found.unjudged.items()
    ]
    uncompared += [
        f"subgraph {number} was not compared: nothing calls it, and by itself it gives no values"
        for number in reference.unreached
    ]
    mismatches = tuple(_sentence(model, each) for each in found.mismatches)
    return Verification(len(reference.plain_trials), (), mismatches=mismatches, uncompared=tuple(uncompared))


def _stirrings(model: EditableModel) -> int:
    """A small tensor needs many inferences to go through the entries of a table."""
    inputs = [layer.graph.info(layer.inputs[0]) for layer in model.layers() if is_table(layer)]
    needed = [_DRAWS * 256**info.dtype.itemsize * info.dtype.itemsize // max(info.size_bytes, 1) for info in inputs]
    return min(max([_FEWEST_STIRRINGS, *needed]), _MOST_STIRRINGS)


def _sentence(model: EditableModel, mismatch: Mismatch) -> str:
    graph, place = model.graphs[mismatch.subgraph], f" of subgraph {mismatch.subgraph}" if mismatch.subgraph else ""
    if mismatch.output is None:
        return f"the run{place} stops: {mismatch.problem}"
    output = f"output {mismatch.output} {graph.info(graph.outputs[mismatch.output]).name!r}{place}"
    return f"in {output}, {mismatch.problem}, once each layer gets values from its whole range"
