"""Ranks conformers by energy, passing over those that repeat a lower one."""

import numpy as np
from scipy.spatial.distance import pdist

from adaptive_fs.molecules.conformers import Molecule
from adaptive_fs.molecules.graph import ranks

SAME_WITHIN = 0.05
"""Conformers are the same if none of their distances differs by more, in nm."""


def distinct_lowest(
    molecule: Molecule, xyz: np.ndarray, energies: np.ndarray, count: int
) -> list[int]:
    """Return the indices of the ``count`` lowest distinct conformers, lowest first.

    Hydrogens on carbon are left out. Distances between equivalent atoms are compared in sorted
    order, so a flipped ring or a mirror image is no new conformer.
    """
    elements = molecule.atomic_numbers
    on_carbon = (elements == 1) & molecule.bonded[:, elements == 6].any(axis=1)
    atoms = np.flatnonzero(~on_carbon)
    pairs = atoms[np.transpose(np.triu_indices(len(atoms), 1))]
    kinds = ranks(np.sort(molecule.classes[pairs]))
    chosen: list[int] = []
    shapes = np.empty((0, len(pairs)))
    for index in np.argsort(energies, kind="stable")[: np.isfinite(energies).sum()]:
        if len(chosen) == count:
            break
        distances = pdist(xyz[index, atoms])
        shape = distances[np.lexsort((distances, kinds))]
        if (np.abs(shapes - shape) > SAME_WITHIN).any(axis=1).all():
            chosen.append(int(index))
            shapes = np.vstack([shapes, shape])
    return chosen
