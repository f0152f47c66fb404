"""Tests for what can hide under a bias: above all, a slow motion that is in no biased feature.

Without one, a walker's stays in a state are independent draws from one law. With one, some walkers
cease to leave, or each shows a law of its own (dynamic disorder).
"""

import numpy as np
from scipy.special import comb

from adaptive_fs.kinetics.coordinates import potential_energy
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.question import UNBOUND
from adaptive_fs.kinetics.support import CHANCE

# Two equal ensembles have this spectral gap if 1.5% of the samples of each could be the other's.
_LEAST_OVERLAP = 0.03
# A tilt of g kT across a level stretch moves the mean by g / √12 σ. If half the walkers feel one of
# 1 kT, this share of the variance lies between them.
_LEAST_DISORDER = 1 / 48
# A few stays are all the evidence there can be of a slow motion, so these tests object sooner.
_CHANCE, _TRIALS = 5 * CHANCE, 2000
# Steps are far from Gaussian in their sums' tails, so a tilt must be sure, and matter (kT).
_STANDARD_ERRORS, _LEAST_TILT, _BINS, _BLOCK = 5.0, 1.0, 20, 20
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
    begins = paths.begin_stays(last)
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
            if problem.question.ligand and name == UNBOUND:
                values = _less_length_effect(values, places)
            if is_disordered(values, places, walkers[stays], problem.rng("disorder")):
                return f"the biased walkers each see another landscape in {name}: {_MEND}"
    if problem.question.ligand and _is_site_uneven(problem):
        return f"the site holds some biased walkers more tightly than the others: {_MEND}"
    return None


def _less_length_effect(values: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """Take out what the length of its stay says of each value, by least squares on its logarithm.

    In the bulk a long stay is simply one that strayed far. That skews the stays' sums, and
    ``is_disordered`` needs them symmetric.
    """
    design = np.vander(np.log(np.bincount(stays))[stays], 2)
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


def _is_site_uneven(problem: EstimationProblem) -> bool:
    """Test the steps within a site. It is one pose, so every walker should feel one force there.

    That sees a hidden motion within a single stay. A state of many conformations would fail it.
    """
    assert problem.umbrella
    paths, table = problem.umbrella.paths, problem.table
    steps = np.flatnonzero((problem.partition.labels[paths.rows[:-1]] == 0) & (paths.age[1:] > 0))
    if len(steps) < _BINS * _BLOCK:
        return False
    values = problem.values[problem.umbrella.coordinates[0]][paths.rows]
    here, slopes = values[steps], np.zeros(len(steps))
    shift = here.std() / _BINS
    segments = table.segment_of[paths.rows[steps + 1]]
    for own in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(segments)) + 1):
        bias = problem.history.starts[segments[own[0]]].bias[0]
        rise = potential_energy(bias, here[own] + shift) - potential_energy(bias, here[own] - shift)
        slopes[own] = rise / (2 * shift * problem.kt)
    stretches = 2 * paths.path[steps] + paths.is_late[steps]
    return is_tilted(here, values[steps + 1] - here, slopes, stretches)


def is_tilted(
    places: np.ndarray, moves: np.ndarray, slopes: np.ndarray, stretches: np.ndarray
) -> bool:
    """Say whether the steps of some stretch of path drift inward more than the rest.

    A step of variance σ² drifts by −σ² F′ / 2 (Kramers and Moyal), with F′ in kT. What the bias's
    ``slopes`` and the place itself explain is taken out; the rest then has a mean of 0 however long
    the stay. Its error comes from sums over blocks of steps.
    """
    bins = np.searchsorted(np.quantile(places, np.arange(1, _BINS) / _BINS), places)

    def local_mean(amounts: np.ndarray) -> np.ndarray:
        return (np.bincount(bins, amounts) / np.bincount(bins).clip(1))[bins]

    variances = local_mean(moves**2)
    rest = moves + variances * slopes / 2
    rest -= local_mean(rest)
    scatter = (np.bincount(np.arange(len(rest)) // _BLOCK, rest) ** 2).sum() / variances.sum()
    drifts, sizes = np.bincount(stretches, rest), np.bincount(stretches, variances)
    sizes *= 1 - sizes / sizes.sum()
    is_sure = -drifts > _STANDARD_ERRORS * np.sqrt(scatter * sizes)
    return bool(
        (is_sure & (-2 * drifts * np.ptp(places) > _LEAST_TILT * sizes) & (sizes > 0)).any()
    )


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
