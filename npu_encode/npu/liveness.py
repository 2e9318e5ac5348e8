"""Which bytes of a region hold something that is still needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from npu_encode.npu.addressing import Access, accesses
from npu_encode.npu.operations import Operation

Spans = list[tuple[int, int]]


def backwards(operations: Sequence[Operation], region: int | None, live: np.ndarray) -> Iterator[tuple[int, int]]:
    """Goes from the last operation to the first, and keeps the marks in `live` true of the bytes that are needed.

    It yields each operation's index, and the count of the marks, while they are those for the time after it.
    """
    count = int(np.count_nonzero(live))
    for index in reversed(range(len(operations))):
        yield index, count
        for access in reversed(accesses_in(operations[index], region)):
            cells = access.view(live)
            count += (0 if access.writes else cells.size) - int(np.count_nonzero(cells))
            cells[...] = not access.writes


def accesses_in(operation: Operation, region: int | None) -> list[Access]:
    return [access for access in accesses(operation) if access.buffer.region == region]


def spans_of(marks: np.ndarray) -> Spans:
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
