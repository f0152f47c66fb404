"""A ligand's standard binding free energy, and its on and off rates."""

import math
from typing import NamedTuple

import numpy as np

from adaptive_fs.features.naming import ligand_distances, residues_of
from adaptive_fs.kinetics.model import Model
from adaptive_fs.kinetics.support import Interval

BULK_DISTANCE = 1.2
"""A ligand is in the bulk when it is further than this (nm) from every CA atom."""

_STANDARD_VOLUME = 1.66053907
_GRID = 20


class Binding(NamedTuple):
    """``free_energy`` is in kJ/mol at 1 M, ``on_rate`` in 1/(M·s) and ``off_rate`` in 1/s.

    ``state`` is the number of the bound state, if one is known.
    """

    free_energy: Interval = Interval()
    on_rate: Interval = Interval(low=0)
    off_rate: Interval = Interval(low=0)
    state: int | None = None


def bulk_volume(alpha_carbons: np.ndarray, box: np.ndarray) -> float:
    """Return the volume (nm³) of the bulk, for (atoms, 3) positions and three box vectors."""
    from scipy.spatial import KDTree

    inside = alpha_carbons @ np.linalg.inv(box) % 1
    shifts = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    images = KDTree((inside[:, None] + shifts).reshape(-1, 3) @ box)
    grid = (np.indices((_GRID,) * 3).reshape(3, -1).T + 0.5) / _GRID
    distances, _ = images.query(grid @ box, distance_upper_bound=BULK_DISTANCE)
    return float(abs(np.linalg.det(box)) * np.isinf(distances).mean())


def has_one_ligand(names: list[str]) -> bool:
    return len({residues_of(names[column])[0] for column in ligand_distances(names)}) == 1


def estimate_binding(model: Model, trusted: np.ndarray) -> Binding:
    """The bound state is the most populated one that is rarely in the bulk.

    K = (P_bound / P_bulk) · V_bulk / V°, the off rate is one over the mean first-passage time to
    the state that holds most of the bulk, and the on rate is K times that.
    """
    table, partition = model.analysis.table, model.partition
    columns, volume = ligand_distances(table.history.names), table.history.bulk_volume
    bulk = np.concatenate(
        [block[:, columns].min(axis=1) > BULK_DISTANCE for _, block in table.blocks()]
    )
    weights, size = model.balance.weights, partition.n_connected
    in_bulk = np.bincount(partition.nearest, weights * bulk, size)
    held = np.flatnonzero(in_bulk < 0.01 * np.bincount(partition.nearest, weights, size))
    # A state that is not yet connected, or is contradicted, may be the true pose.
    if not len(held) or not in_bulk.any() or len(partition.stays) > size or not trusted.all():
        return Binding()
    bound, free = int(held[0]), int(in_bulk.argmax())
    stays = [view.passage[:, bound, free] + math.log(1e-12) for view in model.views]
    off_rate = model.judge_time([-stay for stay in stays])
    if not volume:
        return Binding(off_rate=off_rate, state=bound)
    views, connected = model.group_populations(np.where(bulk, 2, partition.nearest == bound))
    constants = [view[:, 1] - view[:, 2] + math.log(volume / _STANDARD_VOLUME) for view in views]
    sound = bool(connected[1:].all())
    on_rate = model.judge_time([k - stay for k, stay in zip(constants, stays, strict=True)], sound)
    return Binding(
        model.judge(constants, sound).times(-model.analysis.kt), on_rate, off_rate, bound
    )
