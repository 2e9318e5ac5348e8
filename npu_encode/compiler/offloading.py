"""Finds the lowerings that pay. Each is built and checked on its own layers, and priced beside Vela's form of them."""

import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.container import Container, CpuOperator
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.cycles.cpu_assumptions import UNCERTAINTY
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.excerpts import Piece, excerpt_of
from npu_encode.npu.memory import FAST_REGION
from npu_encode.progress import track
from npu_encode.schedule.costs import Cost
from npu_encode.source.edits import Remedy
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads import OFFLOADS
from npu_encode.source.lowerings.offloads.offload import LOWERED, Offload
from npu_encode.source.lowerings.offloads.shapes import FIXED_SHAPES, has_fixed_result
from npu_encode.source.pieces import likeness, with_own_ranges
from npu_encode.source.reference import layers_on_cpu
from npu_encode.source.tflite import TfliteSource


class Candidate(NamedTuple):
    remedy: Remedy
    title: str  # in the summary
    saving: Cost  # on its layers alone, with the CPU's cycles; its bytes are those of commands and constants
    moves_to_npu: bool

    @property
    def saved_cycles(self) -> int:
        """A move to the CPU must pay even if the CPU is as slow as the estimate allows."""
        return self.saving.cycles + self.saving.cpu_cycles * (UNCERTAINTY if self.saving.cpu_cycles < 0 else 1)


class Survey(NamedTuple):
    candidates: list[Candidate]
    obstacles: dict[CpuOperator, str | None]  # why the lowering of a layer does not apply; None where it does


def survey(source: Container, first: Baseline, settings: Settings) -> Survey:
    found = Survey([], {})
    if not isinstance(source, TfliteModel) or not first.build:
        return found
    model, known = EditableModel(source), dict[Hashable, tuple[Cost, bool] | str]()
    on_cpu = layers_on_cpu(model, first.container)
    if fixed := [each for each in model.layers() if each.site in on_cpu and has_fixed_result(each)]:
        remedy = Remedy(FIXED_SHAPES, fixed[0].site, str(fixed[0]))
        found.candidates.append(Candidate(remedy, LOWERED, Cost(0, 0, 0, 1), True))
        found.obstacles.update(dict.fromkeys(map(_as_operator, fixed)))
        FIXED_SHAPES.lower(fixed[:1], Work(first.options))
    taken = [(each, layers) for layer in model.main.layers for each in OFFLOADS if (layers := each.takes(layer))]
    wanted = [(each, own) for each, own in taken if each.is_slow(own) or any(layer.site in on_cpu for layer in own)]
    pieces = with_own_ranges(model.main, [Piece(tuple(layers)) for _, layers in wanted])
    for (offload, layers), piece in zip(track(wanted, "trying lowerings"), pieces, strict=True):
        key = offload, likeness(piece), *(first.edits.lowerings_at(layer.site) for layer in layers)
        if key not in known:
            known[key] = _tried(offload, piece, first, settings)
        result = known[key]
        if not isinstance(result, str):
            found.candidates.append(Candidate(_remedy(offload, layers), offload.title, *result))
        if isinstance(result, str) or result[1]:
            obstacle = result if isinstance(result, str) else None
            found.obstacles.update(dict.fromkeys(map(_as_operator, layers), obstacle))
    return found


def _as_operator(layer: Layer) -> CpuOperator:
    return CpuOperator(layer.kind, tuple(layer.output_names))


def _remedy(offload: Offload, layers: Sequence[Layer]) -> Remedy:
    return Remedy(offload.lowering, layers[0].site, str(layers[0]))


def _tried(offload: Offload, piece: Piece, first: Baseline, settings: Settings) -> tuple[Cost, bool] | str:
    """Returns what it saves and whether it takes an operator off the CPU, or else why it does not apply."""
    if not piece.inputs or not piece.outputs:
        return "nothing depends on it"
    excerpt, options, system = TfliteSource(excerpt_of([piece])), first.options, settings.system
    edits = replace(first.edits, whole_inputs=()).with_remedies([_remedy(offload, piece.layers)])
    try:
        new, old = (excerpt.build(options.for_pricing(), each) for each in (edits, first.edits))
        comparison = excerpt.judge().compare(new.container, new.labelled)
        savings = [_saving(old.container, new.container, each) for each in (system, _with_fast_constants(system))]
    except InputError as error:
        return error.problem
    if comparison.mismatches or comparison.unjudged:
        return "the NPU's form of it differs from the reference kernel at these scales, or cannot be checked"
    saving = max(savings, key=lambda each: each.cycles)
    return saving, len(new.container.cpu_operators) < len(old.container.cpu_operators)


def _with_fast_constants(system: MemorySystem) -> MemorySystem:
    """Our own kernels read their weights from flash until the scheduler has found room for them."""
    return system._replace(constants_port=system.port_of(FAST_REGION))


def _saving(old: Container, new: Container, system: MemorySystem) -> Cost:
    costs = (cost_of_build(each, system)._replace(file_bytes=each.stored_bytes(each.calls)) for each in (old, new))
    return Cost(*map(operator.sub, *costs))


def selections(candidates: Sequence[Candidate], spare_bytes: int, requires_npu: bool) -> Iterator[list[Candidate]]:
    """Yields all that pay, and then fewer for the case that those take too much flash or SRAM."""
    paying = [each for each in candidates if each.saved_cycles > 0]
    if requires_npu:
        yield [each for each in candidates if each.moves_to_npu or each in paying]
        return
    small = _within(paying, spare_bytes)
    lean = _within([each for each in paying if each.saving.sram_bytes >= 0], spare_bytes)
    yield from filter(None, map(list, dict.fromkeys(map(tuple, (paying, small, lean)))))


def _within(candidates: list[Candidate], spare_bytes: int) -> list[Candidate]:
    """Takes those that save most for each byte first."""
    kept = []
    for each in sorted(candidates, key=lambda each: -each.saving.file_bytes / each.saved_cycles):
        if -each.saving.file_bytes <= spare_bytes:
            kept.append(each)
            spare_bytes += each.saving.file_bytes
    return [each for each in candidates if each in kept]
