"""Finds constants that lie inside other constants."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from npu_encode.npu.memory import ALIGNMENT, aligned, padded


def find_hosts(contents: Iterable[bytes]) -> dict[bytes, tuple[bytes, int]]:
    """For each content: the content that stores it, which may be itself or a new one, and its aligned offset there."""
    hosts = _nested(contents)
    joined = _fills_run_into_neighbours([content for content, (host, _) in hosts.items() if host == content])
    return _nested([*hosts, *joined]) if joined else hosts


def _fills_run_into_neighbours(stored: list[bytes]) -> list[bytes]:
    """A constant of one byte value can end inside another that starts with that value, as softmax tables do."""
    joined, taken = [], set()
    for fill in stored:
        if len(fill) > ALIGNMENT and fill.count(fill[0]) == len(fill):
            runs = {other: len(other) - len(other.lstrip(fill[:1])) for other in stored if other[0] == fill[0]}
            others = [other for other, run in runs.items() if run < min(len(other), len(fill)) and other not in taken]
            if (best := max(others, key=runs.__getitem__, default=None)) and runs[best] >= ALIGNMENT:
                joined.append(fill[:1] * aligned(len(fill) - runs[best]) + best)
                taken.add(best)
    return joined


def _nested(contents: Iterable[bytes]) -> dict[bytes, tuple[bytes, int]]:
    longest_first = sorted(dict.fromkeys(contents), key=len, reverse=True)
    if not longest_first:
        return {}
    # A host must have the guest's first 16 bytes as one of its rows, which few do.
    rows = [_row_hashes(content) for content in longest_first]
    every_row, owners = np.concatenate(rows), np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    hits = np.isin(every_row, np.array([row[0] for row in rows]))
    candidates: dict[int, dict[int, None]] = defaultdict(dict)
    for row_hash, owner in zip(every_row[hits].tolist(), owners[hits].tolist(), strict=True):
        candidates[row_hash][owner] = None
    hosts: dict[bytes, tuple[bytes, int]] = {}
    for rank, content in enumerate(longest_first):
        hosts[content] = content, 0
        for owner in candidates[int(rows[rank][0])]:
            host = longest_first[owner]
            if owner >= rank or len(host) == len(content):
                break
            if hosts[host][0] is host and (offset := _aligned_find(host, content)) >= 0:
                hosts[content] = host, offset
                break
    return hosts


def _row_hashes(content: bytes) -> np.ndarray:
    halves = np.frombuffer(padded(content), np.uint64)
    return halves[0::2] * np.uint64(0x9E3779B97F4A7C15) + halves[1::2]


def _aligned_find(host: bytes, guest: bytes) -> int:
    offset = host.find(guest)
    while offset > 0 and offset % ALIGNMENT:
        offset = host.find(guest, offset + -offset % ALIGNMENT)
    return offset
