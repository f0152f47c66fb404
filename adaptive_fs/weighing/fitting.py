"""Coordinates made of the selected features: linear committors between the states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.selection.committor import Verdict, fit_committor
from adaptive_fs.selection.contrast import Contrast, logarithms_of, taken_as_logarithms
from adaptive_fs.weighing.routes import Route, linear_route, terms_of


class Fit(NamedTuple):
    """A ``route`` along a fitted committor, with its cross-validated committor score."""

    route: Route
    verdict: Verdict


def contrast_of(table: FrameTable, cores: np.ndarray) -> Contrast:
    """Put the states ``cores`` in the form that selection takes."""
    biased = [bool(start.bias) for start in table.history.starts]
    families = table.families(max(1, len(biased) // 20)).tolist()
    return Contrast(table.history.arrays, table.split(cores), biased, families)


def forceable(problem: EstimationProblem) -> list[str]:
    """Return the selected features that can be made forces."""
    names = (problem.history.names[column] for column in problem.analysis.selected)
    return [name for name in names if name in problem.history.definitions]


def fit_route(problem: EstimationProblem, cores: np.ndarray) -> Fit | None:
    """Fit the committor between ``cores`` on the selected features that can be made forces."""
    history, contrast = problem.history, contrast_of(problem.table, cores)
    if not (names := forceable(problem)):
        return None
    columns, logarithms = problem.table.columns(names).tolist(), taken_as_logarithms(names)
    try:
        slopes, verdict = fit_committor(contrast, columns, logarithms)
    except TooFewData:
        return None
    name = f"the committor fitted in epoch {history.segments[-1].epoch}"
    route = linear_route(name, terms_of(history, columns, slopes[-1], logarithms), 0, 1)
    values = problem.values[route.coordinate]
    middles = [float(np.median(values[cores == state])) for state in contrast.visited]
    if not np.ptp(middles):
        return None
    return Fit(replace(route, low=min(middles), high=max(middles)), verdict)


def score_of(problem: EstimationProblem, route: Route, cores: np.ndarray) -> float:
    """Return the committor score of a route's coordinate as it stands."""
    values = problem.table.split(problem.values[route.coordinate][:, None])
    contrast = replace(contrast_of(problem.table, cores), arrays=values)
    return fit_committor(contrast, [0], [False]).verdict.score


def progress_of(problem: EstimationProblem, rng: np.random.Generator) -> np.ndarray:
    """Return how far each unbiased frame has come, from 0 to 1, toward a state of the question.

    That is a linear committor of the selected features. It is NaN in a state, and everywhere until
    two have been visited.
    """
    assert problem.regions
    cores, columns = problem.regions.cores, problem.analysis.selected.tolist()
    contrast = contrast_of(problem.table, cores)
    logarithms = taken_as_logarithms([problem.history.names[column] for column in columns])
    try:
        slopes = fit_committor(contrast, columns, logarithms).slopes
    except TooFewData:
        return np.full(problem.analysis.table.n_rows, np.nan)
    values, place = problem.table.take(columns), int(rng.integers(len(slopes)))
    values[:, logarithms] = logarithms_of(values[:, logarithms])
    coordinate, is_goal = values @ slopes[place], cores == contrast.visited[place + 1]
    # The slopes are scaled so that the goal lies 1 above the other states.
    progress = coordinate - coordinate[is_goal].mean() + 1
    return np.where(cores < 0, progress, np.nan)[problem.is_unbiased]
