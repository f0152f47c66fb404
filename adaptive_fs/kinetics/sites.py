"""Where a ligand is, by its distances to the CA atoms: in its binding site, or in the bulk."""

from collections.abc import Sequence
from typing import NamedTuple

import mdtraj as md
import numpy as np

from adaptive_fs.features.naming import ligand_distances, residues_of
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.molecules.boxes import distances_to, lengths_of
from adaptive_fs.molecules.ligands import binding_ligand
from adaptive_fs.molecules.residues import structure_of
from adaptive_fs.values import BOLTZMANN, Ligand, Restraint

BULK_DISTANCE = 1.2
"""A ligand is in the bulk when it is further than this (nm) from every CA atom."""

# A pose is the distances to the first shell of residues. A shift s changes those by s / √3 (RMS),
# so the core reaches about 0.2 nm from the pose, and the bound state about 0.45 nm.
_SHELL, _CORE, _BOUND = 8, 0.12, 0.25
SITE_RADIUS = 0.45
# Fewer than three escapes leave a lifetime open by more than this factor.
_ALIKE = 5
_BLOCK_FRAMES, _MOST_POSES, _GRID, _MOST_INTERMEDIATES = 20, 200, 20, 8


class Site(NamedTuple):
    """The ``columns`` of the distances to the nearest CA atoms, and their values in the pose."""

    columns: np.ndarray
    pose: np.ndarray
    is_input: bool = False

    def gap(self, distances: np.ndarray) -> np.ndarray:
        """Return the RMS difference (nm) of each row of (frames, columns) from the pose."""
        return np.sqrt(np.mean((distances - self.pose) ** 2, axis=-1))

    def holds(self, table: FrameTable) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row is in the site's core, and whether it is bound."""
        gap = self.gap(table.take(self.columns))
        return gap < _CORE, gap < _BOUND


def ligand_of(
    frame: md.Trajectory, restraints: Sequence[Restraint] = (), temperature: float = 300.0
) -> Ligand | None:
    """Return the ligand of one frame of a solute, if it has exactly one and a box."""
    label = binding_ligand(frame.topology)
    if label is None or frame.unitcell_vectors is None:
        return None
    structure, xyz, box = structure_of(frame.topology), frame.xyz[0], frame.unitcell_vectors[0]
    own = set(structure.atoms[structure.labels.index(label)].values())
    # A restraint within the ligand changes what it is, but not where it may go.
    acting = [r for r in restraints if not own.isdisjoint(r.first + r.second)]
    acting = [r for r in acting if not (r.second and own.issuperset(r.first + r.second))]
    acting = [
        r if own.issuperset(r.first) else r._replace(first=r.second, second=r.first) for r in acting
    ]
    walls = tuple(
        r
        for r in acting
        if r.first
        and r.second
        and not r.low
        and own.issuperset(r.first)
        and own.isdisjoint(r.second)
    )
    points, is_bulk = _grid(xyz[structure.alpha_carbons], box, _GRID * (2 if walls else 1))
    energies = np.zeros(len(points))
    for wall in walls:
        energies += wall.stiffness / 2 * beyond(wall, points, xyz, box).clip(0) ** 2
    volume = abs(np.linalg.det(box)) * np.mean(
        is_bulk * np.exp(-energies / (BOLTZMANN * temperature))
    )
    is_cut_off, n_residues = bool(energies[~is_bulk].any()), len(structure.alpha_carbons)
    return Ligand(label, float(volume), n_residues, walls, is_cut_off, len(walls) < len(acting))


def beyond(wall: Restraint, points: np.ndarray, xyz: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return how far (nm) each of (n, 3) ``points`` lies outside a wall, in the frame ``xyz``."""
    return lengths_of(points - xyz[list(wall.second)].mean(axis=0), box) - wall.high


def bulk_volume(alpha_carbons: np.ndarray, box: np.ndarray) -> float:
    """Return the volume (nm³) of the bulk, for (atoms, 3) positions and three box vectors."""
    return float(abs(np.linalg.det(box)) * _grid(alpha_carbons, box, _GRID)[1].mean())


def _grid(alpha_carbons: np.ndarray, box: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points that fill the box evenly, and whether each is in the bulk."""
    points = (np.indices((size,) * 3).reshape(3, -1).T + 0.5) / size @ box
    return points, distances_to(alpha_carbons, points, box, BULK_DISTANCE) >= BULK_DISTANCE


def distance_columns(names: Sequence[str], label: str) -> list[int]:
    """Return the columns of a ligand's distances: from its centre, if there are any such."""
    own = [c for c in ligand_distances(names) if residues_of(names[c])[:1] == [label]]
    return [column for column in own if f"{label} nearest," not in names[column]] or own


def in_bulk(table: FrameTable, columns: Sequence[int]) -> np.ndarray:
    return np.concatenate([a[:, columns].min(axis=1) for a in table.history.arrays]) > BULK_DISTANCE


def find_site(table: FrameTable, columns: Sequence[int]) -> Site | None:
    """Return the input's pose if no unbiased walker has left it, or else the longest-lived pose.

    A few escapes cannot rank lifetimes that are alike, so of those the most buried pose is taken.
    """
    blocks = _Blocks(table, np.asarray(columns))
    held = np.flatnonzero(blocks.is_held)
    if not len(held):
        return None
    sites = [_site_at(mean) for mean in blocks.means[held[evenly_spaced(len(held), _MOST_POSES)]]]
    lifetimes, is_left, members = zip(*map(blocks.judge, sites), strict=True)
    at_input, merits = table.history.arrays[0][0, columns], np.array(lifetimes)
    is_input = np.array([site.gap(at_input[site.columns]) < _BOUND for site in sites])
    if (kept := is_input & ~np.array(is_left)).any():
        merits *= kept
    rivals = np.flatnonzero(merits >= merits.max() / _ALIKE)
    best = min(rivals, key=lambda rival: sites[rival].pose.mean())
    site = _site_at(np.median(blocks.means[members[best]], axis=0))
    return Site(np.asarray(columns)[site.columns], site.pose, bool(is_input[best]))


def common_poses(table: FrameTable, columns: Sequence[int], rows: np.ndarray) -> list[Site]:
    """Return the poses that two or more of ``rows`` share, the commonest first."""
    rows, poses = rows[evenly_spaced(len(rows), _MOST_POSES)], list[Site]()
    distances = table.read(rows)[:, columns]
    while len(distances) > 1 and len(poses) < _MOST_INTERMEDIATES:
        gaps = np.array([site.gap(distances[:, site.columns]) for site in map(_site_at, distances)])
        best = gaps[(gaps < _CORE).sum(axis=1).argmax()]
        if (best < _CORE).sum() < 2:
            break
        site = _site_at(np.median(distances[best < _CORE], axis=0))
        poses.append(Site(np.asarray(columns)[site.columns], site.pose))
        distances = distances[best > _BOUND]
    return poses


def _site_at(distances: np.ndarray) -> Site:
    shell = np.sort(np.argsort(distances, kind="stable")[:_SHELL])
    return Site(shell, distances[shell])


class _Blocks:
    """Short runs of frames. The ligand ``is_held`` in one if its distances hardly change."""

    def __init__(self, table: FrameTable, columns: np.ndarray) -> None:
        found = []
        for number, array in enumerate(table.history.arrays):
            count = max(len(array) // _BLOCK_FRAMES, 1)
            blocks = array[len(array) % count :, columns].reshape(count, -1, len(columns))
            means = blocks.mean(axis=1)
            shells = np.argsort(means, axis=1)[:, None, :_SHELL]
            spread = np.sqrt(np.take_along_axis(blocks, shells, 2).var(axis=1).mean(axis=1))
            is_held = (spread < _CORE) & (means.min(axis=1) < BULK_DISTANCE - _BOUND)
            found.append((means, is_held, np.full(count, blocks.shape[1]), np.full(count, number)))
        joined = map(np.concatenate, zip(*found, strict=True))
        self.means, self.is_held, self._lengths, self._segments = joined
        self._is_unbiased = np.array([not s.bias for s in table.history.starts])[self._segments]

    def judge(self, site: Site) -> tuple[float, bool, np.ndarray]:
        """Return a pose's lifetime in frames, whether it was left without a bias, and its blocks.

        The lifetime is the time in the pose, over one more than the number of escapes.
        """
        gap, is_unbiased = site.gap(self.means[:, site.columns]), self._is_unbiased
        inside = self.is_held & (gap < _CORE)
        marks = np.flatnonzero(inside | (gap > _BOUND))
        escapes = marks[:-1][
            inside[marks[:-1]] & ~inside[marks[1:]] & (np.diff(self._segments[marks]) == 0)
        ]
        # A bias that pulls the ligand out of a pose says nothing against that pose.
        lifetime = max(
            self._lengths[inside & kept].sum() / (kept[escapes].sum() + 1)
            for kept in (is_unbiased, np.ones_like(is_unbiased))
        )
        undisturbed = inside & is_unbiased
        return lifetime, is_unbiased[escapes].any(), undisturbed if undisturbed.any() else inside
