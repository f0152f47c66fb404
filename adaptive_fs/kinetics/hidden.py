"""Tests for what can hide under a bias: above all, a slow motion that is in no biased feature.

Without one, a walker's stays in a state are independent draws from one law. With one, some walkers
cease to leave, or each shows a law of its own (dynamic disorder).
"""

import numpy as np
from scipy.special import comb

from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.support import CHANCE

# Two equal ensembles have this spectral gap if 1.5% of the samples of each could be the other's.
_LEAST_OVERLAP = 0.03
# A tilt of g kT across a level stretch moves the mean by g / √12 σ. If half the walkers feel one of
# 1 kT, this share of the variance lies between them.
_LEAST_DISORDER = 1 / 48
# A few stays are all the evidence there can be of a slow motion, so these tests object sooner.
_CHANCE, _TRIALS = 5 * CHANCE, 2000
_MEND = (
    "some slow motion is in no biased feature; declare [states] on features that show it, or run on"
)


def hidden_motion(problem: EstimationProblem) -> str | None:
    """Say why no weight from the biased walkers can be trusted, if that is so."""
    umbrella, partition = problem.umbrella, problem.partition
    assert umbrella
    if umbrella.overlap < _LEAST_OVERLAP:
        return "the biased ensembles do not overlap, as the bias is still changing; run on"
    paths = umbrella.paths
    last = paths.passages(partition.cores[paths.rows]).last
    begins = (np.diff(last, prepend=-2) != 0) | (paths.age == 0)
    stay, states, walkers = np.cumsum(begins) - 1, last[begins], paths.units[begins]
    lengths, is_open = np.bincount(stay), np.append(np.diff(paths.path[begins]), 1) > 0
    for state, name in enumerate(partition.names):
        own = states == state
        if stuck := count_stuck(lengths[own], is_open[own]):
            return f"{stuck} of the biased walkers no longer leave {name}, as others do: {_MEND}"
        steps = np.flatnonzero((last == state) & (partition.labels[paths.rows] == state))
        stays, places = np.unique(stay[steps], return_inverse=True)
        for coordinate in umbrella.coordinates if len(steps) else ():
            values = problem.values[coordinate][paths.rows[steps]]
            if coordinate.is_angle:
                values = np.angle(np.exp(1j * values) / np.exp(1j * values).mean())
            if is_disordered(values, places, walkers[stays], problem.rng("disorder")):
                return f"the biased walkers each see another landscape in {name}: {_MEND}"
    return None


def count_stuck(lengths: np.ndarray, is_open: np.ndarray) -> int:
    """Count the unfinished stays that are too long to come from the law of the shorter ones.

    If those are exponential, with n escapes in a time T, a further stay outlasts t with the chance
    (1 + t / T)⁻ⁿ, and any k of m do so with at most (m choose k) (1 + k t / T)⁻ⁿ.
    """
    escapes, longest = float((~is_open).sum()), np.sort(lengths[is_open])[::-1]
    counts, rest = np.arange(1, len(longest) + 1), lengths.sum() - np.cumsum(longest)
    chances = comb(len(lengths), counts) * (1 + counts * longest / rest.clip(1)) ** -escapes
    return int(counts[chances.argmin()]) if chances.min(initial=1) < CHANCE else 0


def is_disordered(
    values: np.ndarray, stays: np.ndarray, walkers: np.ndarray, rng: np.random.Generator
) -> bool:
    """Say whether the stays of a walker lean the same way in ``values``, more than by chance.

    ``stays`` numbers each value's stay, and ``walkers`` each stay's walker. The variance between
    walkers is set against what it becomes when each stay's sign is flipped at random. Shuffling
    the stays would not do, since a walker with a long one has room for few others.
    """
    values = values - values.mean()
    sums, sizes = np.bincount(stays, values), np.bincount(walkers, np.bincount(stays)).clip(1)
    by_walker = sums[:, None] * (walkers[:, None] == np.arange(len(sizes))) / np.sqrt(sizes)
    if (seen := (by_walker.sum(axis=0) ** 2).sum()) <= _LEAST_DISORDER * (values @ values):
        return False
    flipped = ((rng.choice([-1.0, 1.0], (_TRIALS, len(sums))) @ by_walker) ** 2).sum(axis=1)
    return bool(np.mean(flipped >= seen * (1 - 1e-9)) < _CHANCE)
