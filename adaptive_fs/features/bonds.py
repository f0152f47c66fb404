"""The bonds among a frame's atoms, for featurizers that are handed any topology."""

import mdtraj as md
import numpy as np

from adaptive_fs.molecules.graph import Graph, neighbours
from adaptive_fs.molecules.perception import perceive
from adaptive_fs.molecules.residues import Structure
from adaptive_fs.molecules.topology import TopologyTable


def bonds_of(frame: md.Trajectory, structure: Structure) -> np.ndarray:
    """Return the (bonds, 2) atoms that are bonded, as the topology and the first frame show."""
    if "bonds" not in structure.tables:
        box = None if frame.unitcell_vectors is None else frame.unitcell_vectors[0]
        atoms = perceive(TopologyTable.from_mdtraj(frame.topology), frame.xyz[0], box)
        structure.tables["bonds"] = atoms.bonds
    return structure.tables["bonds"]


def bond_graph(frame: md.Trajectory, structure: Structure, atoms: np.ndarray) -> Graph:
    """Return each atom's neighbours among ``atoms``."""
    return neighbours(bonds_of(frame, structure), atoms)
