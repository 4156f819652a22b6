"""Execution of jobs in local worker processes, or on an executor that the user supplies."""

import importlib
import signal
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from queue import SimpleQueue
from typing import Self

import loky

# Idle workers exit after this timeout, so that none outlives a killed parent process for long.
IDLE_TIMEOUT_SECONDS = 120
MAX_ISOLATED_ATTEMPTS = 3


def initialize_worker() -> None:
    """Ignore SIGINT, which the parent process handles, and import the replicates' modules."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    importlib.import_module(f"{__package__}.replicate")


def is_broken(future: Future) -> bool:
    """Wait for `future`, and return whether it failed because a worker of its pool died."""
    return isinstance(future.exception(), BrokenExecutor)


class LocalPool:
    """A loky process pool that is restarted when a worker dies.

    Unlike the standard library's pool, loky does not re-execute the user's main module.
    """

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._executor = self._start_executor()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._executor.shutdown(kill_workers=True)

    def _start_executor(self) -> loky.ProcessPoolExecutor:
        executor = loky.ProcessPoolExecutor(
            self._worker_count, initializer=initialize_worker, timeout=IDLE_TIMEOUT_SECONDS
        )
        # The first submission spawns the workers, which import while the parent compiles.
        executor.submit(int)
        return executor

    def _submit_job[Result](self, job: Callable[[], Result]) -> Future[Result]:
        try:
            return self._executor.submit(job)
        except BrokenExecutor:
            self._executor.shutdown(kill_workers=True)
            self._executor = self._start_executor()
            return self._executor.submit(job)

    def _run_in_isolation[Result](self, job: Callable[[], Result]) -> Future[Result]:
        """Run `job` in the otherwise idle pool, with at most `MAX_ISOLATED_ATTEMPTS` attempts."""
        for _ in range(MAX_ISOLATED_ATTEMPTS):
            future = self._submit_job(job)
            if not is_broken(future):
                break
        return future

    def iter_completed[Key, Result](
        self, jobs: Mapping[Key, Callable[[], Result]]
    ) -> Generator[tuple[Key, Future[Result]]]:
        """Run `jobs`, and yield each key with its finished future.

        A worker's death fails every submitted job, without identifying the cause. At most one job
        per worker is therefore submitted, and the interrupted jobs are repeated one at a time.
        """
        pending_keys = deque(jobs)
        interrupted_keys: deque[Key] = deque()
        running: dict[Future[Result], Key] = {}
        while pending_keys or interrupted_keys or running:
            if interrupted_keys and not running:
                key = interrupted_keys.popleft()
                yield key, self._run_in_isolation(jobs[key])
                continue
            while pending_keys and not interrupted_keys and len(running) < self._worker_count:
                key = pending_keys.popleft()
                running[self._submit_job(jobs[key])] = key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                if is_broken(future):
                    interrupted_keys.append(key)
                else:
                    yield key, future


class ExternalPool:
    """The user's executor, which cannot be restarted when it breaks."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def iter_completed[Key, Result](
        self, jobs: Mapping[Key, Callable[[], Result]]
    ) -> Generator[tuple[Key, Future[Result]]]:
        """Run `jobs`, and yield each key with its finished future.

        `BrokenExecutor` is raised only after every other job has been yielded.
        """
        running: dict[Future[Result], Key] = {}
        # Unlike `as_completed`, a callback also reports a future that a shutdown has cancelled.
        completed: SimpleQueue[Future[Result]] = SimpleQueue()
        broken_error = None
        try:
            for key, job in jobs.items():
                future = self._executor.submit(job)
                running[future] = key
                future.add_done_callback(completed.put)
            while running:
                future = completed.get()
                key = running.pop(future)
                if is_broken(future):
                    broken_error = future.exception()
                else:
                    yield key, future
        finally:
            for future in running:
                future.cancel()
        if broken_error:
            raise broken_error
