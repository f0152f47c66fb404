"""Cells: the combinations of basins, along variables that have barriers, that frames fall in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adaptive_fs.kinetics.profiles import Profiles
from adaptive_fs.kinetics.variables import Variables

_MOST_EXAMINED = 64
_MOST_SWITCHES = 20
_SAME_BARRIER = 0.6
_MOST_COMPARED_FRAMES = 20_000


@dataclass(frozen=True)
class Cells:
    """The ``switches`` are variables with a barrier that no other switch shows.

    ``places`` and ``basins`` are (rows, switches): a frame's position in profile bins, and the
    number of its basin. ``tops[j]`` lists the bins of switch j's barriers, and ``energies[j]``
    is its profile.
    """

    switches: np.ndarray
    tops: list[np.ndarray]
    places: np.ndarray
    basins: np.ndarray
    energies: np.ndarray

    @cached_property
    def strides(self) -> np.ndarray:
        """How much a cell's key grows with one step up in each switch's basin."""
        return np.cumprod([1] + [len(top) + 1 for top in self.tops])[:-1]

    @cached_property
    def _unique(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys = self.basins @ self.strides
        # Successive frames mostly share a cell, so only the changes need sorting.
        changes = np.flatnonzero(np.diff(keys, prepend=-1))
        unique, first, labels = np.unique(keys[changes], return_index=True, return_inverse=True)
        return unique, changes[first], np.repeat(labels, np.diff(changes, append=len(keys)))

    @property
    def keys(self) -> np.ndarray:
        """The key of each visited cell, in rising order."""
        return self._unique[0]

    @property
    def labels(self) -> np.ndarray:
        """The number of each row's cell."""
        return self._unique[2]

    @property
    def examples(self) -> np.ndarray:
        """The first row in each cell."""
        return self._unique[1]

    @cached_property
    def floors(self) -> list[np.ndarray]:
        """The lowest point (kT) of each basin of each switch."""
        pairs = zip(self.energies, self.tops, strict=True)
        return [np.minimum.reduceat(energy, np.append(0, top)) for energy, top in pairs]


def find_cells(
    variables: Variables, profiles: Profiles, allowed: np.ndarray | None = None
) -> Cells:
    """Take the highest barriers first, and of two variables that show one, prefer an angle.

    A collective coordinate comes last, and counts only if the switches together cannot predict it.
    """
    heights = profiles.barriers.max(axis=1) * (True if allowed is None else allowed)
    heights[: variables.n_angles] *= 3
    heights[variables.is_collective] *= 1e-3
    examined = np.argsort(-heights, kind="stable")[: min(_MOST_EXAMINED, (heights > 0).sum())]
    values = variables.take(examined)
    stride = len(values) // _MOST_COMPARED_FRAMES + 1
    known = np.zeros((0, len(values[::stride])), np.float32)
    chosen: list[int] = []
    n_keys = 1
    for position, variable in enumerate(examined):
        top = np.flatnonzero(profiles.barriers[variable])
        sides = (profiles.place(variable, values[::stride, position]) > top[:, None]).astype("f4")
        sides -= sides.mean(axis=1, keepdims=True)
        sides /= np.linalg.norm(sides, axis=1, keepdims=True).clip(1e-9)
        is_new = np.abs(sides @ known.T).max(axis=1, initial=0) < _SAME_BARRIER
        if variables.is_collective[variable] and len(known):
            explained = known.T @ np.linalg.lstsq(known.T, sides.T, rcond=None)[0]
            is_new = np.linalg.norm(explained, axis=0) < _SAME_BARRIER
        if is_new.any() and len(chosen) < _MOST_SWITCHES and n_keys * (len(top) + 1) < 2**62:
            chosen.append(position)
            n_keys *= len(top) + 1
            known = np.concatenate([known, sides])
    return divide(profiles, examined[chosen], values[:, chosen])


def divide(profiles: Profiles, switches: np.ndarray, values: np.ndarray) -> Cells:
    """Sort frames into the basins of the given variables; ``values`` is (frames, switches)."""
    tops = [np.flatnonzero(profiles.barriers[switch]) for switch in switches]
    places = np.empty(values.shape, np.float32, order="F")
    basins = np.zeros(values.shape, np.int8, order="F")
    for j, switch in enumerate(switches):
        places[:, j] = profiles.place(switch, values[:, j])
        for barrier in tops[j]:
            basins[:, j] += places[:, j] > barrier
    return Cells(switches, tops, places, basins, profiles.free_energy[switches])
