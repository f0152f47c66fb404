"""What an estimator is given, and what it gives back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from adaptive_fs.kinetics import states
from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.cells import find_cells
from adaptive_fs.kinetics.coordinates import CoordinateValues
from adaptive_fs.kinetics.counting import Counting, UnbiasedPaths
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.landscape import LEAST_BARRIER, Profile
from adaptive_fs.kinetics.pcca import memberships
from adaptive_fs.kinetics.profiles import N_BINS
from adaptive_fs.kinetics.question import Question, Regions
from adaptive_fs.kinetics.space import cluster, cluster_count, tica_lag
from adaptive_fs.kinetics.states import Partition
from adaptive_fs.kinetics.support import Interval
from adaptive_fs.kinetics.umbrella import Umbrella, weighing_segments

MOST_COORDINATES = 4
"""States are combinations of basins along at most this many coordinates."""

_CORE_MEMBERSHIP = 0.9


class Model(Protocol):
    """An estimator's result. Every array has a value for each frame, segments end to end."""

    @property
    def weights(self) -> np.ndarray:
        """The best guess at the equilibrium weights, with a total of 1."""

    def free_energy(self, part: np.ndarray, other: np.ndarray) -> Interval:
        """Return −ln(P(part) / P(other)), where each says how far a frame belongs, from 0 to 1."""

    def passage_time(self, source: np.ndarray, target: np.ndarray) -> Interval:
        """Return the mean first-passage time in ps between two sets of frames, as booleans."""

    def timescales(self) -> list[Interval]:
        """Return relaxation times in ps, slowest first."""


class EstimationProblem:
    """All segments of a campaign, with the states that they fall in.

    Arrays have a value for each frame, segments end to end; ``split`` cuts one into segments.
    ``history.starts[i].bias`` is empty unless segment i is biased. ``lag`` is in frames, and ``kt``
    in kJ/mol. What is computed on demand may raise TooFewData.
    """

    def __init__(
        self,
        table: FrameTable,
        analysis: Analysis,
        question: Question,
        regions: Regions | None = None,
    ) -> None:
        self.table, self.analysis, self.question = table, analysis, question
        self.history, self.kt, self.rng = table.history, analysis.kt, analysis.rng
        self.split, self.values = table.split, CoordinateValues(table)
        self.regions = regions or (question.regions(table) if question.states else None)

    @property
    def lag(self) -> int:
        return tica_lag(self.analysis.table, self.analysis.settings)

    @cached_property
    def is_unbiased(self) -> np.ndarray:
        return np.repeat([not start.bias for start in self.history.starts], self.table.lengths)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """(frames, dim): TICA of the selected features, fitted to the unbiased segments."""
        if self.is_unbiased.all():
            return self.analysis.selected_coordinates
        tica, columns = self.analysis.tica, self.analysis.selected
        return np.concatenate([tica.transform(a[:, columns]) for a in self.history.arrays])

    @cached_property
    def _clusters(self) -> np.ndarray:
        count = cluster_count(self.analysis.table, self.analysis.settings)
        return cluster(self.coordinates, count, self.rng("microstates"))

    @cached_property
    def microstates(self) -> np.ndarray:
        """k-means clusters of ``coordinates``, cut so that none crosses the edge of a core."""
        partition = self.partition
        places = 2 * partition.labels + (partition.cores >= 0)
        return np.unique(self._clusters * (places.max() + 1) + places, return_inverse=True)[1]

    @cached_property
    def umbrella(self) -> Umbrella | None:
        """MBAR on the walkers that weigh, if there are any."""
        chosen = weighing_segments(self.history)
        if not chosen.any():
            return None
        return Umbrella(self.table, self.values, chosen, self.kt, self.rng("umbrella"))

    @cached_property
    def profiles(self) -> list[Profile]:
        """The free energy along each biased coordinate."""
        if (umbrella := self.umbrella) is None:
            return []
        return [
            Profile.of(self.values[one][umbrella.paths.rows], umbrella.weights, one.is_angle)
            for one in umbrella.coordinates
        ]

    @cached_property
    def partition(self) -> Partition:
        """The question's states; or else those that were found, the most populated first."""
        umbrella, profiles = self.umbrella, self.profiles
        values = [self.values[one] for one in umbrella.coordinates] if umbrella else []
        if self.regions:
            return states.of_question(self.question.states, self.regions, profiles, values)
        if umbrella:
            are_angles = [one.is_angle for one in umbrella.coordinates]
            found = states.weighted_basins(
                values, are_angles, umbrella.paths.rows, umbrella.weights
            )
        else:
            found = self._drift_basins()
        if count := self.analysis.settings.n_states:
            found = self._lumps(count, found.tops)
        if umbrella:
            labels, size = found.labels[umbrella.paths.rows], len(found.names)
            return found.ranked(np.bincount(labels, umbrella.weights, size))
        return found.ranked(self.every_passage(found).standing())

    def every_passage(self, partition: Partition) -> Counting:
        """Count from wherever the walkers began, which is good for no more than a guess."""
        paths = UnbiasedPaths(self.table, partition.cores, self.rng("counting"))
        return Counting(paths, partition.cores, len(partition.names))

    @cached_property
    def counting(self) -> Counting:
        """The passages between the states of the walkers that have forgotten their starts."""
        cores, size, rng = self.partition.cores, len(self.partition.names), self.rng("counting")
        waits = UnbiasedPaths(self.table, cores, rng).memories(self.coordinates, cores, size)
        return Counting(UnbiasedPaths(self.table, cores, rng, waits), cores, size)

    def _lumps(self, count: int, tops: Sequence[np.ndarray]) -> Partition:
        shares = memberships(self.table, self._clusters, self.lag, count)[self._clusters, :count]
        labels = np.unique(shares.argmax(axis=1), return_inverse=True)[1]
        in_core = (shares.max(axis=1) > _CORE_MEMBERSHIP) | (count == 1)
        return states.numbered(labels, np.where(in_core, labels, -1), tops)

    def _drift_basins(self) -> Partition:
        """Without weights, take the basins that the drift of the selected features shows."""
        variables, drift = self.analysis.variables, self.analysis.profiles
        allowed = drift.barriers.max(axis=1) >= LEAST_BARRIER
        allowed[: len(variables.sources)] &= np.isin(variables.sources, self.analysis.selected).any(
            1
        )
        switches = find_cells(variables, drift, allowed).switches[:MOST_COORDINATES]
        if not len(switches):
            everywhere = np.zeros(self.table.n_rows, int)
            return states.numbered(everywhere, everywhere)
        grid, values = np.arange(N_BINS, dtype=float), variables.take(switches).T
        landscapes = [
            (
                Profile(grid, drift.free_energy[j], drift.count[j] > 0),
                grid[drift.barriers[j] >= LEAST_BARRIER],
            )
            for j in switches
        ]
        places = list(map(drift.place, switches, values))
        found = states.of_basins(places, lambda place, _: landscapes[place])
        labels, cores = np.zeros(self.table.n_rows, int), np.full(self.table.n_rows, -1)
        labels[self.is_unbiased], cores[self.is_unbiased] = found.labels, found.cores
        return states.numbered(labels, cores)
