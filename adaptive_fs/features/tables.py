"""Turns a featurizer's options into a table of atoms that computes its features.

Each function looks at one ``frame``, because only distances tell a bond from a gap in a chain.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.features import torsions
from adaptive_fs.features.bonds import bond_graph
from adaptive_fs.features.contacts import NativeContacts, is_folded, native_pairs, scheme_for
from adaptive_fs.features.distances import (
    LigandDistances,
    PairDistances,
    Rmsd,
    gathered,
    spaced_pairs,
)
from adaptive_fs.features.reference import matched, read_reference
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.features.structure import Structure, find_atom, select_atoms, structure_of
from adaptive_fs.features.torsions import TorsionFeatures

MOST_LIGANDS = 4


def _amino_acids(frame: md.Trajectory, selection: str | None) -> tuple[Structure, list[int]]:
    structure = structure_of(frame.topology)
    residues = structure.amino_acids
    if selection:
        chosen = set(structure.residue_of[select_atoms(frame.topology, selection)].tolist())
        residues = [residue for residue in residues if residue in chosen]
    if not residues:
        where = f"'{selection}'" if selection else "the system"
        raise InputError(f"{where} has no amino acids; try heavy-atom-distances")
    return structure, residues


def _heavy_atoms(frame: md.Trajectory, selection: str | None) -> tuple[Structure, np.ndarray]:
    structure = structure_of(frame.topology)
    if not selection:
        return structure, structure.heavy_atoms(sorted(structure.solute))
    heavy = structure.heavy_atoms(list(range(frame.n_residues)))
    atoms = np.intersect1d(heavy, select_atoms(frame.topology, selection))
    if not len(atoms):
        raise InputError(f"the selection '{selection}' has no heavy atoms; widen it")
    return structure, atoms


def _torsion_features(found: list[torsions.Torsion], what: str) -> TorsionFeatures:
    if not found:
        raise InputError(f"there are no {what}; remove this featurizer or widen its selection")
    return TorsionFeatures(found)


def _pair_distances(structure: Structure, pairs: np.ndarray, apart: str) -> PairDistances:
    if not len(pairs):
        raise InputError(f"no two atoms are {apart} apart; remove this featurizer")
    return PairDistances(structure, pairs)


def backbone(frame: md.Trajectory, selection: str | None, angles: Sequence[str]) -> TorsionFeatures:
    found = torsions.backbone_torsions(frame, *_amino_acids(frame, selection), angles)
    return _torsion_features(found, f"{' or '.join(angles)} torsions")


def side_chains(
    frame: md.Trajectory, selection: str | None, angles: Sequence[str]
) -> TorsionFeatures:
    found = torsions.side_chain_torsions(frame, *_amino_acids(frame, selection), angles)
    return _torsion_features(found, f"{' or '.join(angles)} torsions")


def rotatable(frame: md.Trajectory, selection: str | None, required: bool) -> TorsionFeatures:
    structure, atoms = _heavy_atoms(frame, selection)
    found = torsions.rotatable_torsions(frame, structure, bond_graph(frame, structure, atoms))
    return _torsion_features(found, "rotatable bonds") if required else TorsionFeatures(found)


def alpha_carbon_pairs(
    frame: md.Trajectory, selection: str | None, separation: int, most: int | None
) -> PairDistances:
    structure, residues = _amino_acids(frame, selection)

    def wanted(pairs: np.ndarray) -> np.ndarray:
        first, second = structure.residue_of[pairs].T
        return structure.apart(pairs) | (second - first >= separation)

    atoms = np.array([structure.atoms[residue]["CA"] for residue in residues])
    return _pair_distances(structure, spaced_pairs(atoms, wanted, most), f"{separation} residues")


def heavy_atom_pairs(
    frame: md.Trajectory, selection: str | None, most: int | None
) -> PairDistances:
    structure, atoms = _heavy_atoms(frame, selection)
    graph = bond_graph(frame, structure, atoms)

    def wanted(pairs: np.ndarray) -> np.ndarray:
        apart = [b not in graph[a] and graph[a].isdisjoint(graph[b]) for a, b in pairs.tolist()]
        # A molecule as small as propane has nothing but bonds and angles.
        return np.array(apart, bool) if any(apart) else np.ones(len(pairs), bool)

    return _pair_distances(structure, spaced_pairs(atoms, wanted, most), "any distance")


def ligand_to_alpha_carbons(
    frame: md.Trajectory, ligand: str | None, selection: str | None, nearest: bool, most: int | None
) -> LigandDistances:
    structure, residues = _amino_acids(frame, selection)
    if ligand:
        atoms = _heavy_atoms(frame, ligand)[1]
    elif 0 < len(structure.ligands) <= MOST_LIGANDS:
        atoms = structure.heavy_atoms(structure.ligands)
    else:
        found = len(structure.ligands) or "no"
        raise InputError(f'{found} residues look like a ligand; name it, as ligand = "resname BEN"')
    molecules = structure.molecule[structure.residue_of[atoms]]
    ligands = [atoms[molecules == molecule] for molecule in np.unique(molecules)]
    own = set(structure.residue_of[atoms].tolist())
    targets = np.array([structure.atoms[r]["CA"] for r in residues if r not in own], int)
    if not len(targets):
        raise InputError(f"the ligand '{ligand}' takes in the whole protein; narrow it")
    if most:
        targets = targets[evenly_spaced(len(targets), max(1, most // len(ligands)))]
    return LigandDistances(structure, ligands, targets, nearest)


def _listed_atoms(frame: md.Trajectory, rows: Sequence[Sequence[str]]) -> list[list[int]]:
    found = [[find_atom(frame.topology, text) for text in row] for row in rows]
    for row, atoms in zip(rows, found, strict=True):
        if len(set(atoms)) < len(atoms):
            raise InputError(f"{list(row)} names one atom twice; name different atoms")
    return found


def listed_distances(frame: md.Trajectory, pairs: Sequence[Sequence[str]]) -> PairDistances:
    return PairDistances(structure_of(frame.topology), np.sort(_listed_atoms(frame, pairs)))


def listed_torsions(frame: md.Trajectory, rows: Sequence[Sequence[str]]) -> TorsionFeatures:
    structure = structure_of(frame.topology)
    return TorsionFeatures(
        [torsions.listed_torsion(structure, atoms) for atoms in _listed_atoms(frame, rows)]
    )


def _label(file: Path, selection: str | None, label: str | None) -> str:
    return label or (f"{file.stem}: {selection}" if selection else file.stem)


def rmsd(frame: md.Trajectory, file: Path, selection: str | None, label: str | None) -> Rmsd:
    atoms, xyz = matched(frame, file, partial(_rmsd_atoms, selection=selection))
    return Rmsd(structure_of(frame.topology), atoms, xyz, f"rmsd({_label(file, selection, label)})")


def _rmsd_atoms(frame: md.Trajectory, selection: str | None) -> np.ndarray:
    structure = structure_of(frame.topology)
    if not selection and len(structure.amino_acids) >= 4:
        return structure.alpha_carbons
    return _heavy_atoms(frame, selection)[1]


def native_contacts(
    frame: md.Trajectory,
    file: Path,
    selection: str | None,
    label: str | None,
    cutoff: float | None,
    beta: float,
    lambda_constant: float | None,
) -> NativeContacts:
    structure = structure_of(frame.topology)
    # Crystal structures lack side chains and terminal atoms, which then have no contacts.
    atoms, xyz = matched(frame, file, partial(_contact_atoms, selection=selection), False)
    scheme, used = scheme_for(structure, atoms)
    cutoff = cutoff or scheme.cutoff
    pairs, lengths = native_pairs(structure, atoms[used], xyz[used], cutoff)
    if not len(pairs):
        raise InputError(
            f"'{file.name}' has no contacts: no atoms more than 3 residues apart are within "
            f"{cutoff:g} nm; give a folded structure, a wider selection or a longer cutoff"
        )
    cutoffs = (lambda_constant or scheme.lambda_constant) * lengths
    return NativeContacts(structure, pairs, cutoffs, beta, f"q({label or file.stem})")


def _contact_atoms(frame: md.Trajectory, selection: str | None) -> np.ndarray:
    if selection:
        return _heavy_atoms(frame, selection)[1]
    structure, residues = _amino_acids(frame, None)
    return structure.heavy_atoms(residues)


def holds_a_fold(file: Path) -> bool:
    """Say whether a structure file holds a folded protein or a complex."""
    frame = read_reference(file)
    structure = structure_of(frame.topology)
    atoms = structure.heavy_atoms(structure.amino_acids)
    return len(atoms) > 0 and is_folded(structure, atoms, gathered(frame, structure, atoms)[0])
