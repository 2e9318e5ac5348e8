"""Vela's debug database, which says which source operator each command came from."""

import csv
import io
import re
from functools import cached_property

Row = dict[str, str]
_TABLE = re.compile(r"""(<table name=["'](\w+)["']>\s*<!\[CDATA\[\s*)([^\n]*\n)(.*?)(\]\]>)""", re.DOTALL)
_CHANGEABLE = ("queue", "cmdstream", "source", "tensors")


class DebugDatabase:
    """A table or a column that is missing is no error, since the names only decorate reports."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.tables: dict[str, list[Row]] = {
            match[2]: list(csv.DictReader(io.StringIO(match[3] + match[4]), restval=""))
            for match in _TABLE.finditer(text)
        }

    def queues(self) -> list[dict[int, Row]]:
        """Returns each command stream's rows, by the offset of their kernel's command."""
        streams: dict[int, dict[int, Row]] = {}
        for row in self.tables.get("queue", ()):
            streams.setdefault(int(row.get("cmdstream_id") or 0), {})[int(row.get("offset") or 0)] = row
        return [streams[number] for number in sorted(streams)]

    def source_operator(self, row: Row) -> int:
        """Returns the index of the operator that a row of the queue belongs to, or -1."""
        return self._origins.get(row.get("optimised_id"), -1)

    @cached_property
    def _origins(self) -> dict[str | None, int]:
        positions = {row.get("id"): int(row.get("ext_key") or -1) for row in self.tables.get("source", ())}
        return {row.get("id"): positions.get(row.get("source_id"), -1) for row in self.tables.get("optimised", ())}

    def text(self) -> str:
        def table(match: re.Match[str]) -> str:
            if match[2] not in _CHANGEABLE:
                return match[0]
            writer = csv.writer(rows := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            for row in self.tables[match[2]]:
                writer.writerow(int(cell) if re.fullmatch(r"-?\d+", cell) else cell for cell in row.values())
            return match[1] + match[3] + rows.getvalue() + match[5]

        return _TABLE.sub(table, self._text)
