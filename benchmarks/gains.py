"""Flash, SRAM and modelled cycles as shares of Vela's build, or of the compiled file that is given.

    python -m benchmarks.gains FOLDER_OR_MODEL... [--build NAME] [--encoder search] [--sram-budget min] [--plot SVG]

Cycles are the NPU's. The last two columns are the CPU's estimated share of an inference, before and after.
Targets, as geometric means over the 22 public models: cycles 0.78 (0.89 on U85), flash 0.905 (0.87 with the
search). It fails if a model is worse in any cost, the CPU's included, beyond what a budget or a lowering allows.
"""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import npu_encode
from benchmarks.measure import ALL_BUILDS, is_compiled, models_in, print_header, print_row
from npu_encode.cycles.model import is_slower
from npu_encode.report.charts import COLOURS
from npu_encode.schedule.thresholds import LOWERING_BYTES, LOWERING_CYCLES

COSTS = {"flash": "file_bytes", "SRAM": "sram_bytes", "cycles": "cycles"}
_NAMES, _PANEL, _ROW, _TOP = 190, 230, 16, 34


def compiled(model: Path, build: str, **options: Any) -> tuple[npu_encode.Inspection, npu_encode.Inspection] | None:
    try:
        result = npu_encode.compile(model, **({} if is_compiled(model) else ALL_BUILDS[build]), **options)
    except npu_encode.InputError as error:
        print(error, file=sys.stderr)
        return None
    return result.rival, result.after


def cpu_share(figures: npu_encode.Inspection) -> str:
    return f"{figures.cpu_cycles / (figures.cycles + figures.cpu_cycles):.1%}" if figures.cpu_cycles else ""


def is_worse(before: npu_encode.Inspection, after: npu_encode.Inspection) -> bool:
    cycles = after.cycles + after.cpu_cycles - before.cpu_cycles
    is_lowered = after.cpu_cycles < before.cpu_cycles or cycles <= LOWERING_CYCLES * before.cycles
    most_bytes = before.file_bytes + (LOWERING_BYTES if is_lowered else 0)
    return after.file_bytes > most_bytes or after.sram_bytes > before.sram_bytes or is_slower(cycles, before.cycles)


def plot(shares: dict[str, list[float]]) -> str:
    parts, rows = [], sorted(shares.items(), key=lambda item: item[1][-1])
    for column, (cost, colour) in enumerate(zip(COSTS, COLOURS, strict=False)):
        left, full = _NAMES + column * _PANEL, _PANEL - 50
        parts.append(f'<text x="{left}" y="20" font-weight="bold">{cost} (grey is Vela)</text>')
        for row, (_, own) in enumerate(rows):
            y = _TOP + row * _ROW
            parts += [
                f'<rect x="{left}" y="{y}" width="{full * share:.0f}" height="{_ROW - 4}" fill="{fill}"/>'
                for share, fill in ((1, COLOURS[-1]), (own[column], colour))
            ]
            parts.append(f'<text x="{left + full + 6}" y="{y + 10}">{own[column]:.2f}</text>')
    for row, (name, _) in enumerate(rows):
        parts.append(f'<text x="{_NAMES - 8}" y="{_TOP + row * _ROW + 10}" text-anchor="end">{escape(name)}</text>')
    frame = f'viewBox="0 0 {_NAMES + 3 * _PANEL} {_TOP + len(rows) * _ROW + 8}" font-family="sans-serif" font-size="12"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>{paper}', *parts, "</svg>\n"])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--build", choices=ALL_BUILDS, default="standard")
    parser.add_argument("--encoder", default="vela")
    parser.add_argument("--sram-budget")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    models, shares, worse = models_in(given.models), {}, []
    print_header("model", *(title for cost in COSTS for title in (f"{cost} before", "share")), "CPU before", "after")
    with ProcessPoolExecutor() as pool:
        compile_one = partial(compiled, build=given.build, encoder=given.encoder, sram_budget=given.sram_budget)
        for model, both in zip(models, pool.map(compile_one, models), strict=True):
            if not both:
                continue
            pairs = [[getattr(each, name) for each in both] for name in COSTS.values()]
            shares[model.stem] = own = [max(after, 1) / max(before, 1) for before, after in pairs]
            cells = (cell for n, share in enumerate(own) for cell in (pairs[n][0], f"{share:.3f}"))
            print_row(model.stem, *cells, *map(cpu_share, both))
            worse.append(is_worse(*both))
    for title, average in (("geometric mean", statistics.geometric_mean), ("median", statistics.median)):
        columns = zip(*shares.values(), strict=True)
        print_row(f"**{title}**", *(cell for column in columns for cell in ("", f"**{average(column):.3f}**")), "", "")
    if given.plot:
        given.plot.write_text(plot(shares), encoding="utf-8")
    return not given.sram_budget and any(worse)


if __name__ == "__main__":
    sys.exit(main())
