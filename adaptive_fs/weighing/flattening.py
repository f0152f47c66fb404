"""The bias of adaptive umbrella sampling: minus the free energy, as far as that is known.

See Mezei 1987, J. Comput. Phys. 68, 237, and Bartels and Karplus 1997, J. Comput. Chem. 18, 1450.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_fs.biases import Potential
from adaptive_fs.kinetics.coordinates import potential_energy
from adaptive_fs.kinetics.landscape import Profile
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.states import state_positions
from adaptive_fs.kinetics.umbrella import reweigh
from adaptive_fs.weighing.routes import Route

_KNOTS, _MOST_FRAMES, _SWEEPS = 73, 20_000, 4


class Flattening(NamedTuple):
    """A route's ``potential``, and the ``profile`` that it undoes, with its basins' ``bottoms``."""

    potential: Potential
    profile: Profile
    bottoms: np.ndarray


class Sample(NamedTuple):
    """Biased frames, with their unbiased weights."""

    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, problem: EstimationProblem, rows: np.ndarray) -> "Sample":
        rows = rows[:: len(rows) // _MOST_FRAMES + 1]
        return cls(rows, reweigh(problem.table, problem.values, rows, problem.kt).weights)


def tabulate(route: Route, low: float, high: float, energies: np.ndarray) -> Potential:
    if route.coordinate.is_angle:
        energies[-1] = energies[0]
    return Potential(route.coordinate, float(low), float(high), tuple(energies.round(4).tolist()))


def flatten(
    problem: EstimationProblem,
    routes: Sequence[Route],
    sample: Sample,
    highest: float,
    whole_last: bool = False,
) -> list[Flattening]:
    """Level the free energy that ``sample`` gives, from basin to basin, to ``highest`` kT.

    Each route in turn levels what the others leave (iterative proportional fitting), so a barrier
    that two share is filled once. With ``whole_last``, the last is levelled wherever it was
    sampled, its basins being still unknown.
    """
    rows, weights = sample
    found: dict[Route, Flattening] = {}
    energies = np.zeros((len(routes), len(rows)))
    for _ in range(_SWEEPS if len(routes) > 1 else 1):
        for route, own in zip(routes, energies, strict=True):
            others = weights * np.exp((own - energies.sum(axis=0)) / problem.kt)
            is_whole = whole_last and route is routes[-1]
            found[route] = _level(problem, route, rows, others / others.sum(), highest, is_whole)
            own[:] = potential_energy(
                found[route].potential, problem.values[route.coordinate][rows]
            )
    return list(found.values())


def _level(
    problem: EstimationProblem,
    route: Route,
    rows: np.ndarray,
    weights: np.ndarray,
    highest: float,
    is_whole: bool,
) -> Flattening:
    values, is_angle = problem.values[route.coordinate][rows], route.coordinate.is_angle
    profile = Profile.of(values, weights, is_angle)
    bottoms = profile.minima()
    if problem.regions:
        cores, count = problem.regions.cores[rows], len(problem.question.states)
        bottoms = state_positions(profile, values, cores, count)
    low, high = route.low, route.high
    if is_angle and not is_whole:
        highest = min(highest, profile(profile.passes(profile.tops(bottoms))).max(initial=0))
    elif is_whole and not is_angle:
        low, high = profile.grid[[0, -1]]
    elif not is_angle and len(np.unique(bottoms)) > 1:
        low, high = bottoms.min(), bottoms.max()
    heights = profile(np.linspace(low, high, _KNOTS)).clip(max=highest)
    return Flattening(tabulate(route, low, high, -problem.kt * heights), profile, bottoms)


def with_window(
    route: Route, flat: Potential | None, centre: float, width: float, kt: float
) -> Potential:
    """Add to ``flat`` a harmonic window, whose walkers scatter by ``width`` where all is level."""
    if route.coordinate.is_angle:
        knots = np.linspace(-math.pi, math.pi, _KNOTS)
        window = 1 - np.cos(knots - centre)
    else:
        margin = (route.high - route.low) / 2
        ends = min(route.low, centre) - margin, max(route.high, centre) + margin
        knots = np.linspace(*ends, 2 * _KNOTS)
        window = (knots - centre) ** 2 / 2
    level = potential_energy(flat, knots) if flat else 0
    return tabulate(route, knots[0], knots[-1], level + kt * window / width**2)
