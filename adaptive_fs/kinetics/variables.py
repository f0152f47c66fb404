"""The features as variables to search along: a torsion's sine and cosine become one angle."""

from collections.abc import Iterator

import numpy as np

from adaptive_fs.features.naming import ligand_distances, torsion_of
from adaptive_fs.kinetics.frames import FrameTable

_SECTORS = 36
_TURN = np.float32(2 * np.pi)


class Variables:
    """The angles come first. Each runs from 0 to 2π, from where it is least often found.

    ``sources`` is (variables, 2): the columns of the sine and cosine, or a plain column twice.
    Last come the ``collective`` coordinates, (rows, a few), for barriers that no one feature
    shows. They have no ``sources``.
    """

    def __init__(self, table: FrameTable, collective: np.ndarray) -> None:
        self.table, self._collective = table, collective
        names = table.history.names
        halves: dict[str, dict[str, int]] = {}
        for column, torsion in enumerate(map(torsion_of, names)):
            if torsion:
                halves.setdefault(torsion[0], {})[torsion[1]] = column
        angles = {name: (h["sin"], h["cos"]) for name, h in halves.items() if len(h) == 2}
        plain = sorted(set(range(len(names))).difference(*angles.values()))
        self.names = [*angles, *(names[column] for column in plain)]
        self.sources = np.array([*angles.values(), *zip(plain, plain, strict=True)])
        self.names += [f"slow coordinate {k + 1}" for k in range(collective.shape[1])]
        self.is_collective = np.arange(len(self.names)) >= len(self.sources)
        self.n_angles = len(angles)
        self.is_angle = np.arange(len(self.names)) < self.n_angles
        self.is_ligand = np.isin(np.arange(len(self.names)), ligand_distances(self.names))
        self._cuts = np.zeros(self.n_angles, np.float32)
        if angles:
            self._cuts = self._rarest_angles()

    def _rarest_angles(self) -> np.ndarray:
        """Return the middle of the emptiest arc or, of a full circle, the highest barrier.

        A barrier at the cut goes unseen, and counts would put it wherever few starts were.
        """
        size = self.n_angles * _SECTORS
        counts, steps = np.zeros((2, size))
        for rows, angles in self.blocks(np.arange(self.n_angles)):
            angles = np.nan_to_num(angles)
            sectors = (angles * (_SECTORS / _TURN)).astype(np.int32) % _SECTORS
            sectors += _SECTORS * np.arange(self.n_angles, dtype=np.int32)
            counts += np.bincount(sectors.ravel(), minlength=size)
            step = (np.diff(angles, axis=0) + np.pi) % _TURN - np.pi
            step *= self.table.remaining[rows][:-1, None] > 0
            steps += np.bincount(sectors[:-1].ravel(), step.ravel(), size)
        counts, steps = counts.reshape(-1, _SECTORS), steps.reshape(-1, _SECTORS)
        apart = np.abs(np.arange(_SECTORS)[:, None] - np.arange(_SECTORS))
        crowding = counts @ 0.02 ** np.minimum(apart, _SECTORS - apart)
        # Walkers drift downhill, so the summed drift is a rough profile.
        slopes = -steps / counts.clip(1)
        heights = np.cumsum(slopes - slopes.mean(axis=1, keepdims=True), axis=1) - slopes / 2
        cuts = np.where(counts.all(axis=1), heights.argmax(axis=1), crowding.argmin(axis=1))
        return ((cuts + 0.5) * (_TURN / _SECTORS)).astype(np.float32)

    def blocks(self, chosen: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield runs of rows with their values, for all variables or the chosen."""
        wanted = np.arange(len(self.names)) if chosen is None else chosen
        extra = np.flatnonzero(self.is_collective[wanted])
        for rows, block in self.table.blocks():
            values = block.take(self.sources[:, 0].take(wanted, mode="clip"), axis=1)
            values[:, extra] = self._collective[rows, wanted[extra] - len(self.sources)]
            places = np.flatnonzero(wanted < self.n_angles)
            cosines = block.take(self.sources[wanted[places], 1], axis=1)
            turns = (np.arctan2(values[:, places], cosines) - self._cuts[wanted[places]]) / _TURN
            values[:, places] = (turns - np.floor(turns)) * _TURN
            yield rows, values

    def take(self, chosen: np.ndarray) -> np.ndarray:
        """Return a few variables of every frame, as (rows, len(chosen))."""
        return np.concatenate([values for _, values in self.blocks(chosen)])

    def columns(self, chosen: np.ndarray) -> np.ndarray:
        """Return the features that the chosen variables are made from, but for collective ones."""
        return np.unique(self.sources[chosen[~self.is_collective[chosen]]])
