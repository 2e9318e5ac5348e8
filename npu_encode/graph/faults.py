"""The faults of Vela 5 that can be told from a model without running it. docs/vela-faults.md lists them."""

import math
from collections.abc import Iterator

from npu_encode.formats.container import Container
from npu_encode.formats.tflite import TfliteModel
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.shared_weights import separate_shared_weights
from npu_encode.vela.options import VelaOptions


def avoid_known_faults(model: EditableModel, options: VelaOptions) -> list[str]:
    """Rewrites the layers that Vela would get wrong, and returns a note for each kind of rewrite."""
    notes = []
    if not options.uses_old_core and (names := separate_shared_weights(model)):
        notes.append(
            f"Vela 5 would give a wrong bias to {', '.join(map(repr, names))}, whose weights and scales another "
            "layer shares; it was given separate copies of those weights instead"
        )
    return notes


def core_faults(model: EditableModel, build: TfliteModel, options: VelaOptions) -> Iterator[tuple[Layer, str]]:
    """Yields each layer of a build that only Vela's other core gets right, with the reason."""
    yield from ()


def known_error(layer: Layer, options: VelaOptions) -> float:
    """Returns how far Vela's lowering of the layer may lie from the reference, in steps of its output."""
    if layer.kind == "SUM":
        return 1
    return 0


def approximations(model: EditableModel, build: Container, options: VelaOptions) -> list[str]:
    """Returns a note for each layer on the NPU that Vela is known to lower inexactly."""
    on_cpu = {name for _, outputs in build.cpu_operators for name in outputs}
    return [
        f"Vela's lowering of {layer} is approximate, and may differ from the source"
        + (f" by {error:g}" if math.isfinite(error) else "")
        for layer in model.layers()
        if (error := known_error(layer, options)) and on_cpu.isdisjoint(layer.output_names)
    ]
