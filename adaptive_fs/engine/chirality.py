"""D-amino acids under a force field whose torsion terms were fitted for L.

A molecule and its mirror image have the same energy, so E_D(φ, ψ) = E_L(−φ, −ψ).
"""

from collections.abc import Collection, Sequence

import numpy as np
import openmm

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.names import AMINO_ACIDS
from adaptive_fs.molecules.parameters import plain
from adaptive_fs.molecules.topology import TopologyTable

_LEAST_VOLUME = 5e-4
"""In nm³. The three bonds from CA span 2.5e-3; a flattened centre has no hand to speak of."""


def d_residues(atoms: TopologyTable, positions: np.ndarray) -> np.ndarray:
    """Return the residues that are D-amino acids in whole (atoms, 3) positions."""
    places = np.full((len(atoms.residue_name), 4), -1)
    for column, name in enumerate(("CA", "N", "C", "CB")):
        found = np.flatnonzero(atoms.atom_name == name)
        places[atoms.atom_residue[found], column] = found
    residues = np.flatnonzero((places >= 0).all(axis=1))
    arms = positions[places[residues, 1:]] - positions[places[residues, :1]]
    return residues[np.linalg.det(arms) < -_LEAST_VOLUME]


def mirror_d_residues(
    system: openmm.System,
    atoms: TopologyTable,
    starts: Sequence[np.ndarray],
    has_own_terms: Collection[str] | None,
) -> list[str]:
    """Mirror the CMAP and the torsion phases of each D residue that was given those of an L one.

    ``has_own_terms`` names the residues that the force field knows. If None, it knows them all.
    Return a note if anything has changed.
    """
    first, *others = (set(d_residues(atoms, positions).tolist()) for positions in starts)
    if odd := next((first ^ other for other in others if other != first), None):
        raise InputError(
            f"{atoms.residue_label(min(odd))} is a D-amino acid in some starting structures and L "
            "in others; all must be of one molecule"
        )
    names = atoms.residue_name
    residues = [
        r
        for r in sorted(first)
        if names[r] in AMINO_ACIDS or (has_own_terms is not None and names[r] not in has_own_terms)
    ]
    if not residues:
        return []
    inside = np.isin(atoms.atom_residue, residues)
    for force in system.getForces():
        if isinstance(force, openmm.CMAPTorsionForce):
            _mirror_maps(force, inside)
        elif isinstance(force, openmm.PeriodicTorsionForce):
            _mirror_phases(force, inside)
    listed = ", ".join(map(atoms.residue_label, residues))
    return [f"These are D-amino acids, and get the mirror image of L's torsion terms: {listed}."]


def _mirror_maps(force: openmm.CMAPTorsionForce, inside: np.ndarray) -> None:
    mirrored: dict[int, int] = {}
    for index in range(force.getNumTorsions()):
        table, *atoms = force.getTorsionParameters(index)
        if inside[atoms[1:3]].all():
            if table not in mirrored:
                size, energies = force.getMapParameters(table)
                back = -np.arange(size) % size
                grid = np.reshape(plain(energies), (size, size))[back][:, back]
                mirrored[table] = force.addMap(size, grid.ravel().tolist())
            force.setTorsionParameters(index, mirrored[table], *atoms)


def _mirror_phases(force: openmm.PeriodicTorsionForce, inside: np.ndarray) -> None:
    for index in range(force.getNumTorsions()):
        *atoms, periodicity, phase, height = force.getTorsionParameters(index)
        if inside[atoms[1:3]].all():
            force.setTorsionParameters(index, *atoms, periodicity, -phase, height)
