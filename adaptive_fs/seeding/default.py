"""The default policy: explores while that is promising, and otherwise lets walkers run on."""

import numpy as np

from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.seeding.between import on_the_way
from adaptive_fs.seeding.combinations import Combinations
from adaptive_fs.seeding.counts import least_counts
from adaptive_fs.seeding.frontiers import Frontiers
from adaptive_fs.seeding.problem import Offer, SeedingProblem
from adaptive_fs.values import Start

LEAST_EXPLORING, _MOST_EXPLORING = 0.125, 0.9
# The share of the exploring that serves a question directly. The rest may find other states.
_ON_THE_WAY = 0.8


def choose(
    problem: SeedingProblem, exploring: float | None, max_barrier: float, max_free_energy: float
) -> list[Offer | Start]:
    _ = problem.analysis.tica  # data too few for this raise TooFewData, and are seeded from counts
    frontiers, doors = Frontiers(problem, max_barrier), Combinations(problem, max_free_energy)
    finding = doors.rate_of_finding()
    appetite = np.array(
        [
            (frontiers.promise + 0.1) * frontiers.odds.any(),
            (3 * finding + 0.1) * doors.any,
            0.05 + 0.1 * finding,
        ]
    )
    problem.state["promise"] = promise = max(frontiers.promise, finding)
    if problem.is_weighing:
        exploring = 1
    elif exploring is None:
        keen = max(promise, min(1.0, 3 * appetite[:2].sum()))
        exploring = float(np.clip(keen, LEAST_EXPLORING, _MOST_EXPLORING))
    n_running = min(
        int((1 - exploring) * problem.n_starts + problem.rng.random()), problem.n_starts
    )
    offers: list[Offer | Start] = [*_run_on(problem, n_running)]
    problem.phase = "counting" if 2 * len(offers) >= problem.n_starts else "exploring"
    if problem.progress is not None:
        offers += on_the_way(problem, round(_ON_THE_WAY * (problem.n_starts - len(offers))))
    if len(offers) == problem.n_starts:
        return offers

    counts = np.bincount(
        systematic(appetite, problem.n_starts - len(offers), problem.rng), minlength=3
    )
    explorers = frontiers.push, doors.push, lambda count: least_counts(problem, count)
    for explore, count in zip(explorers, counts.tolist(), strict=True):
        offers += explore(count) if count else []
    return offers


def _run_on(problem: SeedingProblem, count: int) -> list[Start]:
    """Continue walkers in each cell by turns, since only unbroken paths show whole passages."""
    table, labels = problem.analysis.table, problem.analysis.cells.labels
    ends = table.offsets[1:] - 1
    is_kept = np.array([start.velocities == "kept" for start in problem.history.starts])
    tips = np.lexsort((-np.arange(len(ends)), ~is_kept))
    ends = ends[tips[table.uses[ends[tips]] == 0]]
    order = np.argsort(labels[ends], kind="stable")
    turns = np.empty(len(ends))
    turns[order] = np.arange(len(ends)) - np.searchsorted(labels[ends][order], labels[ends][order])
    chosen = ends[np.argsort(turns + problem.rng.random(len(ends)), kind="stable")[:count]]
    return [Start(table.frame(row), "counting: a walker runs on", "kept") for row in chosen]
