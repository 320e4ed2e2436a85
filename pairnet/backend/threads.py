"""Running tasks on a thread pool, with results that do not depend on the number of threads."""

import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path

import numba

TASKS_PER_THREAD = 3  # enough to balance the load, where it is uneven
TASK_SIZE_RATIO = 0.45  # of a thread's task to its previous one
MIN_RANGE_LENGTH = 1000  # items; fewer take less time than waking a thread
MIN_TASK_LENGTH = 512  # items of the slower stages, likewise
CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")  # of cgroup v2: the quota or "max", and the period


def count_available_threads() -> int:
    """The cores of this process, up to its container's CPU quota."""
    limit = CPU_QUOTA_FILE.read_text().split() if CPU_QUOTA_FILE.exists() else ["max"]
    quota = math.inf if limit[0] == "max" else math.ceil(int(limit[0]) / int(limit[1]))
    return int(min(numba.config.NUMBA_NUM_THREADS, quota))


@cache
def _get_executor(threads: int, _process_id: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits an executor but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pairnet")


def map_parallel[T, R](task: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """The results of `task`, in the order of `items`."""
    pending, results, lock = list(enumerate(items))[::-1], {}, threading.Lock()

    def pop_item() -> tuple[int, T] | None:
        with lock:
            return pending.pop() if pending else None

    def run_tasks() -> None:
        try:
            while indexed_item := pop_item():
                index, item = indexed_item
                results[index] = task(item)
        finally:
            with lock:
                pending.clear()  # after an exception, the other threads stop too

    workers = [_get_executor(threads, os.getpid()).submit(run_tasks) for _ in range(threads - 1)]
    run_tasks()  # the caller does not block, since a wake-up takes as long as a small task
    for worker in workers:
        worker.result()
    return [results[index] for index in range(len(results))]


def split_range(count: int, part_count: int) -> list[slice]:
    """Split `range(count)` evenly."""
    return [slice(count * i // part_count, count * (i + 1) // part_count) for i in range(part_count)]


def split_tasks(count: int, threads: int, min_length: int = MIN_TASK_LENGTH) -> list[slice]:
    """Parts of `range(count)`, for work that is spread unevenly. They shrink, so that the threads finish together."""
    task_count = min(TASKS_PER_THREAD * threads, count // min_length + 1) if threads > 1 else 1
    ends = list(accumulate((TASK_SIZE_RATIO ** (i // threads) for i in range(task_count)), initial=0.0))
    return [slice(int(count * (start / ends[-1])), int(count * (stop / ends[-1]))) for start, stop in pairwise(ends)]


def map_ranges[R](task: Callable[[int, int], R], count: int, threads: int) -> list[R]:
    """The results of `task(start, stop)` on one range for each thread, for work that is spread evenly."""
    parts = split_range(count, max(min(threads, count // MIN_RANGE_LENGTH), 1))
    return map_parallel(lambda part: task(part.start, part.stop), parts, len(parts))
