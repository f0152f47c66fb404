"""Equilibrium averages under a Bayesian bootstrap over blocks of related frames."""

from typing import NamedTuple

import numpy as np

from adaptive_fs.kinetics.anchors import Anchors
from adaptive_fs.kinetics.balance import Balance
from adaptive_fs.kinetics.frames import FrameTable

_LEAST_BLOCKS = 200
_CHUNK_VALUES = 4_000_000
# Starts on slopes descend from a few ancestors, and no resampling shows the routes that those
# missed. Where such starts are most of the anchors, whole campaigns scatter this much more.
_BRED_CAUTION = 1.6


class Resampling(NamedTuple):
    """``blocks`` labels the rows. ``multipliers`` is (blocks, replicates), and 1 in column 0.

    ``is_bred`` says that most anchors are starts that descend from other starts.
    """

    blocks: np.ndarray
    multipliers: np.ndarray
    is_bred: bool

    @property
    def caution(self) -> float:
        """How much more whole campaigns scatter than the replicates do."""
        return _BRED_CAUTION if self.is_bred else 1.0


def resample(
    table: FrameTable, anchors: Anchors, count: int, rng: np.random.Generator
) -> Resampling:
    """Make a block of each segment, cutting long ones, or of siblings where starts are the data."""
    heirs = (table.age[anchors.rows] == 0) & (table.parents[table.segment_of[anchors.rows]] >= 0)
    bred = bool(anchors.cooling > 0 and heirs.mean() > 0.5)
    family = np.arange(len(table.lengths))
    if bred:
        parents = np.where(table.parents >= 0, table.parents, family + len(family))
        family = np.unique(parents, return_inverse=True)[1]
    piece = table.age // max(table.n_rows // _LEAST_BLOCKS, 10 * anchors.horizon)
    blocks = family[table.segment_of]
    if piece.any():
        blocks = np.unique(blocks * (piece.max() + 1) + piece, return_inverse=True)[1]
    multipliers = rng.standard_exponential((blocks.max() + 1, count + 1), np.float32)
    multipliers[:, 0] = 1
    return Resampling(blocks, multipliers, bred)


def _shifts(balance: Balance, resampling: Resampling) -> np.ndarray:
    """Return how each replicate moves the coefficients, by one Newton step."""
    if balance.tension:
        free, gain, slopes, errors = balance.tension
        shifts = _shifts(free, resampling)
        return shifts + gain @ (errors - slopes @ shifts)
    blocks, multipliers, _ = resampling
    return balance.solve(balance.scores(blocks).T @ (multipliers - 1.0))


def strain(balance: Balance, resampling: Resampling) -> float:
    """Return by how many standard errors the ties and the dynamics disagree, at most."""
    if not balance.tension:
        return 0.0
    free, _, slopes, errors = balance.tension
    gaps = slopes @ (balance.coefficients - free.coefficients)
    scatter = (errors - slopes @ _shifts(free, resampling)).std(axis=1)
    return float(np.abs(gaps / scatter.clip(1e-9)).max())


def averages(
    balance: Balance,
    resampling: Resampling,
    of_pairs: np.ndarray,
    of_anchors: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return equilibrium averages, each (replicates, quantities); replicate 0 is the estimate.

    ``of_pairs`` is (pairs, quantities), symmetric in a pair's two frames. ``of_anchors`` is
    (anchors, quantities), and may be any function of the path that follows.
    """
    anchors, basis = balance.anchors, balance.basis
    blocks, multipliers, _ = resampling
    if of_anchors is None:
        of_anchors = np.zeros((len(anchors.rows), 0), np.float32)
    coefficients = (balance.coefficients[:, None] + _shifts(balance, resampling)).astype("f4")
    centre = np.float32(np.median(balance.bias[anchors.rows]))

    offsets, n_lags = np.append(0, anchors.lags), len(anchors.lags)
    total = np.zeros(multipliers.shape[1])
    pair_sums = np.zeros((len(total), of_pairs.shape[1]))
    anchor_sums = np.zeros((len(total), of_anchors.shape[1]))
    size = max(1, _CHUNK_VALUES // (len(offsets) * len(total)))
    for begin in range(0, len(anchors.rows), size):
        rows = anchors.rows[begin : begin + size]
        used, places = np.unique(rows[:, None] + offsets, return_inverse=True)
        places = places.reshape(len(rows), -1)
        density = np.exp((basis.matrix[used].astype("f4") @ coefficients - centre).clip(-35, 35))
        counts = multipliers[blocks[rows]] * anchors.counts[begin : begin + size, None].astype("f4")
        own = density[places[:, 0]]
        weights = (counts[:, None] / (own[:, None] + density[places[:, 1:]])).reshape(
            -1, len(total)
        )
        total += weights.sum(axis=0, dtype=float)
        pair_sums += weights.T @ of_pairs[begin * n_lags : (begin + size) * n_lags]
        anchor_sums += (counts / own).T @ of_anchors[begin : begin + size]
    # At each lag the pairs' weights add up to half of what the anchors' do.
    return pair_sums / total[:, None], anchor_sums * (n_lags / 2) / total[:, None]
