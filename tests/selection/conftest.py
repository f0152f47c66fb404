import numpy as np
import pytest
from scipy.signal import lfilter


@pytest.fixture(scope="session")
def relaxing():
    """Make unit-variance Ornstein-Uhlenbeck features with the given relaxation times in frames."""

    def make(times, n_trajectories, length, seed=0):
        rng = np.random.default_rng(seed)
        columns = []
        for memory in np.exp(-1 / np.asarray(times, float)):
            kicks = rng.normal(size=(n_trajectories, length))
            kicks[:, 1:] *= np.sqrt(1 - memory**2)
            columns.append(lfilter([1], [1, -memory], kicks))
        return list(np.stack(columns, axis=2).astype(np.float32))

    return make


@pytest.fixture(scope="session")
def planted(relaxing):
    """Make 30 fast decoys, three of which are replaced by slow two-state features."""

    def make(n_trajectories, length, seed=0):
        rng = np.random.default_rng(seed + 1000)
        values = np.array(relaxing(np.geomspace(0.5, 4, 30), n_trajectories, length, seed))
        for column, lifetime in zip((4, 11, 20), (60, 90, 140), strict=True):
            flips = rng.random((n_trajectories, length)) < 1 / lifetime
            flips[:, 0] = rng.random(n_trajectories) < 0.5
            values[..., column] = 0.3 * values[..., column] + 2 * (flips.cumsum(axis=1) % 2)
        return list(values)

    return make


@pytest.fixture(scope="session")
def decoyed(relaxing):
    """Make arrays and each frame's state. Three noisy features follow the process between the
    states, 20 more follow far slower decoys, and 20 are fast noise."""

    def make(seed, n_trajectories=50, length=1000):
        times = [30, *[0.1] * 3, *np.geomspace(200, 2000, 20), *np.geomspace(0.5, 10, 20)]
        values = np.array(relaxing(times, n_trajectories, length, seed))
        process, values = values[..., 0], values[..., 1:]
        values[..., :3] = process[..., None] + 0.5 * values[..., :3]
        return list(values), list(np.select([process < -0.7, process > 0.7], [0, 1], -1))

    return make
