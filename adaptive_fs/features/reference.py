"""Reads a reference structure, and matches its atoms to the system's.

Atoms match by the order and kind of their residues and by their own names, so the reference may be
numbered differently, and may lack solvent and hydrogens.
"""

from collections.abc import Callable
from pathlib import Path

import mdtraj as md
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from adaptive_fs.errors import InputError
from adaptive_fs.features.distances import gathered
from adaptive_fs.molecules.files import read_topology
from adaptive_fs.molecules.residues import Structure, structure_of

_TOUCHING_NM = 1.0  # as far as CA atoms in contact


def read_reference(file: Path) -> md.Trajectory:
    """Return the first model of a structure file, with its box if it has one."""
    found = read_topology(file)
    if not found.has_positions:
        raise InputError(f"'{file.name}' holds no coordinates; give a pdb, cif or gro file")
    frame = md.Trajectory(found.positions[None], found.atoms.to_mdtraj())
    frame.unitcell_vectors = None if found.box is None else found.box[None]
    return frame


def assembled(frame: md.Trajectory, structure: Structure, atoms: np.ndarray) -> np.ndarray:
    """Return (1, atoms, 3) positions as written if they form one whole complex, or else gathered.

    In a crystal's cell, a chain's nearest image can be a lattice neighbour and not its partner.
    """
    written, moved = frame.xyz[:, atoms].astype(np.float64), gathered(frame, structure, atoms)
    molecules = structure.molecule[structure.residue_of[atoms]]
    torn = np.abs(np.diff((moved - written)[0], axis=0)).max(axis=1, initial=0) > 0.01
    if not torn.any() or torn[np.diff(molecules) == 0].any():
        return moved
    tree = KDTree(written[0])
    pieces, _ = connected_components(
        tree.sparse_distance_matrix(tree, _TOUCHING_NM, output_type="coo_matrix")
    )
    return written if pieces == 1 else moved


def matched(
    frame: md.Trajectory,
    file: Path,
    choose: Callable[[md.Trajectory], np.ndarray],
    every_atom: bool = True,
    place: Callable[[md.Trajectory, Structure, np.ndarray], np.ndarray] = assembled,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atoms that ``choose`` finds in ``frame`` and their (atoms, 3) places in ``file``.

    Unless ``every_atom`` must match, only the residues must, and the atoms that both have are kept.
    """
    reference = read_reference(file)
    # The cell of a crystal or a dummy box can be smaller than the molecule.
    if frame.unitcell_lengths is None:
        reference.unitcell_vectors = None
    # A file written without insertion codes runs neighbours such as PRO60B and PRO60C together.
    if reference.n_residues < frame.n_residues and _listing(reference) == _listing(frame):
        reference.topology = frame.topology
    ours, theirs = structure_of(frame.topology), structure_of(reference.topology)
    atoms, their_atoms = choose(frame), choose(reference)
    ours_named, theirs_named = _identities(ours, atoms), _identities(theirs, their_atoms)
    shared = [key for key in ours_named if key in theirs_named]
    depth = 3 if every_atom else 2
    found = {key[:depth] for key in shared}
    for problem, owner, own_atoms, named in (
        ("has no match for", ours, atoms, ours_named),
        ("has an extra", theirs, their_atoms, theirs_named),
    ):
        if odd := [row for key, row in named.items() if key[:depth] not in found]:
            raise InputError(
                f"'{file.name}' {problem} {owner.atom_label(own_atoms[odd[0]])}; "
                "give a selection that both structures share"
            )
    xyz = place(reference, theirs, their_atoms)[0]
    return atoms[[ours_named[key] for key in shared]], xyz[[theirs_named[key] for key in shared]]


def _listing(frame: md.Trajectory) -> list[tuple[str, str]]:
    structure = structure_of(frame.topology)
    kinds = [structure.kinds[residue] for residue in structure.residue_of]
    return list(zip(kinds, structure.elements, strict=True))


def _identities(structure: Structure, atoms: np.ndarray) -> dict[tuple[int, str, str], int]:
    residues, ranks = np.unique(structure.residue_of[atoms], return_inverse=True)
    return {
        (int(rank), structure.kinds[residues[rank]], structure.atom_names[atom]): place
        for place, (rank, atom) in enumerate(zip(ranks, atoms, strict=True))
    }
