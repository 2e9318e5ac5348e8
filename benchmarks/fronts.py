"""How little SRAM a model needs, and what that costs, as shares of Vela's default build and of its `--optimise Size`.

    python -m benchmarks.fronts FOLDER_OR_MODEL... [--build NAME] [--plot SVG]

Targets, as geometric means: 0.46 of the default's SRAM at its speed, 0.66 of Size's SRAM at the least, and 0.80 of
Size's cycles in its SRAM. Each figure is that of a file which `compile` made and proved. Vela is also run for a sweep
of cache sizes, and the benchmark fails if one of those builds is faster than our file for its SRAM.
A compiled model stands for both of Vela's builds.
"""

import argparse
import math
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import npu_encode
from benchmarks.measure import ALL_BUILDS, is_compiled, models_in, print_header, print_row
from npu_encode.cycles.model import is_slower
from npu_encode.report.charts import COLOURS
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions

_TITLES = "SRAM at Vela's speed", "its flash", "least SRAM", "its cycles", "its flash", "cycles in Size's SRAM"
_SWEEP_STEPS = 6
_COLUMNS, _WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 4, 230, 190, 40, 28, 150
_MOST_SRAM, _LEAST_CYCLES, _MOST_CYCLES = 1.05, 0.5, 2.0  # of Vela's default, that a plot shows

Point = tuple[int, int]  # SRAM and cycles


class Front(NamedTuple):
    shares: list[float]  # by `_TITLES`
    theirs: list[Point]  # Vela's default first
    ours: list[Point]


def vela_sweep(model: Path, options: dict[str, Any]) -> list[npu_encode.Inspection]:
    """Returns the default build, that for Size, and those between them."""
    if is_compiled(model):
        return [npu_encode.inspect(model)] * 2
    memories = {name: value for name, value in options.items() if name != "accelerator_config"}

    def build(**flags: Any) -> npu_encode.Inspection:
        return npu_encode.inspect(run_vela(model.read_bytes(), VelaOptions(**options, **flags)).model, **memories)

    default, smallest = build(), build(optimise="Size")
    span = default.sram_bytes - smallest.sram_bytes
    sizes = {smallest.sram_bytes + span * step // _SWEEP_STEPS for step in range(1, _SWEEP_STEPS)}
    return [default, smallest, *(build(arena_cache_size=size) for size in sorted(sizes) if size)]


def front_of(model: Path, build: str) -> Front:
    options = {} if is_compiled(model) else ALL_BUILDS[build]
    default, smallest, *others = vela_sweep(model, options)
    as_fast, least, as_small = (
        npu_encode.compile(model, **options, **budgets).after
        for budgets in (
            {"sram_budget": "min", "cycle_budget": "vela"},
            {"sram_budget": "min"},
            {"sram_budget": smallest.sram_bytes or "min"},
        )
    )
    pairs = [
        (as_fast.sram_bytes, default.sram_bytes),
        (as_fast.file_bytes, default.file_bytes),
        (least.sram_bytes, smallest.sram_bytes),
        (least.cycles, smallest.cycles),
        (least.file_bytes, smallest.file_bytes),
        (as_small.cycles, smallest.cycles),
    ]
    theirs = [(each.sram_bytes, each.cycles) for each in (default, smallest, *others)]
    points = npu_encode.explore(model, sram_budget=max(theirs)[0], **options).points
    shares = [max(own, 1) / max(base, 1) for own, base in pairs]
    return Front(shares, theirs, [(each.sram_bytes, each.cycles) for each in points])


def losses(front: Front) -> list[Point]:
    """Returns those of Vela's builds that are faster than any of ours in their SRAM."""
    return [
        (sram, cycles)
        for sram, cycles in front.theirs
        if all(is_slower(own, cycles) for size, own in front.ours if size <= sram)
    ]


def panel(name: str, front: Front, number: int) -> str:
    (whole_sram, whole_cycles), right = front.theirs[0], _WIDTH - 15

    def place(sram: float, cycles: float) -> tuple[float, float]:
        height = math.log(cycles / _LEAST_CYCLES) / math.log(_MOST_CYCLES / _LEAST_CYCLES)
        return round(_LEFT + (right - _LEFT) * sram / _MOST_SRAM, 1), round(_BOTTOM - (_BOTTOM - _TOP) * height, 1)

    grey, level = COLOURS[6], place(0, 1)[1]
    parts = [
        f'<text x="8" y="18" font-weight="bold">{escape(name)}</text>',
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{right}" fill="none" stroke="{grey}"/>',
        f'<path d="M{_LEFT} {level}H{right}" stroke="{grey}" stroke-dasharray="2 3"/>',
        *(f'<text x="{_LEFT - 6}" y="{place(0, y)[1] + 4}" text-anchor="end">{y}</text>' for y in (0.5, 1, 2)),
        *(f'<text x="{place(x, 1)[0]}" y="{_BOTTOM + 16}" text-anchor="middle">{x}</text>' for x in (0, 0.5, 1)),
    ]
    for points, colour in ((sorted(set(front.theirs)), grey), (front.ours, COLOURS[0])):
        shares = [(sram / whole_sram, cycles / whole_cycles) for sram, cycles in points]
        spots = [place(*each) for each in shares if each[1] <= _MOST_CYCLES]
        parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in spots)}" fill="none" stroke="{colour}"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"/>' for x, y in spots]
    row, column = divmod(number, _COLUMNS)
    return f'<g transform="translate({column * _WIDTH} {row * _HEIGHT})">{"".join(parts)}</g>'


def plot(fronts: dict[str, Front]) -> str:
    height = math.ceil(len(fronts) / _COLUMNS) * _HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_COLUMNS * _WIDTH} {height + 14}"'
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        *(panel(name, front, number) for number, (name, front) in enumerate(fronts.items())),
        f'<text x="{_LEFT}" y="{height + 2}">Across: SRAM. Up: modelled cycles. Both as shares of Vela\'s default.'
        f' <tspan fill="{COLOURS[0]}">Blue is npu_encode,</tspan> and grey is Vela.</text>',
    ]
    return "\n".join(parts) + "\n</svg>\n"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--build", choices=[name for name in ALL_BUILDS if name != "size"], default="standard")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    models, fronts = models_in(given.models), {}
    print_header("model", *_TITLES)
    with ProcessPoolExecutor() as pool:
        for model, front in zip(models, pool.map(partial(front_of, build=given.build), models), strict=True):
            fronts[model.stem] = front
            print_row(model.stem, *(f"{share:.3f}" for share in front.shares))
    columns = zip(*(front.shares for front in fronts.values()), strict=True)
    print_row("**geometric mean**", *(f"**{statistics.geometric_mean(column):.3f}**" for column in columns))
    if given.plot:
        given.plot.write_text(plot(fronts), encoding="utf-8")
    lost = [(name, *point) for name, front in fronts.items() for point in losses(front)]
    for name, sram, cycles in lost:
        print(f"{name}: Vela is faster in {sram:,} bytes, with {cycles:,} cycles")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
