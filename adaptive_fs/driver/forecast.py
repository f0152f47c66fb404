"""Runs a few steps of a checked config, and estimates the campaign's time and disk."""

import math
from typing import NamedTuple

import numpy as np

from adaptive_fs.config import MOST_EPOCHS
from adaptive_fs.driver.schedule import make_schedule
from adaptive_fs.driver.setup import Setup
from adaptive_fs.driver.workers import choose_here, platform_wishes
from adaptive_fs.engine.dynamics import run_part
from adaptive_fs.engine.gpus import GpuUnusable
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.store.system import PreparedSystem

_TRIAL_STEPS = 20
_BYTES_PER_SEGMENT = 32_000  # small files and folders, in whole disk blocks


class Forecast(NamedTuple):
    """Estimates for one epoch, and how many epochs the config asks for (None if open-ended)."""

    platform: PlatformChoice
    workers: int
    ns_per_day: float
    epoch_seconds: float
    epoch_bytes: float
    epochs: int | None
    equilibration_seconds: float


def _trial(prepared: PreparedSystem, platform: PlatformChoice) -> None:
    for structure in prepared.structures:
        run_part(
            prepared,
            platform,
            structure._replace(velocities=None),
            np.random.default_rng(0),
            steps_per_frame=_TRIAL_STEPS,
            n_intervals=1,
            whole_frames=[],
            heartbeat=lambda: None,
        )


def forecast(setup: Setup) -> Forecast:
    """Time this machine. Analysis and reference energies are not counted."""
    prepared, execution = setup.prepared, setup.config.execution
    wishes = platform_wishes(setup) | {"name": execution.local_platform}
    try:
        record = choose_here(prepared, wishes, None)
    except GpuUnusable:
        if not execution.uses_dask:  # a login node's GPU is of no account
            raise
        record = choose_here(prepared, wishes | {"name": "CPU"}, None)
    platform = PlatformChoice(**record["choice"])
    with LocalPool(1) as pool:
        pool.submit(_trial, prepared, platform).result()
    workers = (execution.workers or 1) if execution.uses_dask else platform.workers
    schedule = make_schedule(setup.sampling, prepared, platform.name)
    walkers = setup.sampling.walkers
    steps = schedule.steps_per_frame * schedule.length
    seconds = math.ceil(walkers / workers) * steps * platform.seconds_per_step
    epoch_ps = walkers * steps * prepared.timestep

    whole_atoms = prepared.solvated * prepared.n_atoms / schedule.whole_every
    per_frame = 12 * (len(prepared.solute) + whole_atoms) + 4 * len(setup.feature_names)
    checkpoints = math.ceil(schedule.length / schedule.part_length) * 48 * prepared.n_atoms
    size = walkers * ((schedule.length + 1) * per_frame + checkpoints + _BYTES_PER_SEGMENT)

    budget = setup.config.stop.simulated
    epochs = min(setup.epochs, math.ceil(budget / epoch_ps) if budget else MOST_EPOCHS)
    ns_per_day = epoch_ps / 1000 / seconds * 86_400
    rounds = math.ceil(len(prepared.structures) / workers)
    first = rounds * prepared.equilibration / prepared.timestep * platform.seconds_per_step
    asked = None if epochs == MOST_EPOCHS else epochs
    return Forecast(platform, workers, ns_per_day, seconds, size, asked, first)
