"""The free energy along one coordinate, with its basins and the barriers between them."""

from dataclasses import dataclass

import numpy as np

LEAST_BARRIER = 2.0
"""A basin is a state if it lies this far (kT) below its rim, so that it has a core."""

_CORE_HEIGHT = 1.0
# A way round that is this much (kT) higher than the other carries under 2% of the flux.
_IDLE_BARRIER = 4.0
_BINS, _SECTORS = 100, 72
# Beyond this many frames, a bin's error is that of slow sampling, which smoothing cannot mend.
_FULL_BIN, _LEAST_FRAMES = 100, 5


@dataclass(frozen=True)
class Profile:
    """``energy`` in kT above its minimum, on an even ``grid``, which goes round for an angle.

    ``sampled`` marks the points that rest on enough frames.
    """

    grid: np.ndarray
    energy: np.ndarray
    sampled: np.ndarray
    is_angle: bool = False

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, is_angle: bool) -> "Profile":
        """Take −ln of a weighted histogram, and smooth it over about a bin (Whittaker 1923)."""
        size, span = (_SECTORS, (-np.pi, np.pi)) if is_angle else (_BINS, None)
        counts, edges = np.histogram(values, size, span)
        mass = np.histogram(values, size, span, weights=weights)[0]
        raw = -np.log(mass.clip(1e-300))
        trust = np.minimum(counts, _FULL_BIN) * (mass > 1e-300) / _FULL_BIN + 1e-12
        bend = np.roll(np.eye(size), 1, 1) + np.roll(np.eye(size), -1, 1) - 2 * np.eye(size)
        bend = bend if is_angle else bend[1:-1]
        energy = np.linalg.solve(np.diag(trust) + bend.T @ bend, trust * raw)
        sampled = counts >= min(_LEAST_FRAMES, counts.max())
        if not is_angle:
            energy = energy[np.arange(size).clip(*np.flatnonzero(sampled)[[0, -1]])]
        energy = energy.clip(energy[sampled].min(), energy[sampled].max())
        return cls((edges[1:] + edges[:-1]) / 2, energy - energy.min(), sampled, is_angle)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.grid, self.energy, period=self._period)

    @property
    def _period(self) -> float | None:
        return 2 * np.pi if self.is_angle else None

    def apart(self, values: np.ndarray, centre: float | np.ndarray) -> np.ndarray:
        """Return ``values`` less ``centre``, the shorter way round for an angle."""
        return (values - centre + np.pi) % (2 * np.pi) - np.pi if self.is_angle else values - centre

    def minima(self, least: float = LEAST_BARRIER) -> np.ndarray:
        """Return, in rising order, the bottoms of the basins that are ``least`` kT deep."""
        from scipy.signal import find_peaks  # which takes half a second to import

        turn = int(self.energy.argmax()) if self.is_angle else 0
        rim = self.energy.max() + least * (not self.is_angle)
        depths = -np.concatenate([[rim], np.roll(self.energy, -turn), [rim]])
        places = (find_peaks(depths, prominence=least)[0] - 1 + turn) % len(self.grid)
        return self.grid[np.union1d(places[self.sampled[places]], [self.energy.argmin()])]

    def tops(self, bottoms: np.ndarray) -> np.ndarray:
        """Return, in rising order, the highest point between each two neighbouring ``bottoms``."""
        places = np.unique(np.searchsorted(self.grid, bottoms).clip(max=len(self.grid) - 1))
        if self.is_angle and len(places) > 1:
            places = np.append(places, places[0] + len(self.grid))
        spans = map(np.arange, places[:-1], places[1:] + 1)
        tops = [span[self.energy.take(span, mode="wrap").argmax()] for span in spans]
        return np.sort(self.grid.take(np.array(tops, int), mode="wrap"))

    def passes(self, tops: np.ndarray) -> np.ndarray:
        """Return the ``tops`` that carry flux. Round a circle, the highest may be avoided."""
        if not self.is_angle or len(tops) < 2:
            return tops
        # A stretch that walkers never reached is higher than it looks.
        heights = np.where(self.sampled[np.searchsorted(self.grid, tops)], self(tops), np.inf)
        return tops[heights <= np.sort(heights)[-2] + _IDLE_BARRIER]

    def basins(self, values: np.ndarray, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the basin between ``tops`` of each value, and whether it is in its core."""
        count = len(tops) + 1 - (self.is_angle and len(tops) > 0)
        floors = np.full(count, np.inf)
        np.minimum.at(floors, np.searchsorted(tops, self.grid) % count, self.energy)
        rims = np.full(count, np.inf)
        for side in (0, 1):
            np.minimum.at(rims, (np.arange(len(tops)) + side) % count, self(tops))
        brims = floors + np.minimum(_CORE_HEIGHT, (rims - floors) / 2)
        basins = np.searchsorted(tops, values) % count
        return basins, self(values) < brims[basins]

    def width(self, top: float) -> float:
        """Return σ of the barrier's top: a parabola has fallen by 1 kT at √2 σ."""
        away = self.apart(self.grid, top)
        fallen = self.energy < self(np.array(top)) - 1
        reaches = [np.abs(away[fallen & side]).min(initial=np.inf) for side in (away < 0, away > 0)]
        return float(min(*reaches, np.ptp(self.grid) / 4) / np.sqrt(2))
