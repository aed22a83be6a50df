"""Run a study's independent tasks in turn, or over any `concurrent.futures.Executor`."""

import argparse
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from analysis.common import progress

Key = TypeVar("Key")
Result = TypeVar("Result")


class Runner(NamedTuple):
    executor: Executor | None = None
    workers: int | None = None  # the threads that a task may use
    cancels: bool = True  # whether tasks that have not begun are withdrawn after an error

    def run(
        self,
        label: str,
        tasks: Mapping[Key, Callable[[], Result]],
        keep: Callable[[Key, Result], None] = lambda key, result: None,
    ) -> dict[Key, Result]:
        """The result of each task, in the tasks' order. `keep` gets each one as it arrives.

        A task holds its own seeds, touches no file and can be pickled: it is a `partial` of a
        module's function. So where and when it runs cannot change its result.
        """
        results = {}
        if self.executor is None:
            for key in progress(tasks, label):
                results[key] = tasks[key]()
                keep(key, results[key])
            return results
        keys = {}
        try:
            for key, task in tasks.items():
                keys[self.executor.submit(task)] = key
            for future in progress(as_completed(keys), label, len(keys)):
                results[keys[future]] = future.result()
                keep(keys[future], future.result())
        finally:
            for future in keys if self.cancels else ():
                future.cancel()
        return {key: results[key] for key in tasks}


@contextmanager
def open_runner(options: argparse.Namespace, executor: Executor | None) -> Iterator[Runner]:
    """The runner that --processes, --workers and a caller's `executor` ask for."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's "
            f"get_executor(); got {type(executor).__name__}"
        )
    if executor is not None and options.processes:
        raise ValueError("give either --processes or an executor, not both")
    if options.processes:
        with _process_pool(options.processes) as pool:
            # Before Python 3.12, a pool that is killed trips over its cancelled tasks.
            yield Runner(pool, options.workers or 1, cancels=False)
    else:
        yield Runner(executor, options.workers or (None if executor is None else 1))


@contextmanager
def _process_pool(size: int) -> Iterator[Executor]:
    """A pool that an error or Ctrl-C ends at once. A plain one would wait for its tasks."""
    others, context = set(multiprocessing.active_children()), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(size, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False)
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
            process.join()
        raise
    pool.shutdown()
