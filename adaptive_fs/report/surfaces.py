"""Free-energy surfaces, on the slow coordinates and on features that have names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from adaptive_fs.features.naming import torsion_groups, torsion_of
from adaptive_fs.report.drawing import label, picture

_BINS = 48
_MOST_VALUES_COMPARED = 10_000_000


class Axis(NamedTuple):
    name: str
    values: np.ndarray


def slow_axes(coordinates: Sequence[np.ndarray]) -> list[Axis]:
    first_two = np.concatenate([segment[:, :2] for segment in coordinates]).T
    return [Axis(f"slow coordinate {k}", values) for k, values in enumerate(first_two, 1)]


def named_axes(
    names: Sequence[str], arrays: Sequence[np.ndarray], slow: Sequence[Axis]
) -> list[Axis]:
    """Return, for each slow coordinate, the torsion or other feature that follows it best."""
    stride = len(slow[0].values) * len(names) // _MOST_VALUES_COMPARED + 1
    pieces, offset = [], 0
    for array in arrays:
        pieces.append(array[-offset % stride :: stride].copy())
        offset += len(array)
    sample = np.concatenate(pieces).astype(float)
    sample -= sample.mean(axis=0)
    groups = np.array(torsion_groups(names))
    left = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    axes = []
    for coordinate in slow[: len(left)]:
        target = coordinate.values[::stride] - coordinate.values[::stride].mean()
        explained = [_explained(sample[:, columns], target) for columns in left]
        axes.append(_axis(names, arrays, left.pop(int(np.argmax(explained)))))
    return axes


def _explained(columns: np.ndarray, target: np.ndarray) -> float:
    covariance = columns.T @ target
    return float(covariance @ np.linalg.pinv(columns.T @ columns) @ covariance)


def _axis(names: Sequence[str], arrays: Sequence[np.ndarray], columns: np.ndarray) -> Axis:
    values = np.concatenate([array[:, columns] for array in arrays]).T
    name = names[columns[0]]
    torsion = torsion_of(name)
    if torsion is None or len(columns) != 2:
        return Axis(f"{label(name)}{' (nm)' * name.startswith('distance(')}", values[0])
    sine, cosine = values if torsion[1] == "sin" else values[::-1]
    return Axis(f"{label(torsion[0])} (°)", np.degrees(np.arctan2(sine, cosine)))


@picture(height=4)
def surface(
    figure: Figure,
    axes: Sequence[Axis],
    weights: np.ndarray,
    kt: float,
    examples: Mapping[int, int],
) -> str:
    """Draw −kT ln p on one or two axes. ``examples`` holds a row of each state."""
    points = np.column_stack([axis.values for axis in axes])
    visits, edges = np.histogramdd(points, _BINS)
    mass = np.histogramdd(points, edges, weights=weights)[0]
    energy = -kt * np.log(np.where(mass > 0, mass, np.nan) / mass.max())
    plot, measure = figure.subplots(), "free energy (kJ/mol)"
    plot.set_xlabel(axes[0].name)
    plot.locator_params(nbins=6)
    if len(axes) == 1:
        plot.stairs(energy, edges[0], baseline=None)
        plot.set_ylabel(measure)
        return "The free energy along the only slow direction."
    plot.pcolormesh(*edges, np.where(visits > 0, 1, np.nan).T, cmap=ListedColormap(["#dde1e6"]))
    top = min(np.nanmax(energy), 16 * kt)
    figure.colorbar(plot.pcolormesh(*edges, energy.T, vmin=0, vmax=top), label=measure)
    badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.5}
    for number, row in list(examples.items())[:20]:
        x, y = points[row]
        plot.text(x, y, str(number), ha="center", va="center", bbox=badge)
    plot.set_ylabel(axes[1].name)
    return "Circles mark the states. Grey was visited, but has no equilibrium weight."
