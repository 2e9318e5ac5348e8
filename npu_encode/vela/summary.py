"""Vela's summary, as a CSV file and as lines of its log, corrected for another model."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

_KIB = 1024
_COUNTS = re.compile(r"^(CPU|NPU) operators = (.*)", re.MULTILINE)
_FIRST_ESTIMATE = re.compile(r"^(?=Average .* bandwidth|Neural network macs)", re.MULTILINE)
_SRAM_WARNING = re.compile(r"^Warning: SRAM target for arena memory area exceeded.*", re.MULTILINE)
_APART = (
    "npu-vela: the sizes above are those of the file that is written, of whose flash Vela counts only the constants.\n"
    "npu-vela: the estimates below are Vela's for its own build, which is not written.\n"
)
_AREAS = {"SRAM": "sram", "DRAM": "dram", "On-chip Flash": "on_chip_flash", "Off-chip Flash": "off_chip_flash"}


class Sizes(NamedTuple):
    """In bytes."""

    constants: int
    commands: int
    weights: int
    arena: int
    cache: int  # a dedicated SRAM


def summary_row(summary: str) -> dict[str, str]:
    return next(csv.DictReader(io.StringIO(summary)), {})


def sram_bytes(summary: str) -> int:
    return round(float(summary_row(summary).get("sram_memory_used") or 0) * _KIB)


def with_operator_counts(log: str, other_log: str) -> str:
    """Takes the counts from another run of Vela if that left more operators to the CPU, since builds look at them."""
    ours, theirs = (dict(_COUNTS.findall(each)) for each in (log, other_log))
    if ours.keys() != theirs.keys() or ours.get("CPU", "").split()[:1] == theirs.get("CPU", "").split()[:1]:
        return log
    return _COUNTS.sub(lambda match: f"{match[1]} operators = {theirs[match[1]]}", log)


def with_estimates_set_apart(log: str) -> str:
    """Says which of the log's figures were not corrected, and whose SRAM a warning is about."""
    return _FIRST_ESTIMATE.sub(_APART, _SRAM_WARNING.sub(r"\g<0> (for Vela's own build)", log), count=1)


def corrected(summary: str, log: str, old: Sizes, new: Sizes, counts_commands: bool) -> tuple[str, str]:
    """Moves each size by what changed. Only Vela's old core counts the commands among the constants."""
    row, change = summary_row(summary), Sizes(*(after - before for before, after in zip(old, new, strict=True)))
    changes = Counter({"SRAM": change.cache})
    changes[row["weights_storage_area"]] += change.constants + change.commands * counts_commands
    changes[row["feature_map_storage_area"]] += change.arena
    for area, column in _AREAS.items():
        kib = max(float(row[f"{column}_memory_used"]) + changes[area] / _KIB, 0.0)
        row[f"{column}_memory_used"] = str(kib)
        line = re.compile(rf"^(Total {area} used)( +[\d.]+)(?= KiB)", re.MULTILINE)
        log = line.sub(lambda match: f"{match[1]}{kib:{len(match[2])}.2f}", log)  # noqa: B023
    row["total_npu_encoded_weights"] = str(new.weights)
    writer = csv.writer(text := io.StringIO(), lineterminator="\r\n" if "\r\n" in summary else "\n")
    writer.writerows([row.keys(), row.values()])
    return text.getvalue(), log
