"""Runs training tasks on local threads or a Dask cluster, and reports their progress."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from paretorec.errors import InvalidInput, Unavailable
from paretorec.settings import Settings
from paretorec.system.cpu import get_cpu_count

CLUSTER_TIMEOUT_SECONDS = 60
"""The timeout for connecting to a Dask scheduler, and again for its first worker to join."""
PENDING_TASKS_PER_WORKER = 4

ProgressCallback = Callable[[str, float], None]
"""Receives the stage name and its completed fraction. It may raise an exception to cancel the run."""


@dataclass(frozen=True)
class TaskExecutor:
    """Submits a stage's tasks to `pool`, and reports the stage's progress."""

    pool: Executor
    report_progress: ProgressCallback = lambda stage, fraction: None
    broadcast_value: Callable[[Any], Any] = lambda value: value
    """Sends a large value to the workers once, and returns the handle to submit instead of it."""
    worker_count: int = field(default_factory=get_cpu_count)
    """The number of tasks that can run concurrently."""

    def map[Result](
        self, stage: str, function: Callable[..., Result], shared_input: Any, tasks: Sequence[Any]
    ) -> Iterator[Result]:
        """Yield `function(shared_input, task)` for each task in order. Pending tasks are limited, to bound memory."""
        max_pending, handle = PENDING_TASKS_PER_WORKER * self.worker_count, self.broadcast_value(shared_input)
        self.report_progress(stage, 0)
        futures = [self.pool.submit(function, handle, task) for task in tasks[:max_pending]]
        for index in range(len(tasks)):
            if index + max_pending < len(tasks):
                futures.append(self.pool.submit(function, handle, tasks[index + max_pending]))
            yield futures.pop(0).result()
            self.report_progress(stage, (index + 1) / len(tasks))

    def split_progress(self, pass_count: int) -> list[TaskExecutor]:
        """Return one executor for each pass of a stage, each reporting an equal part of the stage's progress."""

        def report_pass_progress(pass_index: int, stage: str, fraction: float) -> None:
            self.report_progress(stage, (pass_index + fraction) / pass_count)

        return [replace(self, report_progress=partial(report_pass_progress, index)) for index in range(pass_count)]


@contextmanager
def create_executor(settings: Settings, report_progress: ProgressCallback) -> Iterator[TaskExecutor]:
    """Yield an executor on the Dask cluster at `settings.dask_address`, or on local threads if that is unset."""
    backend = _create_dask_executor(settings.dask_address) if settings.dask_address else _create_thread_executor()
    # One BLAS thread per task is as fast as a shared BLAS pool, and makes results independent of the core count.
    with threadpool_limits(1), backend as executor:
        yield replace(executor, report_progress=report_progress)


@contextmanager
def _create_thread_executor() -> Iterator[TaskExecutor]:
    thread_pool = ThreadPoolExecutor(get_cpu_count())
    try:
        yield TaskExecutor(thread_pool)
    finally:
        thread_pool.shutdown(cancel_futures=True)


@contextmanager
def _create_dask_executor(address: str) -> Iterator[TaskExecutor]:
    try:
        import dask
        from distributed import Client, KilledWorker
    except ImportError:
        raise InvalidInput("dask_address requires the `dask` extra: pip install '.[dask]'", "dask_address") from None

    def broadcast_value(value: Any) -> Any:
        # A task, unlike scattered data, can be recomputed by the scheduler when the workers that held it die.
        return client.submit(pickle.loads, pickle.dumps(value), pure=False)

    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}))
        try:
            client = stack.enter_context(Client(address, timeout=CLUSTER_TIMEOUT_SECONDS, set_as_default=False))
            client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise Unavailable(f"No Dask scheduler with a worker responded at `dask_address`: {error}") from None
        try:
            thread_count = sum(client.nthreads().values())
            yield TaskExecutor(
                client.get_executor(pure=False), broadcast_value=broadcast_value, worker_count=thread_count
            )
        except KilledWorker as error:
            raise Unavailable(f"A task killed several Dask workers, which probably need more memory. {error}") from None
        except CancelledError:
            raise Unavailable("The connection to the Dask scheduler was lost during the run.") from None
