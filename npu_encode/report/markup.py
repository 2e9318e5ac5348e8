"""The parts of every HTML page. A page has no script, and no reference to anything outside it."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from npu_encode.report.text import printable

_SHORT_CELL = 24


class Markup(str):
    """Made here. Any other string is escaped."""


def safe(text: object) -> str:
    return text if isinstance(text, Markup) else escape(printable(f"{text:,}" if isinstance(text, int) else str(text)))


def table_of(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    listed = list(rows)
    is_number = [bool(listed) and all(_is_figure(row[n]) for row in listed) for n in range(len(titles))]

    def line(tag: str, cells: Sequence[object]) -> str:
        kinds = [
            "number" if number else "word" * (len(str(cell)) <= _SHORT_CELL)
            for cell, number in zip(cells, is_number, strict=True)
        ]
        return (
            "<tr>"
            + "".join(f'<{tag} class="{kind}">{safe(cell)}</{tag}>' for cell, kind in zip(cells, kinds, strict=True))
            + "</tr>"
        )

    return "<table>" + line("th", titles) + "".join(line("td", row) for row in listed) + "</table>"


def folded(heading: str, body: Iterable[str]) -> str:
    return "\n".join([f"<details><summary>{heading}</summary>", *body, "</details>"])


def _is_figure(cell: object) -> bool:
    return isinstance(cell, int) or str(cell).strip("+-,.%0123456789") == ""


def page_start(model: str) -> str:
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{safe(model)}</title><style>{resources.files(__package__).joinpath('page.css').read_text()}</style>",
        f"<h1>{safe(model)}</h1>",
    ]
    return "\n".join(lines)
