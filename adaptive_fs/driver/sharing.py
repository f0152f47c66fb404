"""How many walkers to run on each GPU. A small system leaves most of a large GPU idle."""

import math
import os
import tempfile
import time
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path

import openmm

from adaptive_fs.engine import gpus
from adaptive_fs.engine.platforms import PlatformChoice, warmed_up
from adaptive_fs.executors.local import LocalPool, WorkerLost
from adaptive_fs.store.system import PreparedSystem

_MOST_PER_GPU = 8
_LEAST_GAIN = 1.1
"""More walkers take more memory and cores, so they must beat the noise of a short timing."""
_SECONDS, _MOST_SECONDS, _STEPS = 1.5, 600, 100


def _time_beside_others(
    prepared: PreparedSystem, choice: PlatformChoice, meeting_place: Path, count: int
) -> float:
    advance = warmed_up(prepared, choice)
    (meeting_place / str(os.getpid())).touch()
    while len(list(meeting_place.iterdir())) < count:
        advance(_STEPS)
    steps, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < _SECONDS:
        advance(_STEPS)
        steps += _STEPS
    return seconds / steps


def time_shared_step(prepared: PreparedSystem, choice: PlatformChoice, count: int) -> float:
    """Return the seconds for a step while ``count`` workers share a GPU, or else infinity."""
    environments = gpus.worker_environments(choice.devices[:1], count)
    with tempfile.TemporaryDirectory() as place, LocalPool(count, 1, environments) as pool:
        task = _time_beside_others, prepared, choice, Path(place), count
        futures = [pool.submit(*task, patience=_MOST_SECONDS) for _ in range(count)]
        try:
            return sum(future.result() for future in as_completed(futures)) / count
        except (openmm.OpenMMException, WorkerLost):  # too little memory, or an exclusive GPU
            return math.inf


def share_gpus(
    prepared: PreparedSystem, choice: PlatformChoice, walkers: int, cores: int
) -> PlatformChoice:
    """Double the workers on each GPU for as long as that shortens an epoch. Each needs a core."""
    n_gpus = len(choice.devices)
    most = min(_MOST_PER_GPU, cores // choice.threads // n_gpus, math.ceil(walkers / n_gpus))

    def timed(count: int) -> PlatformChoice:
        seconds = time_shared_step(prepared, choice, count)
        return replace(choice, workers=min(count * n_gpus, walkers), seconds_per_step=seconds)

    def epoch_time(choice: PlatformChoice) -> float:
        return math.ceil(walkers / choice.workers) * choice.seconds_per_step

    best, count = choice, 1
    while count < most:
        count = min(2 * count, most)
        if _LEAST_GAIN * epoch_time(more := timed(count)) > epoch_time(best):
            break
        best = more
    return best
