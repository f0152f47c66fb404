"""Exploring for a question: on the way from one of its states to another."""

import numpy as np

from adaptive_fs.seeding.counts import offer_from
from adaptive_fs.seeding.problem import Offer, SeedingProblem

_STAGES = 5


def on_the_way(problem: SeedingProblem, count: int) -> list[Offer]:
    """Share ``count`` starts among the stages of the way; the rarer a stage, the more it gets."""
    assert problem.progress is not None
    stages = np.floor(np.nan_to_num(problem.progress[problem.rows], nan=-1) * _STAGES).astype(int)
    sizes = np.bincount(stages[stages >= 0], minlength=_STAGES)[:_STAGES]
    if not sizes.any():
        return []
    odds = (sizes > 0) / sizes.clip(1)
    return [
        offer_from(
            problem, stages == stage, f"exploring: on the way, stage {stage + 1} of {_STAGES}"
        )
        for stage in problem.rng.choice(_STAGES, count, p=odds / odds.sum())
    ]
