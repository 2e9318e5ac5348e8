"""Modelled cycles against SRAM, for Vela and for us. Target: we are at or below Vela at every point.

    python -m benchmarks.sram_curve PLOT.svg FOLDER_OR_MODEL...

Vela's points are its builds from `--optimise Size` to its fastest. Ours have each one's SRAM as their budget.
"""

import sys
from html import escape
from pathlib import Path

import npu_encode
from benchmarks.measure import STANDARD_OPTIONS, models_in, print_header, print_row
from npu_encode.report.charts import COLOURS
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions

Point = tuple[int, int, int]  # SRAM, Vela's cycles, ours
_WIDTH, _HEIGHT, _MARGIN = 440, 240, 85


def curve(model: Path) -> list[Point]:
    def vela(**flags: object) -> npu_encode.Inspection:
        built = run_vela(model.read_bytes(), VelaOptions(**STANDARD_OPTIONS, **flags)).model
        return npu_encode.inspect(built, **memories)

    memories = {name: value for name, value in STANDARD_OPTIONS.items() if name != "accelerator_config"}
    builds = [vela(optimise="Size"), vela()]
    low, high = (build.sram_bytes for build in builds)
    builds += [vela(arena_cache_size=low + (high - low) * third // 3) for third in (1, 2)]
    best = {build.sram_bytes: build.cycles for build in sorted(builds, key=lambda build: -build.cycles)}
    return [
        (sram, cycles, npu_encode.compile(model, sram_budget=sram, **STANDARD_OPTIONS).after.cycles)
        for sram, cycles in sorted(best.items())
    ]


def panel(name: str, points: list[Point], left: int) -> str:
    srams, cycles = [point[0] for point in points], [count for point in points for count in point[1:]]

    def place(value: int, values: list[int], start: int, end: int) -> int:
        return start + (end - start) * (value - min(values)) // max(max(values) - min(values), 1)

    top, bottom, right = 50, _HEIGHT - 40, _WIDTH - 40
    parts = [f'<text x="{_MARGIN}" y="20" font-weight="bold">{escape(name)}: modelled cycles by SRAM</text>']
    for column, label, colour in ((1, "Vela", COLOURS[6]), (2, "npu_encode", COLOURS[0])):
        spots = [(place(p[0], srams, _MARGIN, right), place(p[column], cycles, bottom, top)) for p in points]
        parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in spots)}" fill="none" stroke="{colour}"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in spots]
        parts.append(f'<text x="{right}" y="{top + 16 * column}" text-anchor="end" fill="{colour}">{label}</text>')
    for x, y, anchor, value in (
        (_MARGIN - 8, top + 4, "end", f"{max(cycles):,}"),
        (_MARGIN - 8, bottom + 4, "end", f"{min(cycles):,}"),
        (_MARGIN, bottom + 22, "start", f"{min(srams):,} B"),
        (right, bottom + 22, "end", f"{max(srams):,} B"),
    ):
        parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{value}</text>')
    return f'<g transform="translate({left} 0)">{"".join(parts)}</g>'


if __name__ == "__main__":
    curves = {model.stem: curve(model) for model in models_in(map(Path, sys.argv[2:]))}
    print_header("model", "SRAM", "Vela's cycles", "ours", "ratio")
    for name, points in curves.items():
        for sram, theirs, ours in points:
            print_row(name, sram, theirs, ours, f"{ours / theirs:.3f}")
    panels = "\n".join(panel(name, points, _WIDTH * number) for number, (name, points) in enumerate(curves.items()))
    frame = f'viewBox="0 0 {_WIDTH * len(curves)} {_HEIGHT}" font-family="sans-serif" font-size="12"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    Path(sys.argv[1]).write_text(f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>{paper}\n{panels}\n</svg>\n')
    sys.exit(any(ours > theirs for points in curves.values() for _, theirs, ours in points))
