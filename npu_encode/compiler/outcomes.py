"""The files that one build of Vela's could become, with what each costs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.detect import open_model
from npu_encode.layers.recover import numbered_kernels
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

    @property
    def cost(self) -> Cost:
        return self.history[-1][1]

    @property
    def changes(self) -> int:
        return len(self.baseline.edits.rewrites) + any(point.plans for point in self.points.values())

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

    def __init__(self, baseline: Baseline, settings: Settings) -> None:
        self.baseline, self.settings = baseline, settings
        self.cost = cost_of_build(baseline.container, settings.system)

    def up_to(self, sram_budget: int | None) -> list[Outcome]:
        """Returns the front for the input's SRAM and for any up to the budget, and last the build as it is."""
        container = self.baseline.container
        room = None if sram_budget is None else max(container.room_for(container.sram_region, sram_budget), 0)
        found = [outcome for encoded in self._encodings for outcome in encoded.outcomes(room)]
        return [*found, self._unchanged]

    def worth_writing(self, winner: Outcome) -> Outcome:
        """Leaves a file that we wrote as it is, where a second search only finds what chance lets it find."""
        is_ours = any(each.unplaced.data == self.baseline.container.data for each in self._encodings[:1])
        is_idle = is_ours and not self.baseline.from_source and is_chance(winner.cost, self.cost, self.settings.budgets)
        return self._unchanged if is_idle else winner

    @cached_property
    def _unchanged(self) -> Outcome:
        from npu_encode.compiler.lifting import lift  # TVM takes seconds to import

        container, history = self.baseline.container, (("", self.cost),)
        modules = {"lifted": lift(container)} if container.calls else {}
        overwrites = not self.settings.whole_inputs <= container.whole_inputs
        return Outcome(self.baseline, modules, container.data, history, overwrites)

    @cached_property
    def _encodings(self) -> list["_Encoded"]:
        from npu_encode.passes.encode import encodings_for
        from npu_encode.passes.place import disabled_parts
        from npu_encode.tir.reader import to_programs

        settings, found = self.settings, list[_Encoded]()
        kept = disabled_parts() if settings.placement else list(Part)
        has_flash_budget = settings.budgets.flash_bytes is not None
        for encoding in encodings_for(self.baseline.container, settings.encoder, has_flash_budget, settings.store):
            before = found[0].unplaced if encoding.follows_the_first else self._unchanged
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
        room = max(container.room_for(container.sram_region, given.sram_bytes), 0)
        spare_bytes = given.file_bytes - len(container.data) - ALIGNMENT * len(programs)  # the file pads each stream
        self._searches: dict[int, Search] = {}
        for pool, own in pools_of(programs).items():
            memory = fast_memory(own, region, settings.system)
            limits = Cost(own[0].stored_bytes + spare_bytes, room, 0)
            self._searches[pool] = Search(own, memory, limits, settings.store, kept_parts)
        self._outcomes: dict[tuple[Point, ...], Outcome] = {}
        self.unplaced = self._outcome(tuple(each.given for each in self._searches.values()), before.history, title)

    def outcomes(self, room_bytes: int | None) -> Iterator[Outcome]:
        """Each point of each pool gives a file, in which the other pools have their best for that SRAM."""
        fronts = [search.front(room_bytes) for search in self._searches.values()]
        least = max(min(point.cost.sram_bytes for point in own) for own in fronts)
        for point in (each for own in fronts for each in own):
            most = max(point.cost.sram_bytes, least)
            points = (point if point in own else _best_within(most, own) for own in fronts)
            yield self._outcome(tuple(points), self.unplaced.history, PLACEMENT)

    def _outcome(self, points: tuple[Point, ...], history: History, title: str) -> Outcome:
        if points not in self._outcomes:
            baseline, whole = self._before.baseline, self._settings.whole_inputs
            by_name = {name: content for point in points for name, content in point.contents.items()}
            contents = {call: by_name[call.name] for call in baseline.container.calls}
            model = open_model(baseline.container.rewritten(contents))
            cost = Cost(len(model.data), model.sram_bytes, sum(point.cost.cycles for point in points))
            may_overwrite = self._before.overwrites_inputs or any(point.overwrites_inputs for point in points)
            self._outcomes[points] = Outcome(
                baseline,
                self._modules,
                model.data,
                (*history, (title, cost)),
                bool(whole) and may_overwrite and not whole <= model.whole_inputs,
                self._programs,
                dict(zip(self._searches, points, strict=True)),
            )
        return self._outcomes[points]


def _best_within(sram_bytes: int, points: list[Point]) -> Point:
    """The first of the points is the input's own."""
    return pick(points, points[0].cost._replace(sram_bytes=sram_bytes), Budgets())
