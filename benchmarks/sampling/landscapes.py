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

_GRID = np.linspace(-2.2, 2.2, 2200)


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
        pulls = self._pulls(bias)
        _advance(frames, self.columns, wells, pulls, times, self.frame_interval, steps, rng)
        return frames, frames

    def _pulls(self, bias):
        """Tabulate the force of a bias on each double well. It must act on those alone."""
        pulls, wells = np.zeros((len(self.heights), len(_GRID))), self.columns.tolist()
        for potential in bias:
            (term,) = potential.coordinate.terms
            energies = potential_energy(potential, term.coefficient * _GRID)
            pulls[wells.index(self.names.index(term.name))] -= np.gradient(energies, _GRID)
        return pulls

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
def _force(x, height, tilt, pull):
    place = int((x - _GRID[0]) / (_GRID[1] - _GRID[0]) + 0.5)
    return -4 * height * x * (x * x - 1) - tilt + pull[min(max(place, 0), len(pull) - 1)]


@numba.njit(cache=True)
def _advance(frames, columns, wells, pulls, times, interval, steps, rng):
    """Integrate the wells by the stochastic Heun method, and the decoys exactly."""
    dt, n_wells = interval / steps, wells.shape[1]
    decay = np.exp(-interval / times)
    for walker in frames:
        for f in range(1, len(walker)):
            for i in range(n_wells):
                x, height, tilt = float(walker[f - 1, columns[i]]), wells[0, i], wells[1, i]
                for _ in range(steps):
                    kick = np.sqrt(2 * dt) * rng.standard_normal()
                    force = _force(x, height, tilt, pulls[i])
                    y = x + force * dt + kick
                    x += (force + _force(y, height, tilt, pulls[i])) * dt / 2 + kick
                walker[f, columns[i]] = x
            for i in range(len(times)):
                column, kick = columns[n_wells + i], rng.standard_normal()
                walker[f, column] = (
                    decay[i] * walker[f - 1, column] + np.sqrt(1 - decay[i] ** 2) * kick
                )


BARRIERS = Landscape((10, 7), (1, 0.5), (1, 2), frame_interval=0.005)
ENTROPIC = Landscape((3,) * 8, (0.75,) * 8, (1,) * 8, frame_interval=0.025)
