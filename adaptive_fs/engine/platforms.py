"""Choosing the OpenMM platform, and how to share the machine among walkers.

Another platform gives other coordinates, so noise must not sway the choice. A rule on the system
names a favourite, which a timing overturns only by a wide margin. The rule is near enough that
systems seldom lie close to that margin, as they would to a margin of zero.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import openmm

from adaptive_fs.engine import gpus
from adaptive_fs.engine.contexts import load_system, new_context, place
from adaptive_fs.errors import InputError, one_line, suggest
from adaptive_fs.store.system import PreparedSystem

_MARGIN = 2.5
_MOST_ATOMS_FOR_REFERENCE = 500
_ATOMS_PER_THREAD = 1000
_THREAD_SCALING = 0.7
"""A guess, for estimates of time only: n threads are taken to be n ** 0.7 times as fast as one."""
_TRIAL_SECONDS, _TRIALS, _ENOUGH_SECONDS = 0.01, 5, 0.5
_GPU_WARM_UP_STEPS, _GPU_TRIAL_STEPS = 300, 250
"""Some kernels are compiled only when first needed: the barostat's, and at step 250 the sort's."""
# The atoms up to which Reference beats the CPU platform, whose every step wakes its threads.
_REFERENCE_WINS_UP_TO = {
    "NonbondedForce": 140,
    "GBSAOBCForce": 68,
    "CustomNonbondedForce": 60,
    "CustomGBForce": 5,
}


@dataclass(frozen=True)
class PlatformChoice:
    """``seconds_per_step`` is for one worker. ``devices`` are the GPUs to spread them over."""

    name: str
    properties: dict[str, str]
    workers: int
    threads: int
    seconds_per_step: float
    devices: list[int] = field(default_factory=list)

    @property
    def on_gpu(self) -> bool:
        return self.name in gpus.GPU_PLATFORMS

    def __str__(self) -> str:
        where = f" on GPU {', '.join(map(str, self.devices))}" if self.devices else ""
        return f"{self.name}: {self.workers} × {self.threads} (workers × threads){where}"


def _favourite_on_cores(prepared: PreparedSystem) -> str:
    if "CPU" not in gpus.installed_platforms():
        return "Reference"
    kinds = [type(force).__name__ for force in load_system(prepared.system_xml).system.getForces()]
    limit = min((_REFERENCE_WINS_UP_TO.get(kind, np.inf) for kind in kinds), default=np.inf)
    return "CPU" if prepared.periodic or prepared.n_atoms > limit else "Reference"


def spelt(name: str | None) -> str | None:
    """Return a platform's name as OpenMM spells it."""
    if name is None:
        return None
    known = [*gpus.installed_platforms(), *gpus.GPU_PLATFORMS]
    if found := {each.casefold(): each for each in known}.get(name.strip().casefold()):
        return found
    raise InputError(f"execution.platform: OpenMM has no platform '{name}'; {suggest(name, known)}")


def _on_cores(name: str, threads: int) -> PlatformChoice:
    properties = {"Threads": str(threads), "DeterministicForces": "true"} if name == "CPU" else {}
    return PlatformChoice(name, properties, 1, threads, 0.0)


def _on_gpus(gpu: gpus.Gpus, devices: list[int]) -> PlatformChoice:
    properties = gpu.properties | {"DeviceIndex": str(devices[0])}
    return PlatformChoice(gpu.platform, properties, 1, 1, 0.0, devices)


def untimed_choice(prepared: PreparedSystem, name: str | None) -> PlatformChoice:
    """Choose by rule alone, for preparation, with the threads that this process was given."""
    name, gpu = spelt(name), None
    if name in gpus.GPU_PLATFORMS:
        gpu = gpus.find(name)
    elif name is None and prepared.n_atoms > _ATOMS_PER_THREAD:
        with suppress(gpus.GpuUnusable):  # the walkers may run elsewhere; if not, the run says so
            gpu = gpus.find()
    if gpu:
        return _on_gpus(gpu, gpu.devices)
    threads = int(os.environ.get("OPENMM_CPU_THREADS") or 1)
    return _on_cores(name or _favourite_on_cores(prepared), threads)


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Keep this thread, and those that it starts, on one core where the system allows.

    The CPU platform's threads spin while they wait for each other. On different cores of a busy
    machine that inflates even their CPU time fivefold.
    """
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {sorted(allowed)[os.getpid() % len(allowed)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def warmed_up(prepared: PreparedSystem, choice: PlatformChoice) -> Callable[[int], None]:
    """Return a function that takes steps, and waits for them, with every kernel compiled."""
    start, rng = prepared.structures[0], np.random.default_rng(0)
    context, integrator = new_context(prepared, choice.name, choice.properties, rng)
    # A step this short costs nearly the same and cannot explode, which is for a walker to report.
    integrator.setStepSize(1e-9)
    place(context, start)

    def advance(steps: int) -> None:
        integrator.step(steps)
        if choice.on_gpu:
            context.getState(getPositions=True)  # waits for the queued steps

    advance(_GPU_WARM_UP_STEPS if choice.on_gpu else 1)
    return advance


def time_step(prepared: PreparedSystem, choice: PlatformChoice) -> float:
    """Return the seconds for a step: the least of a few trials, in CPU time unless on a GPU."""
    clock = time.perf_counter if choice.on_gpu else time.process_time
    advance = warmed_up(prepared, choice)

    def trial(steps: int) -> float:
        before = clock()
        advance(steps)
        return clock() - before

    steps = _GPU_TRIAL_STEPS if choice.on_gpu else 2
    while (seconds := trial(steps)) < _TRIAL_SECONDS:
        steps *= 2
    repeats = max(min(_TRIALS, int(_ENOUGH_SECONDS / seconds)), choice.on_gpu)
    return min([seconds, *(trial(steps) for _ in range(repeats))]) / steps


def _timed_on_gpus(prepared: PreparedSystem, gpu: gpus.Gpus) -> PlatformChoice:
    """Time the first device that can hold the system. Others' work may fill those before it."""
    reasons = []
    for skipped, index in enumerate(gpu.devices):
        choice = _on_gpus(gpu, gpu.devices[skipped:])
        try:
            return replace(choice, seconds_per_step=time_step(prepared, choice))
        except openmm.OpenMMException as error:
            reasons.append(gpus.reason_of(error))
            gpu.warnings.append(f"GPU {index} is left out: {reasons[-1]}")
    raise gpus.unusable(gpu.platform, reasons[0])


def choose_platform(
    prepared: PreparedSystem,
    *,
    name: str | None,
    workers: int | None,
    threads: int | None,
    cores: int,
    walkers: int,
    gpu: gpus.Gpus | None = None,
) -> PlatformChoice:
    """Fill in whichever of ``name``, ``workers`` and ``threads`` is None.

    Walkers are independent, so cores go to workers first. Only cores to spare become threads, and
    only if the user fixed neither number, since one thread alone repeats exactly.
    """
    if name := spelt(name):
        candidates = [name]
    else:
        rivals = ["CPU"] if "CPU" in gpus.installed_platforms() else []
        # With PME, an explosion on Reference corrupts memory before it can be noticed.
        if prepared.n_atoms <= _MOST_ATOMS_FOR_REFERENCE and not prepared.periodic:
            rivals.append("Reference")
        candidates = list(dict.fromkeys([_favourite_on_cores(prepared), *rivals]))
        if gpu:
            is_large = prepared.n_atoms > _MOST_ATOMS_FOR_REFERENCE
            candidates.insert(0 if is_large else len(candidates), gpu.platform)

    def shared_out(name: str) -> PlatformChoice:
        if gpu and name == gpu.platform:
            choice = _timed_on_gpus(prepared, gpu)
            n_workers = workers or min(walkers, len(choice.devices))
            seconds = choice.seconds_per_step * max(n_workers / len(choice.devices), 1)
            return replace(
                choice, workers=n_workers, threads=threads or 1, seconds_per_step=seconds
            )
        with _on_one_core():
            seconds = time_step(prepared, _on_cores(name, 1))
        n_workers, n_threads = (
            workers or max(1, min(walkers, cores // (threads or 1))),
            threads or 1,
        )
        if name == "CPU":
            useful = max(1, prepared.n_atoms // _ATOMS_PER_THREAD)
            if not (workers or threads):
                n_threads = max(1, min(cores // n_workers, useful))
            seconds /= min(n_threads, useful) ** _THREAD_SCALING
        return replace(_on_cores(name, n_threads), workers=n_workers, seconds_per_step=seconds)

    def throughput(choice: PlatformChoice) -> float:
        at_once = choice.workers if choice.on_gpu else min(choice.workers, cores)
        return at_once / choice.seconds_per_step

    timed, failure = [], ""
    for candidate in candidates:
        try:
            timed.append(shared_out(candidate))
        except gpus.GpuUnusable:
            if candidate == candidates[0]:
                raise
        except openmm.OpenMMException as error:
            failure = f"the {candidate} platform cannot run this system ({one_line(error)})"
    if not timed:
        raise InputError(f"{failure}; check the structure, or set execution.platform")
    fastest = max(timed, key=throughput)
    return fastest if throughput(fastest) > _MARGIN * throughput(timed[0]) else timed[0]


def worker_environments(choice: PlatformChoice) -> list[dict[str, str]]:
    """Return the environments that workers take in turn, which spreads them over the GPUs."""
    if not choice.on_gpu:
        return [{}]
    return gpus.worker_environments(choice.devices, -(-choice.workers // len(choice.devices)))
