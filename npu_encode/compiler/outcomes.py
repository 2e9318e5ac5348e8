"""The files that one build of Vela's could become, with what each costs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.residents import residents_of, with_first_copy_once
from npu_encode.cycles.model import is_slower
from npu_encode.layers.recovery.recover import numbered_kernels
from npu_encode.npu.joining import pools_of, split
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ALIGNMENT
from npu_encode.npu.operations import Kernel
from npu_encode.npu.program import Program
from npu_encode.schedule.costs import Budgets, Cost, is_chance, pick
from npu_encode.schedule.memories import fast_memory
from npu_encode.schedule.plan import Part
from npu_encode.schedule.points import Point
from npu_encode.schedule.search import Search
from npu_encode.schedule.thresholds import LOWERING_BYTES
from npu_encode.vela.sizes import LEAST

PLACEMENT = "arena, blocks and prefetching"
History = tuple[tuple[str, Cost], ...]  # the cost of Vela's build, and then after each change


@dataclass(frozen=True, eq=False)
class Outcome:
    """A file that could be written. Nothing about it has been proved yet."""

    baseline: Baseline
    modules: Mapping[str, Any]  # the lifted one, and then by pass what that wrote, up to PlaceConstants
    data: bytes
    history: History
    overwrites_inputs: bool = False  # that the user's build leaves whole
    programs: list[Program] = field(default_factory=list)  # of the last module
    points: Mapping[int, Point] = field(default_factory=dict)  # by pool
    is_slower_elsewhere: bool = False

    @property
    def cost(self) -> Cost:
        return self.history[-1][1]

    @property
    def rewrites(self) -> list[str]:
        return list(dict.fromkeys(rewrite.title for point in self.points.values() for rewrite in point.rewrites))

    @property
    def changes(self) -> int:
        return len(self.rewrites) + any(point.plans for point in self.points.values())

    @property
    def is_lowered(self) -> bool:
        return self.baseline.is_lowered or any(point.is_lowered for point in self.points.values())

    @property
    def reuses_inputs(self) -> bool:
        """Whether a plan was free to overwrite them."""
        return any(point.overwrites_inputs for point in self.points.values())

    @property
    def origins(self) -> dict[str, list[int]] | None:
        """By NPU operator: for each kernel, the number of the baseline's that it came from. Loops are unrolled."""
        found: dict[str, list[int]] = {}
        for pool, given in pools_of(self.programs).items():
            first, point = 0, self.points[pool]
            written = point.programs if point.plans else numbered_kernels(point.programs)
            for old, new in zip(given, (part for each in written for part in split(each)), strict=True):
                kernels = [each for each in new.operations if isinstance(each, Kernel)]
                found[old.name] = [each.origin - first + n for each in kernels for n in range(times_of(each))]
                first += sum(times_of(each) for each in old.operations if isinstance(each, Kernel))
        return found or None


class Outcomes:
    """It remembers its plans, so that asking again with a looser budget costs only the new ones."""

    def __init__(self, baseline: Baseline, settings: Settings, edits: Sequence[tuple[str, Cost]] = ()) -> None:
        """`edits` has the title of a change to the source model, with the cost of Vela's build before it."""
        self.baseline, self.settings, self.edits = baseline, settings, edits
        self.cost = cost_of_build(baseline.container, settings.system)
        history = tuple(
            zip(("", *(title for title, _ in edits)), (*(cost for _, cost in edits), self.cost), strict=True)
        )
        overwrites = not settings.whole_inputs <= baseline.container.whole_inputs
        self.unchanged = Outcome(baseline, {}, baseline.container.data, history, overwrites)

    def within(self, budgets: Budgets) -> list[Outcome]:
        """Returns the front for the input's SRAM and for what the budgets allow, and last the build as it is."""
        return [*(outcome for encoded in self._encodings for outcome in encoded.outcomes(budgets)), self.unchanged]

    def likely_cycles(self, sram_bytes: int) -> float:
        """Guesses at the best plan's, without finishing any. It is infinite if none fits."""
        return self._encodings[0].likely_cycles(sram_bytes) if self._encodings else math.inf

    def least_sram_within(self, cycles: int, most_bytes: int) -> int | None:
        """Makes a quick try at an SRAM budget of at most so many bytes that does for so many cycles."""
        return self._encodings[0].least_sram_within(cycles, most_bytes) if self._encodings else None

    def worth_writing(self, winner: Outcome, budgets: Budgets) -> Outcome:
        """Leaves a file that we wrote as it is, where a second search only finds what chance lets it find."""
        is_ours = any(each.unplaced.data == self.baseline.container.data for each in self._encodings[:1])
        is_idle = is_ours and not self.baseline.from_source and is_chance(winner.cost, self.cost, budgets)
        return self.unchanged if is_idle else winner

    @cached_property
    def _encodings(self) -> list["_Encoded"]:
        from npu_encode.compiler.lifting import lift  # TVM takes seconds to import
        from npu_encode.passes.encode import encodings_for
        from npu_encode.passes.place import disabled_parts
        from npu_encode.tir.reader import to_programs

        settings, found, lifted = self.settings, list[_Encoded](), None
        # Streams with resident constants cannot be proved without their copy, so they stay as they are.
        if residents_of(self.baseline.container) or not self.baseline.container.calls:
            return found
        kept = disabled_parts() if settings.placement else list(Part)
        has_flash_budget = settings.budgets.flash_bytes is not None
        for encoding in encodings_for(self.baseline.container, settings.encoder, has_flash_budget, settings.store):
            lifted = lifted or replace(self.unchanged, modules={"lifted": lift(self.baseline.container)})
            before = found[0].unplaced if encoding.follows_the_first else lifted
            module = encoding.transform(list(before.modules.values())[-1])
            modules = {**before.modules, encoding.transform.info.name: module}
            own = list(Part) if encoding.is_a_fallback else kept
            found.append(_Encoded(before, encoding.title, modules, to_programs(module), settings, own))
        return found


class _Encoded:
    """A build whose constants are encoded in one way, and the search for its plans."""

    def __init__(
        self,
        before: Outcome,
        title: str,
        modules: Mapping[str, Any],
        programs: list[Program],
        settings: Settings,
        kept_parts: list[Part],
    ) -> None:
        self._before, self._modules, self._programs, self._settings = before, modules, programs, settings
        container, given = before.baseline.container, settings.given
        region = container.sram_region if settings.knows_memories else None
        room, usual = self._room(given.sram_bytes), list(map(self._room, settings.usual_sram))
        most_bytes = max(
            given.file_bytes, min(len(container.data), given.file_bytes + LOWERING_BYTES * before.is_lowered)
        )
        spare_bytes = most_bytes - len(container.data) - ALIGNMENT * len(programs)  # the file pads each stream
        self._searches: dict[int, Search] = {}
        for pool, own in pools_of(programs).items():
            memory = fast_memory(own, region, settings.system)
            memory = memory._replace(possible_systems=tuple(settings.cycles_elsewhere))
            limits = Cost(own[0].stored_bytes + spare_bytes, room, 0)
            self._searches[pool] = Search(own, memory, limits, settings.store, kept_parts, usual)
        self._outcomes: dict[tuple[Point, ...], Outcome] = {}
        self.unplaced = self._outcome(tuple(each.given for each in self._searches.values()), before.history, title)

    def _room(self, sram_bytes: int) -> int:
        """Returns what is left of so much SRAM for the NPU's region."""
        container = self._before.baseline.container
        return max(container.room_for(container.sram_region, sram_bytes), 0)

    def _share(self, cycles: int, search: Search) -> int:
        return cycles * search.given.cost.cycles // max(self.unplaced.cost.cycles, 1)

    def likely_cycles(self, sram_bytes: int) -> float:
        return sum(search.likely_cycles(self._room(sram_bytes)) for search in self._searches.values())

    def least_sram_within(self, cycles: int, most_bytes: int) -> int | None:
        searches = self._searches.values()
        rooms = [each.least_sram_within(self._share(cycles, each), self._room(most_bytes)) for each in searches]
        return max(filter(None, rooms)) + most_bytes - self._room(most_bytes) if all(rooms) else None

    def outcomes(self, budgets: Budgets) -> Iterator[Outcome]:
        """Each point of each pool gives a file, in which the other pools have their best for that SRAM."""
        if budgets.sram_bytes not in (None, LEAST):
            budgets = budgets._replace(sram_bytes=self._room(budgets.sram_bytes or 0))
        most_cycles = budgets.npu_cycles(self._before.cost.cpu_cycles)
        fronts = [
            search.front(budgets._replace(cycles=most_cycles and self._share(most_cycles, search), cpu_cycles=None))
            for search in self._searches.values()
        ]
        container = self._before.baseline.container
        fronts = [
            [own[0], *(p for p in own[1:] if container.can_hold(container.sram_region, p.cost.sram_bytes))]
            for own in fronts
        ]
        least = max(min(point.cost.sram_bytes for point in own) for own in fronts)
        for point in (each for own in fronts for each in own):
            most = max(point.cost.sram_bytes, least)
            points = (point if point in own else _best_within(most, own) for own in fronts)
            yield self._placed(tuple(points))

    def _placed(self, points: tuple[Point, ...]) -> Outcome:
        """Each rewrite is credited with what it saved when it was tried, and the placement with the rest."""
        outcome = self._outcome(points, self.unplaced.history, PLACEMENT)
        cost, later = outcome.cost, list[tuple[str, Cost]]()
        for title in reversed(outcome.rewrites):
            later.insert(0, (title, cost))
            savings = [search.savings[title] for search in self._searches.values() if title in search.savings]
            cost = Cost(*map(sum, zip(cost, *savings, strict=True)))
        return replace(outcome, history=(*outcome.history[:-1], (PLACEMENT, cost), *later)) if later else outcome

    def _outcome(self, points: tuple[Point, ...], history: History, title: str) -> Outcome:
        if points not in self._outcomes:
            baseline, whole = self._before.baseline, self._settings.whole_inputs
            by_name = {name: content for point in points for name, content in point.contents.items()}
            contents = {call: by_name[call.name] for call in baseline.container.calls}
            model = open_model(with_residents(baseline.container.rewritten(contents), points))
            cycles = sum(point.cost.cycles for point in points)
            cost = Cost(len(model.data), model.sram_bytes, cycles, self._before.cost.cpu_cycles)
            may_overwrite = self._before.overwrites_inputs or any(point.overwrites_inputs for point in points)
            elsewhere = map(sum, zip(*(point.cycles_elsewhere for point in points), strict=True))
            self._outcomes[points] = Outcome(
                baseline,
                self._modules,
                model.data,
                (*history, (title, cost)),
                bool(whole) and may_overwrite and not whole <= model.whole_inputs,
                self._programs,
                dict(zip(self._searches, points, strict=True)),
                any(map(is_slower, elsewhere, self._settings.cycles_elsewhere.values())),
            )
        return self._outcomes[points]


def with_residents(data: bytes, points: Iterable[Point]) -> bytes:
    """Returns the file as it is, unless its plans keep constants between inferences."""
    return with_first_copy_once(TfliteModel(data)).data if any(each.has_residents for each in points) else data


def _best_within(sram_bytes: int, points: list[Point]) -> Point:
    """The first of the points is the input's own."""
    return pick(points, points[0].cost._replace(sram_bytes=sram_bytes), Budgets())
