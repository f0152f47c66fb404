"""Tests of the Markov model of the unbiased segments (Prinz et al. 2011, J. Chem. Phys. 134)."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.msm import fit_msm, transitions
from adaptive_fs.kinetics.problem import EstimationProblem

_MOST_LAGS = 8


class Curves(NamedTuple):
    """``values`` has a row for each of ``lags`` (ps)."""

    lags: np.ndarray
    values: np.ndarray


class ChapmanKolmogorov(NamedTuple):
    """The chance of being in each state, ``lags`` (ps) after being in each: (lags, from, to).

    ``estimated`` was counted in the trajectories. It is NaN from a state that has no such pairs.
    """

    lags: np.ndarray
    estimated: np.ndarray
    predicted: np.ndarray


def implied_timescales(problem: EstimationProblem) -> Curves:
    """Return the timescales in ps of models at lags up to half a segment, as (lags, processes)."""
    longest = max(problem.analysis.table.span // 2, problem.lag)
    lags = np.unique(np.geomspace(1, longest, _MOST_LAGS).round().astype(int))
    values = np.full((len(lags), problem.analysis.settings.timescale_count), np.nan)
    for row, lag in zip(values, lags.tolist(), strict=True):
        with suppress(TooFewData):
            times = fit_msm(problem, lag)[0].timescales()[: len(row)]
            row[: len(times)] = times
    interval = problem.history.frame_interval
    return Curves(lags * interval, values * interval)


def chapman_kolmogorov(problem: EstimationProblem) -> ChapmanKolmogorov:
    """Compare counted transitions with the model's, from the very same first frames."""
    markov, active = fit_msm(problem, problem.lag)
    labels, size = problem.partition.labels, len(problem.partition.names)
    states = active[problem.microstates]
    members = np.zeros((markov.n_states, size))
    members[states[states >= 0], labels[states >= 0]] = 1
    most = max(problem.analysis.table.span // (2 * problem.lag), 1)
    powers = np.unique(np.linspace(0, most, _MOST_LAGS + 1).round().astype(int))
    estimated, predicted = np.zeros((2, len(powers), size, size))
    for place, power in enumerate(powers.tolist()):
        first = transitions(problem, power * problem.lag)
        first = first[states[first] >= 0]
        np.add.at(estimated[place], (labels[first], labels[first + power * problem.lag]), 1)
        begun = members.T * np.bincount(states[first], minlength=markov.n_states)
        predicted[place] = begun @ np.linalg.matrix_power(markov.transition_matrix, power) @ members
    with np.errstate(invalid="ignore"):
        totals = estimated.sum(axis=2, keepdims=True)
        lags = powers * problem.lag * problem.history.frame_interval
        return ChapmanKolmogorov(lags, estimated / totals, predicted / totals)
