"""Sends unbiased walkers where only biased ones have been, to stand for those frames too."""

import numpy as np

from adaptive_fs.kinetics.microstates import MOST_MISSED, missed_shares
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.values import Start


def cover(problem: EstimationProblem, most: int, rng: np.random.Generator) -> list[Start]:
    """Return up to ``most`` starts, drawn by weight from the microstates that are missed."""
    if not (most and (umbrella := problem.umbrella)):
        return []
    weights = np.zeros(problem.table.n_rows)
    weights[umbrella.paths.rows] = umbrella.weights
    odds = missed_shares(problem, weights) * problem.table.can_start
    # The microstates are drawn anew for each estimate, so this aims well below the limit.
    count = min(most, int(odds.sum() / (MOST_MISSED / 5)))
    rows = rng.choice(len(odds), count, p=odds / odds.sum()).tolist() if count else []
    reason = "exploring: a populated microstate that has no unbiased frame"
    return [Start(problem.table.frame(row), reason) for row in rows]
