"""Work on several cases at once, in threads: the heavy calls all release the interpreter lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from tumorbench.engine.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8  # each holds a case in memory


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    return min(usable_cores(), MAX_THREADS)


def map_threads(work: Callable[[Item], Result], items: Sequence[Item], label: str = "") -> list[Result]:
    results = []
    with threadpool_limits(1, "blas"), progress(label, len(items)) as advance:
        pool = ThreadPoolExecutor(thread_count())
        try:
            for result in pool.map(work, items):
                results.append(result)
                advance(len(results), "")
        finally:
            pool.shutdown(cancel_futures=True)
    return results
