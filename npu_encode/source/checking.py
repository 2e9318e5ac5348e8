"""Finds the layers that Vela gets wrong: in pieces of the model over their own ranges, and in the whole of it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from npu_encode.containers.container import Container
from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.source.builds import Build, Meanwhile
from npu_encode.source.comparing import Comparison, Mismatch
from npu_encode.source.edits import Edits
from npu_encode.source.formats import Judge, Source
from npu_encode.vela.options import VelaOptions

_BATCH_BYTES = 1 << 25  # of the tensors of the pieces that Vela gets at once
_BATCH_PIECES = 256  # a batch that cannot run is halved again and again, which is slow for a large one


class Fault(NamedTuple):
    cause: str  # with `{}` for the layer
    suspects: list[list[Layer]]  # the likeliest first, each with the layers elsewhere that are just like it
    shows: Callable[[Edits], bool]  # whether it is still there after some edits


class _Case(NamedTuple):
    """Equal pieces that have the same remedies. The first stands for all."""

    key: Hashable
    pieces: list[Piece]


class SourceCheck:
    """It keeps the reference's results, and knows which pieces have passed."""

    def __init__(self, source: Source, options: VelaOptions) -> None:
        self._source, self._options, self._judge = source, options.for_pieces(), source.judge()
        self._groups, self._passed = source.pieces(), set[Hashable]()
        self._uses_spares = False
        self._prepared: dict[Hashable, tuple[Judge, Build]] = {}

    def prepare(self, edits: Edits, meanwhile: Meanwhile) -> None:
        """Does what needs no build of the whole model, so that Vela can work on that at the same time."""
        with ThreadPoolExecutor(1) as pool, suppress(InputError):
            pool.submit(self._judge.run_ahead)
            if batch := next(_batches(self._open_cases(edits)), None):
                excerpt = self._source.excerpt([case.pieces[0] for case in batch])
                pool.submit((judge := excerpt.judge()).run_ahead)
                self._prepared[tuple(case.key for case in batch)] = (
                    judge,
                    excerpt.build(self._options, edits, meanwhile),
                )

    def faults(self, build: Build, options: VelaOptions) -> list[Fault]:
        """Pieces come first, since a layer that cannot be checked hides those behind it in the whole model."""
        on_cpu, faults = self._source.on_cpu(build.container), []
        for batch in _batches(self._open_cases(build.edits)):
            for case, cause in self._failed_cases(batch, build.edits):
                pieces = [each for each in case.pieces if any(layer.site not in on_cpu for layer in each.layers)]
                suspects = [list(alike) for alike in zip(*(each.layers for each in pieces), strict=True)]
                if pieces:
                    faults.append(Fault(cause, suspects[::-1], partial(self._piece_fails, pieces[0])))
            # A remedy makes a new case. A piece that gets none was wrong only beside another.
            self._passed.update(case.key for case in batch)
        if faults:
            return faults
        found, _, has_gaps = self._judge.compare(build.container, build.labelled)
        if has_gaps and not self._uses_spares:
            self._uses_spares = True
            return self.faults(build, options)
        if not found:
            return []
        # A subgraph's callers come before it, and share its faults.
        return [self._located(max(found, key=lambda each: each.subgraph), build.edits, options.for_tflite())]

    def failure(self, problem: str, edits: Edits, options: VelaOptions) -> Fault | None:
        """Finds the layer on which Vela fails, for a model that it cannot build."""

        def fails(prefix: Piece, edits: Edits = edits) -> bool:
            return not _built(self._source.excerpt([prefix]), options.for_tflite(), edits)

        for subgraph in reversed(range(len(self._source.model.graphs))):
            if (prefixes := self._source.prefixes(subgraph)) and prefixes[-1].outputs and fails(prefixes[-1]):
                first = _first_bad(prefixes, fails)
                cause = f"Vela cannot compile {{}} ({problem})"
                return Fault(cause, _suspects(prefixes, first), partial(fails, prefixes[first]))
        return None

    def problem_of(self, result: Container, build: Build, is_brief: bool) -> str | None:
        """Runs a whole model. A brief run does where that is proved equal to a build that passed."""
        found = self._judge.compare(result, build.labelled, is_brief).mismatches
        return found[0].problem if found else None

    def _open_cases(self, edits: Edits) -> list[_Case]:
        cases: dict[Hashable, list[Piece]] = {}
        for number, group in enumerate(self._groups):
            for piece in group if self._uses_spares or not group[0].is_spare else ():
                key = number, *(edits.lowerings_at(layer.site) for layer in piece.layers)
                cases.setdefault(key, []).append(piece)
        return [_Case(key, pieces) for key, pieces in cases.items() if key not in self._passed]

    def _failed_cases(self, batch: Sequence[_Case], edits: Edits) -> Iterator[tuple[_Case, str]]:
        """A crash or a hazard does not depend on values. Unless the whole model has it too, the cut caused it."""
        if prepared := self._prepared.pop(tuple(case.key for case in batch), None):
            found: Comparison | None = prepared[0].compare(prepared[1].container, prepared[1].labelled)
        else:
            found = _compared(self._source.excerpt([case.pieces[0] for case in batch]), self._options, edits)
        if found and found.has_run:
            owners = [case.key for case in batch for _ in case.pieces[0].outputs]
            problems = {owners[each.output or 0]: each.problem for each in found.mismatches}
            for case in batch:
                if reason := found.unjudged.get(case.pieces[0].layers[-1].site):
                    yield case, f"no reference kernel can check {{}} ({reason})"
                elif case.key in problems:
                    yield case, f"Vela miscompiles {{}}: {problems[case.key]}"
        elif len(batch) > 1:
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                yield from self._failed_cases(half, edits)

    def _piece_fails(self, piece: Piece, edits: Edits) -> bool:
        found = _compared(self._source.excerpt([piece]), self._options, edits)
        return not found or bool(found.mismatches) or piece.layers[-1].site in found.unjudged

    def _located(self, mismatch: Mismatch, edits: Edits, options: VelaOptions) -> Fault:
        prefixes = self._source.prefixes(mismatch.subgraph)

        def is_wrong(prefix: Piece) -> bool:
            found = _compared(self._source.excerpt([prefix]), options, edits)
            return bool(found and found.mismatches)

        first = _first_bad(prefixes, is_wrong)
        # The fault may need the other subgraphs, so the last prefix stands for the whole model.
        shown_by = self._source if first == len(prefixes) - 1 else self._source.excerpt([prefixes[first]])

        def shows(edits: Edits) -> bool:
            found = _compared(shown_by, options, edits)
            return not found or any(
                shown_by is not self._source or each.subgraph >= mismatch.subgraph for each in found.mismatches
            )

        return Fault(f"Vela miscompiles {{}}: {mismatch.problem}", _suspects(prefixes, first), shows)


def _first_bad(prefixes: Sequence[Piece], is_bad: Callable[[Piece], bool]) -> int:
    """Bisects a model whose last prefix is bad. Making an inner tensor an output instead could hide the fault."""
    good, bad = -1, len(prefixes) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if prefixes[middle].outputs and is_bad(prefixes[middle]) else (middle, bad)
    return bad


def _suspects(prefixes: Sequence[Piece], first_bad: int) -> list[list[Layer]]:
    """Returns the layers that the first bad prefix adds, and those that they read."""
    layers = prefixes[first_bad].layers
    added = layers[len(prefixes[first_bad - 1].layers) if first_bad else 0 :]
    read = {tensor for layer in added for tensor in layer.inputs}
    return [[layer] for layer in reversed(layers) if layer in added or read.intersection(layer.outputs)]


def _built(source: Source, options: VelaOptions, edits: Edits) -> Build | None:
    try:
        return source.build(options, edits)
    except InputError:
        return None


def _compared(source: Source, options: VelaOptions, edits: Edits) -> Comparison | None:
    """Returns None if Vela cannot build it."""
    build = _built(source, options, edits)
    return build and source.judge().compare(build.container, build.labelled)


def _batches(cases: Sequence[_Case]) -> Iterator[list[_Case]]:
    batch, total = list[_Case](), 0
    for case in cases:
        size = case.pieces[0].size_bytes
        if batch and (total + size > _BATCH_BYTES or len(batch) == _BATCH_PIECES):
            yield batch
            batch, total = [], 0
        batch.append(case)
        total += size
    if batch:
        yield batch
