"""Builds missing heavy atoms and residues with PDBFixer."""

import io
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import openmm
from openmm import app, unit
from pdbfixer import PDBFixer

from adaptive_fs.engine.contexts import draw_seed
from adaptive_fs.engine.draft import Draft
from adaptive_fs.engine.regularising import regularised
from adaptive_fs.molecules.files import explained
from adaptive_fs.molecules.graph import groups
from adaptive_fs.molecules.names import AMINO_ACIDS, CAPS, TERMINAL_OXYGENS
from adaptive_fs.molecules.parameters import plain
from adaptive_fs.molecules.topology import TopologyTable

_ONE_ATOM = "ATOM      1  CA  GLY A   1       0.000   0.000   0.000  1.00  0.00           C\n"
_OLD = "#"
"""An insertion code that tells the residues handed to PDBFixer from those that it adds."""


def _fixer() -> PDBFixer:
    platform = openmm.Platform.getPlatformByName("Reference")
    return PDBFixer(pdbfile=io.StringIO(_ONE_ATOM), platform=platform)


@cache
def templates() -> dict[str, dict[str, np.ndarray]]:
    """Return the positions (nm) of each standard residue's heavy atoms, by their names."""
    return {
        name: {
            atom.name: np.array(plain(template.positions[atom.index]))
            for atom in template.topology.atoms()
            if atom.element != app.element.hydrogen
        }
        for name, template in _fixer().templates.items()
    }


def missing_atoms(draft: Draft) -> dict[int, list[str]]:
    """Return the heavy atoms that each amino acid or nucleotide lacks, a chain's OXT included."""
    atoms, found = draft.atoms, {}
    members, is_heavy = groups(atoms.atom_residue), atoms.atom_number > 1
    bonds = atoms.bonds[is_heavy[atoms.bonds].all(axis=1)]
    # Only CA and O are bonded to the carbon at an open end.
    is_end = ~np.isin(np.arange(len(is_heavy)), draft.links) & (atoms.atom_name == "C")
    is_end &= np.bincount(bonds.ravel(), minlength=len(is_heavy)) <= 2
    is_end[[gap.end for gap in draft.gaps()]] = False
    for residue in np.flatnonzero(draft.is_polymer).tolist():
        kind, own = str(atoms.residue_name[residue]), members[residue]
        present = atoms.atom_name[own[is_heavy[own]]].tolist()
        if kind in CAPS or kind not in templates():
            continue
        # A strand begins without its phosphate.
        wanted = [n for n in templates()[kind] if "P" in present or n not in ("P", "OP1", "OP2")]
        # Programs name some atoms in their own ways, so only a shortfall shows that any is missing.
        is_short = len(set(present) - TERMINAL_OXYGENS) < len(wanted) - len(
            {*present} & {"OC1", "OT1"}
        )
        lacking = [name for name in wanted if name not in present] if is_short else []
        if kind in AMINO_ACIDS and is_end[own].any() and TERMINAL_OXYGENS.isdisjoint(present):
            lacking.append("OXT")
        if lacking:
            found[residue] = lacking
    return found


def rebuild(
    draft: Draft,
    missing: Mapping[int, list[str]],
    loops: Mapping[int, list[str]],
    rng: np.random.Generator,
) -> Draft:
    """Add the ``missing`` atoms to residues, and the residues of ``loops`` before others.

    No atom that was there moves. Residues that gain atoms lose their hydrogens.
    """
    atoms = draft.atoms
    draft = draft.without(np.isin(atoms.atom_residue, list(missing)) & (atoms.atom_number <= 1))
    atoms, fixer = draft.with_chain_ends(), _fixer()
    marked = replace(
        atoms,
        residue_name=np.where(draft.is_polymer, atoms.residue_name, "UNKNOWN"),
        residue_code=np.full(len(atoms.residue_name), _OLD),
    )
    fixer.topology, fixer.positions = marked.to_openmm(), _vectors(draft.positions)
    residues, firsts = (
        list(fixer.topology.residues()),
        np.searchsorted(atoms.residue_chain, atoms.residue_chain),
    )
    fixer.missingResidues = {
        (int(atoms.residue_chain[r]), r - int(firsts[r])): names for r, names in loops.items()
    }
    fixer.missingTerminals = {
        residues[r]: ["OXT"] for r, names in missing.items() if "OXT" in names
    }
    fixer.missingAtoms = {
        residues[r]: [
            a for a in fixer.templates[residues[r].name].topology.atoms() if a.name in names
        ]
        for r, names in missing.items()
        if names != ["OXT"]
    }
    with explained(
        f"cannot build what '{draft.path.name}' lacks", "complete it with another program"
    ):
        fixer.addMissingAtoms(draw_seed(rng))
    built, is_new = _merged(
        draft, TopologyTable.from_openmm(fixer.topology), plain(fixer.positions)
    )
    return regularised(built, is_new, templates(), rng)


def _vectors(positions: np.ndarray) -> unit.Quantity:
    return [openmm.Vec3(*row) for row in positions.tolist()] * unit.nanometer


def _merged(draft: Draft, fixed: TopologyTable, positions: np.ndarray) -> tuple[Draft, np.ndarray]:
    """Take only the new atoms from PDBFixer, which guesses all bonds afresh. Mark those atoms."""
    atoms, old = draft.atoms, np.flatnonzero(fixed.residue_code == _OLD)
    offsets = np.searchsorted(fixed.atom_residue, old) - np.searchsorted(
        atoms.atom_residue, np.arange(len(old))
    )
    places = np.arange(len(atoms.atom_name)) + offsets[atoms.atom_residue]
    is_new = ~np.isin(np.arange(len(fixed.atom_name)), places)
    is_added = fixed.residue_code != _OLD
    before = np.cumsum(~is_added) - 1
    numbers, codes = atoms.residue_number[before], atoms.residue_code[before].astype("U1")
    for loop in groups(before):
        if (count := len(loop) - 1) and atoms.residue_number[before[loop[0]] + 1] > numbers[
            loop[0]
        ] + count:
            numbers[loop[1:]] += np.arange(1, count + 1)
            codes[loop[1:]] = ""
        elif count:
            first = ord(codes[loop[0]].upper() or "@") + 1
            codes[loop[1:]] = [chr(first + step) for step in range(count)]
    merged = replace(
        fixed,
        residue_name=np.where(is_added, fixed.residue_name, atoms.residue_name[before]),
        residue_number=numbers,
        residue_code=codes,
        residue_chain=atoms.residue_chain[before],
        chain_name=atoms.chain_name,
        bonds=np.vstack([places[atoms.bonds], fixed.bonds[is_new[fixed.bonds].any(axis=1)]]),
    )
    named = {int(old[residue]): variant for residue, variant in draft.named.items()}
    return replace(draft, atoms=merged, positions=np.array(positions), named=named), is_new
