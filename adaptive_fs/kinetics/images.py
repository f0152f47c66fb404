"""Notices a chain that has been unfolded into its own periodic image."""

from itertools import product

import mdtraj as md
import numpy as np
from scipy.spatial import KDTree

from adaptive_fs.biases import Contacts
from adaptive_fs.features.distances import whole_molecules
from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.molecules.residues import structure_of

# The CA atoms of residues in contact are within this distance (nm).
_CONTACT = 0.8
_FRAMES, _MOST_TOUCHING = 20, 0.2
_NEIGHBOURS = np.array([cell for cell in product((-1, 0, 1), repeat=3) if cell > (0, 0, 0)])


def touches_image(frame: md.Trajectory) -> bool:
    """Say whether any chain of one frame is in contact with its own image."""
    structure = structure_of(frame.topology)
    molecules = structure.molecule[structure.amino_acids]
    for molecule in np.unique(molecules):
        xyz = whole_molecules(frame, structure, structure.alpha_carbons[molecules == molecule])[0]
        images = xyz + (_NEIGHBOURS @ frame.unitcell_vectors[0])[:, None]
        if KDTree(xyz).query(images.reshape(-1, 3))[0].min() < _CONTACT:
            return True
    return False


def cramped_state(problem: EstimationProblem) -> str | None:
    """Object if a bias on native contacts has made a state that does not fit in the box."""
    umbrella, trajectories, table = problem.umbrella, problem.history.trajectories, problem.table
    assert umbrella
    definitions = [term.definition for one in umbrella.coordinates for term in one.terms]
    if not (trajectories and any(isinstance(one, Contacts) for one in definitions)):
        return None
    if trajectories[0].unitcell_vectors is None:
        return None
    rows, labels = umbrella.paths.rows, problem.partition.labels[umbrella.paths.rows]
    for state in np.unique(labels):
        drawn = rows[systematic(umbrella.weights * (labels == state), _FRAMES, problem.rng("box"))]
        frames = (trajectories[table.segment_of[r]].slice(table.age[r], copy=False) for r in drawn)
        if np.mean(list(map(touches_image, frames))) > _MOST_TOUCHING:
            return (
                f"in {problem.partition.names[state]} the chain touches its periodic image; start "
                "anew in a larger box"
            )
    return None
