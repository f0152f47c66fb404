"""Chooses featurizers for a system whose config lists none."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mdtraj as md

from adaptive_fs.errors import InputError
from adaptive_fs.features.nucleic import rings
from adaptive_fs.features.tables import MOST_LIGANDS, start_contacts
from adaptive_fs.molecules.residues import Structure, structure_of

Table = dict[str, Any]

_MOST_TORSIONS = 320
_BOUNDED = {"max_features": 300}
_MOST_CHAIN_CENTRES = 12


def default_tables(topology: md.Topology, start_structure: Path | None) -> list[Table]:
    """Return tables that give at most about 1,300 features for one chain, and 2,000 for several."""
    structure = structure_of(topology)
    n_heavy = len(structure.heavy_atoms(sorted(structure.solute)))
    if n_heavy < 2:
        raise InputError("no molecule here has default features; list some under [[features]]")
    if len(structure.amino_acids) < 4 and not structure.nucleotides:
        tables: list[Table] = [{"name": "heavy-atom-distances", **_BOUNDED}]
        if n_heavy <= _MOST_TORSIONS:
            tables.insert(0, {"name": "rotatable-torsions", "required": False})
        return tables
    tables = [*_torsions(structure), *_distances(structure), *_ligands(structure)]
    return tables + (list(_contacts(structure, start_structure)) if start_structure else [])


def _torsions(structure: Structure) -> Iterator[Table]:
    room, residues = _MOST_TORSIONS, len(structure.amino_acids)
    if residues >= 4 and {"N", "C"} <= structure.atoms[structure.amino_acids[1]].keys():
        if 2 * residues <= room:
            room -= 2 * residues
            yield {"name": "backbone-torsions"}
        elif residues <= room:
            room -= residues
            # ψ tells helix from strand and follows peptide flips; φ mostly stays in one basin.
            yield {"name": "backbone-torsions", "angles": ["psi"]}
    if 0 < 7 * len(structure.nucleotides) <= room:
        yield {"name": "nucleic-torsions"}
    elif 0 < 2 * len(structure.nucleotides) <= room:
        # δ follows the sugar's pucker, which tells A form from B, and χ tells syn from anti.
        yield {"name": "nucleic-torsions", "angles": ["delta", "chi"]}


def _distances(structure: Structure) -> Iterator[Table]:
    if len(structure.amino_acids) >= 4:
        yield {"name": "ca-distances", **_BOUNDED}
    if sum(bool(rings(structure, residue)) for residue in structure.nucleotides) > 1:
        yield {"name": "base-distances", **_BOUNDED}
    n_chains = len(structure.chains(structure.polymer))
    # Between strands, the distances of bases say it already.
    if n_chains > 1 and structure.amino_acids:
        yield {"name": "interchain-distances", **_BOUNDED}
    if 1 < n_chains <= _MOST_CHAIN_CENTRES:
        yield {"name": "group-distances"}


def _ligands(structure: Structure) -> Iterator[Table]:
    if 0 < len(structure.ligands) <= MOST_LIGANDS:
        yield {"name": "ligand-ca-distances", **_BOUNDED}
        names = sorted({structure.kinds[residue] for residue in structure.ligands})
        ligands = " or ".join(f"resname '{name}'" for name in names)
        yield {"name": "rotatable-torsions", "selection": ligands, "required": False}


def _contacts(structure: Structure, file: Path) -> Iterator[Table]:
    folded, touching = start_contacts(file)
    table = {"name": "native-contacts", "reference": str(file.absolute())}
    if folded:
        yield table | {"label": "start"}
    # Folded chains keep most of their contacts when they part. A duplex has no others.
    if touching and structure.amino_acids:
        yield table | {"label": "interface", "interface": True}
