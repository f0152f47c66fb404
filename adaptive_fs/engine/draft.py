"""A structure on its way to a force field, and the edits that are made to it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from adaptive_fs.molecules.elements import METALS
from adaptive_fs.molecules.names import AMINO_ACIDS, BASE_LETTERS, CAPS, END_CAPS, TERMINAL_OXYGENS
from adaptive_fs.molecules.topology import TopologyTable


class Gap(NamedTuple):
    """A break in a chain, between the atoms ``end`` and ``start``; the latter is in ``residue``."""

    residue: int
    end: int
    start: int


@dataclass(frozen=True)
class Draft:
    """A structure that may lack atoms: its atoms, (atoms, 3) positions and any (3, 3) box, in nm.

    ``named`` is the protonation that the file's names fix, by residue.
    """

    path: Path
    atoms: TopologyTable
    positions: np.ndarray
    box: np.ndarray | None
    named: dict[int, str]

    def label(self, residue: int) -> str:
        """Name a residue for a message, like ``GLU H:146``."""
        return f"{self.atoms.residue_name[residue]} {self.place(residue)}"

    def place(self, residue: int) -> str:
        """Return a residue's chain, number and insertion code, like ``H:149A``."""
        atoms = self.atoms
        chain = atoms.chain_name[atoms.residue_chain[residue]]
        number = f"{atoms.residue_number[residue]}{atoms.residue_code[residue]}"
        return f"{chain}:{number}" if chain else number

    def without(self, doomed: np.ndarray) -> Self:
        """Leave out the atoms that the (atoms,) booleans mark."""
        kept = np.flatnonzero(~doomed)
        residues = np.unique(self.atoms.atom_residue[kept]).tolist()
        named = {new: self.named[old] for new, old in enumerate(residues) if old in self.named}
        return replace(
            self, atoms=self.atoms.subset(kept), positions=self.positions[kept], named=named
        )

    def joined(self, atoms: TopologyTable, positions: np.ndarray) -> Self:
        """Append other chains."""
        own = self.atoms
        shifts = {
            "atom_residue": len(own.residue_name),
            "residue_chain": len(own.chain_name),
            "bonds": len(own.atom_name),
        }
        arrays = {
            key: np.concatenate([getattr(own, key), new + shifts[key] if key in shifts else new])
            for key, new in vars(atoms).items()
        }
        positions = np.vstack([self.positions, positions])
        return replace(self, atoms=TopologyTable(**arrays), positions=positions)

    @property
    def links(self) -> np.ndarray:
        """The (links, 2) bonds between residues, the lower atom first, but for holds on an ion."""
        atoms = self.atoms
        is_ion = (
            METALS[atoms.atom_number] & (np.bincount(atoms.atom_residue) == 1)[atoms.atom_residue]
        )
        bonds = atoms.bonds[~is_ion[atoms.bonds].any(axis=1)]
        return np.sort(bonds[np.ptp(atoms.atom_residue[bonds], axis=1) > 0])

    @property
    def is_polymer(self) -> np.ndarray:
        """(residues,) booleans for the standard amino acids, nucleotides and caps."""
        return np.isin(self.atoms.residue_name, [*AMINO_ACIDS, *BASE_LETTERS, *CAPS])

    def _is_unjoined(self) -> np.ndarray:
        """Mark the residues that follow another in their chain, but are not bonded to it."""
        residues = self.atoms.atom_residue[self.links]
        unjoined = np.diff(self.atoms.residue_chain, prepend=-1) == 0
        unjoined[residues[np.ptp(residues, axis=1) == 1, 1]] = False
        return unjoined

    def gaps(self) -> list[Gap]:
        """Return the places where a chain stops with no end to it, and goes on further off."""
        atoms, found = self.atoms, []
        is_free = ~np.isin(np.arange(len(atoms.atom_name)), self.links)
        is_open = self.is_polymer & ~atoms.residues_with(*TERMINAL_OXYGENS, "HO3'")
        is_open &= ~np.isin(atoms.residue_name, [*END_CAPS])
        for residue in np.flatnonzero(self._is_unjoined() & self.is_polymer & np.roll(is_open, 1)):
            for end, start in (("C", "N"), ("O3'", "P")):
                ends = [
                    np.flatnonzero((atoms.atom_residue == r) & (atoms.atom_name == name) & is_free)
                    for r, name in ((residue - 1, end), (residue, start))
                ]
                if all(map(len, ends)):
                    found.append(Gap(int(residue), int(ends[0][0]), int(ends[1][0])))
        return found

    def across_false_ends(self) -> Self:
        """Rejoin a chain where a TER record marks a gap: its name goes on, and its numbers jump."""
        atoms = self.atoms
        names, starts = (
            atoms.chain_name[atoms.residue_chain],
            np.diff(atoms.residue_chain, prepend=-1) > 0,
        )
        is_amino_acid = np.isin(atoms.residue_name, [*AMINO_ACIDS])
        is_open = is_amino_acid & ~atoms.residues_with(*TERMINAL_OXYGENS)
        goes_on = (names[1:] == names[:-1]) & (np.diff(atoms.residue_number) > 1)
        starts[1:] &= ~(goes_on & is_open[:-1] & is_amino_acid[1:])
        rejoined = replace(atoms, residue_chain=np.cumsum(starts) - 1, chain_name=names[starts])
        return replace(self, atoms=rejoined)

    def with_chain_ends(self) -> TopologyTable:
        """End a chain wherever its molecule ends, as OpenMM's tools need. A gap is no end."""
        atoms = self.atoms
        ends_strand = np.roll(np.isin(atoms.residue_name, [*BASE_LETTERS]), 1)
        starts = self._is_unjoined() & (self.is_polymer | ends_strand)
        starts[[gap.residue for gap in self.gaps()]] = False
        starts |= np.diff(atoms.residue_chain, prepend=-1) > 0
        names = atoms.chain_name[atoms.residue_chain[starts]]
        return replace(atoms, residue_chain=np.cumsum(starts) - 1, chain_name=names)
