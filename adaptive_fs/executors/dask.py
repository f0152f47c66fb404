"""Workers on a Dask cluster that shares the campaign's file system."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from adaptive_fs.errors import InputError, SimulationError, one_line
from adaptive_fs.executors import heartbeat
from adaptive_fs.executors.jobs import Jobs
from adaptive_fs.executors.local import THREAD_VARIABLES, WorkerLost
from adaptive_fs.executors.settings import ExecutionSettings

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0
_FAILED_ON = "failed_on_worker"
# OpenMM's barostat and Reference platform draw on one generator for the whole process.
_one_task_at_a_time = threading.Lock()


def _exit_if_silent(patience: float, beats: list[float], done: threading.Event) -> None:
    while not done.wait(min(patience, 1.0)):
        if time.monotonic() - beats[0] > patience:
            os._exit(1)  # Dask's nanny starts a new worker, and the task runs again


def _run_task(
    function: Callable[..., Any], args: tuple[Any, ...], threads: int, patience: float | None
) -> Any:
    with _one_task_at_a_time:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        beats, done = [time.monotonic()], threading.Event()
        heartbeat.listeners[:] = [lambda: beats.__setitem__(0, time.monotonic())]
        if patience:
            threading.Thread(
                target=_exit_if_silent, args=(patience, beats, done), daemon=True
            ).start()
        try:
            return function(*args)
        except SimulationError as error:
            from distributed import get_worker

            setattr(error, _FAILED_ON, get_worker().address)
            raise
        finally:
            done.set()


class DaskPool:
    """Hands tasks to a Dask client, with the same ``submit`` as the local pool.

    ``replaces_workers`` says that a new job will take the place of a worker that is retired.
    """

    def __init__(self, client: Any, workers: int, threads: int, replaces_workers: bool) -> None:
        self.size = workers
        self._client = client
        self._threads = threads
        self._replaces_workers = replaces_workers
        # Dask forgets a task once nothing refers to its future.
        self._in_flight: dict[Future[Any], Any] = {}
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def submit(
        self,
        function: Callable[..., Any],
        *args: Any,
        patience: float | None = None,
        background: bool = False,
    ) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        task = _Call(function, args, self._threads, patience)
        with self._lock:
            if self._failure:
                raise self._failure
            remote = self._client.submit(task, pure=False, priority=-1 if background else 0)
            self._in_flight[future] = remote
        remote.add_done_callback(partial(self._relay, future))
        return future

    def _relay(self, future: Future[Any], remote: Any) -> None:
        from distributed import KilledWorker

        try:
            settle = partial(future.set_result, remote.result())
        except KilledWorker:
            settle = partial(future.set_exception, WorkerLost("the Dask workers that ran it died"))
        except BaseException as error:
            if address := getattr(error, _FAILED_ON, None):
                self._retire(address)
            lost = WorkerLost(f"Dask dropped it ({one_line(error)})")
            settle = partial(future.set_exception, error if remote.status == "error" else lost)
        with self._lock:
            if self._in_flight.pop(future, None) is not None:
                settle()

    def _retire(self, address: str) -> None:
        """Keep a worker whose GPU has failed from failing every task, unless it is the last."""
        with suppress(Exception):  # it may be gone already, or the client closed
            workers = self._client.nthreads()
            if address in workers and (self._replaces_workers or len(workers) > 1):
                log.warning("Retiring the worker at %s, whose platform failed", address)
                self._client.retire_workers([address], close_workers=True)

    def watch(self, jobs: Jobs, closing: threading.Event) -> None:
        """Fail every task, present and to come, once the cluster cannot get a worker."""
        try:
            while not closing.wait(_SECONDS_BETWEEN_LOOKS):
                jobs.watch()
        except Exception as error:
            with self._lock:
                self._failure = error
                while self._in_flight:
                    self._in_flight.popitem()[0].set_exception(error)


class _Call:
    """Keeps the arguments out of Dask's sight, which would search them for tasks of its own."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __call__(self) -> Any:
        return _run_task(*self._arguments)


def require_dask(execution: ExecutionSettings) -> None:
    try:
        import distributed  # noqa: F401

        if execution.cluster:
            import dask_jobqueue  # noqa: F401
    except ImportError:
        raise InputError(
            "execution: a cluster needs Dask; install this package with its [dask] extra"
        ) from None


@contextmanager
def dask_pool(execution: ExecutionSettings, shared_folder: Path) -> Iterator[DaskPool]:
    """Connect to the scheduler that ``execution`` names, or start one and queue its jobs."""
    from distributed import Client

    workers, threads = execution.workers or 1, execution.threads or 1
    with ExitStack() as stack:
        jobs, target = None, execution.scheduler
        try:
            if execution.cluster:
                jobs = Jobs(execution.cluster, threads, shared_folder)
                target = stack.enter_context(jobs.cluster)
                jobs.start(workers)
            client = stack.enter_context(Client(target, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"execution: the cluster did not start: {one_line(error)}") from error
        size = execution.workers or max(len(client.nthreads()), 1)
        pool = DaskPool(client, size, threads, replaces_workers=jobs is not None)
        if jobs:
            closing = threading.Event()
            threading.Thread(target=pool.watch, args=(jobs, closing), daemon=True).start()
            stack.callback(closing.set)
        yield pool
