"""Which bytes of a region hold something that is still needed."""

from collections.abc import Iterator

import numpy as np

from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import Buffer, aligned
from npu_encode.npu.program import Program


def live_bytes(program: Program, buffer: Buffer, size: int) -> Iterator[tuple[int, np.ndarray, int]]:
    """From the last operation to the first: its index, the bytes that are needed after it, and how many those are.

    The array is the same one each time. It covers `size` bytes, since the caller's tensors may lie beyond the buffer.
    """
    live = np.zeros(aligned(max(size, buffer.size_bytes)), bool)
    for start, end in buffer.spans_read_later:
        live[start:end] = True
    count = int(np.count_nonzero(live))
    for index in reversed(range(len(program.operations))):
        yield index, live, count
        for access in reversed(accesses(program.operations[index])):
            if access.buffer is buffer:
                cells = access.view(live)
                count += (0 if access.writes else cells.size) - int(np.count_nonzero(cells))
                cells[...] = not access.writes
