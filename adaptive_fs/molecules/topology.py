"""A topology as plain arrays, which keep what a PDB file cannot: any number of atoms, long names,
insertion codes and repeated residue numbers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from adaptive_fs.molecules.elements import METALS
from adaptive_fs.molecules.names import AMINO_ACIDS, BACKBONE_BEADS

if TYPE_CHECKING:
    import mdtraj
    import openmm.app

_NUMBER_AND_CODE = re.compile(r"\s*(-?\d+)([A-Za-z]?)\s*")


def split_residue_id(text: str, index: int) -> tuple[int, str]:
    """Return the number and insertion code of ``37A``. Without a number, count from 1."""
    match = _NUMBER_AND_CODE.fullmatch(text)
    return (int(match[1]), match[2]) if match else (index + 1, "")


@dataclass(frozen=True, eq=False)
class TopologyTable:
    """Each array has one item for each atom, residue or chain, as its name says.

    ``atom_number`` is the atomic number, or 0 for a virtual site or bead. ``atom_residue`` and
    ``residue_chain`` are indices, and ``bonds`` is (bonds, 2) of atom indices.
    """

    atom_name: np.ndarray
    atom_number: np.ndarray
    atom_residue: np.ndarray
    residue_name: np.ndarray
    residue_number: np.ndarray
    residue_code: np.ndarray
    residue_chain: np.ndarray
    chain_name: np.ndarray
    bonds: np.ndarray

    @classmethod
    def from_openmm(cls, topology: openmm.app.Topology) -> Self:
        """Take an OpenMM topology as it is; ``perception.perceive`` completes one."""
        atoms, residues = list(topology.atoms()), list(topology.residues())
        ids = [split_residue_id(str(residue.id), residue.index) for residue in residues]
        codes = [
            r.insertionCode.strip() or code for r, (_, code) in zip(residues, ids, strict=True)
        ]
        bonds = [(first.index, second.index) for first, second in topology.bonds()]
        return cls(
            atom_name=np.array([atom.name for atom in atoms]),
            atom_number=np.array([a.element.atomic_number if a.element else 0 for a in atoms]),
            atom_residue=np.array([atom.residue.index for atom in atoms]),
            residue_name=np.array([residue.name for residue in residues]),
            residue_number=np.array([number for number, _ in ids]),
            residue_code=np.array(codes),
            residue_chain=np.array([residue.chain.index for residue in residues]),
            chain_name=np.array([str(chain.id).strip() for chain in topology.chains()]),
            bonds=np.array(bonds, dtype=np.int64).reshape(-1, 2),
        )

    @classmethod
    def from_mdtraj(cls, topology: mdtraj.Topology) -> Self:
        """Take an MDTraj topology as it is, with the insertion codes that ``to_mdtraj`` gives."""
        atoms = sorted(topology.atoms, key=lambda atom: atom.index)
        residues = list(topology.residues)
        bonds = [(first.index, second.index) for first, second in topology.bonds]
        return cls(
            atom_name=np.array([atom.name for atom in atoms]),
            atom_number=np.array([getattr(atom.element, "number", 0) for atom in atoms]),
            atom_residue=np.array([atom.residue.index for atom in atoms]),
            residue_name=np.array([residue.name for residue in residues]),
            residue_number=np.array([residue.resSeq for residue in residues]),
            residue_code=np.array([getattr(r, "insertion_code", "") for r in residues]),
            residue_chain=np.array([residue.chain.index for residue in residues]),
            chain_name=np.array([(chain.chain_id or "").strip() for chain in topology.chains]),
            bonds=np.array(bonds, dtype=np.int64).reshape(-1, 2),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the npz file that ``save`` wrote."""
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        """Write the arrays as an npz file."""
        np.savez_compressed(path, **vars(self))

    def subset(self, atoms: np.ndarray) -> TopologyTable:
        """Keep the atoms with these sorted indices, and the bonds among them."""
        residues, atom_residue = np.unique(self.atom_residue[atoms], return_inverse=True)
        chains, residue_chain = np.unique(self.residue_chain[residues], return_inverse=True)
        bonds = self.bonds[np.isin(self.bonds, atoms).all(axis=1)]
        return TopologyTable(
            atom_name=self.atom_name[atoms],
            atom_number=self.atom_number[atoms],
            atom_residue=atom_residue,
            residue_name=self.residue_name[residues],
            residue_number=self.residue_number[residues],
            residue_code=self.residue_code[residues],
            residue_chain=residue_chain,
            chain_name=self.chain_name[chains],
            bonds=np.searchsorted(atoms, bonds),
        )

    def label(self, atom: int) -> str:
        """Name an atom for a message, like ``CA of ALA 37A``."""
        return f"{self.atom_name[atom]} of {self.residue_label(self.atom_residue[atom])}"

    def residue_label(self, residue: int) -> str:
        """Name a residue for a message, like ``ALA 37A``."""
        number = f"{self.residue_number[residue]}{self.residue_code[residue]}"
        return f"{self.residue_name[residue]} {number}"

    def residues_with(self, *names: str) -> np.ndarray:
        """Return (residues,) booleans: whether each has an atom of one of these names."""
        found = self.atom_residue[np.isin(self.atom_name, names)]
        return np.bincount(found, minlength=len(self.residue_name)) > 0

    def repeated_names(self) -> np.ndarray:
        """Return the atoms that bear the name of an earlier one in their residue."""
        kinds = np.unique(self.atom_name, return_inverse=True)[1]
        firsts = np.unique(self.atom_residue * len(kinds) + kinds, return_index=True)[1]
        return np.setdiff1d(np.arange(len(kinds)), firsts, assume_unique=True)

    def protein_beads(self) -> np.ndarray:
        """Return (atoms,) booleans for the beads of a coarse-grained protein, bonded or not."""
        is_bead = np.isin(self.atom_name, BACKBONE_BEADS) & ~METALS[self.atom_number]
        has_bead = np.bincount(self.atom_residue, is_bead) > 0
        alone = np.bincount(self.atom_residue) == 1
        named = np.isin(self.residue_name, [*AMINO_ACIDS])
        coarse = (has_bead & (alone | named)) | (alone & named)
        return (coarse & ~self.residues_with("N", "C"))[self.atom_residue]

    def _residues(self) -> zip[tuple[str, int, str, int]]:
        columns = self.residue_name, self.residue_number, self.residue_code, self.residue_chain
        return zip(*(column.tolist() for column in columns), strict=True)

    def _atoms(self) -> zip[tuple[str, int, int]]:
        columns = self.atom_name, self.atom_number, self.atom_residue
        return zip(*(column.tolist() for column in columns), strict=True)

    def to_mdtraj(self) -> mdtraj.Topology:
        """Return an MDTraj topology whose residues also have an ``insertion_code``."""
        import mdtraj

        topology = mdtraj.Topology()
        segments = self.chain_name.tolist()
        chains = [topology.add_chain(name) for name in segments]
        residues = []
        for name, number, code, chain in self._residues():
            residues.append(topology.add_residue(name, chains[chain], number, segments[chain]))
            residues[-1].insertion_code = code
        element = mdtraj.element.Element.getByAtomicNumber
        elements = {0: mdtraj.element.virtual, 1: mdtraj.element.hydrogen}
        elements |= {z: element(z) for z in set(self.atom_number.tolist()) - {0, 1}}
        atoms = [topology.add_atom(name, elements[z], residues[r]) for name, z, r in self._atoms()]
        for first, second in self.bonds.tolist():
            topology.add_bond(atoms[first], atoms[second])
        return topology

    def to_openmm(self) -> openmm.app.Topology:
        """Return an OpenMM topology, without a box."""
        from openmm import app

        topology = app.Topology()
        chains = [topology.addChain(name or " ") for name in self.chain_name.tolist()]
        residues = [
            topology.addResidue(name, chains[chain], str(number), code)
            for name, number, code, chain in self._residues()
        ]
        atoms = [
            topology.addAtom(name, app.Element.getByAtomicNumber(z) if z else None, residues[r])
            for name, z, r in self._atoms()
        ]
        for first, second in self.bonds.tolist():
            topology.addBond(atoms[first], atoms[second])
        return topology

    def write_pdb(self, path: Path, positions: np.ndarray) -> None:
        """Write the atoms for a viewer. Residues keep their numbers wherever readers allow it."""
        from openmm import app, unit

        topology = self.to_openmm()
        identities = [identity for _, *identity in self._residues()]
        # Readers merge neighbouring residues that share a number, and lose atoms.
        distinct = all(a != b for a, b in pairwise(identities))
        with path.open("w", encoding="utf-8") as file:
            app.PDBFile.writeModel(topology, positions * unit.nanometer, file, keepIds=distinct)
            app.PDBFile.writeFooter(topology, file)
