"""JAX's settings for eager work, and threads that share that work among CPU cores."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
import numpy as np
import psutil

from jaxglm.programs import is_untraced, untraced

Task = TypeVar("Task")
Result = TypeVar("Result")
_WORKER = "jaxglm-worker"


@contextlib.contextmanager
def eager_settings() -> Iterator[None]:
    """Float64 and NumPy's rules, in this thread alone. NaN marks what is missing, so it raises no warning."""
    if is_untraced():  # they hold already
        yield
        return
    with (
        untraced(),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        np.errstate(all="ignore"),
    ):
        yield


@functools.cache
def worker_count() -> int:
    """XLA runs a cache-sized program on one core, so each core gets a thread."""
    process = psutil.Process()
    return min(len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count(), 16)


@functools.cache
def _pool(spare: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count() + spare, thread_name_prefix=_WORKER)


def in_parallel(function: Callable[[Task], Result], tasks: Sequence[Task], spare: int = 0) -> Iterator[Result]:
    """`map` under `eager_settings`, with the results in order. `spare` threads fill the cores while others wait."""
    run = eager_settings()(function)
    # A worker that waited for the others could wait for ever.
    is_worker = threading.current_thread().name.startswith(_WORKER)
    return _pool(spare).map(run, tasks) if len(tasks) > 1 and not is_worker else map(run, tasks)


def for_each(function: Callable[[Task], None], tasks: Sequence[Task], spare: int = 0) -> None:
    """`in_parallel`, for the side effects."""
    for _ in in_parallel(function, tasks, spare):
        pass


def pipelined(function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int) -> Iterator[Result]:
    """`in_parallel` over tasks that this thread goes on making, with at most `ahead` of them under way."""
    run = eager_settings()(function)
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for task in tasks:
            if len(pending) == ahead:
                yield pending.popleft().result()
            pending.append(_pool(0).submit(run, task))
        while pending:
            yield pending.popleft().result()
    finally:
        wait([job for job in pending if not job.cancel()])


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  so that its BLAS is found too
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas(size: int = 0) -> Iterator[None]:
    """For products of matrices of this size, if it is so small that BLAS's threads would only compete with ours."""
    with _libraries().limit(limits=1, user_api="blas") if size < 1500 else contextlib.nullcontext():
        yield
