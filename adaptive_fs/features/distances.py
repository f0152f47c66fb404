"""Distances and RMSD that do not depend on how a periodic trajectory was wrapped.

Within a molecule the distance is that in the whole molecule, even if an image lies closer, as
happens for an extended chain in a small box. Between molecules it is that to the nearest image.
"""

from collections.abc import Callable, Iterator, Sequence

import mdtraj as md
import numpy as np

from adaptive_fs.biases import Definition, Distance
from adaptive_fs.errors import InputError
from adaptive_fs.features.naming import distance_name, ligand_place
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.molecules.residues import Structure, structure_of
from adaptive_fs.molecules.whole import follow
from adaptive_fs.values import Features

MOST_PAIRS = 600_000
_MOST_VALUES_AT_ONCE = 2**22


def whole_molecules(
    trajectory: md.Trajectory, structure: Structure, atoms: np.ndarray
) -> np.ndarray:
    """Return (frames, atoms, 3) positions of the sorted ``atoms``, with each molecule whole."""
    if trajectory.unitcell_lengths is None:
        return trajectory.xyz[:, atoms]
    # Going by way of every residue keeps each step far shorter than half the box.
    path = np.union1d(atoms, structure.trace(structure.polymer))
    xyz = trajectory.xyz.take(path, axis=1)
    follow(xyz, trajectory.unitcell_vectors, np.arange(-1, len(path) - 1).clip(0))
    return xyz.take(np.searchsorted(path, atoms), axis=1)


def _like(trajectory: md.Trajectory, xyz: np.ndarray) -> md.Trajectory:
    return type(trajectory)(
        xyz,
        None,
        unitcell_lengths=trajectory.unitcell_lengths,
        unitcell_angles=trajectory.unitcell_angles,
    )


def frame_chunks(trajectory: md.Trajectory, width: int) -> Iterator[md.Trajectory]:
    """Cut a trajectory so that a (frames, ``width``) array of each piece stays small."""
    step = max(1, _MOST_VALUES_AT_ONCE // width)
    for start in range(0, max(1, trajectory.n_frames), step):
        yield trajectory.slice(slice(start, start + step), copy=False)


def _distances(
    trajectory: md.Trajectory, points: np.ndarray, pairs: np.ndarray, periodic: np.ndarray
) -> np.ndarray:
    placed = _like(trajectory, points)
    values = md.compute_distances(placed, pairs, periodic=False)
    if periodic.any() and trajectory.unitcell_lengths is not None:
        values[:, periodic] = md.compute_distances(placed, pairs[periodic])
    return values


def pair_distances(
    trajectory: md.Trajectory, pairs: np.ndarray, periodic: np.ndarray
) -> np.ndarray:
    """Return (frames, pairs) nm between (pairs, 2) atoms, nearest images where ``periodic``."""
    atoms = np.unique(pairs)
    whole = whole_molecules(trajectory, structure_of(trajectory.topology), atoms)
    return _distances(trajectory, whole, np.searchsorted(atoms, pairs), periodic)


def centre_distances(definitions: Sequence[Distance], trajectory: md.Trajectory) -> np.ndarray:
    """Return (frames, len(definitions)) nm between the centres of groups."""
    structure, places = structure_of(trajectory.topology), dict[tuple[int, ...], int]()
    pairs = [[places.setdefault(g, len(places)) for g in (d.first, d.second)] for d in definitions]
    atoms = np.unique([atom for group in places for atom in group])
    whole = whole_molecules(trajectory, structure, atoms)
    centres = np.empty((trajectory.n_frames, len(places), 3), np.float32)
    for group, place in places.items():
        xyz = whole[:, np.searchsorted(atoms, group)].astype(np.float64)
        if len(group) > 1:
            _gather(trajectory, structure.molecule[structure.residue_of[list(group)]], xyz)
        centres[:, place] = xyz.mean(axis=1)
    periodic = np.array([distance.periodic for distance in definitions])
    return _distances(trajectory, centres, np.array(pairs), periodic)


class PairDistances:
    """Distances in nm between the (pairs, 2) atoms in ``pairs``."""

    def __init__(self, structure: Structure, pairs: np.ndarray) -> None:
        self.pairs, self.apart = pairs, structure.apart(pairs)
        labels = {atom: structure.atom_label(atom) for atom in np.unique(pairs).tolist()}
        self.names = [distance_name(labels[i], labels[j]) for i, j in pairs.tolist()]

    def definitions(self, boxed: bool) -> dict[str, Definition]:
        rows = zip(self.names, self.pairs.tolist(), self.apart.tolist(), strict=True)
        return {name: Distance((i,), (j,), apart and boxed) for name, (i, j), apart in rows}

    def __call__(self, trajectory: md.Trajectory) -> Features:
        return Features(self.names, pair_distances(trajectory, self.pairs, self.apart))


class LigandDistances:
    """Distances in nm from each ligand (a sorted array of atoms) to each atom of ``targets``."""

    def __init__(
        self, structure: Structure, ligands: list[np.ndarray], targets: np.ndarray, nearest: bool
    ) -> None:
        self.structure, self.ligands = structure, ligands
        self.targets, self.nearest = targets, nearest
        residues = [structure.labels[structure.residue_of[atoms[0]]] for atoms in ligands]
        self.names = [
            distance_name(
                ligand_place(f"{residue} nearest" if nearest else residue),
                structure.atom_label(target),
            )
            for residue in residues
            for target in targets
        ]

    def _distances(self, boxed: bool) -> list[Distance]:
        return [
            Distance(tuple(atoms.tolist()), (target,), boxed)
            for atoms in self.ligands
            for target in self.targets.tolist()
        ]

    def definitions(self, boxed: bool) -> dict[str, Definition]:
        return {} if self.nearest else dict(zip(self.names, self._distances(boxed), strict=True))

    def __call__(self, trajectory: md.Trajectory) -> Features:
        if not self.nearest:
            return Features(self.names, centre_distances(self._distances(True), trajectory))
        count, blocks = len(self.targets), []
        for atoms in self.ligands:
            ligand = whole_molecules(trajectory, self.structure, atoms)
            both = _like(trajectory, np.hstack([trajectory.xyz[:, self.targets], ligand]))
            shortest = np.full((trajectory.n_frames, count), np.inf, np.float32)
            for point in range(count, both.n_atoms):
                pairs = np.column_stack([np.arange(count), np.full(count, point)])
                np.minimum(shortest, md.compute_distances(both, pairs), out=shortest)
            blocks.append(shortest)
        return Features(self.names, np.hstack(blocks))


class Rmsd:
    """RMSD in nm of the sorted ``atoms`` from (atoms, 3) ``reference``, after the best fit."""

    def __init__(
        self, structure: Structure, atoms: np.ndarray, reference: np.ndarray, name: str
    ) -> None:
        self.structure, self.atoms, self.names = structure, atoms, [name]
        self.reference = reference - reference.mean(axis=0, dtype=np.float64)

    def definitions(self, boxed: bool) -> dict[str, Definition]:
        return {}

    def __call__(self, trajectory: md.Trajectory) -> Features:
        xyz = gathered(trajectory, self.structure, self.atoms)
        xyz -= xyz.mean(axis=1, keepdims=True)
        # Kabsch in float64: mdtraj's float32 RMSD is off by 0.001 nm near the reference.
        overlap = xyz.transpose(0, 2, 1) @ self.reference
        singular = np.linalg.svd(overlap, compute_uv=False)
        singular[:, -1] *= np.sign(np.linalg.det(overlap))
        square = (xyz**2).sum(axis=(1, 2)) + (self.reference**2).sum() - 2 * singular.sum(axis=1)
        rmsd = np.sqrt(square.clip(0) / len(self.atoms))
        return Features(self.names, rmsd[:, None].astype(np.float32))


def gathered(trajectory: md.Trajectory, structure: Structure, atoms: np.ndarray) -> np.ndarray:
    """Return ``atoms`` with molecules whole, and each in the image nearest to the first."""
    xyz = whole_molecules(trajectory, structure, atoms).astype(np.float64)
    _gather(trajectory, structure.molecule[structure.residue_of[atoms]], xyz)
    return xyz


def _gather(trajectory: md.Trajectory, molecules: np.ndarray, xyz: np.ndarray) -> None:
    if trajectory.unitcell_lengths is None:
        return
    anchor = xyz[:, molecules == molecules[0]].mean(axis=1)
    for molecule in np.unique(molecules[molecules != molecules[0]]):
        centre = xyz[:, molecules == molecule].mean(axis=1)
        xyz[:, molecules == molecule] += image_shift(trajectory, anchor, centre)


def image_shift(trajectory: md.Trajectory, anchor: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the (frames, 1, 3) lattice vectors that bring (frames, 3) points nearest an anchor."""
    both = _like(trajectory, np.stack([anchor, point], axis=1))
    return md.compute_displacements(both, [[0, 1]]) - (point - anchor)[:, None]


def refuse_too_many(pairs: int, of_what: str) -> None:
    """Refuse more than ``MOST_PAIRS`` pairs."""
    if pairs > MOST_PAIRS:
        raise InputError(
            f"{of_what} make more than {MOST_PAIRS:,} pairs; "
            "narrow the selection or set max_features"
        )


def spaced_pairs(
    atoms: np.ndarray, wanted: Callable[[np.ndarray], np.ndarray], most: int | None
) -> np.ndarray:
    """Return the pairs that ``wanted`` marks, among evenly spaced ``atoms`` if too many."""
    if most is None:
        refuse_too_many(len(atoms) * (len(atoms) - 1) // 2, f"{len(atoms):,} atoms")
    count = len(atoms) if most is None else min(len(atoms), int((2 * most) ** 0.5) + 8)
    while True:
        chosen = atoms[evenly_spaced(len(atoms), count)]
        pairs = chosen[np.column_stack(np.triu_indices(count, 1))]
        pairs = pairs[wanted(pairs)]
        if most is None or len(pairs) <= most:
            return pairs
        count -= 1
