"""Threads that fail together. numpy, hashing and I/O all release the GIL, and no process is left behind."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from quantizer.cores import usable_cores
from quantizer.progress import Progress
from quantizer.stores import Store

GRACE_SECONDS = 1
WAITING_THREADS = 8
MOST_THREADS = 16  # Beyond this they queue for the GIL, and each holds buffers.

T = TypeVar("T")


def thread_count(*, waits: bool) -> int:
    """More threads than cores where they wait for a network or a GPU."""
    return min(max(usable_cores(), WAITING_THREADS if waits else 1), MOST_THREADS)


def run_each(
    action: Callable[[T], None], items: Sequence[T], threads: int, progress: Progress, store: Store
) -> None:
    """After an error or a signal, stop the rest and leave no half-written file in `store`."""
    pool = ThreadPoolExecutor(threads)
    futures = []
    try:
        futures += [pool.submit(action, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    except BaseException:
        progress.stop_workers()
        pool.shutdown(wait=False, cancel_futures=True)
        # A thread may be stuck on a silent connection for longer than a pod has to stop.
        wait([future for future in futures if not future.cancelled()], GRACE_SECONDS)
        store.abandon()
        raise
    pool.shutdown()
