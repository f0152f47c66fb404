"""Turns a featurizer's options into a table of atoms that computes its features.

Each function looks at one ``frame``, because only distances tell a bond from a gap in a chain.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.features import choosing, torsions
from adaptive_fs.features.bonds import bond_graph
from adaptive_fs.features.contacts import NativeContacts, fold_of, native_pairs, scheme_for
from adaptive_fs.features.distances import (
    LigandDistances,
    PairDistances,
    Rmsd,
    gathered,
    spaced_pairs,
)
from adaptive_fs.features.reference import assembled, matched, read_reference
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.features.torsions import TorsionFeatures
from adaptive_fs.molecules.residues import Structure, structure_of
from adaptive_fs.molecules.selections import find_atom

MOST_LIGANDS = 4


def _torsion_features(found: list[torsions.Torsion], what: str) -> TorsionFeatures:
    if not found:
        raise InputError(f"there are no {what}; remove this featurizer or widen its selection")
    return TorsionFeatures(found)


def _pair_distances(structure: Structure, pairs: np.ndarray, apart: str) -> PairDistances:
    if not len(pairs):
        raise InputError(f"no two atoms are {apart} apart; remove this featurizer")
    return PairDistances(structure, pairs)


def backbone(frame: md.Trajectory, selection: str | None, angles: Sequence[str]) -> TorsionFeatures:
    """Return the named ``angles`` (phi, psi, omega) of the selected amino acids."""
    found = torsions.backbone_torsions(frame, *choosing.amino_acids(frame, selection), angles)
    return _torsion_features(found, f"{' or '.join(angles)} torsions")


def side_chains(
    frame: md.Trajectory, selection: str | None, angles: Sequence[str]
) -> TorsionFeatures:
    """Return the named ``angles`` (chi1 to chi4) of the selected amino acids."""
    found = torsions.side_chain_torsions(frame, *choosing.amino_acids(frame, selection), angles)
    return _torsion_features(found, f"{' or '.join(angles)} torsions")


def rotatable(frame: md.Trajectory, selection: str | None, required: bool) -> TorsionFeatures:
    """Return a torsion for each rotatable bond. If ``required``, having none is an error."""
    structure, atoms = choosing.heavy_atoms(frame, selection)
    found = torsions.rotatable_torsions(frame, structure, bond_graph(frame, structure, atoms))
    return _torsion_features(found, "rotatable bonds") if required else TorsionFeatures(found)


def alpha_carbon_pairs(
    frame: md.Trajectory, selection: str | None, separation: int, most: int | None
) -> PairDistances:
    """Return up to ``most`` distances between CA atoms at least ``separation`` residues apart."""
    structure, residues = choosing.amino_acids(frame, selection)

    def wanted(pairs: np.ndarray) -> np.ndarray:
        first, second = structure.residue_of[pairs].T
        return structure.apart(pairs) | (second - first >= separation)

    atoms = np.array([structure.atoms[residue]["CA"] for residue in residues])
    return _pair_distances(structure, spaced_pairs(atoms, wanted, most), f"{separation} residues")


def heavy_atom_pairs(
    frame: md.Trajectory, selection: str | None, most: int | None
) -> PairDistances:
    """Return up to ``most`` distances between heavy atoms more than two bonds apart."""
    structure, atoms = choosing.heavy_atoms(frame, selection)
    graph = bond_graph(frame, structure, atoms)

    def wanted(pairs: np.ndarray) -> np.ndarray:
        apart = [b not in graph[a] and graph[a].isdisjoint(graph[b]) for a, b in pairs.tolist()]
        # A molecule as small as propane has nothing but bonds and angles.
        return np.array(apart, bool) if any(apart) else np.ones(len(pairs), bool)

    return _pair_distances(structure, spaced_pairs(atoms, wanted, most), "any distance")


def ligand_to_alpha_carbons(
    frame: md.Trajectory, ligand: str | None, selection: str | None, nearest: bool, most: int | None
) -> LigandDistances:
    """Return up to ``most`` distances to CA atoms from each ligand's centre or ``nearest`` atom."""
    structure = structure_of(frame.topology)
    aptamer = structure.nucleotides and not structure.amino_acids
    residues = (choosing.polymer if aptamer else choosing.amino_acids)(frame, selection)[1]
    if ligand:
        atoms = choosing.heavy_atoms(frame, ligand)[1]
    elif 0 < len(structure.ligands) <= MOST_LIGANDS:
        atoms = structure.heavy_atoms(structure.ligands)
    else:
        found = len(structure.ligands) or "no"
        raise InputError(f'{found} residues look like a ligand; name it, as ligand = "resname BEN"')
    owners = structure.residue_of[atoms]
    # A strand is too long to be one point, so each nucleotide named as a ligand has its own.
    molecules = np.where(np.isin(owners, structure.nucleotides), owners, structure.molecule[owners])
    ligands = [atoms[molecules == molecule] for molecule in np.unique(molecules)]
    own = set(owners.tolist())
    targets = structure.trace([residue for residue in residues if residue not in own])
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
    """Return the distance of each pair of atoms, given as labels or selections."""
    return PairDistances(structure_of(frame.topology), np.sort(_listed_atoms(frame, pairs)))


def listed_torsions(frame: md.Trajectory, rows: Sequence[Sequence[str]]) -> TorsionFeatures:
    """Return the torsion of each four atoms, given as labels or selections."""
    structure = structure_of(frame.topology)
    return TorsionFeatures(
        [torsions.listed_torsion(structure, atoms) for atoms in _listed_atoms(frame, rows)]
    )


def rmsd(frame: md.Trajectory, file: Path, selection: str | None, label: str | None) -> Rmsd:
    """Return the RMSD from the structure in ``file``, by default of CA or else heavy atoms."""
    # Gathered, as the frames will be.
    atoms, xyz = matched(frame, file, partial(_rmsd_atoms, selection=selection), place=gathered)
    name = label or (f"{file.stem}: {selection}" if selection else file.stem)
    return Rmsd(structure_of(frame.topology), atoms, xyz, f"rmsd({name})")


def _rmsd_atoms(frame: md.Trajectory, selection: str | None) -> np.ndarray:
    structure = structure_of(frame.topology)
    if not selection and len(structure.amino_acids) >= 4:
        return structure.alpha_carbons
    return choosing.heavy_atoms(frame, selection)[1]


def native_contacts(
    frame: md.Trajectory,
    file: Path,
    selection: str | None,
    label: str | None,
    cutoff: float | None,
    beta: float,
    lambda_constant: float | None,
    interface: bool,
) -> NativeContacts:
    """Return Q, the share of the contacts in ``file``. ``cutoff`` is in nm and ``beta`` in 1/nm."""
    structure = structure_of(frame.topology)
    # Crystal structures lack side chains and terminal atoms, which then have no contacts.
    atoms, xyz = matched(frame, file, partial(choosing.contact_atoms, selection=selection), False)
    scheme, used = scheme_for(structure, atoms)
    cutoff = cutoff or scheme.cutoff
    pairs, lengths = native_pairs(structure, atoms[used], xyz[used], cutoff)
    if interface:
        pairs, lengths = pairs[structure.apart(pairs)], lengths[structure.apart(pairs)]
    if not len(pairs):
        apart = "of different molecules" if interface else "more than 3 residues apart"
        raise InputError(
            f"'{file.name}' has no contacts: no atoms {apart} are within {cutoff:g} nm; give a "
            "folded or bound structure, a wider selection or a longer cutoff"
        )
    cutoffs = (lambda_constant or scheme.lambda_constant) * lengths
    return NativeContacts(structure, pairs, cutoffs, beta, f"q({label or file.stem})")


def start_contacts(file: Path) -> tuple[bool, bool]:
    """Say whether a file holds a fold or a complex, and whether its chains touch each other."""
    frame = read_reference(file)
    structure = structure_of(frame.topology)
    atoms = structure.heavy_atoms(structure.polymer)
    if not len(atoms):
        return False, False
    pairs = fold_of(structure, atoms, assembled(frame, structure, atoms)[0])
    return len(pairs) > 0, bool(structure.apart(pairs).any())
