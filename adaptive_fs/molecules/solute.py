"""Which atoms form molecules, and which molecules are the solute."""

from collections import Counter

import numpy as np

from adaptive_fs.molecules.boxes import DUMMY_BOX_NM, close_pairs, lengths_of
from adaptive_fs.molecules.elements import ALKALI_METALS, COVALENT, METALS
from adaptive_fs.molecules.graph import components, groups
from adaptive_fs.molecules.names import BASE_LETTERS
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Unwrapper, links_of
from adaptive_fs.values import Snapshot

_LEAST_COPIES_OF_SOLVENT = 10
_POLYMER_RESIDUES = 4
"""Amber splits a lipid into three residues; anything longer is a polymer."""
_LEAST_LIPID_ATOMS = 25
_DONORS = (7, 8, 16)
_COORDINATION_NM = 0.31
# Crystal waters are a tenth or so of a structure's heavy atoms.
_LEAST_BULK_SHARE, _LEAST_BULK_ATOMS = 0.35, 50
_OVERLAP_NM = 0.2
"""No two heavy atoms of different molecules come this close; hydrogen bonds are 0.25 nm or more."""
_NARROWEST_BOX_NM = 1.4
"""Twice the shortest cutoff in use."""


class Molecules:
    """The atoms joined by bonds, or by sharing a residue. ``labels`` is each atom's molecule.

    Methods take (atoms, 3) positions and a (3, 3) box in nm, and return (atoms,) masks.
    """

    def __init__(self, atoms: TopologyTable) -> None:
        self.atoms = atoms
        self.labels = components(links_of(atoms), len(atoms.atom_name))
        heavy = atoms.atom_number > 1
        self._heavy_atoms = np.bincount(self.labels, heavy)
        self._sum_of_heavy = np.bincount(self.labels, atoms.atom_number * heavy)
        self._sizes = np.bincount(self.labels)

    def water(self) -> np.ndarray:
        """Return, for each atom, whether it is in water, which is known by its formula."""
        return ((self._heavy_atoms == 1) & (self._sum_of_heavy == 8))[self.labels]

    def _ions(self) -> np.ndarray:
        alone = ((self._sizes == 1) & (self._heavy_atoms == 1))[self.labels]
        return alone & ~self.water() & ~self._of_a_receptor()

    def _abundant(self) -> np.ndarray:
        """Mark lipids and cosolvents: molecules in many copies, other than polymers."""
        atoms = self.atoms
        leaders = np.unique(atoms.atom_residue, return_index=True)[1]
        residues = np.bincount(self.labels[leaders])
        has_alpha = np.bincount(self.labels, atoms.atom_name == "CA") > 0
        small = (residues < _POLYMER_RESIDUES) & ~(has_alpha & (residues > 1))
        kinds = list(zip(self._sizes.tolist(), self._sum_of_heavy.tolist(), strict=True))
        copies = Counter(kinds)
        many = np.array([copies[kind] >= _LEAST_COPIES_OF_SOLVENT for kind in kinds])
        return (small & many)[self.labels] & ~self._of_a_receptor()

    def _of_a_receptor(self) -> np.ndarray:
        """Mark the beads of a protein or a nucleic acid, which a model may leave unbonded."""
        atoms = self.atoms
        is_nucleotide = np.isin(atoms.residue_name, [*BASE_LETTERS])[atoms.atom_residue]
        return atoms.protein_beads() | is_nucleotide

    def solvent(self, positions: np.ndarray, box: np.ndarray | None) -> np.ndarray:
        """Return, for each atom, whether it is in water, a free ion, a lipid or a cosolvent.

        A metal ion is bound, and so solute, if it touches two of the solute's N, O or S atoms.
        An alkali ion needs three, since salt often touches a carboxylate in passing.
        """
        ions = self._ions()
        solvent = self.water() | ions | self._abundant()
        numbers = self.atoms.atom_number
        donors = positions[~solvent & np.isin(numbers, _DONORS)]
        for ion in np.flatnonzero(ions & METALS[numbers]):
            contacts = np.count_nonzero(lengths_of(donors - positions[ion], box) < _COORDINATION_NM)
            solvent[ion] = contacts < (3 if numbers[ion] in ALKALI_METALS else 2)
        return solvent

    def holds_bulk_solvent(self, positions: np.ndarray, box: np.ndarray | None) -> bool:
        """Say whether there is more solvent than a crystal structure has."""
        heavy = self.atoms.atom_number > 1
        count = np.count_nonzero(heavy & self.solvent(positions, box))
        return bool(count >= max(_LEAST_BULK_ATOMS, _LEAST_BULK_SHARE * heavy.sum()))

    def has_membrane(self, structure: Snapshot) -> bool:
        """Say whether lipids cover the box in x and y, but leave a part of z to the water."""
        lipids = self._abundant() & (self._heavy_atoms >= _LEAST_LIPID_ATOMS)[self.labels]
        if structure.box is None or not lipids.any():
            return False
        fractions = structure.positions[lipids] @ np.linalg.inv(structure.box) % 1
        x, y, z = (np.histogram(column, 10, (0, 1))[0] for column in fractions.T)
        return bool(x.all() and y.all() and z.min() < z.mean() / 10)

    def among(self, atoms: np.ndarray) -> list[np.ndarray]:
        """Group the given atoms by molecule, as indices into ``atoms``."""
        return groups(self.labels[atoms])


def solute_atoms(
    atoms: TopologyTable,
    positions: np.ndarray,
    box: np.ndarray | None,
    selection: str | None = None,
) -> np.ndarray:
    """Return the sorted atoms of ``selection``, or else all but solvent, if that leaves any.

    The (atoms, 3) ``positions`` and (3, 3) ``box``, in nm, show which ions are bound.
    """
    if selection:
        return select_atoms(atoms.to_mdtraj(), selection)
    solvent = Molecules(atoms).solvent(positions, box)
    return np.flatnonzero(~solvent | solvent.all())


def is_periodic(
    atoms: TopologyTable,
    positions: np.ndarray,
    box: np.ndarray | None,
    crystal_cell: np.ndarray | None = None,
) -> bool:
    """Say whether a frame of (atoms, 3) ``positions`` was really simulated in its (3, 3) ``box``.

    Programs also write a box for a run that had none: a dummy cube, or the cell of the crystal that
    it began from. ``crystal_cell`` is that cell, if the topology's file names it as one.
    """
    if box is None:
        return False
    if Molecules(atoms).holds_bulk_solvent(positions, box):
        return True
    false_boxes = [DUMMY_BOX_NM * np.eye(3), *([] if crystal_cell is None else [crystal_cell])]
    if any(np.allclose(box, false, atol=1e-3) for false in false_boxes):
        return False
    if box.diagonal().min() < _NARROWEST_BOX_NM:
        return False
    whole = Unwrapper(atoms)(positions[None], box[None], gather=False)[0]
    heavy = whole[COVALENT[atoms.atom_number] & (atoms.atom_number > 1)]
    first, second = close_pairs(heavy, box, _OVERLAP_NM).T
    through_box = lengths_of(heavy[first] - heavy[second], None) > 2 * _OVERLAP_NM
    # A molecule that is bonded to its own image, as an endless helix is, has a few such pairs.
    return bool(np.count_nonzero(through_box) < 5)
