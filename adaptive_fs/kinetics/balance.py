"""Equilibrium weights from detailed balance, by maximum likelihood.

Let b(x) be the density of anchors over the equilibrium density. Dynamics are reversible, so of
the two frames x and y of a pair, x is the anchor with probability b(x) / (b(x) + b(y)), whatever
the lag, and Markovian or not. That is a logistic regression for ln b. The pair's equilibrium
weight is then 1 / (b(x) + b(y)). With clusters as the only basis, this is the reversible
maximum-likelihood Markov model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.anchors import Anchors
from adaptive_fs.kinetics.basis import Basis

_MOST_ITERATIONS = 40
_LOOSEST = 2.2


class Tension(NamedTuple):
    """How ties hold a balance away from the ``free`` one, which the dynamics alone give.

    ``slopes`` is (ties, functions), and ``gain`` the move of the coefficients for a change in each
    tie. ``errors`` is (ties, replicates): how far each replicate of a tie lies from its estimate.
    """

    free: "Balance"
    gain: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Balance:
    """``bias`` is ln b for each row. ``curvature`` is the Cholesky factor of the Hessian."""

    basis: Basis
    anchors: Anchors
    coefficients: np.ndarray
    bias: np.ndarray
    curvature: tuple[np.ndarray, bool]
    tension: Tension | None = None

    def pair_weights(self, lags: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """Return each pair's first row, second row and equilibrium weight."""
        first, second, counts = self.anchors.pairs(lags)
        weights = counts / (self.density[first] + self.density[second])
        return first, second, weights / weights.sum()

    @cached_property
    def density(self) -> np.ndarray:
        """b for each row, on an arbitrary scale."""
        return np.exp((self.bias - np.median(self.bias[self.anchors.rows])).clip(-300, 300))

    @cached_property
    def weights(self) -> np.ndarray:
        """The equilibrium weight of each row: half that of every pair that it belongs to."""
        first, second, weights = self.pair_weights()
        return to_ends(first, second, weights / 2, weights / 2, len(self.bias))

    def contrasts(
        self, groups: np.ndarray, with_whole: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Judge ln(population) of each group of rows against the best-sampled group, or the whole.

        Returns the *potentials*, (functions, groups), and rough variances. A pair of frames tells
        about a group's population in so far as it steps along that group's potential.
        """
        n_groups = int(groups.max()) + 1
        share = self.weights / np.bincount(groups, self.weights).clip(1e-300)[groups]
        members = csr_array((share, groups, np.arange(len(groups) + 1)), (len(groups), n_groups))
        slopes = (members.T.tocsr() @ self.basis.matrix).toarray()
        home = np.bincount(groups[self.anchors.rows]).argmax()
        slopes -= np.bincount(groups, self.weights) @ slopes if with_whole else slopes[home]
        potentials = self.solve(slopes.T)
        return potentials, (slopes.T * potentials).sum(axis=0)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Multiply by the inverse Hessian, which is roughly the coefficients' covariance."""
        return cho_solve(self.curvature, right, check_finite=False)

    def scores(self, blocks: np.ndarray) -> csr_array:
        """Return the gradient of the log-likelihood in each block; ``blocks`` labels the rows."""
        first, second, counts = self.anchors.pairs()
        surprise = counts * expit(self.bias[second] - self.bias[first])
        where = np.tile(blocks[first], 2), np.concatenate([first, second])
        shape = (int(blocks.max()) + 1, len(self.bias))
        per_row = coo_array((np.concatenate([surprise, -surprise]), where), shape)
        return per_row.tocsr() @ self.basis.matrix


def to_ends(
    first: np.ndarray, second: np.ndarray, to_first: np.ndarray, to_second: np.ndarray, size: int
) -> np.ndarray:
    """Add up, for each row, what its pairs give it."""
    return np.bincount(first, to_first, size) + np.bincount(second, to_second, size)


def fit_balance(basis: Basis, anchors: Anchors, guess: np.ndarray | None = None) -> Balance:
    """Maximise the likelihood by Newton's method with a line search."""
    if len(anchors.rows) < 10:
        raise TooFewData("too few frames lie far enough from their segment's start")
    first, second, counts = anchors.pairs()
    n_rows, size = basis.matrix.shape
    theta = np.zeros(size) if guess is None else guess
    bias = basis.matrix @ theta
    odds, moved = bias[first] - bias[second], np.inf

    def gradient_along(step: np.ndarray, change: np.ndarray, length: float) -> float:
        pull = counts @ (change * expit(-odds - length * change))
        return float(pull - (theta + length * step) @ basis.stiffness @ step)

    for _ in range(_MOST_ITERATIONS):
        surprise = expit(-odds)
        # The Hessian is the costly part, and a stale one serves while the odds change little.
        if moved > 0.7:
            hessian = basis.step_gram(first, second, counts * surprise * (1 - surprise))
            curvature, moved = cho_factor(hessian + basis.stiffness, check_finite=False), 0.0
        surprise *= counts
        gradient = basis.matrix.T @ to_ends(first, second, surprise, -surprise, n_rows)
        gradient -= basis.stiffness @ theta
        step = cho_solve(curvature, gradient, check_finite=False)
        gain = float(gradient @ step)
        if gain < 2e-3:
            break
        shift = basis.matrix @ step
        change, length = shift[first] - shift[second], 1.0
        for _ in range(8):
            slope = gradient_along(step, change, length)
            if abs(slope) < 0.1 * gain or (length >= 3 and slope > 0):
                break
            length = min(3.0, length * gain / max(gain - slope, gain / 3))
        theta, bias, odds = theta + length * step, bias + length * shift, odds + length * change
        moved += length * float(np.partition(np.abs(change), -5)[-5]) if len(change) > 5 else 1
    return Balance(basis, anchors, theta, bias, curvature)


def fit_connected(
    basis: Basis, anchors: Anchors, clusters: np.ndarray, groups: np.ndarray
) -> Balance:
    """Fit the largest part of the data within which transitions were seen both ways.

    The likelihood would give all the weight to a place that was entered and never left. So
    anchors are dropped from clusters that the rest do not both reach and return from, and from
    ``groups`` whose population the data leave almost free.
    """
    first, second, _ = anchors.pairs()
    size, home = int(clusters.max()) + 1, clusters[anchors.rows]
    links = csr_array((np.ones(len(first)), (clusters[first], clusters[second])), (size, size))
    _, sets = connected_components(links, connection="strong")
    main = np.bincount(sets[home], minlength=1).argmax()
    balance = fit_balance(basis, anchors.where(sets[home] == main))
    for _ in range(3):
        loose = balance.contrasts(groups)[1][groups[balance.anchors.rows]] > _LOOSEST**2
        if not loose.any():
            break
        balance = fit_balance(basis, balance.anchors.where(~loose))
    return balance
