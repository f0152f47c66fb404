"""Refuses molecules for which a reference would give a wrong energy without complaint."""

from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.conformers import Molecule
from adaptive_fs.molecules.elements import formula

MOST_ATOMS = 300
"""The surrogate's limit: its descriptors grow with the square of the number of atoms."""
_WIDEST_GAP = 1.0  # nm
_MOST_BOND_STRETCH = 2.0
_LONGEST_TRIPLE_BOND = 0.128
_LONGEST_DOUBLE_BOND = 0.136
_MEND_SPLIT = "if it is split over a periodic box, make it whole first"


def check_size(n_atoms: int, most: int, whose: str, mend: str = "") -> None:
    """Refuse more than the ``most`` atoms that ``whose`` takes."""
    if n_atoms > most:
        raise InputError(
            f"{n_atoms} atoms are more than the {most} that {whose} takes; "
            f"select fewer, such as a ligand{mend}"
        )


def check_electrons(atomic_numbers: np.ndarray, charge: int, unpaired: int) -> None:
    """Refuse a charge and a number of unpaired electrons that the atoms cannot have together."""
    electrons = int(atomic_numbers.sum()) - charge
    if electrons < max(unpaired, 1) or (electrons - unpaired) % 2:
        raise InputError(
            f"{formula(atomic_numbers)} with charge {charge} has {electrons} electrons, which "
            f"cannot leave {unpaired} unpaired; add any missing hydrogens, or set the "
            "reference's charge or unpaired_electrons"
        )


def check_hydrogens(molecule: Molecule, charge: int, unpaired: int) -> None:
    """Refuse more open valences than the charge and the unpaired electrons can account for."""
    open_atoms = [i for i in range(len(molecule.neighbours)) if _has_open_valence(molecule, i)]
    if len(open_atoms) > unpaired + max(-charge, 0):
        raise InputError(
            f"{molecule.label(open_atoms[0])} of {formula(molecule.atomic_numbers)} has too few "
            f"neighbours for its geometry and a charge of {charge}; add the missing hydrogens, "
            "set the charge or, for a carbene or the like, set check_hydrogens = false"
        )


def _has_open_valence(molecule: Molecule, atom: int) -> bool:
    near, element = molecule.neighbours[atom], molecule.atomic_numbers[atom]
    lengths = molecule.distances[atom]
    if element == 8 and len(near) == 1:
        return molecule.atomic_numbers[near[0]] == 6 and len(molecule.neighbours[near[0]]) == 4
    if element not in (6, 7) or len(near) > 3:
        return False
    if len(near) < 2:
        longest = _LONGEST_TRIPLE_BOND if element == 6 else _LONGEST_DOUBLE_BOND
        return not near or lengths[near[0]] > longest
    cosines = [
        (lengths[i] ** 2 + lengths[k] ** 2 - molecule.distances[i, k] ** 2)
        / (2 * lengths[i] * lengths[k])
        for i, k in combinations(near, 2)
    ]
    total = np.degrees(np.arccos(np.clip(cosines, -1, 1))).sum()
    # A carbon with two neighbours is straight, and one with three is flat. Pyramidal is 328°.
    return element == 6 and total < (140 if len(near) == 2 else 338)


def check_whole(molecule: Molecule, xyz: np.ndarray) -> None:
    """Refuse conformers (n, atoms, 3) that are in pieces."""
    n_pieces, pieces = connected_components(molecule.distances < _WIDEST_GAP)
    if n_pieces > 1:
        stray = molecule.label(int(np.argmax(pieces != pieces[0])))
        raise InputError(
            f"{stray} is in a piece over {_WIDEST_GAP:g} nm from the rest; select one molecule, "
            f"check that the coordinates have the right unit and, {_MEND_SPLIT}"
        )
    # Metals come and go from their ligands, so only bonds between other elements must hold.
    bonds = molecule.bonds[molecule.covalent[molecule.bonds].all(axis=1)]
    for first, second in bonds:
        lengths = np.linalg.norm(xyz[:, first] - xyz[:, second], axis=-1)
        worst = int(lengths.argmax())
        if lengths[worst] > _MOST_BOND_STRETCH * molecule.bond_lengths[first, second]:
            raise InputError(
                f"in conformer {worst + 1}, {molecule.label(first)} is {lengths[worst]:.2f} nm "
                f"from {molecule.label(second)}, to which it is bonded in the others; keep the "
                f"atoms in one order and, {_MEND_SPLIT}"
            )


def check_spacing(molecule: Molecule) -> None:
    """Refuse coordinates whose unit is plainly wrong."""
    relative = molecule.distances / molecule.bond_lengths
    np.fill_diagonal(relative, np.inf)
    if np.median(relative.min(axis=1)) < 0.5:
        raise InputError("most atoms overlap; check that the coordinates have the right unit")
