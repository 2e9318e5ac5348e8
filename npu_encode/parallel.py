"""Threads, for work that waits for another process or runs compiled code."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from npu_encode.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads(count: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """After an error or a Ctrl-C, jobs that have not started never do."""
    pool = ThreadPoolExecutor(count or core_count())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], label: str) -> list[Result]:
    with threads() as pool:
        return [job.result() for job in track([pool.submit(function, item) for item in items], label)]
