"""Connecting and refining: equilibrium starts where they most cut the error of the free energies.

The error of a free-energy difference behaves like the resistance of a network whose conductances
are the transitions counted. Starts go where that network dissipates most, which is on the slopes
of barriers. Within such a place they are drawn by equilibrium weight, so that they are anchors.
Where walkers keep their momentum, half go to the tops of high barriers, which decide the rates.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.anchors import Anchors, drawn_segments
from adaptive_fs.kinetics.balance import Balance, fit_balance, to_ends
from adaptive_fs.kinetics.frames import systematic

# Exploring starts are not at equilibrium, but they show the way until drawn ones take over.
_UNDRAWN_COUNT = 0.1
_MOST_TARGETS, _RUNGS = 6, 8
_LEAST_DWELL = 6.0
_ERROR_WITHOUT_BARRIERS = 0.2
_FLOOR_SHARE, _CLUSTER_SHARE = 0.05, 0.5
# A frame counts for at most e to this power times as much as one reached from its own level.
# On a top, where a few such frames would father all later starts, the limit is tighter.
_LONGEST_LEAP, _LONGEST_LEAP_TO_TOP = 4.0, 2.0
_TOP_SHARE, _TOP_BINS = 0.5, 1.5


class Refinement(NamedTuple):
    """``rows`` to start from, and the largest ``error`` (kT) of a cell's free energy."""

    rows: np.ndarray
    error: float


def plan_refinement(
    analysis: Analysis, count: int, highest: float, rng: np.random.Generator
) -> Refinement:
    """Draw ``count`` starts, in random order. Cells above ``highest`` kT are left alone."""
    balance = fit_balance(analysis.basis, _with_all_starts(analysis))
    groups = analysis.space.cells.labels
    if not groups.any():
        groups = analysis.space.clusters
    potentials, variances = balance.contrasts(groups, with_whole=True)
    matters = _relevance(analysis, balance, groups, highest)
    # The likelihood counts all the pairs of an anchor as independent, and about a quarter are.
    kinship = max(1, len(balance.anchors.lags) / 4)
    error = float(np.sqrt((matters * (kinship * variances).clip(0, 9)).max()))
    if len(analysis.cells.keys) == 1:
        # With no barrier known, nothing is waiting to be connected.
        error = min(error, _ERROR_WITHOUT_BARRIERS)
    mass = _arrival_weights(analysis, balance, _LONGEST_LEAP)
    if not mass.any():
        return Refinement(np.zeros(0, int), error)

    # The least certain states matter, and so do the populous, against which all are measured.
    doubts = matters * variances.clip(0, 4) + 1e-100
    need = doubts * (doubts / doubts.sum() + np.bincount(groups, balance.weights))
    targets, shares = np.unique(systematic(need, _MOST_TARGETS, rng), return_counts=True)
    first, second, counts = balance.anchors.pairs()
    odds = expit(balance.bias[first] - balance.bias[second])
    chances, order = np.zeros(len(mass)), np.argsort(analysis.space.clusters, kind="stable")
    for target, share in zip(targets, shares, strict=True):
        potential = balance.basis.matrix @ potentials[:, target]
        heat = counts * odds * (1 - odds) * (potential[first] - potential[second]) ** 2
        # A pair's information is limited by its less sampled end.
        value = to_ends(first, second, heat * (1 - odds), heat * odds, len(mass))
        # The potential falls by the target's variance between the two, like a committor.
        inside = groups == target
        end = np.average(potential[inside], weights=balance.weights[inside] + 1e-300)
        progress = ((end - potential) / max(variances[target], 1e-300)).clip(0, 1)
        rungs = (progress * _RUNGS + rng.uniform(0.25, 0.75)).astype(int)
        chances += share * _share_out(analysis, value, mass, rungs)
    if analysis.anchors.cooling and (tops := _on_tops(analysis, balance)).any():
        chances = (1 - _TOP_SHARE) * chances / chances.sum() + _TOP_SHARE * tops / tops.sum()
    return Refinement(rng.permutation(order[systematic(chances[order], count, rng)]), error)


def _with_all_starts(analysis: Analysis) -> Anchors:
    table, anchors = analysis.table, analysis.anchors
    undrawn = ~drawn_segments(table) & (table.lengths > anchors.horizon)
    counts = np.zeros(table.n_rows)
    counts[table.offsets[:-1][undrawn]] = _UNDRAWN_COUNT
    counts[anchors.rows] = anchors.counts
    rows = np.flatnonzero(counts)
    return replace(anchors, rows=rows, counts=counts[rows])


def _relevance(
    analysis: Analysis, balance: Balance, groups: np.ndarray, highest: float
) -> np.ndarray:
    """Return 1 for a group that is a state worth knowing; less if it is fleeting or too high."""
    table, size = analysis.table, int(groups.max()) + 1
    leaves = (groups[:-1] != groups[1:]) & (table.remaining[:-1] > 0)
    dwell = np.bincount(groups) / (np.bincount(groups[:-1][leaves], minlength=size) + 1)
    populations = np.bincount(groups, balance.weights).clip(1e-300)
    home = populations[np.bincount(groups[balance.anchors.rows]).argmax()]
    lasting = np.minimum(dwell / min(_LEAST_DWELL, dwell.max()), 1) ** 3
    return lasting * expit(np.log(populations / home) + highest)


def _arrival_weights(analysis: Analysis, balance: Balance, leap: float) -> np.ndarray:
    """Return each candidate's equilibrium weight as the end of a path from an anchor, 1 / b.

    Frames that were reached from below count most, and they are the ones at equilibrium in the
    coordinates that b does not see. Recent anchors are favoured, being the best equilibrated.
    """
    table, anchors, density = analysis.table, balance.anchors, balance.density
    counts = anchors.counts * (0.05 + anchors.rows / table.n_rows)
    mass = np.zeros(table.n_rows)
    for lag in range(1, anchors.horizon + 1):
        later = anchors.rows + lag
        mass[later] += counts / np.maximum(density[anchors.rows], density[later] / np.exp(leap))
    return mass * table.can_start


def _on_tops(analysis: Analysis, balance: Balance) -> np.ndarray:
    """Spread chances about the top of each high barrier, and along it by mass."""
    mass = _arrival_weights(analysis, balance, _LONGEST_LEAP_TO_TOP)
    chances = np.zeros(len(mass))
    for beyond, height in analysis.cells.high_tops():
        slices = (2 * (beyond - beyond.min())).astype(int)
        within = mass / np.bincount(slices, mass).clip(1e-300)[slices]
        chances += height * within * np.exp(-((beyond / _TOP_BINS) ** 2) / 2)
    return chances


def _share_out(
    analysis: Analysis, value: np.ndarray, mass: np.ndarray, rungs: np.ndarray
) -> np.ndarray:
    """Give each stratum starts by its value, and each frame in it by its mass.

    Whole rungs keep the routes over a barrier in their true proportion. Clusters within rungs
    favour the routes that tell most.
    """

    def within(strata: np.ndarray, demand: np.ndarray) -> np.ndarray:
        chances = mass * (demand / np.bincount(strata, mass).clip(1e-300))[strata]
        return chances / max(chances.sum(), 1e-300)

    strata = analysis.space.clusters * (_RUNGS + 1) + rungs
    if not analysis.anchors.cooling:
        return within(strata, _value_of_descents(analysis, strata, value))
    demand = np.bincount(rungs, value) / max(value.sum(), 1e-300)
    demand[[0, -1]] += _FLOOR_SHARE
    by_cluster = within(strata, np.bincount(strata, value))
    return (1 - _CLUSTER_SHARE) * within(rungs, demand) + _CLUSTER_SHARE * by_cluster


def _value_of_descents(analysis: Analysis, strata: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Where every frame is an anchor, a start is worth all the frames that follow it."""
    table = analysis.table
    frames = np.bincount(strata)
    worth = np.bincount(strata, value) / (frames + 2)
    reach = max(table.span - analysis.anchors.horizon, 1)
    rows = np.flatnonzero(table.remaining >= reach)
    total = np.append(0, np.cumsum(worth[strata]))
    sums = np.bincount(
        strata[rows], (total[rows + reach] - total[rows]).clip(0) / reach, len(worth)
    )
    worth = (sums + worth / 4) / (np.bincount(strata[rows], minlength=len(worth)) + 1)
    return frames * (worth / max(worth.max(), 1e-300)) ** 3
