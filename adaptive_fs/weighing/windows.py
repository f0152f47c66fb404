"""Umbrella windows that spread along a new route, and give a first free energy along it.

Walkers exchange windows between epochs (Sugita, Kitao and Okamoto 2000, J. Chem. Phys. 113, 6042).
"""

import numpy as np

from adaptive_fs.biases import Bias, Potential
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.umbrella import coordinates_of
from adaptive_fs.values import Start
from adaptive_fs.weighing.flattening import with_window
from adaptive_fs.weighing.routes import Route

_MOST_WINDOWS = 16
# A window's σ over their spacing: neighbours then share about 40% of their frames.
_WIDTH = 0.6
# The windows lead the walkers by this share of the route, which is about four σ.
_LEAD = 0.15
# This share of a segment passes while its walker moves to a new window.
_MOVING = 0.2
_NEAREST = 20


def window_rows(problem: EstimationProblem, segments: np.ndarray, n_epochs: int) -> np.ndarray:
    """Return the settled frames of the last ``n_epochs`` epochs among ``segments``."""
    table = problem.table
    epochs = np.array([problem.history.segments[segment].epoch for segment in segments], int)
    chosen = np.isin(table.segment_of, segments[np.isin(epochs, np.unique(epochs)[-n_epochs:])])
    return np.flatnonzero(chosen & (table.age >= _MOVING * (table.age + table.remaining)))


def reach_of(route: Route, values: np.ndarray) -> tuple[float, float]:
    """Return the ends of the part of the route that ``values`` cover."""
    if route.coordinate.is_angle:
        return route.low, route.high
    low, high = np.quantile(values, [0.02, 0.98]).clip(route.low, route.high)
    return float(low), float(high)


def place_windows(
    problem: EstimationProblem,
    route: Route,
    others: Bias,
    flat: Potential | None,
    reach: tuple[float, float],
    tips: list[int],
    count: int,
    rng: np.random.Generator,
) -> list[Start]:
    """Return ``count`` starts in windows over ``reach`` and beyond, continuing ``tips`` first."""
    table, values, is_angle = (
        problem.table,
        problem.values[route.coordinate],
        route.coordinate.is_angle,
    )
    n_windows, span = min(count, _MOST_WINDOWS), route.high - route.low
    low, high = max(reach[0] - _LEAD * span, route.low), min(reach[1] + _LEAD * span, route.high)
    places = np.linspace(0, 1, n_windows, endpoint=not is_angle) if n_windows > 1 else rng.random(1)
    centres = np.sort(np.resize(low + places * (high - low), count))
    width = _WIDTH * span / _MOST_WINDOWS

    def energies(where: np.ndarray) -> np.ndarray:
        apart = where[:, None] - centres
        return (1 - np.cos(apart) if is_angle else apart**2 / 2) / width**2

    rows = [int(table.offsets[tip + 1] - 1) for tip in tips[:count]]
    # A pull that was given up may have forced a frame over a barrier that must not be crossed.
    allowed = {route.coordinate, *coordinates_of(others)}
    is_sound = np.array([allowed.issuperset(coordinates_of(s.bias)) for s in table.history.starts])
    n_kept, candidates = len(rows), table.startable[is_sound[table.segment_of[table.startable]]]
    for window in np.linspace(0, count - 1, count - n_kept).round().astype(int):
        apart = values[candidates] - centres[window]
        nearest = np.argsort(-np.cos(apart) if is_angle else np.abs(apart), kind="stable")
        rows.append(int(rng.choice(candidates[nearest[:_NEAREST]])))
    windows = exchange(energies(values[rows]), np.argsort(np.argsort(values[rows])), rng)
    return [
        Start(
            table.frame(row),
            f"pulling: a window at {centres[window]:.3g} of {route.coordinate.name}",
            "kept" if walker < n_kept else "fresh",
            purpose="pull",
            bias=(*others, with_window(route, flat, centres[window], width, problem.kt)),
        )
        for walker, (row, window) in enumerate(zip(rows, windows, strict=True))
    ]


def exchange(energies: np.ndarray, windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each walker's window, given (walkers, windows) energies in kT and a first assignment.

    Many Metropolis swaps among all pairs sample the permutation (Chodera and Shirts 2011).
    """
    windows, half = windows.copy(), len(windows) // 2
    for _ in range(min(len(windows), _MOST_WINDOWS) ** 2):
        i, j = rng.permutation(len(windows))[: 2 * half].reshape(2, half)
        a, b = windows[i], windows[j]
        rise = energies[i, b] + energies[j, a] - energies[i, a] - energies[j, b]
        swapped = rng.standard_exponential(half) > rise
        windows[i[swapped]], windows[j[swapped]] = b[swapped], a[swapped]
    return windows
