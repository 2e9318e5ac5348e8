"""Small SVG charts. Every label is escaped here."""

import math
from collections.abc import Mapping, Sequence
from html import escape

COLOURS = ("#2f6fb3", "#5aa9a2", "#8f6bb8", "#d9a441", "#e07b54", "#c44e52", "#7a8794", "#b8c0c8")
_WIDTH, _LEFT, _HEIGHT = 900, 84, 220


def _svg(height: int, title: str, parts: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _text(x: float, y: float, label: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(label)}</text>'


def stacked_bars(rows: Mapping[str, Mapping[str, int]], title: str) -> str:
    """A bar for each row, on one scale. Parts are coloured by their position."""
    scale = (_WIDTH - _LEFT - 90) / max(1, *(sum(parts.values()) for parts in rows.values()))
    drawn = []
    for number, (label, parts) in enumerate(rows.items()):
        x, y = float(_LEFT), 6 + 34 * number
        drawn.append(_text(_LEFT - 8, y + 18, label, "end"))
        for colour, (name, size) in zip(COLOURS, parts.items(), strict=False):
            hint = f"<title>{escape(name)}: {size:,}</title>"
            drawn.append(
                f'<rect x="{x:.1f}" y="{y}" width="{size * scale:.1f}" height="26" fill="{colour}">{hint}</rect>'
            )
            x += size * scale
        drawn.append(_text(x + 8, y + 18, f"{sum(parts.values()):,}"))
    return _svg(34 * len(rows) + 6, title, drawn)


def steps_over_time(durations: Sequence[int], values: Sequence[int], ceiling: int, title: str) -> str:
    """Each column of the plot shows the highest value in its time, so that no peak is lost."""
    columns, total, now = [0] * (_WIDTH - _LEFT - 10), max(sum(durations), 1), 0
    for duration, value in zip(durations, values, strict=True):
        first, now = now * (len(columns) - 1) // total, now + duration
        for column in range(first, now * (len(columns) - 1) // total + 1):
            columns[column] = max(columns[column], value)
    top, bottom, right = 24, _HEIGHT - 26, _LEFT + len(columns)
    heights = [bottom - (bottom - top) * value // max(ceiling, 1) for value in columns]
    outline = "".join(f"H{_LEFT + x}V{y}" for x, y in enumerate(heights) if not x or y != heights[x - 1])
    return _svg(
        _HEIGHT,
        title,
        [
            f'<path d="M{_LEFT} {bottom}{outline}H{right}V{bottom}Z" fill="{COLOURS[0]}"/>',
            f'<path d="M{_LEFT} {top}H{right}" stroke="{COLOURS[5]}" stroke-dasharray="6 4"/>',
            _text(right, top - 8, "what the file reserves", "end"),
            _text(_LEFT - 8, top + 4, f"{ceiling:,}", "end"),
            _text(_LEFT - 8, bottom, "0 bytes", "end"),
            _text(_LEFT, bottom + 20, "start"),
            _text(right, bottom + 20, f"{total:,} modelled cycles", "end"),
        ],
    )


def curve(points: Sequence[tuple[int, float]], chosen: int, measure: str) -> str:
    """Plots errors over file sizes, from the smallest on, and marks the size that was `chosen`."""
    (least, _), (most, _), highest = points[0], points[-1], max(error for _, error in points) or 1
    top, bottom, width = 34, _HEIGHT + 30, _WIDTH - _LEFT - 70
    places = [
        (_LEFT + 20 + width * (size - least) / max(most - least, 1), bottom - (bottom - top) * error / highest)
        for size, error in points
    ]
    drawn = [
        f'<path d="M{_LEFT} {top}V{bottom}H{_WIDTH - 10}" fill="none" stroke="{COLOURS[6]}"/>',
        f'<path d="M{"L".join(f"{x:.1f} {y:.1f}" for x, y in places)}" fill="none" stroke="{COLOURS[0]}"/>',
        _text(_LEFT, 14, measure),
        _text(_WIDTH - 10, bottom + 40, "bytes of the file", "end"),
    ]
    for (size, error), (x, y) in zip(points, places, strict=True):
        drawn.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{COLOURS[5 * (size == chosen)]}"/>')
        drawn.append(_text(x + 8, y - 8, f"{error:.3g}"))
        drawn.append(_text(x, bottom + 20, f"{size:,}", "middle"))
        if size == chosen:
            drawn.append(_text(x, bottom + 40, "this file", "middle"))
    return _svg(bottom + 46, f"{measure} against the bytes of the file", drawn)


_Mark = tuple[int, int, str]  # the bytes of SRAM, the cycles and a name


def front_plot(ours: Sequence[tuple[int, int]], others: Sequence[_Mark], chosen: Sequence[_Mark] = ()) -> str:
    """Plots cycles over SRAM: a line through our files, and a mark for each other. Both axes are logarithmic."""
    top, bottom, left, right = 30, _HEIGHT + 130, _LEFT + 20, _WIDTH - 40
    marks = [*((size, time, "") for size, time in ours), *others, *chosen]
    sizes, cycles = [max(size, 1) for size, _, _ in marks], [max(time, 1) for _, time, _ in marks]

    def place(size: float, time: float) -> tuple[float, float]:
        across, up = (
            math.log(max(value, 1) / min(own) * 1.05) / math.log(max(own) / min(own) * 1.1)
            for value, own in ((size, sizes), (time, cycles))
        )
        return left + (right - left) * across, bottom - (bottom - top) * up

    drawn = [f'<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="{COLOURS[6]}"/>']
    drawn += [_text(place(each, 1)[0], bottom + 28, f"{each:,}", "middle") for each in _ticks(sizes)]
    drawn += [_text(left - 8, place(1, each)[1] + 4, f"{each:,}", "end") for each in _ticks(cycles)]
    drawn += [_text(left, 16, "modelled cycles"), _text(right, bottom + 48, "bytes of SRAM", "end")]
    line = "L".join("{:.1f} {:.1f}".format(*place(*each)) for each in ours)
    drawn.append(f'<path d="M{line}" fill="none" stroke="{COLOURS[0]}"/>')
    for size, time, name in marks:
        (x, y), hint = place(size, time), f"<title>{size:,} bytes, {time:,} cycles</title>"
        is_other = (size, time, name) in others
        radius, colour = 6 if name and not is_other else 4, COLOURS[5 if is_other else 0]
        drawn.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}">{hint}</circle>')
        if name:
            drawn.append(_text(x, y - 10 if is_other else y + 19, name, "start" if x < _WIDTH / 2 else "end"))
    return _svg(bottom + 56, "Modelled cycles against the bytes of SRAM", drawn)


def _ticks(values: Sequence[int]) -> list[int]:
    """Returns up to five numbers of two digits, evenly apart on a logarithmic axis."""
    steps = (min(values) * (max(values) / min(values)) ** (share / 4) for share in range(5))
    return sorted({int(float(f"{each:.2g}")) for each in steps})
