"""Turns a featurizer's selection into residues or atoms, and refuses one that gives none."""

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.residues import Structure, structure_of
from adaptive_fs.molecules.selections import select_atoms


def _among(
    frame: md.Trajectory, residues: list[int], selection: str | None, kind: str
) -> list[int]:
    if selection:
        atoms = select_atoms(frame.topology, selection)
        chosen = set(structure_of(frame.topology).residue_of[atoms].tolist())
        residues = [residue for residue in residues if residue in chosen]
    if not residues:
        where = f"'{selection}'" if selection else "the system"
        raise InputError(f"{where} has no {kind}; try heavy-atom-distances")
    return residues


def amino_acids(frame: md.Trajectory, selection: str | None) -> tuple[Structure, list[int]]:
    """Return the residues that are amino acids and have a selected atom."""
    structure = structure_of(frame.topology)
    return structure, _among(frame, structure.amino_acids, selection, "amino acids")


def nucleotides(frame: md.Trajectory, selection: str | None) -> tuple[Structure, list[int]]:
    """Return the residues that are in a strand and have a selected atom."""
    structure = structure_of(frame.topology)
    return structure, _among(frame, structure.nucleotides, selection, "nucleotides")


def polymer(frame: md.Trajectory, selection: str | None) -> tuple[Structure, list[int]]:
    """Return the amino acids and nucleotides that have a selected atom."""
    structure = structure_of(frame.topology)
    return structure, _among(frame, structure.polymer, selection, "amino acids or nucleotides")


def heavy_atoms(frame: md.Trajectory, selection: str | None) -> tuple[Structure, np.ndarray]:
    """By default those of chains and ligands."""
    structure = structure_of(frame.topology)
    if not selection:
        return structure, structure.heavy_atoms(sorted(structure.solute))
    heavy = structure.heavy_atoms(list(range(frame.n_residues)))
    atoms = np.intersect1d(heavy, select_atoms(frame.topology, selection))
    if not len(atoms):
        raise InputError(f"the selection '{selection}' has no heavy atoms; widen it")
    return structure, atoms


def contact_atoms(frame: md.Trajectory, selection: str | None) -> np.ndarray:
    """Return the heavy atoms of a selection, or by default of amino acids and nucleotides."""
    if selection:
        return heavy_atoms(frame, selection)[1]
    structure, residues = polymer(frame, None)
    return structure.heavy_atoms(residues)
