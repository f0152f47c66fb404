"""Fits the balance to the dynamics and to any twists, and again under each view of the data."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.balance import Balance, fit_balance, fit_connected
from adaptive_fs.kinetics.basis import build_basis
from adaptive_fs.kinetics.replicates import resample, strain
from adaptive_fs.kinetics.sites import TOP_BINS
from adaptive_fs.kinetics.ties import Ties, tie
from adaptive_fs.kinetics.twists import Twists, measure_twists
from adaptive_fs.values import Twister

_REPLICATES = 120
_EARLY_SHARE = 0.1
_MOST_LOST = 0.05
# Dynamics that saw few crossings have long tails, so only this many standard errors count.
_CONTRADICTION = 4.0
# Bred starts make a barrier look lower by about this much (kT) for each that shares the walkers.
_BRED_DOUBT = 0.5


class Fit:
    """Raises TooFewData if no part of the data is connected.

    An ``effort`` below 1 makes fewer replicates and twists, for a quicker and rougher answer.
    ``is_timed`` is False if twists alone join some basin to the rest: it then has a weight, but
    nothing tells how fast it is reached.
    """

    def __init__(self, analysis: Analysis, effort: float) -> None:
        self._analysis = analysis
        table, anchors, space = analysis.table, analysis.anchors, analysis.space
        self._free = fit_connected(analysis.basis, anchors, space.clusters, space.cells.labels)
        count = round(effort * _REPLICATES)
        self.resampling = resample(table, anchors, count, analysis.rng("replicates"))
        self.twists: Twists | None = None
        self.is_timed = True
        if table.history.twister and analysis.settings.twists is not False:
            self._twist(table.history.twister, effort)
        self.balance = self._tied(self._free)

    def _twist(self, twister: Twister, effort: float) -> None:
        """Measure the twists, and take back any cell that they weigh though dynamics cannot."""
        analysis, anchors = self._analysis, self._analysis.anchors
        budget = int(effort * min(twister.budget, 2 * analysis.table.n_rows))
        cells, kept = analysis.space.cells.labels, self._free.anchors.rows
        is_lost = ~np.isin(cells[anchors.rows], cells[kept])
        whole = fit_balance(analysis.basis, anchors) if is_lost.any() else self._free
        self.twists = measure_twists(analysis, whole, self.resampling.blocks, twister, budget)
        if self.twists and (is_lost := is_lost & self.twists.linked_to(kept)[anchors.rows]).any():
            joined = anchors.where(is_lost | np.isin(anchors.rows, kept))
            self._free, self.is_timed = fit_balance(analysis.basis, joined), False

    def _tied(self, balance: Balance, emphasis: np.ndarray | None = None) -> Balance:
        if self.twists is None:
            return balance
        emphasis = np.ones(len(balance.bias)) if emphasis is None else emphasis
        sites, links, values = self.twists.ties(self.resampling, emphasis)
        # A tie speaks of whole sites, so it cannot hold a fit that has lost part of one.
        rows, size = self._analysis.anchors.rows, int(sites.max()) + 1
        weights = self.twists.weights[rows]
        lost = np.bincount(sites[rows], weights * ~np.isin(rows, balance.anchors.rows), size)
        holds = (lost <= _MOST_LOST * np.bincount(sites[rows], weights, size))[links].all(axis=1)
        return tie(balance, Ties(sites, links[holds], values[holds])) if holds.any() else balance

    @cached_property
    def barrier_doubt(self) -> float:
        """How far (kT) a high barrier may be off, in a way that no replicate shows.

        Starts that were bred on a slope climb too readily. Twists mend that on the tops that they
        weigh, and show how wrong the other tops may be.
        """
        tops, weights = self._analysis.cells.high_tops(), self.balance.weights
        if not (tops and self.resampling.is_bred):
            return 0.0
        doubt, loose = _BRED_DOUBT * len(tops), weights
        if self.twists and self.balance.tension:
            sites, (a, b) = self.twists.sites.labels, np.transpose(self.twists.links)
            loose = weights * ~np.isin(sites, self.twists.links)
            moved = np.log(
                np.bincount(sites, weights).clip(1e-300)
                / np.bincount(sites, self._free.weights).clip(1e-300)
            )
            doubt = max(doubt, float(np.sqrt(np.mean((moved[a] - moved[b]) ** 2))))
        bands = [np.abs(beyond) < TOP_BINS for beyond, _ in tops]
        return doubt * max(float(loose @ band / max(weights @ band, 1e-300)) for band in bands)

    def with_groups(self, groups: np.ndarray) -> Balance:
        """Refit with the flow into and out of each group of rows balanced too."""
        basis = build_basis(self._analysis.axes, self._analysis.space, groups)
        return self._tied(fit_connected(basis, self.balance.anchors, groups, groups))

    def others(self, balance: Balance) -> list[Balance]:
        """Refit with the earlier half of the data played down, and without the short lags.

        Where the dynamics contradict the ties, a fit without them follows.
        """
        anchors = balance.anchors
        middle = anchors.rows[len(anchors.rows) // 2]
        emphasis = np.where(np.arange(len(balance.bias)) < middle, _EARLY_SHARE, 1.0)
        later = replace(anchors, counts=anchors.counts * emphasis[anchors.rows])
        lag = min(3 * anchors.step, anchors.horizon)
        longer = replace(anchors, lags=np.union1d(anchors.lags[anchors.lags > lag], [lag]))
        fits = [
            self._tied(fit_balance(balance.basis, later, balance.coefficients), emphasis),
            self._tied(fit_balance(balance.basis, longer, balance.coefficients)),
        ]
        # Dynamics alone are a fair check on the ties, unless bred starts are most of the evidence.
        is_fair = self.is_timed and not self.resampling.is_bred
        if balance.tension and is_fair and strain(balance, self.resampling) > _CONTRADICTION:
            fits.append(balance.tension.free)
        return fits
