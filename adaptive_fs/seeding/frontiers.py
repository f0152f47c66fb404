"""Exploring by pushing on the ends of variables, where a barrier may lie unseen.

A variable whose barrier has not been crossed looks fast, so selection and TICA both drop it. Each
end of each variable's range is therefore a *frontier*, whatever was selected.
"""

from collections import Counter

import numpy as np
from scipy.special import expit

from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.kinetics.profiles import N_BINS, Profiles, fit_lines
from adaptive_fs.seeding.problem import Offer, SeedingProblem
from adaptive_fs.seeding.ratchet import Push, ratchet

_OUTER_STEPS = 20
_CLOSED_GAP = np.radians(15)
_MOST_PUSHED = 24


class Frontiers:
    """``odds`` is (variables, 2), for the low and the high ends. ``promise`` is from 0 to 1."""

    def __init__(self, problem: SeedingProblem, highest: float) -> None:
        self._problem = problem
        variables, profiles = problem.analysis.variables, problem.analysis.profiles
        sides = [_judge_ends(profiles, sign) for sign in (-1, 1)]
        depth, fall, softening = (np.column_stack(pair) for pair in zip(*sides, strict=True))
        is_open = (depth < highest) & (profiles.high > profiles.low)[:, None]
        angles, ligand = variables.is_angle, variables.is_ligand
        is_open[angles & (profiles.high - profiles.low > 2 * np.pi - _CLOSED_GAP)] = False
        if problem.progress is not None:  # most slow things are beside the question
            selected = np.isin(variables.sources, problem.analysis.selected).sum(axis=1) > 0
            is_open[: len(selected)] &= selected[:, None]
        fresh = is_open / (1 + (self._failures() / max(24, 2 * problem.n_starts)) ** 2)
        ease = np.exp(-1.5 * fall - depth / 8)
        soft = expit(2.5 * (softening - 3))
        # An angle that has not been all the way round surely has a barrier. For other variables,
        # a restoring force that fails to grow is the sign of one.
        self.odds, self.promise = np.zeros_like(depth), 0.0
        for members, share, chance in (
            (angles, 6.0, np.ones_like(soft)),
            (ligand, 3.0, soft + 0.1),
            (~angles & ~ligand, 1.0, soft + 0.001),
        ):
            odds = (fresh * chance * ease)[members]
            if odds.sum() > 0:
                promise = min(1.0, float((fresh * chance)[members].max()))
                self.odds[members] = share * (promise + 0.1) * odds / odds.sum()
                self.promise = max(
                    self.promise, promise * min(1.0, share / 3 if angles.any() else 1)
                )

    def _failures(self) -> np.ndarray:
        """Count the walkers that each end has had since it last moved, and remember the ends."""
        problem = self._problem
        names, profiles = problem.analysis.variables.names, problem.analysis.profiles
        reach = dict(zip(names, (profiles.high - profiles.low).tolist(), strict=True))
        self._record = problem.state.setdefault("frontiers", {})
        failures, place = np.zeros((len(names), 2)), {name: j for j, name in enumerate(names)}
        for name, (before, *spent) in list(self._record.items()):
            if name in reach and reach[name] < before * (1 + 0.5 / N_BINS):
                failures[place[name]] = spent
            else:
                del self._record[name]
        self._reach = reach
        return failures

    def push(self, count: int) -> list[Offer]:
        """Share out ``count`` starts among the frontiers."""
        problem, odds = self._problem, self.odds.ravel().copy()
        variables = problem.analysis.variables
        odds[np.argsort(-odds, kind="stable")[_MOST_PUSHED:]] = 0
        shares = Counter(systematic(odds, count, problem.rng).tolist())
        values = variables.take(np.array([end // 2 for end in shares]))
        pushes = []
        for (end, walkers), value in zip(shares.items(), values.T, strict=True):
            name, side = variables.names[end // 2], end % 2
            self._record.setdefault(name, [self._reach[name], 0, 0])[1 + side] += walkers
            reason = f"exploring: the {('low', 'high')[side]} end of {name}"
            pushes.append(Push(value * (2 * side - 1), problem.rows, walkers, reason))
        return ratchet(problem, pushes)


def _judge_ends(profiles: Profiles, sign: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe one end of every variable.

    Returns its height above the nearest basin (kT); how far a frame there falls back in one step,
    in standard deviations of a step; and the z-score of a restoring force that grows too slowly.
    """
    count, variance, energy, barriers = (
        a[:, ::sign]
        for a in (profiles.count, profiles.variance, profiles.free_energy, profiles.barriers)
    )
    x, drift = sign * profiles.position[:, ::sign], sign * profiles.drift[:, ::sign]
    in_basin = np.cumsum(barriers[:, ::-1], axis=1)[:, ::-1] == 0
    depth = energy[:, -1] - np.where(in_basin, energy, np.inf).min(axis=1)
    beyond = np.cumsum(count[:, ::-1], axis=1)[:, ::-1] - count
    outer = count * (beyond < _OUTER_STEPS)
    fall = -(outer * drift / np.sqrt(variance)).sum(axis=1) / outer.sum(axis=1).clip(1)

    weight = in_basin * count / variance
    bend = x**2 - fit_lines(x, x**2, weight)[0]
    softening = (weight * bend * drift).sum(axis=1) / np.sqrt((weight * bend**2).sum(axis=1) + 1e-9)
    return depth, fall.clip(0), softening
