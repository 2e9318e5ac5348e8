"""Shares the work of Numba's compiler between two processes, where its cache is empty, as in a fresh container."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from npu_encode.cycles import alone, tasks
from npu_encode.parallel import core_count, threads
from npu_encode.schedule.arena.packing import pack
from npu_encode.workers import in_worker


@contextmanager
def cycle_model_compiled_meanwhile() -> Iterator[None]:
    folder = tasks.fill_tasks.stats.cache_path
    if not folder or core_count() < 2 or any(Path(folder).glob("tasks.fill_tasks*.nbc")):
        yield
        return
    with threads(1) as pool:
        pool.submit(in_worker, alone.warm_up)
        yield
        # The packer's turn comes next, and its search runs only where the first fit is poor, as with this alignment.
        pack([np.array([[0, 1, 0, 24]])] * 2, np.zeros(2, bool), np.full(2, 16, np.int64))
