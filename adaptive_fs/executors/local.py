"""A pool of worker processes on this machine.

The standard pools do not fit: one dead worker breaks them, a hung one cannot be singled out, and
their workers outlive a killed parent and run the user's script again on start-up.
"""

import itertools
import logging
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Self

from adaptive_fs.cores import DEVICE_VARIABLE, available_cores
from adaptive_fs.errors import AdaptiveFSError, SimulationError

log = logging.getLogger(__name__)

_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 10.0, 3600.0
_SECONDS_TO_DIE = 30.0
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENMM_CPU_THREADS",
)


class WorkerLost(AdaptiveFSError):
    """The process that ran a task died, or fell silent and was killed. The task may be retried."""


@dataclass(frozen=True)
class _Task:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    patience: float | None
    future: Future[Any]
    failed_on: set[int] = field(default_factory=set)


@dataclass
class _Device:
    """What the workers with one environment share. It rests after a failure, longer each time."""

    environment: Mapping[str, str]
    next_rest: float = _FIRST_REST_SECONDS
    rests_until: float = 0.0

    @property
    def rest_left(self) -> float:
        return max(self.rests_until - time.monotonic(), 0.0)


class _Worker:
    def __init__(self, environment: Mapping[str, str], cores: Sequence[int]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "adaptive_fs.executors.worker", str(theirs.fileno())],
                # The worker exits when this pipe closes, which even SIGKILL of the driver does.
                stdin=subprocess.PIPE,
                # Libraries print from C, and standard output may be carrying JSON.
                stdout=2,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **environment},
            )
        if cores:
            os.sched_setaffinity(self.process.pid, cores)
        self.connection = Connection(ours.detach())
        self.connection.send(sys.path)

    def run(self, task: _Task) -> tuple[str, Any]:
        try:
            self.connection.send((task.function, task.args))
            while self.connection.poll(task.patience):
                kind, value = self.connection.recv()
                if kind != "alive":
                    return kind, value
        except (EOFError, ConnectionError):
            code = self.process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise WorkerLost(f"its worker {how}") from None
        raise WorkerLost(f"its worker was silent for {task.patience:g} s and was killed")

    def close(self) -> None:
        self.process.kill()
        # A process that is stuck in a GPU's driver survives even that.
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=_SECONDS_TO_DIE)
        self.connection.close()


class LocalPool:
    """Runs module-level functions in ``workers`` processes of ``threads`` threads each.

    ``environments`` adds variables for each worker in turn, such as the GPU that it is to use.
    Where a worker or its platform fails, those with other environments take over for a while.
    With ``pin``, workers that together fill the machine each keep to their own cores: OpenMM's
    CPU platform hands every step to another thread, which is slow when that is on another core.
    Leaving the ``with`` block kills the workers and cancels what has not run.
    """

    def __init__(
        self,
        workers: int,
        threads: int = 1,
        environments: Sequence[Mapping[str, str]] = ({},),
        pin: bool = False,
    ) -> None:
        limits = dict.fromkeys(THREAD_VARIABLES, str(threads))
        self.size = workers
        can_pin = (
            pin and hasattr(os, "sched_getaffinity") and workers * threads == available_cores()
        )
        self._cores = sorted(os.sched_getaffinity(0)) if can_pin else []
        self._tasks: queue.PriorityQueue[tuple[int, int, _Task | None]] = queue.PriorityQueue()
        self._tickets = itertools.count()
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._devices = [
            _Device({**limits, **environment}) for environment in environments[:workers]
        ]
        self._threads = [
            threading.Thread(target=self._serve, args=(slot,), daemon=True)
            for slot in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(
        self,
        function: Callable[..., Any],
        *args: Any,
        patience: float | None = None,
        background: bool = False,
    ) -> Future[Any]:
        """Queue ``function(*args)``. A ``background`` task gives way to any other that waits.

        The future fails with ``WorkerLost`` if the worker dies, or goes ``patience`` seconds
        without calling ``heartbeat``. Other tasks are not affected.
        """
        task = _Task(function, args, patience, Future())
        self._tasks.put((int(background), next(self._tickets), task))
        return task.future

    def _serve(self, slot: int) -> None:
        device = self._devices[slot % len(self._devices)]
        while task := (entry := self._tasks.get())[2]:
            if self._closed.is_set():
                task.future.cancel()
            elif rest := device.rest_left:
                self._tasks.put(entry)
                self._closed.wait(rest)
                continue
            if not (task.future.running() or task.future.set_running_or_notify_cancel()):
                continue
            try:
                kind, value = self._worker(slot, device.environment).run(task)
            except Exception as error:
                kind, value = "error", error
                self._retire(slot)
            if isinstance(value, SimulationError | WorkerLost):
                self._retire(slot)  # a failed GPU stays failed for its process
                task.failed_on.add(slot % len(self._devices))
                # What fails on two devices is at fault itself.
                if len(task.failed_on) < 2 and self._rest(device, value):
                    self._tasks.put(entry)
                    continue
            if kind == "error":
                task.future.set_exception(value)
            else:
                device.next_rest = _FIRST_REST_SECONDS
                task.future.set_result(value)
        self._retire(slot)

    def _rest(self, device: _Device, failure: Exception) -> bool:
        """Take a device out of use for a while, unless it is the last. Say whether it rests."""
        with self._lock:
            others = (other for other in self._devices if other is not device)
            if self._closed.is_set() or all(other.rest_left for other in others):
                return False
            if not device.rest_left:
                log.warning(
                    "The others take over from GPU %s for %.0f s, since %s",
                    *(device.environment.get(DEVICE_VARIABLE), device.next_rest, failure),
                )
                device.rests_until = time.monotonic() + device.next_rest
                device.next_rest = min(2 * device.next_rest, _LONGEST_REST_SECONDS)
            return True

    def _worker(self, slot: int, environment: Mapping[str, str]) -> _Worker:
        with self._lock:
            if self._closed.is_set():
                raise WorkerLost("the pool was closed")
            if slot not in self._workers:
                self._workers[slot] = _Worker(environment, self._cores[slot :: self.size])
            return self._workers[slot]

    def _retire(self, slot: int) -> None:
        with self._lock:
            worker = self._workers.pop(slot, None)
        if worker:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed.set()
            for worker in self._workers.values():
                worker.process.kill()
        for _ in self._threads:
            self._tasks.put((2, next(self._tickets), None))  # after every task
        for thread in self._threads:
            thread.join()
