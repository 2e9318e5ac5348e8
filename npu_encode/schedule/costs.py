"""What a result costs, what the user allows, and which result is the best."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from npu_encode.cycles.model import NOISE, is_slower
from npu_encode.schedule.thresholds import FORGIVEN_WEIGHT, LOWERING_BYTES, LOWERING_CYCLES, SEARCH_NOISE, SRAM_WEIGHT
from npu_encode.vela.sizes import LEAST

UNLIMITED = 1 << 55


class Cost(NamedTuple):
    file_bytes: int  # of a file, or of the commands and constants that a pass sees
    sram_bytes: int
    cycles: int  # of the NPU
    cpu_cycles: int = 0  # estimated

    def cycles_beside(self, other: "Cost") -> int:
        """Returns what compares with the other's cycles. The CPU's count as far as the two differ in them."""
        return self.cycles + self.cpu_cycles - other.cpu_cycles

    def beats(self, other: "Cost") -> bool:
        """Whether it is better in something, and worse in nothing."""
        return self != other and all(own <= theirs for own, theirs in zip(self, other, strict=True))


class Budgets(NamedTuple):
    sram_bytes: int | None = None  # `LEAST` asks for as little as can be reached
    flash_bytes: int | None = None
    cycles: int | None = None
    keeps_constants: bool = False  # in the SRAM, from one inference to the next
    wants_every_size: bool = False  # of SRAM up to the budget, and not only the best plan
    cpu_cycles: int | None = None  # that go with `cycles`, where the NPU may spend what the CPU is spared

    def of_every_size(self) -> "Budgets":
        return self._replace(
            sram_bytes=UNLIMITED if self.sram_bytes is None else self.sram_bytes, wants_every_size=True
        )

    def allow_sram(self, size: int) -> bool:
        return self.sram_bytes in (None, LEAST) or size <= (self.sram_bytes or 0)

    def npu_cycles(self, cpu_cycles: int) -> int | None:
        if self.cycles is None or self.cpu_cycles is None:
            return self.cycles
        return self.cycles + self.cpu_cycles - cpu_cycles

    def allow(self, cost: Cost) -> bool:
        pairs = (cost.file_bytes, self.flash_bytes), (cost.cycles, self.npu_cycles(cost.cpu_cycles))
        return self.allow_sram(cost.sram_bytes) and all(most is None or own <= most for own, most in pairs)

    def limits(self, given: Cost) -> Cost:
        """Where there is no budget, the input's own cost is the limit."""
        sram_bytes = given.sram_bytes if self.sram_bytes is None else self.sram_bytes
        file_bytes = given.file_bytes if self.flash_bytes is None else self.flash_bytes
        return given._replace(file_bytes=file_bytes, sram_bytes=sram_bytes)


class Option(Protocol):
    @property
    def cost(self) -> Cost: ...

    @property
    def changes(self) -> int:
        """How many changes it has that must each gain more than noise."""

    @property
    def overwrites_inputs(self) -> bool:
        """Whether it overwrites an input that the user's build leaves whole."""

    @property
    def is_slower_elsewhere(self) -> bool:
        """Whether it is slower than the input with some other memories that the board may have."""

    @property
    def is_lowered(self) -> bool:
        """Whether some layer has left the CPU or a very slow form, which may cost some flash."""


AnyOption = TypeVar("AnyOption", bound=Option)


def front(options: Sequence[AnyOption]) -> list[AnyOption]:
    """Returns the options that no other beats, unless by more changes, or by breaking one more promise."""

    def beats(one: Option, other: Option) -> bool:
        is_as_plain = one.changes <= other.changes and one.overwrites_inputs <= other.overwrites_inputs
        return is_as_plain and one.is_slower_elsewhere <= other.is_slower_elsewhere and one.cost.beats(other.cost)

    return [each for each in options if not any(beats(other, each) for other in options)]


def pick(options: Sequence[AnyOption], given: Cost, budgets: Budgets) -> AnyOption:
    """Returns the best for an input of the `given` cost. If none keeps the budgets, it returns the nearest.

    A budget is there to be spent, so with one it is the fastest. Without, a percent of the file is worth a percent of
    the cycles. The order of two options that both keep a budget does not depend on how loose that is.
    """
    least = min(_excesses(each, given, budgets) for each in options)
    best = [each for each in options if _excesses(each, given, budgets) == least]
    if budgets[:2] != (None, None) and budgets.sram_bytes != LEAST:
        fastest = min((each.cost for each in best), key=lambda cost: cost.cycles_beside(given))
        best = [each for each in best if not is_slower(each.cost.cycles_beside(fastest), fastest.cycles)]
    return min(best, key=lambda each: _merit(each, given))


def keeps_every_promise(option: Option, given: Cost, budgets: Budgets) -> bool:
    """Where the least SRAM is asked for, any size up to the input's does."""
    if budgets.sram_bytes == LEAST:
        return budgets.allow(option.cost) and option.cost.sram_bytes <= given.sram_bytes
    return not any(_excesses(option, given, budgets))


def _counted_bytes(option: Option, given: Cost) -> int:
    """Some growth of the file is forgiven for taking an operator off the CPU, or for a tenth of the cycles."""
    cost = option.cost
    is_worth_it = cost.cpu_cycles < given.cpu_cycles or cost.cycles_beside(given) <= LOWERING_CYCLES * given.cycles
    growth = max(cost.file_bytes - given.file_bytes, 0)
    return cost.file_bytes - (min(growth, LOWERING_BYTES) if option.is_lowered and is_worth_it else 0)


def is_chance(found: Cost, given: Cost, budgets: Budgets) -> bool:
    """Whether an input that keeps the budgets is about as good as what a second search found."""
    size, sram, cycles = (1 - own / max(base, 1) for own, base in zip(found[:3], given[:3], strict=True))
    return budgets.allow(given) and max(size, cycles, sram if budgets.sram_bytes == LEAST else 0) < SEARCH_NOISE


def _excesses(option: Option, given: Cost, budgets: Budgets) -> tuple[int, ...]:
    """Returns by how much it breaks each promise, the weightiest first."""
    cost, limits, is_least = option.cost, budgets.limits(given), budgets.sram_bytes == LEAST
    sram = max(cost.sram_bytes - limits.sram_bytes, 0)
    flash = 0 if budgets.flash_bytes is None else max(cost.file_bytes - budgets.flash_bytes, 0)
    most_cycles = budgets.npu_cycles(cost.cpu_cycles)
    cycles = 0 if most_cycles is None else max(cost.cycles - most_cycles, 0)
    is_shrinking = limits.sram_bytes < given.sram_bytes  # only then may inputs be overwritten, and stripes cost flash
    is_slow = is_slower(cost.cycles_beside(given), given.cycles) or option.is_slower_elsewhere
    is_needlessly_slow = is_slow and budgets.allow(given) and not is_least
    promised = (flash, cycles, sram) if is_least else (sram, flash, cycles)
    is_needlessly_large = _counted_bytes(option, given) > limits.file_bytes and not (
        is_shrinking or budgets.keeps_constants
    )
    return option.overwrites_inputs and not is_shrinking, *promised, is_needlessly_large, is_needlessly_slow


def _merit(option: Option, given: Cost) -> float:
    cost, counted = option.cost, _counted_bytes(option, given)
    weighed = counted + FORGIVEN_WEIGHT * (cost.file_bytes - counted), cost.sram_bytes, cost.cycles_beside(given)
    size, sram, cycles = (own / max(base, 1) for own, base in zip(weighed, given[:3], strict=True))
    return cycles + size + SRAM_WEIGHT * sram + NOISE * option.changes
