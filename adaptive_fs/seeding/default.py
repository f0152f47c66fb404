"""The default policy: shares each epoch's walkers between exploring and refining."""

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.analysis import NUMERICAL_FAILURES
from adaptive_fs.kinetics.anchors import DRAWN
from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.seeding.combinations import Combinations
from adaptive_fs.seeding.counts import least_counts
from adaptive_fs.seeding.frontiers import Frontiers
from adaptive_fs.seeding.problem import Offer, SeedingProblem
from adaptive_fs.seeding.refining import plan_refinement
from adaptive_fs.values import Frame, SegmentId

REFIT_GROWTH = 0.05
"""A model is fitted again once the data have grown by this share."""

_LEAST_EXPLORING, _KEEN_EXPLORING, _MOST_EXPLORING = 0.12, 0.7, 0.9
# Errors (kT) at which refining has its full share, and above which a state is hardly connected.
_PRESSING_ERROR, _CONNECTING_ERROR = 0.4, 2.0


def choose(
    problem: SeedingProblem, exploring: float | None, max_barrier: float, max_free_energy: float
) -> list[Offer]:
    queue: list[Frame] = []
    error = 0.0
    try:
        if exploring != 1:
            queue, error = _refining_queue(problem, max_free_energy)
    except (TooFewData, *NUMERICAL_FAILURES) as cause:
        problem.fall_back(cause)
    frontiers, doors = Frontiers(problem, max_barrier), Combinations(problem, max_free_energy)
    finding = doors.rate_of_finding()
    appetite = np.array(
        [
            (frontiers.promise + 0.1) * frontiers.odds.any(),
            (3 * finding + 0.1) * doors.any,
            0.05 + 0.1 * finding,
        ]
    )
    if exploring is None:
        keen = _KEEN_EXPLORING * max(frontiers.promise, finding)
        idle = (1 - (error / _PRESSING_ERROR) ** 2) * min(1.0, 3 * appetite[:2].sum())
        exploring = float(np.clip(max(keen, idle), _LEAST_EXPLORING, _MOST_EXPLORING))
    n_drawn = min(len(queue), int((1 - exploring) * problem.n_starts + problem.rng.random()))
    phase = "connecting" if error > _CONNECTING_ERROR else "refining"
    problem.phase = phase if 2 * n_drawn >= problem.n_starts else "exploring"
    reason = f"{phase}: drawn by equilibrium weight where the free energies are least certain"
    offers = [Offer([frame], reason, {DRAWN: True}, exact=True) for frame in queue[:n_drawn]]
    problem.state["queue"] = np.array([(*f.segment, f.frame) for f in queue[n_drawn:]], int)
    if n_drawn == problem.n_starts:
        return offers

    counts = np.bincount(systematic(appetite, problem.n_starts - n_drawn, problem.rng), minlength=3)
    explorers = frontiers.push, doors.push, lambda count: least_counts(problem, count)
    for explore, count in zip(explorers, counts.tolist(), strict=True):
        offers += explore(count) if count else []
    return offers


def _refining_queue(problem: SeedingProblem, highest: float) -> tuple[list[Frame], float]:
    """Return drawn starts, enough to last until the next fit, and the largest error (kT)."""
    state, table = problem.state, problem.analysis.table
    saved = [Frame(SegmentId(e, w), f) for e, w, f in np.asarray(state.get("queue", [])).tolist()]
    queue = [frame for frame in saved if table.row(frame) >= 0]
    fitted = state.get("fitted_frames", 0)
    if len(queue) < problem.n_starts or not fitted <= table.n_rows < fitted * (1 + REFIT_GROWTH):
        count = problem.n_starts + int(REFIT_GROWTH * len(table.lengths))
        rows, error = plan_refinement(problem.analysis, count, highest, problem.rng)
        queue = [table.frame(row) for row in rows.tolist()]
        state.update(fitted_frames=table.n_rows, error=error)
    return queue, state["error"]
