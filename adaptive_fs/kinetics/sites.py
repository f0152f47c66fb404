"""Where a ligand is, by its distances to the CA atoms: in its binding site, or in the bulk."""

from collections.abc import Sequence
from typing import NamedTuple

import mdtraj as md
import numpy as np

from adaptive_fs.features.ligands import binding_ligand
from adaptive_fs.features.naming import ligand_distances, residues_of
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.features.structure import structure_of
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.values import Ligand

BULK_DISTANCE = 1.2
"""A ligand is in the bulk when it is further than this (nm) from every CA atom."""

# A pose is the distances to the first shell of residues. A shift s changes those by s / √3 (RMS),
# so the core reaches about 0.2 nm from the pose, and the bound state about 0.45 nm.
_SHELL, _CORE, _BOUND = 8, 0.12, 0.25
_BLOCK_FRAMES, _MOST_POSES, _GRID = 20, 200, 20


class Site(NamedTuple):
    """The ``columns`` of the distances to the nearest CA atoms, and their values in the pose."""

    columns: np.ndarray
    pose: np.ndarray

    def gap(self, distances: np.ndarray) -> np.ndarray:
        """Return the RMS difference (nm) of each row of (frames, columns) from the pose."""
        return np.sqrt(np.mean((distances - self.pose) ** 2, axis=-1))

    def holds(self, table: FrameTable) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row is in the site's core, and whether it is bound."""
        gap = self.gap(table.take(self.columns))
        return gap < _CORE, gap < _BOUND


def ligand_of(frame: md.Trajectory) -> Ligand | None:
    """Return the ligand of one frame of a solute, if it has exactly one and a box."""
    label = binding_ligand(frame.topology)
    if label is None or frame.unitcell_vectors is None:
        return None
    alpha_carbons = frame.xyz[0, structure_of(frame.topology).alpha_carbons]
    return Ligand(label, bulk_volume(alpha_carbons, frame.unitcell_vectors[0]))


def bulk_volume(alpha_carbons: np.ndarray, box: np.ndarray) -> float:
    """Return the volume (nm³) of the bulk, for (atoms, 3) positions and three box vectors."""
    from scipy.spatial import KDTree

    inside = alpha_carbons @ np.linalg.inv(box) % 1
    shifts = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    images = KDTree((inside[:, None] + shifts).reshape(-1, 3) @ box)
    grid = (np.indices((_GRID,) * 3).reshape(3, -1).T + 0.5) / _GRID
    distances, _ = images.query(grid @ box, distance_upper_bound=BULK_DISTANCE)
    return float(abs(np.linalg.det(box)) * np.isinf(distances).mean())


def distance_columns(names: Sequence[str], label: str) -> list[int]:
    """Return the columns of a ligand's distances: from its centre, if there are any such."""
    own = [c for c in ligand_distances(names) if residues_of(names[c])[:1] == [label]]
    return [column for column in own if f"{label} nearest," not in names[column]] or own


def in_bulk(table: FrameTable, columns: Sequence[int]) -> np.ndarray:
    return np.concatenate([a[:, columns].min(axis=1) for a in table.history.arrays]) > BULK_DISTANCE


def find_site(table: FrameTable, columns: Sequence[int]) -> Site | None:
    """Return the input's pose if no unbiased walker has left it, or else the longest-lived pose.

    The ligand holds a pose in a block of frames in which its distances hardly change. A pose
    lives for the time spent in it, over one more than the number of escapes.
    """
    means, is_held, lengths, segments = _blocks(table, np.asarray(columns))
    held = np.flatnonzero(is_held)
    if not len(held):
        return None
    is_unbiased = np.array([not start.bias for start in table.history.starts])[segments]
    goes_on = np.diff(segments) == 0
    at_input, best, longest = table.history.arrays[0][0, columns], None, -1.0
    for mean in means[held[evenly_spaced(len(held), _MOST_POSES)]]:
        site = _site_at(mean)
        gap = site.gap(means[:, site.columns])
        inside = is_held & (gap < _CORE)
        # An escape is a held block after which the ligand is gone before it is held here again.
        marks = np.flatnonzero(inside | (gap > _BOUND) | ~np.append(goes_on, False))
        escapes = marks[:-1][
            inside[marks[:-1]] & (gap[marks[1:]] > _BOUND) & (np.diff(segments[marks]) == 0)
        ]
        # A bias that pulls the ligand out of a pose says nothing against that pose.
        lifetime = max(
            lengths[inside & kept].sum() / (kept[escapes].sum() + 1)
            for kept in (is_unbiased, np.ones_like(is_unbiased))
        )
        is_input = site.gap(at_input[site.columns]) < _BOUND and not is_unbiased[escapes].any()
        lifetime += table.n_rows * (is_input and (inside & is_unbiased).any())
        if lifetime > longest:
            best, longest = inside & is_unbiased if (inside & is_unbiased).any() else inside, lifetime
    site = _site_at(np.median(means[best], axis=0))
    return Site(np.asarray(columns)[site.columns], site.pose)


def _site_at(distances: np.ndarray) -> Site:
    shell = np.sort(np.argsort(distances, kind="stable")[:_SHELL])
    return Site(shell, distances[shell])


def _blocks(table: FrameTable, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each block's mean distances, whether it holds a pose, its length and its segment."""
    found = []
    for number, array in enumerate(table.history.arrays):
        count = max(len(array) // _BLOCK_FRAMES, 1)
        blocks = array[len(array) % count :, columns].reshape(count, -1, len(columns))
        means = blocks.mean(axis=1)
        shells = np.argsort(means, axis=1)[:, None, :_SHELL]
        spread = np.sqrt(np.take_along_axis(blocks, shells, 2).var(axis=1).mean(axis=1))
        is_held = (spread < _CORE) & (means.min(axis=1) < BULK_DISTANCE - _BOUND)
        found.append((means, is_held, np.full(count, blocks.shape[1]), np.full(count, number)))
    return tuple(map(np.concatenate, zip(*found, strict=True)))
