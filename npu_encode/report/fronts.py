"""What `explore` returns, as data, as text and as a page."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from npu_encode.report.charts import front_plot
from npu_encode.report.markup import page_start, safe, table_of
from npu_encode.report.text import printable, table

_TITLES = "SRAM", "", "cycles (modelled)", "", "file", "", "how to get it"


@dataclass(frozen=True)
class FrontPoint:
    """`compile` makes this file with `sram_bytes` as its SRAM budget."""

    sram_bytes: int
    cycles: int  # modelled
    file_bytes: int
    overwrites_inputs: bool  # that Vela's build leaves whole
    cpu_cycles: int = 0  # estimated


@dataclass(frozen=True)
class GivenBuild:
    name: str
    sram_bytes: int
    cycles: int
    file_bytes: int
    cpu_cycles: int = 0


@dataclass(frozen=True)
class Exploration:
    accelerator: str
    memory_system: str  # what the cycles assume
    points: tuple[FrontPoint, ...]  # from the least SRAM on, each faster than the one before
    builds: tuple[GivenBuild, ...]  # Vela's, or the compiled input. The first has the user's own flags.

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "cycles_label": "modelled"}


def _rows(result: Exploration) -> Iterator[list[object]]:
    ours: list[tuple[FrontPoint | GivenBuild, str]] = [
        (each, f"--sram-budget {each.sram_bytes}" + " *" * each.overwrites_inputs) for each in result.points
    ]
    for each, how in sorted([*ours, *((each, each.name) for each in result.builds)], key=lambda row: row[0].sram_bytes):
        pairs = [
            (getattr(each, name), getattr(result.builds[0], name)) for name in ("sram_bytes", "cycles", "file_bytes")
        ]
        yield [*(cell for own, base in pairs for cell in (own, f"{own / max(base, 1):.2f}")), how]


def _sentences(result: Exploration) -> Iterator[str]:
    yield f"Ratios are to {result.builds[0].name}. Cycles assume the memory system of {result.memory_system}."
    if (spared := {result.builds[0].cpu_cycles - each.cpu_cycles for each in result.points}) != {0}:
        figures = " to ".join(f"{each:,}" for each in sorted({min(spared), max(spared)}))
        yield f"Cycles are the NPU's. Lowerings also spare the CPU about {figures} (estimated)."
    if any(each.overwrites_inputs for each in result.points):
        yield "* An inference then overwrites an input that it would otherwise leave whole."


def exploration_text(result: Exploration, model: str) -> Iterator[str]:
    yield printable(f"{model} for {result.accelerator}: the fastest file for each size of SRAM")
    yield from table([_TITLES, *_rows(result)], left=(len(_TITLES) - 1,))
    yield from map(printable, _sentences(result))


def front_parts(result: Exploration, marks: Sequence[tuple[int, int, str]] = ()) -> list[str]:
    """Returns the plot, the table and what explains them. A mark has the bytes of SRAM, the cycles and a name."""
    ours = [(each.sram_bytes, each.cycles) for each in result.points]
    return [
        front_plot(ours, [(each.sram_bytes, each.cycles, each.name) for each in result.builds], marks),
        table_of(_TITLES, _rows(result)),
        *(f"<p>{safe(each)}</p>" for each in _sentences(result)),
    ]


def front_page(result: Exploration, model: str) -> str:
    parts = [page_start(model), f"<p>The fastest file for each size of SRAM, on {result.accelerator}.</p>"]
    return "\n".join([*parts, *front_parts(result)]) + "\n</html>\n"
