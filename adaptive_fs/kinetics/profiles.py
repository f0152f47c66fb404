"""A rough free-energy profile along every variable, from how it drifts.

Histograms of adaptive data show where walkers were put. Drift does not depend on that: for small
reversible steps, dF/dx = −2⟨Δx⟩ / var(Δx) in units of kT. The profiles only guide the search and
the choice of coordinates. No reported number comes from them.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.variables import Variables

N_BINS = 32
# A barrier must stand this far (kT) above both sides, after taking off this many standard errors.
_LEAST_BARRIER, _STANDARD_ERRORS = 0.5, 2.5
_PRIOR_STEPS = 10


@dataclass(frozen=True)
class Profiles:
    """Steps between successive frames, binned by where they begin.

    ``low`` and ``high`` are (variables,). The rest are (variables, bins), with positions and steps
    measured in bins.
    """

    low: np.ndarray
    high: np.ndarray
    count: np.ndarray
    position: np.ndarray
    drift: np.ndarray
    variance: np.ndarray

    @property
    def width(self) -> np.ndarray:
        return np.where(self.high > self.low, (self.high - self.low) / N_BINS, 1.0)

    @cached_property
    def free_energy(self) -> np.ndarray:
        """The profile at the middle of each bin, in kT above its lowest point."""
        slope = -2 * self.drift / self.variance
        energy = np.cumsum(slope, axis=1) - slope / 2
        return energy - energy.min(axis=1, keepdims=True)

    @cached_property
    def barriers(self) -> np.ndarray:
        """How high a barrier surely is (kT) at each bin that tops one; 0 elsewhere."""
        error = np.where(self.count > 0, 4 / (self.variance * self.count.clip(1)), 0)
        return _find_barriers(self.free_energy, np.cumsum(error, axis=1) - error / 2)

    def place(self, variable: int, values: np.ndarray) -> np.ndarray:
        """Convert a variable's values to bins, with the middle of bin ``i`` at ``i``."""
        return (values - self.low[variable]) / self.width[variable] - 0.5


def fit_lines(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a weighted straight line to each row; return its values at ``x``, and its slope."""
    share = weight / weight.sum(axis=1, keepdims=True).clip(1e-300)
    x = x - (share * x).sum(axis=1, keepdims=True)
    slope = (share * x * y).sum(axis=1) / (share * x * x).sum(axis=1).clip(1e-12)
    return (share * y).sum(axis=1, keepdims=True) + slope[:, None] * x, slope


def measure_profiles(variables: Variables) -> Profiles:
    size = len(variables.names)
    low, high = np.full(size, np.inf, np.float32), np.full(size, -np.inf, np.float32)
    for _, block in variables.blocks():
        if not _widen(block, low, high):
            raise TooFewData("some features are not finite")
    scale = np.divide(N_BINS, high - low, out=np.zeros_like(low), where=high - low > 1e-30)
    sums = np.zeros((size, N_BINS, 4))
    for rows, block in variables.blocks():
        _add_steps(block, variables.table.remaining[rows], variables.n_angles, low, scale, sums)
    count, positions, steps, squares = np.moveaxis(sums, 2, 0)
    drift = steps / count.clip(1)
    scatter, freedom = (squares - steps * drift).clip(0), (count - 1).clip(0)
    pooled = (scatter.sum(axis=1) + 1e-6) / freedom.sum(axis=1).clip(1e-6)
    variance = (scatter + _PRIOR_STEPS * pooled[:, None]) / (freedom + _PRIOR_STEPS)
    position = np.where(count > 0, positions / count.clip(1) - 0.5, np.arange(N_BINS))
    return Profiles(low.astype(float), high.astype(float), count, position, drift, variance)


@numba.njit(cache=True)
def _widen(block: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Stretch the ranges to hold the block; return whether all its values are finite."""
    zeros = np.zeros_like(low)
    for row in range(len(block)):
        for j in range(len(low)):
            value = block[row, j]
            low[j] = min(low[j], value)
            high[j] = max(high[j], value)
            zeros[j] += value - value
    return bool(zeros.sum() == 0)


@numba.njit(cache=True)
def _add_steps(
    block: np.ndarray,
    remaining: np.ndarray,
    n_angles: int,
    low: np.ndarray,
    scale: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(block)):
        if remaining[row]:
            for j in range(len(low)):
                x = (block[row, j] - low[j]) * scale[j]
                step = block[row + 1, j] - block[row, j]
                if j < n_angles and abs(step) > np.pi:
                    step -= np.float32(2 * np.pi) * np.sign(step)
                step *= scale[j]
                k = np.uint32(min(int(x), N_BINS - 1))
                sums[j, k, 0] += 1
                sums[j, k, 1] += x
                sums[j, k, 2] += step
                sums[j, k, 3] += step * step


@numba.njit(cache=True)
def _find_barriers(energy: np.ndarray, summed_variance: np.ndarray) -> np.ndarray:
    heights = np.zeros_like(energy)
    for j in range(len(energy)):
        for top in range(1, N_BINS - 1):
            height = np.inf
            for way in (-1, 1):
                fall, k = 0.0, top + way
                # Of a level stretch, which empty bins make, only the last bin counts as the top.
                while 0 <= k < N_BINS and energy[j, k] < energy[j, top] - 1e-9 * way:
                    error = np.sqrt(abs(summed_variance[j, k] - summed_variance[j, top]))
                    fall = max(fall, energy[j, top] - energy[j, k] - _STANDARD_ERRORS * error)
                    k += way
                height = min(height, fall)
            if height > _LEAST_BARRIER:
                heights[j, top] = height
    return heights
