"""Features with known slow ones among faster decoys."""

import numpy as np


def relaxing(times, n_trajectories, length, rng):
    """Unit-variance Ornstein-Uhlenbeck features, (trajectories, frames, len(times))."""
    values = rng.standard_normal((n_trajectories, length, len(times)), np.float32)
    memory = np.exp(-1 / np.asarray(times, np.float32))
    values[:, 1:] *= np.sqrt(1 - memory**2)
    for frame in range(1, length):
        values[:, frame] += memory * values[:, frame - 1]
    return values


def planted(n_features, n_trajectories, length, rng, kind="two-state", columns=None):
    """Return the arrays and the four slow columns. Decoys relax in 0.5 to 10 frames."""
    values = relaxing(np.geomspace(0.5, 10, n_features), n_trajectories, length, rng)
    columns = rng.choice(n_features, 4, replace=False) if columns is None else columns
    for column, time in zip(columns, (50, 75, 100, 150), strict=True):
        if kind == "two-state":
            flips = rng.random((n_trajectories, length)) < 1 / (2 * time)
            flips[:, 0] = rng.random(n_trajectories) < 0.5
            slow = 2 * (flips.cumsum(axis=1) % 2)
            values[..., column] = slow + 0.3 * rng.normal(size=slow.shape)
        else:
            values[..., column] = relaxing([time], n_trajectories, length, rng)[..., 0]
    return list(values), sorted(int(column) for column in columns)


def planted_question(rng, kind="two-state", n_runs=50, length=1_000, n_noise=57):
    """Return arrays, each frame's state, and the three columns that carry the passages.

    The planted process relaxes in 30 frames. Each of 20 decoy processes, half two-state and half
    diffusive, relaxes in 200 to 2,000 frames and shows in two features. The rest are fast noise.
    """

    def two_state(time):
        flips = rng.random((n_runs, length)) < 1 / (2 * time)
        flips[:, 0] = rng.random(n_runs) < 0.5
        return 2.0 * (flips.cumsum(axis=1) % 2) - 1

    def diffusive(time):
        return relaxing([time], n_runs, length, rng)[..., 0]

    def seen(process, noise):
        return process + noise * rng.normal(size=process.shape)

    process = two_state(30) if kind == "two-state" else diffusive(30)
    decoys = [(two_state, diffusive)[i % 2](t) for i, t in enumerate(np.geomspace(200, 2_000, 20))]
    features = [seen(process, 0.5) for _ in range(3)] + [seen(d, 0.1) for d in 2 * decoys]
    noise = relaxing(np.geomspace(0.5, 10, n_noise), n_runs, length, rng)
    values = np.concatenate([np.stack(features, axis=2), noise], axis=2, dtype=np.float32)
    order = rng.permutation(values.shape[2])
    states = np.select([process < -0.7, process > 0.7], [0, 1], -1)
    return list(values[..., order]), list(states), np.flatnonzero(order < 3).tolist()
