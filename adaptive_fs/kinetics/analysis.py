"""The steps from features to anchors, each taken when first needed and shared by all who ask."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.anchors import Anchors, choose_anchors
from adaptive_fs.kinetics.basis import Basis, build_basis
from adaptive_fs.kinetics.cells import Cells, divide, find_cells
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.lineage import lineage_weights
from adaptive_fs.kinetics.profiles import Profiles, fit_lines, measure_profiles
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.space import Space, build_space, slow_coordinates, tica_lag
from adaptive_fs.kinetics.variables import Variables
from adaptive_fs.values import BOLTZMANN

NUMERICAL_FAILURES = (ArithmeticError, np.linalg.LinAlgError)
_SLOPE_HEIGHT = 3.0
_MOST_AXES, _MOST_CORRECTED, _MOST_COLLECTIVE = 8, 3, 4


class Analysis:
    """Any attribute may raise TooFewData."""

    def __init__(
        self,
        table: FrameTable,
        selected: Sequence[str],
        settings: ModelSettings,
        rng: np.random.Generator,
    ) -> None:
        self.table, self.settings = table, settings
        self.selected = np.sort(table.columns(selected))
        self.kt = BOLTZMANN * table.history.temperature
        self._random_seed = int(rng.integers(2**63))

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a stream that does not depend on the order in which the steps are taken."""
        return np.random.default_rng([self._random_seed, *purpose.encode()])

    @cached_property
    def selected_coordinates(self) -> np.ndarray:
        """(rows, dim): TICA of the selected features."""
        lag, rng = tica_lag(self.table, self.settings), self.rng("coordinates")
        return slow_coordinates(self.table, self.selected, lag, self.settings.dim, rng)[0]

    @cached_property
    def variables(self) -> Variables:
        collective = np.zeros((self.table.n_rows, 0), np.float32)
        if len(self.selected) > 1:
            with suppress(TooFewData, *NUMERICAL_FAILURES):
                collective = self.selected_coordinates[:, :_MOST_COLLECTIVE]
        return Variables(self.table, collective)

    @cached_property
    def profiles(self) -> Profiles:
        return measure_profiles(self.variables)

    @cached_property
    def cells(self) -> Cells:
        return find_cells(self.variables, self.profiles)

    @cached_property
    def space(self) -> Space:
        """The model's coordinates, from the switches and the anharmonic selected features.

        A slow harmonic feature holds no states, yet TICA would mix it with those that do. A
        switch that the selector passed over would hide a state. A collective switch needs
        every selected feature, however harmonic each looks alone.
        """
        columns = self.selected
        if len(self.cells.switches):
            if not self.variables.is_collective[self.cells.switches].any():
                anharmonic = self.variables.columns(np.flatnonzero(self.profiles.anharmonic))
                columns = np.intersect1d(columns, anharmonic)
            columns = np.union1d(columns, self.variables.columns(self.cells.switches))
        return build_space(self.table, columns, self.cells, self.settings, self.rng("space"))

    @cached_property
    def _guides(self) -> np.ndarray:
        """The switches, then the modelled angles: the variables whose slopes matter most."""
        angles = self.variables.sources[: self.variables.n_angles]
        modelled = np.flatnonzero(np.isin(angles, self.space.columns).any(axis=1))
        return np.array(list(dict.fromkeys([*self.cells.switches, *modelled])), int)[
            : 2 * _MOST_AXES
        ]

    @cached_property
    def axes(self) -> np.ndarray:
        """The space's axes, then those guides that are not among them.

        A slow coordinate is nearly flat on the lower slopes of a barrier, where these are not.
        """
        axes = self.space.axes
        if not len(self._guides):
            return axes
        values = self.variables.take(self._guides)
        stride = len(axes) // 5_000 + 1
        with np.errstate(all="ignore"):
            likeness = np.corrcoef(values[::stride].T, axes[::stride].T)[
                : values.shape[1], values.shape[1] :
            ]
        new = np.flatnonzero(np.abs(likeness).max(axis=1) < 0.999)
        return np.hstack([axes, values[:, new[: max(_MOST_AXES - axes.shape[1], 0)]]])

    @cached_property
    def slowest_omitted(self) -> float:
        """The longest relaxation time, in frames, of a harmonic variable that the model omits."""
        profiles, sources = self.profiles, self.variables.sources
        slopes = fit_lines(profiles.position, profiles.drift, profiles.count)[1][: len(sources)]
        omitted = ~np.isin(sources, self.space.columns).any(axis=1)
        omitted &= ~profiles.anharmonic[: len(sources)]
        return float((-1 / slopes[omitted & (slopes < 0)]).max(initial=0))

    @cached_property
    def basis(self) -> Basis:
        return build_basis(self.axes, self.space)

    @cached_property
    def anchors(self) -> Anchors:
        starts = self.table.offsets[:-1]
        landscape = divide(self.profiles, self._guides, self.variables.take(self._guides)[starts])
        on_slope = landscape.heights().max(axis=1, initial=0) > _SLOPE_HEIGHT
        rng = self.rng("anchors")
        anchors = choose_anchors(self.table, self.space, self.basis, on_slope, self.settings, rng)
        if not anchors.cooling:
            return anchors
        places = self.cells.places[:, :_MOST_CORRECTED]
        return replace(
            anchors, counts=lineage_weights(self.table, self.basis, anchors.rows, places)
        )
