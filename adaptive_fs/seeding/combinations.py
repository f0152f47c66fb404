"""Exploring by seeking combinations of known basins that have not been seen together."""

from collections import Counter

import numpy as np

from adaptive_fs.kinetics.cells import find_cells
from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.kinetics.profiles import N_BINS
from adaptive_fs.seeding.problem import Offer, SeedingProblem
from adaptive_fs.seeding.ratchet import Push, ratchet

_MOST_ROWS = 60_000
# A cell is seen once a walker has settled in it: this far (kT) below every barrier around it.
_SETTLED = 1.0
_RECENT_EPOCHS = 4


class Combinations:
    """Finds the *doors*: barriers whose crossing leads from a visited cell to an unseen one.

    Doors to rarer cells come first, since what lies below is seen on the way down. Once no
    cell is unseen, the doors are the barriers between known cells that nothing has crossed.
    """

    def __init__(self, problem: SeedingProblem, highest: float) -> None:
        self._problem = problem
        analysis, variables = problem.analysis, problem.analysis.variables
        cells, table = analysis.cells, analysis.table
        # Other distances follow from the torsions, so most of their combinations cannot exist.
        free = variables.is_angle | variables.is_ligand
        if variables.n_angles and not free[cells.switches].all():
            cells = find_cells(variables, analysis.profiles, free)
        self._cells, size = cells, len(cells.keys)
        rows = problem.rows[-_MOST_ROWS:]
        self._rows = rows = rows[np.argsort(cells.labels[rows], kind="stable")]
        self._edges = np.searchsorted(cells.labels[rows], np.arange(size + 1))
        basins, present = cells.basins[cells.examples].astype(int), np.diff(self._edges) > 0
        rarity = sum((f[basins[:, j]] for j, f in enumerate(cells.floors)), np.zeros(size))
        starts = np.bincount(cells.labels[table.offsets[:-1]], minlength=size)
        climbs = {
            (j, way): self._climb(rows, j, way) for j in range(basins.shape[1]) for way in (-1, 1)
        }
        settled = np.ones(len(rows), bool)
        for climb in climbs.values():
            settled &= climb > _SETTLED
        seen = cells.keys[~present | (np.bincount(cells.labels[rows], settled, size) > 0)]

        steps = np.flatnonzero((np.diff(cells.labels) != 0) & (table.remaining[:-1] > 0))
        ends = np.sort(cells.labels[np.column_stack([steps, steps + 1])], axis=1)
        crossed = np.unique(ends[:, 0] * size + ends[:, 1])

        # For each cell, switch and way: the log of the odds that a start is sent there.
        unseen, uncrossed = np.full((2, size, basins.shape[1], 2), -np.inf)
        for (j, way), climb in climbs.items():
            floor, keys = cells.floors[j], cells.keys + way * cells.strides[j]
            beyond = rarity - floor[basins[:, j]] + floor.take(basins[:, j] + way, mode="clip")
            least = np.minimum.reduceat(np.append(climb, np.inf), self._edges[:-1])
            appeal = beyond - least / 2 - 2 * np.log1p(starts / (2 * problem.n_starts))
            appeal[~present | (beyond >= highest)] = -np.inf
            low, high = np.sort([np.arange(size), np.searchsorted(cells.keys, keys)], axis=0)
            unseen[:, j, (way + 1) // 2] = np.where(np.isin(keys, seen), -np.inf, appeal)
            uncrossed[:, j, (way + 1) // 2] = np.where(
                np.isin(low * size + high, crossed), -np.inf, appeal
            )
        # A route that nobody took between two known cells makes a timescale look too slow.
        self._goal = "an unseen combination" if np.isfinite(unseen).any() else "an untried route"
        self._appeal = unseen if np.isfinite(unseen).any() else uncrossed

    @property
    def any(self) -> bool:
        return bool(np.isfinite(self._appeal).any())

    def rate_of_finding(self) -> float:
        """Return 1 while new cells keep turning up, falling to 0 as the last find recedes."""
        table = self._problem.analysis.table
        since = (table.n_rows - self._cells.examples) / (self._problem.n_starts * (table.span + 1))
        return min(1.0, float(np.exp(-since / _RECENT_EPOCHS).sum() / 2)) * (len(since) > 1)

    def _climb(self, rows: np.ndarray, j: int, way: int) -> np.ndarray:
        """Return the climb (kT) from each row to switch j's next barrier; infinite if none."""
        cells = self._cells
        tops, ahead = cells.tops[j], cells.basins[rows, j].astype(int) - (way < 0)
        # Only rises count, so that the far wall of a basin is no nearer than its floor.
        rises = np.append(0, np.cumsum(np.maximum(way * np.diff(cells.energies[j]), 0) + 0.05))
        here = np.interp(cells.places[rows, j], np.arange(N_BINS), rises)
        climb = np.abs(rises[tops.take(ahead, mode="clip")] - here)
        return np.where((ahead >= 0) & (ahead < len(tops)), climb, np.inf)

    def push(self, count: int) -> list[Offer]:
        problem, cells, appeal = self._problem, self._cells, self._appeal.ravel()
        chosen = systematic(np.exp(appeal - appeal.max()), count, problem.rng)
        values, pushes = {}, []
        for door, walkers in Counter(chosen.tolist()).items():
            cell, j, side = map(int, np.unravel_index(door, self._appeal.shape))
            if (j, side) not in values:
                values[j, side] = cells.places[:, j] * (2 * side - 1)
            name = problem.analysis.variables.names[cells.switches[j]]
            rows = self._rows[self._edges[cell] : self._edges[cell + 1]]
            reason = f"exploring: toward {self._goal}, by a change of {name}"
            pushes.append(Push(values[j, side], rows, walkers, reason))
        return ratchet(problem, pushes)
