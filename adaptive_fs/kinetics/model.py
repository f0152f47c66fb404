"""The fitted model: replicates of every quantity, under each view of the data."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.anchors import drawn_segments, rough_share
from adaptive_fs.kinetics.balance import Balance
from adaptive_fs.kinetics.fitting import Fit
from adaptive_fs.kinetics.replicates import averages
from adaptive_fs.kinetics.spectrum import (
    count_states,
    measure,
    passage_times,
    slow_functions,
    state_shares,
)
from adaptive_fs.kinetics.states import Partition, find_states
from adaptive_fs.kinetics.support import Interval, judge

_MOST_STATES = 10
_REFINED_SHARE = 0.25
# A process must outlast this many of the shortest lags to make a state, or to be timed at all.
_STATE_STEPS, _RESOLVED_STEPS = 8.0, 3.0
# A process within this many horizons decays enough in one to be watched directly.
_BRISK = 5.0
# Walkers that had no time to cool cross even low barriers up to this much (ln) too fast.
_ROUGH_DOUBT = 0.9


class View(NamedTuple):
    """Logarithms, with replicates along the first axis. Times are in ps."""

    populations: np.ndarray
    timescales: np.ndarray
    passage: np.ndarray
    lifetimes: np.ndarray


class Model:
    """Raises TooFewData if no part of the data is connected. ``effort`` is as for ``Fit``."""

    def __init__(self, analysis: Analysis, effort: float) -> None:
        self.analysis, self.fit = analysis, Fit(analysis, effort)
        self.balance, self._resampling = self.fit.balance, self.fit.resampling
        anchors, settings = analysis.anchors, analysis.settings
        self.refined = bool(drawn_segments(analysis.table).mean() > _REFINED_SHARE)
        self._doubt = _ROUGH_DOUBT * rough_share(analysis.table, self.balance.anchors)
        self.step = anchors.step * analysis.table.history.frame_interval
        count = max(settings.n_states or _MOST_STATES, settings.timescale_count)
        functions, rough = slow_functions(self.balance, count)
        self.partition = self._find_states(functions, rough)
        n_resolved = min(settings.timescale_count, int((rough >= _RESOLVED_STEPS).sum()))
        size = max(n_resolved, self.partition.n_connected - 1, 1)
        self.functions = functions[:, :size].copy()
        longest = anchors.horizon // anchors.step
        self._ends = np.minimum((rough[:size] / 2).clip(2), longest).astype(int)
        self._is_brisk = rough[:size] < _BRISK * longest

    def _find_states(self, functions: np.ndarray, rough: np.ndarray) -> Partition:
        """Cut the spectrum at a gap, unless that would hide a state that was hardly ever left."""
        find = partial(find_states, self.analysis, self.balance, functions, rough)
        if given := self.analysis.settings.n_states:
            return find(min(given, len(rough) + 1))
        at_gap = count_states(rough[:_MOST_STATES], _STATE_STEPS)
        n_slow = int((rough[: _MOST_STATES - 1] >= _STATE_STEPS).sum())
        if n_slow >= at_gap:
            fine = find(n_slow + 1)
            slow = fine.n_connected - 1
            populations = np.bincount(fine.nearest, self.balance.weights)[None]
            times = rough[None, :slow] * self.step
            lifetimes = (
                passage_times(populations, fine.vectors[:, :slow], times)[1][0] if slow else []
            )
            if any(
                s.are_overdue(t, self.refined) for s, t in zip(fine.stays, lifetimes, strict=False)
            ):
                return fine
        return find(at_gap)

    def shortest(self, process: int) -> float:
        """Return the least timescale (ps) that can be believed, for a process of this rank."""
        analysis = self.analysis
        frames = max(_RESOLVED_STEPS * analysis.anchors.step, analysis.anchors.memory)
        if process >= self.partition.n_connected - 1:
            # Its rank would be wrong if something slower were left out of the model.
            frames = max(frames, analysis.slowest_omitted)
        return frames * analysis.table.history.frame_interval

    @cached_property
    def views(self) -> list[View]:
        later, longer, *untied = self.fit.others(self.balance)
        # Reading the decay sooner shows whether it has settled.
        sooner = self._view(self.balance, np.maximum(self._ends // 2, np.minimum(self._ends, 2)))
        return [
            self._view(self.balance, self._ends),
            self._view(later, self._ends),
            sooner._replace(populations=self._populations(longer, self.partition.nearest)),
            *(self._view(fit, self._ends) for fit in untied),
        ]

    def judge(self, views: list[np.ndarray], trusted: bool = True) -> Interval:
        return judge(views, trusted, self._doubt, self._resampling.caution)

    def judge_time(
        self, views: list[np.ndarray], trusted: bool = True, doubt: float = 0.0
    ) -> Interval:
        """Judge the logarithm of a time or a rate, and undo the logarithm."""
        doubt += self._doubt + self.fit.barrier_doubt
        return judge(views, trusted and self.fit.is_timed, doubt, self._resampling.caution).exp()

    def trusted(self) -> np.ndarray:
        """Return whether the observed stays allow each connected state's lifetime."""
        lifetimes, stays = np.exp(self.views[0].lifetimes[0]), self.partition.stays
        contradicted = [
            seen.contradict(time, self.refined) or seen.are_untold(launches)
            for seen, time, launches in zip(stays, lifetimes, self.partition.launches, strict=False)
        ]
        return ~np.array(contradicted) | (len(lifetimes) == 1)

    def _view(self, balance: Balance, ends: np.ndarray) -> View:
        partition, slow = self.partition, self.partition.n_connected - 1
        populations, steps = measure(
            balance, self._resampling, self.functions, partition.nearest, ends, self._is_brisk
        )
        times = steps * self.step
        with np.errstate(all="ignore"):
            passage, lifetimes = passage_times(
                populations, partition.vectors[:, :slow], times[:, :slow]
            )
            return View(*map(np.log, (populations, times, passage, lifetimes)))

    def _populations(self, balance: Balance, groups: np.ndarray) -> np.ndarray:
        first, second, _ = balance.anchors.pairs()
        shares = state_shares(groups[first], groups[second], int(groups.max()) + 1)
        with np.errstate(divide="ignore"):
            return np.log(averages(balance, self._resampling, shares)[0])

    def group_populations(self, groups: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return views of ln(population) of any groups of rows, and which groups are connected."""
        balance = self.fit.with_groups(groups)
        size = int(groups.max()) + 1
        connected = np.bincount(groups[balance.anchors.rows], minlength=size) > 0
        stranded = self.partition.labels >= self.partition.n_connected
        # Weight that an unconnected state may hold could swamp a group that reaches into it.
        connected &= np.bincount(groups, stranded, size) <= 0.05 * np.minimum(
            np.bincount(groups), stranded.sum()
        )
        fits = [balance, *self.fit.others(balance)]
        return [self._populations(fit, groups) for fit in fits], connected

    def weights(self) -> np.ndarray:
        """Spread each cluster's population over its frames, by pairs at every lag."""
        anchors, density = self.balance.anchors, self.balance.density
        weights, own = np.zeros(len(density)), density[anchors.rows]
        for lag in range(1, anchors.horizon + 1):
            share = anchors.counts / (own + density[anchors.rows + lag])
            weights[anchors.rows] += share
            weights[anchors.rows + lag] += share
        clusters = self.analysis.space.clusters
        scale = np.bincount(clusters, self.balance.weights) / np.bincount(clusters, weights).clip(
            1e-300
        )
        return weights * scale[clusters]
