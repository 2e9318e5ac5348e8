"""Which source operator each command came from, by Vela's debug database."""

import csv
import re

_TABLE = re.compile(r'<table name="(source|optimised|queue)">\s*<!\[CDATA\[\s*(.*?)\]\]>', re.DOTALL)


def source_operators(database: str) -> list[list[tuple[int, int]]]:
    """For each command stream: the byte of each operation's command, and the source operator's index or -1."""
    tables = {name: list(csv.DictReader(rows.splitlines())) for name, rows in _TABLE.findall(database)}
    try:
        positions = {row["id"]: int(row["ext_key"]) for row in tables["source"]}
        origins = {row["id"]: positions.get(row["source_id"], -1) for row in tables["optimised"]}
        streams: dict[int, list[tuple[int, int]]] = {}
        for row in tables["queue"]:
            streams.setdefault(int(row["cmdstream_id"]), []).append(
                (int(row["offset"]), origins.get(row["optimised_id"], -1))
            )
    except (KeyError, TypeError, ValueError):
        return []  # names only decorate reports, so another layout is no reason to fail
    return [sorted(streams[number]) for number in sorted(streams)]
