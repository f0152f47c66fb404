"""Lets the unbiased frames stand for all: each gets an equal share of its microstate's weight."""

import math

import numpy as np

from adaptive_fs.kinetics.paths import between_paths
from adaptive_fs.kinetics.problem import EstimationProblem, Model
from adaptive_fs.kinetics.support import Interval, judge, reach, withheld

MOST_MISSED = 0.05


def missed_shares(problem: EstimationProblem, weights: np.ndarray) -> np.ndarray:
    """Return each frame's share of its state's weight, or 0 if its microstate is not missed."""
    microstates, labels = problem.microstates, problem.partition.labels
    is_missed = np.bincount(microstates, problem.is_unbiased)[microstates] == 0
    return is_missed * weights / np.bincount(labels, weights).clip(1e-300)[labels]


class UnbiasedFrames:
    """``weights`` is 0 for a biased frame. ``doubt`` says if a populated microstate is missed."""

    def __init__(self, problem: EstimationProblem, weights: np.ndarray) -> None:
        self._microstates, self._rows = problem.microstates, np.flatnonzero(problem.is_unbiased)
        self._own, self._segments = (
            self._microstates[self._rows],
            problem.table.segment_of[self._rows],
        )
        populations = np.bincount(self._microstates, weights)
        self._sizes = np.bincount(self._own, minlength=len(populations))
        self.weights = np.zeros_like(weights)
        self.weights[self._rows] = populations[self._own] / self._sizes[self._own]
        missed = np.bincount(problem.partition.labels, missed_shares(problem, weights))
        self.doubt = None
        for state in np.flatnonzero(missed > MOST_MISSED)[:1]:
            self.doubt = (
                f"the unbiased frames miss a populated part of {problem.partition.names[state]}; "
                "run on, or use the biased segments too, with Campaign.open(path, biased=True)"
            )

    def free_energy(self, model: Model, part: np.ndarray, other: np.ndarray) -> Interval:
        """Weigh two sets of unbiased frames by their shares of each microstate."""
        weights, amounts, slips = self.weights[self._rows], [], []
        for chosen in (part[self._rows], other[self._rows]):
            if doubt := self.doubt or between_paths(chosen, weights, self._own, self._segments):
                return withheld(doubt)
            shares = np.bincount(self._own, chosen, len(self._sizes)) / self._sizes.clip(1)
            amounts.append(shares[self._microstates])
            surplus = np.bincount(self._segments, weights * (chosen - shares[self._own]))
            slips.append(surplus / (weights @ chosen or 1))
        if not (found := model.free_energy(*amounts)).known:
            return found
        # The shares have an error of their own, to which each segment adds independently.
        error = reach(float(np.linalg.norm(slips[0] - slips[1])), len(np.unique(self._segments)))
        return judge(found.value, math.hypot(found.high - found.value, error))
