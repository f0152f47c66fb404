"""The cross-validated committor score of any subset of features."""

from collections.abc import Iterable, Sequence

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.selection.committor import (
    MOST_PAIRS,
    SHRINKAGES,
    FoldMoments,
    Verdict,
    scores_alone,
)
from adaptive_fs.selection.contrast import Contrast, ContrastSample
from adaptive_fs.selection.screen import KEPT, MOST_CANDIDATES
from adaptive_fs.selection.threads import single_threaded_blas

# The screen reads every feature of a smaller sample: 200 MB of float32.
_MOST_VALUES_SCREENED = 50_000_000
_FEWEST_PAIRS_SCREENED = 200


class CommittorScorer:
    """Scores subsets of features by how well they carry the passages between states.

    ``CommittorScorer(contrast, logarithm, lag=1)(columns)`` is the score of ``selection.committor``
    at its best shrinkage, cross-validated by family. Higher is better, and 0 is no use at all.

    Parameters
    ----------
    logarithm : for each feature, whether to take its logarithm.
    lag : in frames.
    folds : a fold number for each segment. By default there are five folds of equal size.

    Attributes
    ----------
    candidates : the columns whose moments are cached. They are all that vary, unless there are
        over 1,500, when the best 600 are kept. Other columns are read again for each score.
    """

    def __init__(
        self,
        contrast: Contrast,
        logarithm: Sequence[bool],
        *,
        lag: int,
        folds: Sequence[int] | None = None,
    ) -> None:
        self.logarithm, self.n_features = np.asarray(logarithm, bool), len(logarithm)
        self.sample = ContrastSample(contrast, lag, MOST_PAIRS, folds)
        columns = np.arange(self.n_features)
        if self.n_features > MOST_CANDIDATES:
            columns = np.sort(self._screened(contrast, lag))
        self._cache(columns)
        self._losses: dict[bytes, np.ndarray] = {}
        self._verdicts: dict[bytes, Verdict] = {}

    def _cache(self, columns: np.ndarray) -> None:
        with single_threaded_blas():
            self.moments = FoldMoments(self.sample, columns, self.logarithm[columns])
        self._places = np.flatnonzero(self.moments.spans > 0)
        if not len(self._places):
            raise TooFewData("no feature changes; add features or sample more")
        self._cached, self.candidates = columns, columns[self._places]

    def include(self, columns: Sequence[int]) -> None:
        """Make candidates of any ``columns`` that the screen left out."""
        if not np.isin(columns, self._cached).all():
            self._cache(np.union1d(self._cached, columns))

    def _screened(self, contrast: Contrast, lag: int) -> np.ndarray:
        """Return the columns that score best alone."""
        # A pair brings two frames, and half a frame in a state.
        pairs = int(_MOST_VALUES_SCREENED / 2.5 / self.n_features)
        sample = ContrastSample(contrast, lag, min(max(pairs, _FEWEST_PAIRS_SCREENED), MOST_PAIRS))
        table = sample.table(np.arange(self.n_features), self.logarithm)[0]
        return np.argsort(-scores_alone(sample, table), kind="stable")[:KEPT]

    def model(self, without: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' C and (states, candidates) centred means, ``without`` a fold."""
        matrix, gaps = self.moments.model(without)
        return matrix[self._places[:, None], self._places], gaps[:, self._places]

    def __call__(self, columns: Iterable[int]) -> float:
        return self.verdict(columns).score

    def verdict(self, columns: Iterable[int]) -> Verdict:
        """Return the score with its standard error. A subset scored before costs nothing."""
        wanted = np.unique(np.fromiter(columns, int))
        if wanted.tobytes() not in self._verdicts:
            self._verdicts[wanted.tobytes()] = max(self.moments.verdicts(self.losses(wanted)))
        return self._verdicts[wanted.tobytes()]

    def losses(self, columns: np.ndarray) -> np.ndarray:
        """Return the (shrinkages, folds, terms) held-out losses of sorted ``columns``."""
        if columns.tobytes() not in self._losses:
            self._losses[columns.tobytes()] = self._computed(columns, SHRINKAGES)
        return self._losses[columns.tobytes()]

    def _computed(self, columns: np.ndarray, shrinkages: np.ndarray) -> np.ndarray:
        with single_threaded_blas():
            if np.isin(columns, self._cached).all():
                return self.moments.losses(np.searchsorted(self._cached, columns), shrinkages)
            own = FoldMoments(self.sample, columns, self.logarithm[columns])
            return own.losses(np.arange(len(columns)), shrinkages)

    def fold_scores(
        self, columns: Iterable[int], shrinkage: float | None = None
    ) -> list[float | None]:
        """Return each fold's own score, or None for a fold that misses a state.

        The shrinkage is the one that scores best, unless another is given.
        """
        wanted = np.unique(np.fromiter(columns, int))
        if shrinkage is None:
            (losses,) = self.losses(wanted)[self.verdict(wanted).shrinkage == SHRINKAGES]
        else:
            (losses,) = self._computed(wanted, np.array([shrinkage]))
        return [
            self.moments.score_of((loss / counts).sum()) if counts.all() else None
            for loss, counts in zip(losses, self.moments.counts, strict=True)
        ]
