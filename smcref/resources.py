"""Threads, memory and seeds."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import as_count

Item = TypeVar("Item")

_BLAS_LOCK = Lock()
_blas_limits: list[Any] = []


def as_key(seed: int | None, purpose: str) -> np.uint64:
    """The root of a call's random streams.

    Each purpose has its own, so that filtering with the seed that simulated the data is safe.
    """
    if isinstance(seed, np.random.Generator):
        raise ValueError(
            "seed must be an integer or None; from a Generator, try rng.integers(2**63)"
        )
    number = secrets.randbits(128) if seed is None else as_count("seed", seed, 0, 2**128)
    digest = hashlib.blake2b(f"{purpose} {number}".encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest))


def as_workers(workers: int | None) -> int:
    """The number of threads to use; by default, one for each core that this process may use."""
    if workers is not None:
        return as_count("workers", workers)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads spin while they wait, so on a busy machine small products take far longer.

    The setting belongs to the process: the first caller changes it, and the last restores it.
    """
    from threadpoolctl import threadpool_limits

    with _BLAS_LOCK:
        _blas_limits.append(None if _blas_limits else threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limits := _blas_limits.pop():
                limits.restore_original_limits()


def check_memory(n_bytes: float, request: str) -> None:
    """Refuse a request that exceeds the machine's memory, where the system reports it."""
    if n_bytes > 2**28 and hasattr(os, "sysconf"):
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if n_bytes > 0.9 * available:
            raise MemoryError(
                f"{request} needs {n_bytes / 1e9:,.1f} GB, and this machine has "
                f"{available / 1e9:,.1f} GB"
            )


def run_tasks(
    task: Callable[[Item, NDArray[np.bool_]], None],
    items: Sequence[Item],
    workers: int,
    is_brief: bool,
) -> None:
    """Call ``task(item, stop)`` for each item, on `workers` threads. If brief, this is one of them.

    Python cannot interrupt a kernel. So long work goes to other threads even if there is only one,
    and Ctrl-C or an error sets `stop`, which kernels poll.
    """
    stop, n_here = np.zeros(1, dtype=bool), len(items) // workers if is_brief else 0
    pool = ThreadPoolExecutor(workers - is_brief) if n_here < len(items) else None
    try:
        futures = [pool.submit(task, item, stop) for item in items[n_here:]] if pool else []
        for item in items[:n_here]:
            task(item, stop)
        for future in futures:
            future.result()
    finally:
        if pool:
            stop[0] = True
            pool.shutdown(wait=False, cancel_futures=True)
