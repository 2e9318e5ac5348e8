"""Writes new values and numbers into C source, spelled and laid out as the old ones were."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from npu_encode.containers.source.arrays import CArray, Numbers
from npu_encode.containers.source.text import DIRECTIVE, STRING, Edits, SourceText

_ITEM = re.compile(r"[^\s,\\](?:[^,]*[^\s,\\])?")
_LITERAL = re.compile(r"(?P<prefix>0[xX]|0[bB]|0(?=\d)|)(?P<digits>[\da-fA-F']+)(?P<suffix>[uUlL]*)$")
_FORMATS = {"0x": "x", "0b": "b", "0": "o", "": "d"}
_SAMPLE = 4096


def new_values(source: SourceText, array: CArray, data: bytes) -> Edits:
    """Keeps whatever stands between the values, as far as the new ones reach."""
    if data == array.data:
        return {}
    if source.code[array.body[0]] == '"':
        return _new_literals(source, array, data)
    places = np.array([item.span() for item in _ITEM.finditer(source.code, *array.body)])
    values, text = np.frombuffer(data + bytes(-len(data) % array.width), f"<u{array.width}").tolist(), source.text
    starts, ends = places.T.tolist()
    spell = _speller([source.code[a:b] for a, b in places[:: len(places) // _SAMPLE | 1].tolist()], array.width)
    spellings = {value: spell(value) for value in set(values)}
    gaps = [text[end:start] for end, start in zip(ends, starts[1:], strict=False)]
    items, first = [spellings[value] for value in values], starts[0]
    if width := _column_width(gaps, (places[:, 1] - places[:, 0])[1:].tolist()):
        first -= min(width - (ends[0] - first), first - len(text[:first].rstrip(" ")))
        gaps = [
            gap[: len(gap) - (width - (end - start))]
            for gap, (start, end) in zip(gaps, places[1:].tolist(), strict=True)
        ]
        items = [item.rjust(width) for item in items]
    # Whatever follows the last value is lost, but for the preprocessor's lines, which may close a condition.
    kept = "".join(gap.replace(",", "", 1) for gap in gaps[len(items) - 1 :] if "#" in gap and DIRECTIVE.search(gap))
    joined = "".join(item + gap for item, gap in zip(items[:-1], _continued(gaps), strict=False)) + items[-1]
    return {(first, ends[-1]): joined + kept}


def _column_width(gaps: list[str], lengths: list[int]) -> int:
    """Returns the width to which the values are padded with spaces, or 0."""
    inner = [(gap, length) for gap, length in zip(gaps, lengths, strict=True) if not gap.strip(", ")]
    is_padded = len(set(lengths)) > 1 and len({len(gap) + length for gap, length in inner}) == 1
    width = max(lengths, default=0)
    return width * (is_padded and all(g.endswith(" " * (width - n)) for g, n in zip(gaps, lengths, strict=True)))


def _continued(gaps: list[str]) -> Iterator[str]:
    """Yields the old gaps, and then more rows like the last whole one."""
    yield from gaps
    breaks = [number for number, gap in enumerate(gaps) if "\n" in gap or "\r" in gap][-2:]
    row = gaps[breaks[0] + 1 : breaks[1] + 1] if len(breaks) == 2 else gaps[:1] or [", "]
    done = len(gaps) - breaks[-1] - 1 if breaks else 0
    yield from islice(cycle(", " if "#" in gap else gap for gap in row), done, None)


def _speller(samples: Sequence[str], width: int) -> Callable[[int], str]:
    """Learns a base, digits, a case, a sign, a cast and a suffix from some old values."""
    numbers, found = Numbers(width), [(each, match) for each in samples if (match := _LITERAL.search(each))]
    known = {numbers[each]: each for each in samples}
    prefix = Counter(match["prefix"] for _, match in found).most_common(1)[0][0]
    alike = [(each, match) for each, match in found if match["prefix"] == prefix]
    digits = [match["digits"].replace("'", "") for _, match in alike]
    padding = min(map(len, digits)) if any(each.startswith("0") and len(each) > 1 for each in digits) else 1
    style = _FORMATS[prefix.lower()].replace("x", "X" if any(each != each.lower() for each in digits) else "x")
    (example, match), is_signed = alike[0], any("-" in each for each in samples)
    cast = example[: match.start()].rstrip("-+")

    def spell(value: int) -> str:
        signed = value - (is_signed and value >> 8 * width - 1) * (1 << 8 * width)
        return known.get(value) or f"{cast}{'-' * (signed < 0)}{prefix}{abs(signed):0{padding}{style}}{match['suffix']}"

    return spell


def _new_literals(source: SourceText, array: CArray, data: bytes) -> Edits:
    literals = list(re.compile(STRING, re.DOTALL).finditer(source.code, *array.body))
    first = literals[0][0]
    style = "\\{:03o}" if "\\x" not in first else "\\x{:02X}" if re.search(r"\\x\d?[A-F]", first) else "\\x{:02x}"
    gap = source.text[literals[0].end() : literals[1].start()] if literals[1:] else ""
    row = first.count("\\") if literals[1:] and first.count("\\") > 3 else 16 if literals[1:] else len(data)
    rows = ("".join(map(style.format, data[at : at + row])) for at in range(0, len(data), row))
    return {array.body: gap.join(f'"{each}"' for each in rows)}


def respelled(literal: str, value: int) -> str:
    match = _LITERAL.match(literal)
    if not match:
        return str(value)
    style = _FORMATS[match["prefix"].lower()]
    if match["digits"] != match["digits"].lower():
        style = "X"
    padding = len(match["digits"]) if match["digits"].startswith("0") else 1
    return f"{match['prefix']}{value:0{padding}{style}}{match['suffix']}"
