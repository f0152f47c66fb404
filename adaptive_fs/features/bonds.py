"""The bonds between heavy atoms, and what follows from them: rings and equivalent atoms."""

from collections.abc import Iterable

import mdtraj as md
import numpy as np

from adaptive_fs.features.structure import Structure

Graph = dict[int, set[int]]

# Bonds between C, N and O are under 0.16 nm, and atoms two bonds apart are over 0.21 nm.
_REACH_NM = {"C": 0.095, "N": 0.095, "O": 0.09, "F": 0.09, "I": 0.145}
_OTHER_REACH_NM = 0.125
_LONGEST_BOND_NM = 0.26


def bonded(frame: md.Trajectory, pairs: np.ndarray) -> np.ndarray:
    """Say which of the pairs that should be bonded are. Topologies also list bonds across gaps."""
    if not len(pairs):
        return np.zeros(0, bool)
    return md.compute_distances(frame, pairs)[0] < _LONGEST_BOND_NM


def bond_graph(frame: md.Trajectory, structure: Structure, atoms: np.ndarray) -> Graph:
    """Return each atom's neighbours among ``atoms``; from distances where a residue lists none."""
    graph: Graph = {atom: set() for atom in atoms.tolist()}
    listed = [(a.index, b.index) for a, b in frame.topology.bonds]
    pairs = np.array([(a, b) for a, b in listed if a in graph and b in graph], int).reshape(-1, 2)
    pairs = pairs[bonded(frame, pairs)]
    residues = structure.residue_of[pairs]
    described = set(residues[residues[:, 0] == residues[:, 1], 0].tolist())
    reach = np.array([_REACH_NM.get(structure.elements[a], _OTHER_REACH_NM) for a in atoms])
    bonds = pairs.tolist()
    for atom, own_reach in zip(graph, reach, strict=True):
        residue = structure.residue_of[atom]
        if residue not in described:
            near = np.abs(structure.residue_of[atoms] - residue) <= 1
            candidates = np.column_stack([np.full(near.sum(), atom), atoms[near]])
            lengths = md.compute_distances(frame, candidates)[0]
            bonds += candidates[(lengths > 0) & (lengths < own_reach + reach[near])].tolist()
    for a, b in bonds:
        graph[a].add(b)
        graph[b].add(a)
    return graph


def in_small_ring(graph: Graph, a: int, b: int, largest: int = 8) -> bool:
    """Say whether the bond closes a ring of at most ``largest`` atoms. Larger rings do turn."""
    seen, front = {a}, graph[a] - {b}
    for _ in range(largest - 2):
        seen |= front
        front = {atom for near in front for atom in graph[near]} - seen
        if b in front:
            return True
    return False


def equivalence_classes(graph: Graph, elements: list[str]) -> dict[int, int]:
    """Number the atoms so that those with the same surroundings, however far out, agree."""
    classes = _numbered(graph, (elements[atom] for atom in graph))
    while True:
        finer = _numbered(
            graph, ((classes[a], *sorted(classes[b] for b in graph[a])) for a in graph)
        )
        if finer == classes:
            return classes
        classes = finer


def _numbered(graph: Graph, keys: Iterable[object]) -> dict[int, int]:
    numbers: dict[object, int] = {}
    return {a: numbers.setdefault(key, len(numbers)) for a, key in zip(graph, keys, strict=True)}


def symmetries(graph: Graph, elements: list[str], most: int = 256) -> np.ndarray:
    """Return up to ``most`` renumberings that keep elements and bonds, the identity first.

    Each row holds, for each atom of ``graph`` in turn, the place of the atom that stands in for it.
    """
    classes = equivalence_classes(graph, elements)
    # Each atom comes after a neighbour, whose image leaves it few choices.
    steps: dict[int, int] = {}
    for root in graph:
        queue = [root]
        while queue:
            if (atom := queue.pop(0)) not in steps:
                steps[atom] = len(steps)
                queue += sorted(graph[atom])
    images: list[tuple[int, ...]] = [()]
    for atom, step in steps.items():
        earlier = [steps[other] for other in graph[atom] if steps[other] < step]
        alike = [atom, *(b for b in graph if b != atom and classes[b] == classes[atom])]
        images = [
            (*image, choice)
            for image in images
            for choice in alike
            if choice not in image and all(image[i] in graph[choice] for i in earlier)
        ][:most]
    places = {atom: place for place, atom in enumerate(graph)}
    return np.array([[places[image[steps[atom]]] for atom in graph] for image in images])
