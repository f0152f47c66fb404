"""How far a ligand is from a reference pose, once the receptor has been fitted."""

from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.biases import Definition
from adaptive_fs.errors import InputError
from adaptive_fs.features import choosing
from adaptive_fs.features.bonds import bond_graph
from adaptive_fs.features.distances import gathered, image_shift
from adaptive_fs.features.naming import ligand_place
from adaptive_fs.features.reference import matched
from adaptive_fs.molecules.graph import symmetries
from adaptive_fs.molecules.ligands import binding_residue
from adaptive_fs.molecules.residues import Structure, structure_of
from adaptive_fs.values import Features


class LigandRmsd:
    """RMSD in nm of the ``ligand`` atoms, the least over ``orders``, with ``receptor`` fitted.

    ``site`` and ``pose`` are the (atoms, 3) reference positions of receptor and ligand. Each row of
    ``orders`` renumbers the ligand's atoms without changing the molecule.
    """

    def __init__(
        self,
        structure: Structure,
        receptor: np.ndarray,
        site: np.ndarray,
        ligand: np.ndarray,
        pose: np.ndarray,
        orders: np.ndarray,
        name: str,
    ) -> None:
        self.structure, self.receptor, self.ligand = structure, receptor, ligand
        self.site, self.pose = site - site.mean(axis=0), pose - site.mean(axis=0)
        self.orders, self.names = orders, [name]

    def definitions(self, boxed: bool) -> dict[str, Definition]:
        return {}

    def __call__(self, trajectory: md.Trajectory) -> Features:
        receptor = gathered(trajectory, self.structure, self.receptor)
        centre = receptor.mean(axis=1, keepdims=True)
        # Kabsch, turning the reference onto the frame, where the box's images are known.
        left, _, right = np.linalg.svd(self.site.T @ (receptor - centre))
        left[:, :, -1] *= np.sign(np.linalg.det(left @ right))[:, None]
        pose = self.pose @ left @ right + centre
        ligand = gathered(trajectory, self.structure, self.ligand)
        ligand += image_shift(trajectory, pose.mean(axis=1), ligand.mean(axis=1))
        squares = [((ligand[:, order] - pose) ** 2).sum(axis=(1, 2)) for order in self.orders]
        rmsd = np.sqrt(np.min(squares, axis=0) / len(self.ligand))
        return Features(self.names, rmsd[:, None].astype(np.float32))


def ligand_rmsd(
    frame: md.Trajectory, file: Path, ligand: str | None, selection: str | None, label: str | None
) -> LigandRmsd:
    """Return the RMSD of ``ligand`` from its pose in ``file``, with ``selection`` fitted."""
    structure = structure_of(frame.topology)

    def choose(one: md.Trajectory) -> np.ndarray:
        own = _ligand_atoms(one, ligand)
        return np.union1d(own, _receptor_atoms(one, selection, own))

    atoms, xyz = matched(frame, file, choose)
    own = np.isin(atoms, _ligand_atoms(frame, ligand))
    orders = symmetries(bond_graph(frame, structure, atoms[own]), structure.elements)
    place = ligand_place(structure.labels[structure.residue_of[atoms[own][0]]])
    name = f"rmsd({place}, {label or file.stem})"
    return LigandRmsd(structure, atoms[~own], xyz[~own], atoms[own], xyz[own], orders, name)


def _ligand_atoms(frame: md.Trajectory, ligand: str | None) -> np.ndarray:
    if ligand:
        return choosing.heavy_atoms(frame, ligand)[1]
    structure, residue = structure_of(frame.topology), binding_residue(frame.topology)
    residues = structure.ligands if residue is None else [residue]
    if len(residues) != 1:
        raise InputError(
            f"{len(residues) or 'no'} residues look like a ligand; name it, as "
            'ligand = "resname BEN"'
        )
    return structure.heavy_atoms(residues)


def _receptor_atoms(frame: md.Trajectory, selection: str | None, ligand: np.ndarray) -> np.ndarray:
    structure = structure_of(frame.topology)
    atoms = structure.trace(structure.polymer)
    if selection:
        atoms = choosing.heavy_atoms(frame, selection)[1]
    atoms = np.setdiff1d(atoms, ligand)
    if len(atoms) < 3:
        raise InputError(
            f"a fit needs 3 atoms outside the ligand, and there are {len(atoms)}; give a wider "
            "selection"
        )
    return atoms
