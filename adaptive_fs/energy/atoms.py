"""The atoms of a topology that a reference sees, whole and on their own."""

import mdtraj as md
import numpy as np

from adaptive_fs.energy.checks import MOST_ATOMS, check_size
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.graph import covalent_bonds
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Unwrapper


class SelectedAtoms:
    """``particles`` are the sorted indices of the selection in an mdtraj ``topology``.

    ``indices`` and ``atomic_numbers`` leave out its virtual sites.
    """

    def __init__(self, topology: md.Topology, particles: np.ndarray) -> None:
        self._atoms, self.particles = TopologyTable.from_mdtraj(topology), particles
        self.indices = particles[self._atoms.atom_number[particles] > 0]
        self.atomic_numbers = self._atoms.atom_number[self.indices]
        if not len(self.indices):
            raise InputError("the selected atoms have no elements; use a file that states them")
        check_size(len(self.indices), MOST_ATOMS, "the surrogate")
        self._unwrapper = Unwrapper(self._atoms.subset(self.indices))

    def check_uncut(self, xyz: np.ndarray) -> None:
        """Refuse a selection that cuts a bond, whether listed or seen in (atoms, 3) ``xyz``."""
        numbers = self._atoms.atom_number
        bonds = np.vstack([self._atoms.bonds, covalent_bonds(numbers, xyz)])
        bonds = bonds[(numbers[bonds] > 0).all(axis=1)]
        cut = bonds[np.isin(bonds, self.indices).sum(axis=1) == 1]
        if len(cut):
            first, second = map(self._atoms.label, cut[0])
            raise InputError(
                f"the selection cuts the bond between {first} and {second}; select whole molecules"
            )

    def coordinates(self, xyz: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
        """Return (n, selected, 3) nm, whole and gathered, from (n, atoms, 3) and (n, 3, 3)."""
        return self._unwrapper(xyz[:, self.indices].astype(float), boxes)
