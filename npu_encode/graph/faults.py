"""The faults of Vela 5 that can be told from a model without running it. docs/vela-faults.md lists them."""

import math

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.barriers import add_barrier, clamp_input, feature_maps
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.shared_weights import separate_shared_weights
from npu_encode.vela.options import VelaOptions

APPROXIMATE_KINDS = frozenset({"SUM"})
_STEPS_OPERAND = 3  # of a STRIDED_SLICE


def avoid_known_faults(model: EditableModel, options: VelaOptions) -> list[str]:
    """Rewrites the layers that Vela would get wrong, and returns a note for each kind of rewrite."""
    notes = []
    if not options.uses_old_core:
        if names := separate_shared_weights(model):
            notes.append(
                f"Vela 5 would give a wrong bias to {', '.join(map(repr, names))}, whose weights and scales another "
                "layer shares; it was given separate copies of those weights instead"
            )
        if layers := _copy_stepped_slices(model):
            notes.append(
                f"Vela 5 may read the wrong elements of a STRIDED_SLICE with a step, so {_listed(layers)} "
                "reads a copy of the slice instead"
            )
    if layers := _bound_exponents(model):
        notes.append(f"Vela's table for {_listed(layers)} would wrap around, so its input is clamped instead")
    return notes


def _listed(layers: list[Layer]) -> str:
    return " and ".join(map(str, layers))


def _copy_stepped_slices(model: EditableModel) -> list[Layer]:
    """Vela folds a slice into its reader and then loses the step, unless that reader only copies."""
    changed = []
    for slicer in model.layers("STRIDED_SLICE"):
        graph, operand = slicer.graph, slicer.input(_STEPS_OPERAND)
        steps = None if operand is None else graph.values(operand)
        if steps is not None and (steps != 1).any():
            for tensor in slicer.outputs:
                for reader in graph.readers(tensor):
                    if reader.kind != "CONCATENATION" and tensor in feature_maps(reader):
                        add_barrier(reader, tensor)
                        changed.append(reader)
    return changed


def _bound_exponents(model: EditableModel) -> list[Layer]:
    """Vela's table wraps where a result leaves the range of int32. The output has saturated long before."""
    changed = []
    for layer in model.layers("EXP"):
        if feature_maps(layer) and layer.outputs:
            x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
            if x.dtype == np.int8 and min(x.scale, y.scale) > 0:
                bound = x.zero_point + math.floor(math.log(y.scale * 2**30) / x.scale)
                if -128 <= bound < 127:
                    clamp_input(layer, layer.inputs[0], "MINIMUM", bound)
                    changed.append(layer)
    return changed


def with_initialisation_first(build: TfliteModel) -> TfliteModel:
    """Vela orders operators by their tensors. CALL_ONCE has none, so it can land behind a read of what it sets up."""
    kinds = [kind for kind, _ in build.cpu_operators]
    if "CALL_ONCE" not in kinds:
        return build
    model = EditableModel(build)
    layers = sorted(model.main.layers, key=lambda layer: layer.kind != "CALL_ONCE")
    if layers == model.main.layers:
        return build
    model.main.layers = layers
    return TfliteModel(model.serialise())


def needs_old_core(layer: Layer) -> bool:
    """The new core works out the factor of an int16 ABS in double precision. That shows too rarely for the check."""
    if layer.kind != "ABS" or not feature_maps(layer) or not layer.outputs:
        return False
    x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
    return x.dtype == np.int16 and x.scale != y.scale


def known_error(layer: Layer, options: VelaOptions) -> int:
    """Returns how far Vela's lowering of the layer may lie from the reference, in steps of its output."""
    return int(layer.kind in APPROXIMATE_KINDS or (needs_old_core(layer) and not options.uses_old_core))


def approximations(model: EditableModel, build: Container, options: VelaOptions) -> list[str]:
    """Returns a note for each layer on the NPU that Vela is known to lower inexactly."""
    on_cpu = {name for _, outputs in build.cpu_operators for name in outputs}
    return [
        f"Vela's lowering of {layer} is approximate: its output may differ from the source's by {error}"
        for layer in model.layers()
        if (error := known_error(layer, options)) and on_cpu.isdisjoint(layer.output_names)
    ]
