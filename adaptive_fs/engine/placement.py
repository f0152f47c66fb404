"""Sizes the box of water, and finds room in it for free ligands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from openmm import app
from scipy.spatial.transform import Rotation

from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.sites import BULK_DISTANCE, bulk_volume
from adaptive_fs.molecules.boxes import distances_to, lattice_part, lengths_of
from adaptive_fs.molecules.parameters import plain

LEAST_BULK_SHARE = 1 / 3
"""Of a box that is built for binding. With less, the bulk is a few pockets between images."""
CONTACT_NM = 0.35
_TRIALS = 200
_DODECAHEDRON = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])
_CAVITY_NM = 0.3
"""From a water's oxygen to a ligand's nearest atom, which is usually a hydrogen."""


class Room(NamedTuple):
    """Free ligands go in a (3, 3) ``box``, and inside each (centre, radius) of ``walls``."""

    box: np.ndarray
    walls: list[tuple[np.ndarray, float]]


def box_around(
    structures: Sequence[np.ndarray], padding: float, cutoff: float, is_cube: bool
) -> np.ndarray:
    """Return a dodecahedron's or a cube's (3, 3) box, with ``padding`` nm round each structure."""
    shape = np.eye(3) if is_cube else _DODECAHEDRON
    radius = max(np.linalg.norm(p - (p.min(0) + p.max(0)) / 2, axis=1).max() for p in structures)
    # OpenMM needs twice the cutoff along z, even after the barostat has shrunk the box.
    return max(2 * (radius + padding), 2.2 * cutoff / shape[2, 2]) * shape


def with_bulk(box: np.ndarray, alpha_carbons: np.ndarray) -> np.ndarray:
    """Enlarge a (3, 3) box until enough of it is far from the (atoms, 3) ``alpha_carbons``."""
    while bulk_volume(alpha_carbons, box) < LEAST_BULK_SHARE * np.linalg.det(box):
        box = box * 1.02
    return box


def free_pose(
    ligand: np.ndarray,
    solute: np.ndarray,
    others: np.ndarray,
    room: Room,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return ``ligand`` turned and moved at random, into the bulk if there is any.

    It keeps clear of the ``solute`` and its images, and does not touch ``others``. All three are
    (atoms, 3) positions in nm.
    """
    box, middle = room.box, solute.mean(axis=0)
    centres = rng.random((_TRIALS**2 if room.walls else _TRIALS, 3)) @ box
    centres += middle - lattice_part(centres, box)
    for centre, radius in room.walls:
        centres = centres[lengths_of(centres - centre, box) < radius]
    turns = Rotation.from_quat(rng.standard_normal((_TRIALS, 4))).as_matrix()[: len(centres)]
    poses = (ligand - ligand.mean(axis=0)) @ turns + centres[:_TRIALS, None]
    clearances = distances_to(solute, poses, box, BULK_DISTANCE).min(axis=1)
    if len(others):
        clearances[distances_to(others, poses, box, CONTACT_NM).min(axis=1) < CONTACT_NM] = 0
    if clearances.max(initial=0) < CONTACT_NM:
        raise InputError("there is no room for a ligand beside the solute; enlarge the box or wall")
    return poses[clearances.argmax()]


def spare_poses(
    modeller: app.Modeller,
    free: Sequence[np.ndarray],
    n_solute: int,
    room: Room,
    count: int,
    rng: np.random.Generator,
) -> list[list[np.ndarray]]:
    """Return ``count`` other poses of the ``free`` ligands' atoms, and clear them of water.

    Every start thus has the same atoms, and a few bubbles, which the barostat soon closes. The
    first ``n_solute`` atoms are no solvent that was added.
    """
    positions, atoms = np.array(plain(modeller.positions)), list(modeller.topology.atoms())
    is_water = np.array([atom.residue.name == "HOH" for atom in atoms])
    is_fixed = ~is_water & ~np.isin(np.arange(len(atoms)), np.concatenate(free))
    solute, ions = (
        positions[:n_solute][is_fixed[:n_solute]],
        positions[n_solute:][is_fixed[n_solute:]],
    )
    poses: list[list[np.ndarray]] = [[] for _ in range(count)]
    for own in poses:
        for ligand in free:
            own.append(free_pose(positions[ligand], solute, np.vstack([ions, *own]), room, rng))
    if poses:
        oxygens = np.flatnonzero(is_water & [atom.element == app.element.oxygen for atom in atoms])
        # Crystal waters lie on the protein, and keep their places among its atoms.
        oxygens, taken = oxygens[oxygens >= n_solute], np.vstack([p for own in poses for p in own])
        is_inside = distances_to(taken, positions[oxygens], room.box, _CAVITY_NM) < _CAVITY_NM
        modeller.delete([atoms[oxygen].residue for oxygen in oxygens[is_inside]])
    return poses


def moved_onto(ligand: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return the (atoms, 3) ``ligand`` as it is, but superposed on ``pose``."""
    centred, centre = ligand - ligand.mean(axis=0), pose.mean(axis=0)
    return Rotation.align_vectors(pose - centre, centred)[0].apply(centred) + centre
