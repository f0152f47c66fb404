"""Narrows very many features down to those whose covariances fit in memory."""

import numpy as np

from adaptive_fs.selection.sample import Sample
from adaptive_fs.selection.table import Table

MOST_CANDIDATES = 1_500
KEPT = 600
_SLOWEST_READ = 8_000
_MOST_VALUES_READ = 150_000_000
_BLOCK = 400


def screen(sample: Sample, columns: np.ndarray) -> np.ndarray:
    """Return ``columns`` if they are few enough, or else the slow ones that differ from each other.

    The slowest by autocorrelation are read. They tend to repeat one motion, so within blocks of
    neighbouring columns each is valued by the slow variance that better ones leave unexplained.
    """
    if len(columns) <= MOST_CANDIDATES:
        return columns
    count = max(KEPT, min(_SLOWEST_READ, _MOST_VALUES_READ // len(sample.frames)))
    slowest = np.argsort(-sample.survey.autocorrelation(columns), kind="stable")[:count]
    columns = np.sort(columns[slowest])
    values, merit = sample.table(columns), np.zeros(len(columns))
    for start in range(0, len(columns), _BLOCK):
        block = slice(start, start + _BLOCK)
        merit[block] = _fresh_slow_variance(
            *Table(sample, columns[block], values[block]).covariances
        )
    return np.sort(columns[np.argsort(-merit, kind="stable")[:KEPT]])


def _fresh_slow_variance(instant: np.ndarray, lagged: np.ndarray) -> np.ndarray:
    """Take features greedily, and return each one's lagged variance beyond the earlier ones."""
    merit = np.full(len(instant), -np.inf)
    for _ in range(len(instant) // 2 + 1):
        open_ = np.isinf(merit) & (instant.diagonal() > 1e-6)
        if not open_.any():
            break
        best = np.where(open_, lagged.diagonal(), -np.inf).argmax()
        merit[best] = lagged[best, best]
        slope = instant[best] / instant[best, best]
        cross = np.outer(slope, lagged[best] - slope * lagged[best, best] / 2)
        instant = instant - np.outer(slope, instant[best])
        lagged = lagged - cross - cross.T
    return merit
