"""Work that releases the GIL, spread over threads."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from numbers import Integral
from operator import length_hint
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

_local = threading.local()
_cores = cache(joblib.cpu_count)
thread_pools = cache(ThreadpoolController)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads are kept, since a prediction may ask for them thousands of times. A forked process needs its own."""
    return ThreadPoolExecutor(1024, "mltorch")


def count_threads(n_jobs: int | None) -> int:
    """Read `n_jobs` as scikit-learn does: None is one thread, -1 all cores, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None, got {n_jobs!r}.")
    if n_jobs > 0:
        return n_jobs
    # joblib's and Dask's worker processes learn their share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(_cores(), int(share)) if share.isdigit() else _cores()
    return max(1, cores + 1 + n_jobs)


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """Apply `function` to the items, drawing each only when a thread is free. Results keep their order.

    Unlike `Executor.map` it never holds many items at once, and unlike joblib it does not poll for results.
    """
    threads = min(threads, length_hint(items, threads))
    if threads <= 1:
        return [function(item) for item in items]
    queue = enumerate(items)
    lock, stop, failed = threading.Lock(), threading.Event(), threading.Event()
    inherited = getattr(_local, "failures", ())
    results: dict[int, Result] = {}

    def work() -> None:
        before, _local.failures = getattr(_local, "failures", ()), (*inherited, failed)
        try:
            while True:
                with lock:
                    drawn = None if stop.is_set() else next(queue, None)
                if drawn is None:
                    return
                results[drawn[0]] = function(drawn[1])
        except BaseException:
            failed.set()
            raise
        finally:
            stop.set()
            _local.failures = before

    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        with suppress(_Abandoned):
            work()
        wait(helpers)
    except BaseException:
        failed.set()
        wait(helpers)
        raise
    for helper in helpers:
        with suppress(_Abandoned):
            helper.result()
    check_not_interrupted()
    return [results[index] for index in range(len(results))]


class _Abandoned(Exception):
    """Another thread of the same `map_threads` has failed, or has met Ctrl-C."""


def check_not_interrupted() -> None:
    """For long work within `map_threads` to call now and then, since only the main thread notices Ctrl-C."""
    if any(failed.is_set() for failed in getattr(_local, "failures", ())):
        raise _Abandoned


def interruptible[Result](work: Callable[[], Result], stop: Callable[[], None]) -> Result:
    """Run `work`, which spends long in compiled code, so that Ctrl-C ends it promptly.

    Python handles signals only between the main thread's own steps, so that thread just waits. On an interrupt it calls
    `stop`, which must make the work end soon, again and again until it has.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    future = _pool(os.getpid()).submit(work)
    try:
        while not wait([future], 0.2).done:  # Windows cannot interrupt a wait without a time limit
            pass
    finally:
        while not future.done():
            stop()
            wait([future], 0.02)
    return future.result()


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the caller works on the one before."""
    pool = _pool(os.getpid())
    coming = pool.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = pool.submit(next, items, None)
        yield item


def spans(total: int, size: int, start: int = 0) -> list[slice]:
    """Cut range(start, total) into consecutive slices of at most `size`."""
    size = max(1, size)
    return [slice(first, min(first + size, total)) for first in range(start, total, size)]


class SharedSetting:
    """A setting of the whole process that threads enter at the same time. The last to leave restores it."""

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self.change, self.lock, self.users, self.stack = change, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.stack.enter_context(self.change())
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.stack.close()


# Within `with serial_blas:` NumPy's matrix routines use one thread each.
serial_blas = SharedSetting(lambda: thread_pools().select(user_api="blas").limit(limits=1))
