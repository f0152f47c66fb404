"""Whether coordinates fit a topology, judged by the lengths of its bonds."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from adaptive_fs.molecules.boxes import lengths_of
from adaptive_fs.molecules.elements import COVALENT, RADII
from adaptive_fs.molecules.graph import stretch
from adaptive_fs.molecules.topology import TopologyTable

_MOST_STRETCH = 1.45
"""In units of a single bond. Heat stretches one by 10%, and two bonds in a row span 1.5 or more."""
_NOISE_NM, _LASTING_FRAMES = 0.1, 8
"""Coarsely rounded or very hot frames pass that limit now and then, but not by much or for long."""
_LONGEST_BEAD_BOND_NM = 1.5
"""The springs of an elastic network rest at up to 0.9 nm."""
_USUAL_BEAD_BOND_NM = 0.7
_OVERLAP_NM = 0.04


def overlap(positions: np.ndarray) -> bool:
    """Say whether nearly all of (atoms, 3) positions lie far too close, as in the wrong unit."""
    if len(positions) < 2 or not np.ptp(positions, axis=0).any():
        return len(positions) > 1
    some = positions[:: len(positions) // 500 + 1]
    return bool(np.quantile(KDTree(positions).query(some, k=2)[0][:, 1], 0.9) < _OVERLAP_NM)


def wrong_unit(atoms: TopologyTable, positions: np.ndarray, box: np.ndarray | None) -> str | None:
    """Say, for a message, if the bonds in (atoms, 3) positions are all wrong by one factor."""
    # A model made of one kind of particle may have bonds of any length.
    if len(np.unique(atoms.atom_number)) < 2:
        return None
    bonds, mend = atoms.bonds[_are_covalent(atoms)], "check the unit of the coordinates"
    if not len(bonds):
        return f"the atoms overlap; {mend}" if overlap(positions) else None
    ratios = stretch(atoms.atom_number, positions, box, bonds)
    low, usual, high = np.quantile(ratios, [0.2, 0.5, 0.8])
    if 0.6 < usual < 7 or high > 1.5 * low:
        return None
    return f"the bonds are {usual:.2g} times their usual length; {mend}"


def _are_covalent(atoms: TopologyTable) -> np.ndarray:
    """Mark the bonds other than those of beads and metals, and the H-H side of a rigid water."""
    numbers = atoms.atom_number[atoms.bonds]
    of_atoms = COVALENT[numbers] & ~atoms.protein_beads()[atoms.bonds]
    return of_atoms.all(axis=1) & (numbers > 1).any(axis=1)


class BondCheck:
    """Finds frames whose atoms are in another order than the topology's, or are torn apart.

    ``positions`` (atoms, 3) and ``box`` (3, 3) are those in the topology's own file, if it has any.
    A bond that is long even there may be as long in the frames. Lengths are in nm.
    """

    def __init__(
        self,
        atoms: TopologyTable,
        positions: np.ndarray | None = None,
        box: np.ndarray | None = None,
    ) -> None:
        self._atoms, numbers = atoms, atoms.atom_number[atoms.bonds]
        self._limits = _MOST_STRETCH * RADII[numbers].sum(axis=1)
        self._limits[~_are_covalent(atoms)] = _LONGEST_BEAD_BOND_NM
        if positions is not None:
            own = self._lengths(positions, box)
            self._limits = np.where(own > self._limits, _MOST_STRETCH * own, self._limits)

    def _lengths(self, xyz: np.ndarray, box: np.ndarray | None) -> np.ndarray:
        first, second = self._atoms.bonds.T
        return lengths_of(xyz[..., first, :] - xyz[..., second, :], box)

    def torn(self, xyz: np.ndarray, boxes: np.ndarray | None = None) -> np.ndarray:
        """Return (frames,) booleans for ``xyz`` (frames, atoms, 3) and ``boxes`` (frames, 3, 3).

        A bond must be far too long, or stay too long for several frames, or for all if they are
        fewer. Frames that have been made whole need no boxes.
        """
        lengths = self._lengths(xyz, None if boxes is None else boxes[:, None])
        limits = self._limits.clip(_LONGEST_BEAD_BOND_NM * self._are_beads(lengths[0]))
        torn, too_long = (lengths > limits + _NOISE_NM).any(axis=1), lengths > limits
        suspects = too_long[:, too_long.any(axis=0)]
        lasting = sliding_window_view(suspects, min(_LASTING_FRAMES, len(xyz)), axis=0)
        torn[: len(lasting)] |= np.any(lasting.all(axis=2), axis=1)
        return torn

    def _are_beads(self, lengths: np.ndarray) -> bool:
        """Tell beads that are named like atoms from shuffled atoms, whose bonds vary far more."""
        is_short = self._limits < _LONGEST_BEAD_BOND_NM
        own, has_hydrogens = lengths[is_short], (self._atoms.atom_number == 1).any()
        return not has_hydrogens and bool(
            np.all((own > self._limits[is_short]) & (own < _USUAL_BEAD_BOND_NM))
        )

    def describe(self, positions: np.ndarray, box: np.ndarray | None = None) -> str:
        """Name the worst bond of one frame, for a message."""
        if problem := wrong_unit(self._atoms, positions, box):
            return problem
        lengths = self._lengths(positions, box)
        worst = (lengths / self._limits).argmax()
        first, second = map(self._atoms.label, self._atoms.bonds[worst])
        return f"the bonded atoms {first} and {second} are {lengths[worst]:.2f} nm apart"
