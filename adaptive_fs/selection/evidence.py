"""How far to trust a choice: what could replace each feature, how often it recurs, and chance."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.selection.committor_scorer import CommittorScorer
from adaptive_fs.selection.committor_search import CommittorGuide
from adaptive_fs.selection.contrast import Contrast, spread
from adaptive_fs.selection.folds import draw_trajectories
from adaptive_fs.selection.linear import LinearGuide
from adaptive_fs.selection.reading import read_frames
from adaptive_fs.selection.scorer import GMRQScorer
from adaptive_fs.selection.threads import single_threaded_blas
from adaptive_fs.values import LazySequence

RESAMPLES = 10
RANDOM_SUBSETS = 10
# The effort of the search on each resampling. A full one would take ten times as long.
SHORT_SEARCH = {"population": 8, "generations": 2}
# One feature then explains nine tenths of the other's variance: an inflation factor of 10, which
# is the usual mark of collinearity.
INTERCHANGEABLE = 0.95
# Enough to place a correlation of 0.95 within 0.005.
_FRAMES_CORRELATED = 2_000
_RIVALS = 50
_MOST_VALUES_HELD = 50_000_000

Scorer = GMRQScorer | CommittorScorer
Chooser = Callable[[np.ndarray, Sequence[np.ndarray], Contrast | None], Sequence[int]]
"""Given some columns, arrays of just those and their contrast, returns places among the columns."""


def guide_of(scorer: Scorer) -> LinearGuide | CommittorGuide:
    return CommittorGuide(scorer) if isinstance(scorer, CommittorScorer) else LinearGuide(scorer)


def random_subsets(scorer: Scorer, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw subsets of the candidates. If they could hardly differ, one stands for them all."""
    if size >= len(scorer.candidates):
        return [scorer.candidates]
    return [np.sort(rng.choice(scorer.candidates, size, False)) for _ in range(RANDOM_SUBSETS)]


def interchangeable(
    arrays: Sequence[np.ndarray], lengths: np.ndarray, columns: Sequence[int], among: np.ndarray
) -> list[list[int]]:
    """For each of ``columns``, list the others ``among`` those given that follow it, best first."""
    if not columns:
        return []
    read = np.union1d(columns, among)
    frames = spread(np.arange(lengths.sum()), _FRAMES_CORRELATED)
    values = np.concatenate([*read_frames(arrays, lengths, frames, read)], dtype=np.float64)
    values -= values[0].copy()
    values -= values.mean(axis=0)
    values /= np.linalg.norm(values, axis=0).clip(np.finfo(float).tiny)
    with single_threaded_blas():
        correlations = np.abs(values[:, np.searchsorted(read, columns)].T @ values)
    others = []
    for column, row in zip(columns, correlations, strict=True):
        order = np.argsort(-row, kind="stable")[: np.count_nonzero(row >= INTERCHANGEABLE)]
        others.append([other for other in read[order].tolist() if other != column])
    return others


def shortlist(scorer: Scorer, columns: Sequence[int], groups: Sequence[int]) -> np.ndarray:
    """Return ``columns`` and their likeliest rivals: the best alone, and the best beside them."""
    with single_threaded_blas():
        guide = guide_of(scorer)
        gains = guide.gains(np.flatnonzero(np.isin(scorer.candidates, columns)))
    best = [np.argsort(-merit, kind="stable")[:_RIVALS] for merit in (guide.alone, gains)]
    wanted = np.union1d(columns, scorer.candidates[np.concatenate(best)])
    return np.flatnonzero(np.isin(groups, np.asarray(groups)[wanted]))


def unforced(equivalents: Sequence[Sequence[int]], kept: Sequence[int]) -> list[list[int]]:
    """Drop the ``kept`` columns from behind the first of each list: they are always chosen."""
    return [[first, *(c for c in others if c not in kept)] for first, *others in equivalents]


def stability(
    choose: Chooser,
    arrays: Sequence[np.ndarray],
    contrast: Contrast | None,
    among: np.ndarray,
    equivalents: Sequence[Sequence[int]],
    resamples: int,
    rng: np.random.Generator,
) -> list[float] | None:
    """Choose again ``among`` some columns, on random halves of the trajectories.

    Returns the share of halves that choose any of each list of ``equivalents``, as in stability
    selection (Meinshausen and Bühlmann 2010, J. R. Stat. Soc. B 72, 417), or None if no half has
    data enough.
    """
    narrow: Sequence[np.ndarray] = LazySequence(
        len(arrays), lambda index: np.asanyarray(arrays[index])[:, among]
    )
    if sum(map(len, arrays)) * len(among) <= _MOST_VALUES_HELD:
        narrow = list(narrow)
    hits, cores = [], contrast.cores if contrast else None
    for _ in range(resamples if len(arrays) > 1 else 0):
        left_out = draw_trajectories(len(arrays), len(arrays) // 2, cores, rng)
        half = np.flatnonzero(~left_out).tolist()
        own = _some(narrow, half)
        part = contrast and Contrast(
            own,
            *(_some(each, half) for each in (contrast.cores, contrast.biased, contrast.families)),
        )
        try:
            chosen = set(among[list(choose(among, own, part))].tolist())
        except TooFewData:
            continue
        hits.append([not chosen.isdisjoint(columns) for columns in equivalents])
    return np.mean(hits, axis=0).tolist() if hits else None


def _some(items: Sequence[Any], places: list[int]) -> Sequence[Any]:
    return LazySequence(len(places), lambda index: items[places[index]])
