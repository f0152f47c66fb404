"""Scores a selector's choice on held-out trajectories, beside random subsets and all features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_fs.selection.committor_scorer import CommittorScorer
from adaptive_fs.selection.contrast import Contrast
from adaptive_fs.selection.evidence import random_subsets
from adaptive_fs.selection.problem import SelectionProblem
from adaptive_fs.selection.scorer import MOST_REPEATS
from adaptive_fs.workflows.select.result import Scores


class Judgement(NamedTuple):
    """``cross_validated`` and ``fold_scores`` are from the trajectories that the selector saw."""

    held_out: Scores
    cross_validated: Scores
    fold_scores: dict[str, list[float | None]]


def judge(
    problem: SelectionProblem,
    subset: list[str],
    arrays: Sequence[np.ndarray],
    contrast: Contrast | None,
    rng: np.random.Generator,
) -> Judgement:
    """``arrays`` and ``contrast`` hold the problem's trajectories, then the held-out ones."""
    scorer, chosen = problem.judge, problem.scored_columns(subset)
    folds = [int(index >= len(problem.arrays)) for index in range(len(arrays))]
    # Drawn apart, so that the held-out clusterings do not depend on the subset's size.
    drawn = random_subsets(scorer, len(chosen), rng.spawn(1)[0])
    contenders = [chosen, scorer.candidates]
    if isinstance(scorer, CommittorScorer):
        assert contrast is not None
        outside = CommittorScorer(contrast, scorer.logarithm.tolist(), lag=problem.lag, folds=folds)
        outside.include(scorer.candidates.tolist())
        held_out = [
            outside.fold_scores(columns, scorer.verdict(columns).shrinkage)[1] or 0.0
            for columns in [*contenders, *drawn]
        ]
        by_fold = [scorer.fold_scores(columns) for columns in contenders]
    else:
        plain = problem.scorer_on(arrays, folds, rng)
        held_out = plain.score_many(contenders, MOST_REPEATS)[:, 1].tolist()
        held_out += plain.score_many(drawn)[:, 1].tolist()
        by_fold = scorer.score_many(contenders).tolist()
    return Judgement(
        _scores(held_out),
        _scores([scorer(columns) for columns in [*contenders, *drawn]]),
        {"subset": by_fold[0], "all_features": by_fold[1]},
    )


def _scores(values: list[float]) -> Scores:
    subset, all_features, *drawn = values
    return Scores(subset, all_features, float(np.mean(drawn)), max(drawn))
