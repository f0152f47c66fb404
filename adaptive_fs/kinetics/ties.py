"""Joins ratios of populations that were measured apart from the dynamics to a fitted balance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.special import expit

from adaptive_fs.kinetics.balance import Balance, Tension

_ITERATIONS = 4


class Ties(NamedTuple):
    """``sites`` labels the rows, and ``links`` is (ties, 2): two sites, A and B.

    ``values`` is (ties, replicates): ln(P(B) / P(A)). Replicate 0 is the estimate.
    """

    sites: np.ndarray
    links: np.ndarray
    values: np.ndarray


def tie(balance: Balance, ties: Ties) -> Balance:
    """Move the coefficients to where the likelihood and the ties together put them.

    The likelihood is taken as Gaussian about its maximum, so this is an iterated Kalman update.
    The move falls mostly on slopes, where the dynamics say least.
    """
    errors = ties.values - ties.values[:, :1]
    # The likelihood takes all the pairs of an anchor for independent, and so is too sure.
    variances = np.diag(np.mean(errors[:, 1:] ** 2, axis=1) / len(balance.anchors.lags) + 1e-9)
    tied = balance
    for _ in range(_ITERATIONS):
        ratios, slopes = _ratios(tied, ties)
        yielding = balance.solve(slopes.T)
        gain = np.linalg.solve(slopes @ yielding + variances, yielding.T).T
        miss = ties.values[:, 0] - ratios + slopes @ (tied.coefficients - balance.coefficients)
        coefficients = balance.coefficients + gain @ miss
        tied = replace(
            balance,
            coefficients=coefficients,
            bias=balance.basis.matrix @ coefficients,
            tension=Tension(balance, gain, slopes, errors),
        )
    return tied


def _ratios(balance: Balance, ties: Ties) -> tuple[np.ndarray, np.ndarray]:
    """Return the balance's own ln(P(B) / P(A)), and its (ties, functions) derivatives."""
    first, second, weights = balance.pair_weights()
    share = expit(balance.bias[first] - balance.bias[second])
    ends = ties.sites[first], ties.sites[second]
    where = np.concatenate([*ends, *ends]), np.concatenate([first, first, second, second])
    pulls = np.concatenate([weights * share] * 2 + [weights * (1 - share)] * 2) / 2
    per_row = coo_array((pulls, where), (int(ties.sites.max()) + 1, len(ties.sites)))
    populations = np.bincount(ties.sites, balance.weights).clip(1e-300)
    slopes = -(per_row.tocsr() @ balance.basis.matrix).toarray() / populations[:, None]
    a, b = ties.links.T
    return np.log(populations[b] / populations[a]), slopes[b] - slopes[a]
