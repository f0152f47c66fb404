"""Linear committors by the variational principle (Roux 2021, J. Phys. Chem. A 125, 7558).

The committor to a state is 1 in it and 0 in the others, and of all such functions it moves least
over a lag τ. With the boundary conditions as a penalty, a trial function q for each state k has

    loss = Σ_k [ ⟨(q_k(t + τ) − q_k(t))²⟩ + λ Σ_j ⟨(q_k − δ_jk)²⟩ in state j ].

The score of n states is 2 (n − 1) / loss − 2 / λ. For two states and the best linear q it is

    gᵀC⁻¹g,   C = ⟨Δx Δxᵀ⟩ + λ (cov in A + cov in B),   g = mean in B − mean in A:

the squared gap between the states, in steps of one lag. Features that say nothing of the states
score 0, however slow they are. The loss is a sum over frames, so it can be cross-validated even
on folds that visit only one state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptive_fs.selection.contrast import Contrast, ContrastSample
from adaptive_fs.selection.threads import single_threaded_blas

# λ. It stops a feature that hardly moves from scoring by a chance gap. Tests halve and double it.
BOUNDARY_WEIGHT = 0.02
# C is shrunk to its diagonal by one of these shares (Friedman 1989, J. Am. Stat. Assoc. 84, 165).
# At 1, each feature is weighted by its own gap and steps, which takes very little data.
SHRINKAGES = np.array([1.0, 0.3, 0.1, 0.03])
# A variance from this many independent pairs is good to √(2 / n), under 2%.
MOST_PAIRS = 8_000
_TINY = 1e-12


@dataclass(frozen=True, order=True)
class Verdict:
    """A cross-validated score, with its standard error over the folds, at some shrinkage."""

    score: float
    error: float
    shrinkage: float


class FoldMoments:
    """Sums over each fold of a sample, from which any subset's committors follow.

    The terms of the loss are the steps, then each visited state. ``counts`` is (folds, terms),
    ``sums`` (folds, terms, columns) and ``squares`` (folds, terms, columns, columns), about the
    (terms, columns) ``centres``. Features are divided by ``spans``. ``rows`` index the columns.

    A state that only one fold has seen cannot be held out, so all folds share it. ``n_validated``
    counts the other states.
    """

    def __init__(self, sample: ContrastSample, columns: np.ndarray, logarithm: np.ndarray) -> None:
        table, self.spans = sample.table(columns, logarithm)
        draws, width = [sample.steps, *sample.states], len(columns)
        self.n_states, self.n_validated = len(sample.states), 0
        self.counts = np.zeros((sample.n_folds, len(draws)))
        self.centres = np.zeros((len(draws), width))
        self.sums = np.zeros((*self.counts.shape, width))
        self.squares = np.zeros((*self.counts.shape, width, width), np.float32)
        for term, draw in enumerate(draws):
            values = table[draw.places]
            if term:
                self.centres[term] = centre = values.mean(axis=0)
                values -= centre
            else:
                values -= table[sample.later]
                values *= np.sqrt(draw.weights, dtype=np.float32)[:, None]
            folds = np.unique(draw.folds)
            for fold in folds:
                own = values[draw.folds == fold]
                self.counts[fold, term] = draw.weights[draw.folds == fold].sum()
                self.sums[fold, term] = own.sum(axis=0) if term else 0
                self.squares[fold, term] = own.T @ own
            if len(folds) == 1:
                for totals in (self.counts, self.sums, self.squares):
                    totals[:, term] = totals[folds[0], term] / sample.n_folds
            elif term:
                self.n_validated += 1
        self._factors = np.array([1.0] + [BOUNDARY_WEIGHT] * self.n_states)

    def _model(
        self, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return C and the (states, columns) means, from sums that may have a leading axis."""
        offsets = sums / counts[..., None]
        matrix = np.einsum("...t,...tij->...ij", self._factors / counts, squares)
        matrix -= BOUNDARY_WEIGHT * offsets.swapaxes(-1, -2) @ offsets
        return matrix, (centres + offsets)[..., 1:, :]

    def model(self, without: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return C, and each state's mean less the mean over the states, of all folds but one."""
        counts, sums, squares = self.counts.sum(axis=0), self.sums.sum(axis=0), self._all_squares
        if without is not None:
            counts, sums = counts - self.counts[without], sums - self.sums[without]
            squares = squares - self.squares[without]
        matrix, means = self._model(counts, sums, squares, self.centres)
        return matrix, means - means.mean(axis=0)

    @cached_property
    def _all_squares(self) -> np.ndarray:
        return self.squares.sum(axis=0, dtype=np.float64)

    def losses(self, rows: np.ndarray, shrinkages: np.ndarray = SHRINKAGES) -> np.ndarray:
        """Fit without each fold and test on it. Return (shrinkages, folds, terms) summed losses."""
        counts, sums, centres = self.counts, self.sums[..., rows], self.centres[:, rows]
        squares = self.squares.take(rows, axis=2).take(rows, axis=3)
        training = squares.sum(axis=0, dtype=np.float64) - squares
        matrix, means = self._model(
            counts.sum(axis=0) - counts,
            sums.sum(axis=0) - sums,
            training,
            centres,
        )
        origin = means.mean(axis=1, keepdims=True)
        slopes = _slopes(matrix, means - origin, shrinkages)
        # What each committor is off by at the centre of each state.
        misses = (centres - origin) @ slopes + 1 / self.n_states
        misses[..., 1:, :] -= np.eye(self.n_states)
        misses[..., 0, :] = 0
        by_term = slopes[:, :, None]
        spread = (by_term * (squares @ by_term.astype(np.float32))).sum(axis=(-1, -2))
        offset = (misses * (2 * sums @ slopes + counts[..., None] * misses)).sum(axis=-1)
        return (spread + offset) * self._factors

    def score_of(self, loss: float) -> float:
        return float(2 * (self.n_states - 1) / max(loss, _TINY) - 2 / BOUNDARY_WEIGHT)

    def verdicts(self, losses: np.ndarray) -> list[Verdict]:
        """Pool the folds' ``losses`` into a score at each of ``SHRINKAGES``."""
        totals = self.counts.sum(axis=0)
        means = losses.sum(axis=1) / totals
        # The variance of a ratio estimator, since folds hold unequal shares of each state.
        residuals = ((losses - means[:, None] * self.counts) / totals).sum(axis=2)
        n_folds = len(self.counts)
        errors = np.sqrt((residuals**2).sum(axis=1) * n_folds / (n_folds - 1))
        verdicts = []
        for loss, error, shrinkage in zip(means.sum(axis=1), errors, SHRINKAGES, strict=True):
            score = self.score_of(loss)
            verdicts.append(Verdict(score, score - self.score_of(loss + error), float(shrinkage)))
        return verdicts

    def most_shrunk(self, rows: np.ndarray) -> Verdict:
        """Return the greatest shrinkage that scores within a standard error of the best."""
        verdicts = self.verdicts(self.losses(rows))
        best = max(verdicts)
        enough = best.score - best.error if self.n_validated >= 2 else -np.inf
        return next((verdict for verdict in verdicts if verdict.score >= enough), verdicts[0])


def _slopes(matrix: np.ndarray, gaps: np.ndarray, shrinkages: np.ndarray) -> np.ndarray:
    """Return (shrinkages, ..., columns, states) from C and the (..., states, columns) gaps.

    The shrunk C gives only the directions. Within their span the true loss is minimised.
    """
    gaps = gaps.swapaxes(-1, -2)
    diagonal = np.einsum("...ii->...i", matrix)[..., None] + _TINY
    axes = np.empty((len(shrinkages), *gaps[..., 1:].shape))
    for place, share in enumerate(shrinkages):
        if share == 1:
            axes[place] = gaps[..., 1:] / diagonal
            continue
        shrunk = (1 - share) * matrix
        np.einsum("...ii->...i", shrunk)[:] = diagonal[..., 0]
        axes[place] = np.linalg.solve(shrunk, gaps[..., 1:])
    axes /= np.sqrt((diagonal * axes**2).sum(axis=-2, keepdims=True)) + _TINY
    across = axes.swapaxes(-1, -2)
    parted = across @ gaps
    curvature = across @ matrix @ axes + BOUNDARY_WEIGHT * parted @ parted.swapaxes(-1, -2)
    # With fewer features than states the axes coincide.
    identity = np.eye(curvature.shape[-1])
    curvature += identity * (1e-9 * curvature + _TINY)
    return axes @ np.linalg.solve(curvature, BOUNDARY_WEIGHT * parted)


def scores_alone(sample: ContrastSample, table: np.ndarray) -> np.ndarray:
    """Return g² / C for each column of a sample's ``table``, with no covariances between them."""
    steps = table[sample.steps.places] - table[sample.later]
    motion = np.average(steps**2, axis=0, weights=sample.steps.weights)
    motion += BOUNDARY_WEIGHT * sum(table[state.places].var(axis=0) for state in sample.states)
    means = [table[state.places].mean(axis=0) for state in sample.states]
    return np.var(means, axis=0) / (motion + _TINY)


class LinearCommittor(NamedTuple):
    """Linear committors, with their cross-validated score.

    ``slopes`` is (visited states − 1, columns), and multiplies the raw features or their
    logarithms. There is a row for each visited state but the first, scaled so that its mean in that
    state is 1 above the average of its means in the others.
    """

    slopes: np.ndarray
    verdict: Verdict


def fit_committor(
    contrast: Contrast, columns: Sequence[int], logarithm: Sequence[bool], lag: int = 1
) -> LinearCommittor:
    """Fit on ``columns``, or their logarithms where flagged. ``lag`` is in frames.

    The fit departs from weighting each feature by itself only as far as cross-validation supports.
    Raises TooFewData unless two states were visited.
    """
    sample, rows = ContrastSample(contrast, lag, MOST_PAIRS), np.arange(len(columns))
    with single_threaded_blas():
        moments = FoldMoments(sample, np.asarray(columns, int), np.asarray(logarithm, bool))
        matrix, gaps = moments.model()
        verdict = moments.most_shrunk(rows)
        slopes = _slopes(matrix, gaps, np.array([verdict.shrinkage]))[0]
    rises = (gaps @ slopes).diagonal() * len(gaps) / (len(gaps) - 1)
    scale = rises[:, None] * moments.spans
    slopes = np.divide(slopes.T, scale, out=np.zeros_like(scale), where=scale > 0)
    return LinearCommittor(slopes[1:], verdict)
