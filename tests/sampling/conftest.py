import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from adaptive_fs.analysis.decide import decide
from adaptive_fs.hookspecs import SEEDER, SELECTOR
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.randomness import stream
from adaptive_fs.registry import Registry, Stage
from adaptive_fs.seeding.stopping import StopSettings
from adaptive_fs.values import History, SegmentId, Start

sys.path.append(str(Path(__file__).parents[2] / "benchmarks" / "sampling"))
from campaigns import MemoryCampaign
from landscapes import Landscape

UNIT_KT = 1 / 0.00831446261815324


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in a campaign. More threads only wait for each other on matrices this small."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def landscape():
    return Landscape


@pytest.fixture(scope="session")
def campaign():
    """Build a campaign in memory, with every feature selected."""
    return partial(MemoryCampaign, selector={"name": "all"})


@pytest.fixture(scope="session")
def history_of():
    """Make a history of unrelated trajectories, in which kT is 1 kJ/mol."""

    def build(arrays, interval=1.0, names=None, notes=None, every=1, **more):
        arrays = [np.asarray(array, np.float32) for array in arrays]
        return History(
            names or [f"x{column}" for column in range(arrays[0].shape[1])],
            [SegmentId(1, walker + 1) for walker in range(len(arrays))],
            [Start(0, "given", notes=notes or {})] * len(arrays),
            arrays,
            [np.union1d(np.arange(every, len(a), every), [len(a) - 1]) for a in arrays],
            interval,
            UNIT_KT,
            **more,
        )

    return build


@pytest.fixture(scope="session")
def easy(history_of):
    """A low double well beside two harmonic decoys, and 40 plain trajectories on it."""
    system = Landscape((3,), (0.5,), (1,), 0.025, n_features=3, intervals=800)
    starts = np.tile(system.first_structure(), (40, 1))
    return system, history_of(system.run(starts, None, np.random.default_rng(1))[0], 0.025)


@pytest.fixture(scope="session")
def run_decide():
    """Call ``decide``. A seeder or selector is a config table, or any object with its method."""
    registry = Registry()

    def stage(role, given):
        if isinstance(given, dict):
            return registry.build(role, given)
        return Stage(role, "mine", "mine.py", given)

    def run(history, seeder=None, selector=None, **options):
        defaults = {"model": ModelSettings(), "stop": StopSettings(), "n_starts": 8, "state": {}}
        return decide(
            history,
            selector=stage(SELECTOR, selector or {"name": "all"}),
            seeder=stage(SEEDER, seeder or {"name": "default"}),
            streams=partial(stream, 1, 2),
            **defaults | options,
        )

    return run
