"""Gets a build from Vela that computes what the source model does, or refuses the model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from npu_encode.compiler.checking import Fault, SourceCheck
from npu_encode.compiler.vela_builds import Build, Steering, build_with_vela
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, InputError
from npu_encode.graph.barriers import feature_maps
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.faults import APPROXIMATE_KINDS, needs_old_core
from npu_encode.vela.options import VelaOptions

_VARIABLE_KINDS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def first_build(source: TfliteModel, options: VelaOptions, meanwhile: Callable[[], object]) -> tuple[Build, Steering]:
    """Uses the core that the flags name, unless only the other one is known to be exact, and takes the model."""
    layer = next(filter(needs_old_core, EditableModel(source).layers()), None)
    if layer and not options.uses_old_core and options.suit_both_cores:
        note = f"Vela's new core would round {layer} wrongly; its old core was used instead"
        with suppress(InputError):
            steering = Steering(other_core=True, notes=(note,))
            return build_with_vela(source, options, steering, meanwhile), steering
    return build_with_vela(source, options, Steering(), meanwhile), Steering()


def steered_build(
    source: TfliteModel, options: VelaOptions, steering: Steering, check: SourceCheck | None, build: Build
) -> tuple[Build, Steering]:
    """Mends the faults of `build`, which was made with `steering`. Raises `CheckError` for one that nothing mends.

    Each round adds a remedy and none is taken back, so the loop ends.
    """
    while check and (fault := check.first_fault(build, options, steering)):
        remedies, length = _remedies(fault, build, options, steering), fault.layer.position + 1
        remedy = next((each for each in remedies if not check.compare_prefix(length, options, each).problem), None)
        if remedy is None:
            raise _refusal(fault)
        try:
            # Tolerating a layer changes what is expected, and not what is built.
            is_same = replace(remedy, tolerated=steering.tolerated) == steering
            build, steering = build if is_same else build_with_vela(source, options, remedy), remedy
        except InputError:
            raise _refusal(fault) from None
    return build, steering


def _remedies(fault: Fault, build: Build, options: VelaOptions, steering: Steering) -> Iterator[Steering]:
    """Yields what may help, the least drastic first."""
    layer = fault.layer
    is_call = layer.kind in ("IF", "WHILE")
    kinds = {each.kind for each in layer.graph.model.layers()} if is_call else {layer.kind}
    tolerant = replace(steering, tolerated=steering.tolerated | kinds)
    if tolerant != steering:
        yield tolerant
    if layer.position not in steering.isolated and feature_maps(layer):
        note = f"Vela 5 miscompiled {layer} ({fault.problem}); it reads a copy of its input instead"
        yield replace(tolerant, isolated=steering.isolated | {layer.position}, notes=(*steering.notes, note))
    on_npu = {each.kind for each in layer.graph.model.layers()} - {kind for kind, _ in build.container.cpu_operators}
    if not steering.on_cpu and on_npu.intersection(_VARIABLE_KINDS):
        note = "Vela 5 misplaced a resource variable in the arena; the CPU keeps the variables instead"
        yield replace(tolerant, on_cpu=_VARIABLE_KINDS, notes=(*steering.notes, note))
    if not steering.other_core and options.suit_both_cores:
        used, other = ("old", "new") if options.uses_old_core else ("new", "old")
        note = f"Vela's {used} core miscompiled {fault.layer} ({fault.problem}); its {other} core was used instead"
        yield Steering(other_core=True, tolerated=tolerant.tolerated | APPROXIMATE_KINDS, notes=(note,))


def _refusal(fault: Fault) -> CheckError:
    return CheckError(
        f"Vela miscompiles {fault.layer}: {fault.problem}, and no way around that was found",
        f"change that layer, or leave it to the CPU with --ignore-ops {fault.layer.kind}",
    )
