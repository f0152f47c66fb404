"""Model landscapes with exact answers: overdamped double wells among harmonic decoys.

D = 1 and energies are in kT. One unit of time is called a ps, and kT is 1 kJ/mol.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numba
import numpy as np
from scipy.linalg import eigh_tridiagonal

from adaptive_fs.biases import Distance
from adaptive_fs.kinetics.coordinates import potential_energy

_GRID, _REACH = np.linspace(-2.2, 2.2, 2200), np.linspace(-3, 3, 3000)


@dataclass(frozen=True)
class Landscape:
    """Coordinate i has the energy heights[i] (x² − 1)² + tilts[i] x, and starts at −1.

    A frame's state is the sum of ``codes`` over its positive coordinates.
    """

    heights: tuple[float, ...]
    tilts: tuple[float, ...]
    codes: tuple[int, ...]
    frame_interval: float
    n_features: int = 50
    walkers: int = 16
    intervals: int = 20
    temperature: float = field(default=1 / 0.00831446261815324, init=False)

    @property
    def names(self):
        return [f"x{column}" for column in range(self.n_features)]

    @property
    def n_states(self):
        return sum(self.codes) + 1

    @cached_property
    def columns(self):
        """The column of each coordinate, double wells first."""
        return np.random.default_rng(0).permutation(self.n_features)

    def first_structure(self):
        structure = np.zeros(self.n_features, np.float32)
        structure[self.columns[: len(self.heights)]] = -1
        return structure

    @property
    def definitions(self):
        """A placeholder for each feature, which tells the campaign that it can be biased."""
        return {name: Distance((0,), (column,), False) for column, name in enumerate(self.names)}

    def run(self, starts, kept, rng, bias=(), intervals=None):
        """Return the structures and the features of walkers, both (walkers, frames, features)."""
        times = np.geomspace(0.01, 1, self.n_features - len(self.heights))
        steps = int(np.ceil(self.frame_interval * 8 * max(self.heights) / 0.04))
        shape = len(starts), (intervals or self.intervals) + 1, self.n_features
        frames = np.empty(shape, np.float32)
        frames[:, 0] = starts
        wells = np.array([self.heights, self.tilts], float)
        slopes, pulls = self._pulls(bias)
        _advance(frames, self.columns, wells, slopes, pulls, times, self.frame_interval, steps, rng)
        return frames, frames

    def _pulls(self, bias):
        """Return each potential's coefficients, wells first, and its force along ``_REACH``."""
        slopes, pulls = np.zeros((len(bias), self.n_features)), np.zeros((len(bias), len(_REACH)))
        for row, potential in enumerate(bias):
            for term in potential.coordinate.terms:
                slopes[row, self.names.index(term.name)] = term.coefficient
            pulls[row] = -np.gradient(potential_energy(potential, _REACH), _REACH)
        return slopes[:, self.columns], pulls

    def states(self, features):
        return (features[..., self.columns[: len(self.codes)]] > 0) @ np.array(self.codes)

    def discovered(self, seen):
        return len(seen) == self.n_states

    def _energies(self):
        return [
            h * (_GRID**2 - 1) ** 2 + t * _GRID
            for h, t in zip(self.heights, self.tilts, strict=True)
        ]

    def exact_free_energies(self):
        """Return −ln(population) of each state, by quadrature."""
        populations = np.ones(1)
        for energy, code in zip(self._energies(), self.codes, strict=True):
            positive = np.exp(-energy[_GRID > 0]).sum() / np.exp(-energy).sum()
            populations = np.convolve(populations, [1 - positive, *[0] * (code - 1), positive])
        return -np.log(populations)

    def exact_timescales(self):
        """Return each double well's relaxation time, slowest first, by finite differences."""
        times, rate = [], 1 / (_GRID[1] - _GRID[0]) ** 2
        for energy in self._energies():
            up, down = np.exp(-np.diff(energy) / 2), np.exp(np.diff(energy) / 2)
            diagonal = rate * (np.append(up, 0) + np.append(0, down))
            values = eigh_tridiagonal(diagonal, np.full(len(up), -rate), True, "i", (1, 1))
            times.append(1 / values[0])
        return np.sort(times)[::-1]


@numba.njit(cache=True)
def _forces(x, stepped, wells, slopes, pulls, times, forces):
    for i in stepped:
        if i < wells.shape[1]:
            forces[i] = -4 * wells[0, i] * x[i] * (x[i] * x[i] - 1) - wells[1, i]
        else:
            forces[i] = -x[i] / times[i - wells.shape[1]]
    for row in range(len(slopes)):
        value = 0.0
        for i in stepped:
            value += slopes[row, i] * x[i]
        place = int((value - _REACH[0]) / (_REACH[1] - _REACH[0]) + 0.5)
        for i in stepped:
            mobility = 1 if i < wells.shape[1] else 1 / times[i - wells.shape[1]]
            forces[i] += mobility * slopes[row, i] * pulls[row, min(max(place, 0), len(_REACH) - 1)]


@numba.njit(cache=True)
def _advance(frames, columns, wells, slopes, pulls, times, interval, steps, rng):
    """Integrate the wells and all that is biased by the stochastic Heun method, the rest exactly.

    A decoy has a variance of 1, and so D = 1 / its time.
    """
    dt, n_wells, decay = interval / steps, wells.shape[1], np.exp(-interval / times)
    is_stepped = (np.arange(len(columns)) < n_wells) | (np.abs(slopes).sum(axis=0) > 0)
    stepped, sizes = np.flatnonzero(is_stepped), np.full(len(columns), np.sqrt(2 * dt))
    sizes[n_wells:] /= np.sqrt(times)
    x, y, kicks, first, second = np.zeros((5, len(columns)))
    for walker in frames:
        x[:] = walker[0][columns]
        for f in range(1, len(walker)):
            for _ in range(steps):
                _forces(x, stepped, wells, slopes, pulls, times, first)
                for i in stepped:
                    kicks[i] = sizes[i] * rng.standard_normal()
                    y[i] = x[i] + first[i] * dt + kicks[i]
                _forces(y, stepped, wells, slopes, pulls, times, second)
                for i in stepped:
                    x[i] += (first[i] + second[i]) * dt / 2 + kicks[i]
            for i in range(len(columns)):
                if not is_stepped[i]:
                    kept = decay[i - n_wells]
                    x[i] = kept * x[i] + np.sqrt(1 - kept**2) * rng.standard_normal()
                walker[f, columns[i]] = x[i]


BARRIERS = Landscape((10, 7), (1, 0.5), (1, 2), frame_interval=0.005)
ENTROPIC = Landscape((3,) * 8, (0.75,) * 8, (1,) * 8, frame_interval=0.025)
