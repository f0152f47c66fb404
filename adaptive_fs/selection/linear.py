"""A guide from the covariances alone: far cheaper than the GMRQ, and less noisy, but weaker."""

import numpy as np

from adaptive_fs.kinetics.tica import slowest_directions
from adaptive_fs.selection.scorer import GMRQScorer

# Noise of this variance is imagined on each standardised feature. Without it the best
# combinations are tiny differences between similar features, which do not recur in new data.
RIDGE = 0.1
_FAINT_RIDGE = 0.02
_MUCH_SLOWER = 3
_LEAST_SLOW = 0.8


class LinearGuide:
    """Judges some of a scorer's candidates, given as ``rows``, by their slowest TICA components."""

    def __init__(self, scorer: GMRQScorer) -> None:
        self.table, self.count = scorer.table, min(scorer.dim, scorer.n_timescales)
        self.instant, self.lagged = scorer.table.covariances
        # A feature's merit by itself is its autocorrelation.
        self.alone = self.lagged.diagonal() / self.instant.diagonal().clip(1e-12)

    def _solve(self, rows: np.ndarray, count: int, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        block = rows[:, None], rows
        noisy = self.instant[block] + ridge * np.eye(len(rows))
        return slowest_directions(noisy, self.lagged[block], count)

    def score(self, rows: np.ndarray) -> float:
        """Return the cross-validated VAMP-2 score: the sum of the squared slowest eigenvalues."""
        if not len(rows):
            return 0.0
        total, tests = self.table.total.block(rows), [f.block(rows) for f in self.table.by_fold]
        # Both are (2, folds, rows, rows): the instantaneous covariances, then the lagged ones.
        train = np.stack([(total - test).covariances() for test in tests], axis=1)
        test = np.stack([test.covariances() for test in tests], axis=1)
        for covariances in (train, test):
            covariances[0] += RIDGE * np.eye(len(rows))
        axes = _solve_each(*train)[1][..., -self.count :]
        values = _solve_each(*axes.swapaxes(1, 2) @ test @ axes)[0]
        return float((values.clip(0) ** 2).sum() / len(tests))

    def _remainders(self, rows: np.ndarray, ridge: float) -> tuple[np.ndarray, ...]:
        """Describe the part of every feature that ``rows`` do not explain.

        Returns the slowest eigenvalues of ``rows``, each remainder's autocorrelation, and its
        squared lagged correlation with each of those components.
        """
        slowness, directions = self._solve(rows, len(rows), ridge)
        shared, carried = directions.T @ self.instant[rows], directions.T @ self.lagged[rows]
        variance = (self.instant.diagonal() + ridge - (shared**2).sum(axis=0)).clip(1e-9)
        own = self.lagged.diagonal() - 2 * (shared * carried).sum(axis=0) + slowness @ shared**2
        top = slowness[: self.count, None]
        coupling = (carried[: self.count] - top * shared[: self.count]) ** 2
        return top, own / variance, coupling / variance

    def gains(self, rows: np.ndarray, ridge: float = RIDGE) -> np.ndarray:
        """Estimate how much each feature would add to the slowest eigenvalues of ``rows``.

        Its remainder mixes with each slow component as in a 2×2 eigenproblem, and may take the
        place of the fastest of them.
        """
        if not len(rows):
            return self.alone
        top, own, coupling = self._remainders(rows, ridge)
        gap = np.abs(top - own)
        replaced = top[-1] if len(top) == self.count else 0
        return (np.sqrt(gap**2 + 4 * coupling) - gap).sum(axis=0) / 2 + (own - replaced).clip(0)

    def overlooked(self, rows: np.ndarray) -> np.ndarray:
        """Return the autocorrelation of remainders much slower than what ``rows`` hold, else 0."""
        if not len(rows):
            return self.alone.clip(0)
        top, own, _ = self._remainders(rows, _FAINT_RIDGE)
        # Undo what the ridge does to a feature that is slow by itself.
        own = own * (1 + _FAINT_RIDGE)
        last = max(0, float(top[-1, 0])) * (1 + _FAINT_RIDGE) if len(top) == self.count else 0
        return np.where(own > max(last ** (1 / _MUCH_SLOWER), _LEAST_SLOW), own, 0)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Return how much each of ``rows`` weighs in the slow components."""
        slowness, directions = self._solve(rows, self.count, RIDGE)
        return directions**2 @ slowness.clip(0) ** 2


def _solve_each(instant: np.ndarray, lagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve a stack of positive definite TICA problems at once; eigenvalues ascend."""
    whiten = np.linalg.inv(np.linalg.cholesky(instant))
    values, vectors = np.linalg.eigh(whiten @ lagged @ whiten.swapaxes(1, 2))
    return values, whiten.swapaxes(1, 2) @ vectors
