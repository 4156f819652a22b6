"""Thread pools for the kernel and NumPy, which release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from threadpoolctl import threadpool_limits

THREAD_COUNT = min(8, os.process_cpu_count() or 1)
# This is 1 inside a worker, so that nested calls do not oversubscribe the cores.
_thread_count = ContextVar("thread_count", default=THREAD_COUNT)


def get_thread_count() -> int:
    """Return the number of threads that `map_in_threads` may use in the current context."""
    return _thread_count.get()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Run BLAS and `map_in_threads` serially within the context."""
    token = _thread_count.set(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        _thread_count.reset(token)


def create_thread_pool(worker_count: int, nested_thread_count: int = 1) -> ThreadPoolExecutor:
    """Return a pool in each of whose workers `map_in_threads` uses `nested_thread_count`."""
    return ThreadPoolExecutor(
        worker_count, initializer=_thread_count.set, initargs=(nested_thread_count,)
    )


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `items` in a thread pool, and return the results in order."""
    if len(items) < 2 or get_thread_count() == 1:
        return list(map(function, items))
    pool = create_thread_pool(get_thread_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def map_numeric_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` as `map_in_threads` does, with BLAS limited to one thread.

    The first item runs serially, so that any compilation happens once.
    """
    # Multithreaded BLAS is slow when the cores are oversubscribed.
    with threadpool_limits(1):
        return list(map(function, items[:1])) + map_in_threads(function, items[1:])
