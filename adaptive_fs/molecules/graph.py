"""The bond graph: finding it from distances, and its molecules, rings and equivalent atoms."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from adaptive_fs.molecules.boxes import close_pairs, lengths_of
from adaptive_fs.molecules.elements import BOND_SLACK, COVALENT, RADII

Graph = dict[int, set[int]]
"""Each atom's neighbours."""
Keys = Sequence[tuple[object, ...]] | np.ndarray


def stretch(
    atomic_numbers: np.ndarray, positions: np.ndarray, box: np.ndarray | None, pairs: np.ndarray
) -> np.ndarray:
    """Return the distance of each of (pairs, 2) atoms, in units of a single bond between them."""
    lengths = lengths_of(positions[pairs[:, 0]] - positions[pairs[:, 1]], box)
    return lengths / RADII[atomic_numbers[pairs]].sum(axis=1)


def covalent_bonds(
    atomic_numbers: np.ndarray, positions: np.ndarray, box: np.ndarray | None = None
) -> np.ndarray:
    """Return the (bonds, 2) non-metals that touch in (atoms, 3) positions in nm.

    A hydrogen is bonded to its nearest neighbour alone.
    """
    atoms = np.flatnonzero(COVALENT[atomic_numbers])
    reach = 2 * BOND_SLACK * RADII[atomic_numbers[atoms]].max(initial=0)
    pairs = atoms[close_pairs(positions[atoms], box, reach)]
    ratios = stretch(atomic_numbers, positions, box, pairs)
    pairs, ratios = pairs[ratios < BOND_SLACK], ratios[ratios < BOND_SLACK]
    nearest = np.full(len(positions), np.inf)
    np.minimum.at(nearest, pairs, ratios[:, None])
    return pairs[((atomic_numbers[pairs] > 1) | (nearest[pairs] == ratios[:, None])).all(axis=1)]


def adjacency(edges: np.ndarray, size: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    """Return the (size, size) matrix of (edges, 2) pairs, each entered one way round."""
    # Older versions of scipy's graph routines take 32-bit indices only.
    ends = tuple(edges.T.astype(np.int32))
    return sparse.csr_array(
        (np.ones(len(edges)) if weights is None else weights, ends), (size,) * 2
    )


def components(edges: np.ndarray, size: int) -> np.ndarray:
    """Return (size,) labels, from 0 in order of appearance, shared by what the edges connect."""
    return csgraph.connected_components(adjacency(edges, size), directed=False)[1]


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices that bear each label, in the order of the labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def neighbours(bonds: np.ndarray, atoms: np.ndarray) -> Graph:
    """Return the graph of those of the (bonds, 2) pairs that lie among ``atoms``."""
    graph: Graph = {atom: set() for atom in atoms.tolist()}
    for a, b in bonds[np.isin(bonds, atoms).all(axis=1)].tolist():
        graph[a].add(b)
        graph[b].add(a)
    return graph


def ranks(keys: Keys) -> np.ndarray:
    """Number the distinct keys from 0, in sorted order."""
    rows = list(map(tuple, keys.tolist() if isinstance(keys, np.ndarray) else keys))
    numbers = {key: number for number, key in enumerate(sorted(set(rows)))}
    return np.array([numbers[key] for key in rows], dtype=int)


def in_small_ring(graph: Graph, a: int, b: int, largest: int = 8) -> bool:
    """Say whether the bond closes a ring of at most ``largest`` atoms. Larger rings do turn."""
    seen, front = {a}, graph[a] - {b}
    for _ in range(largest - 2):
        seen |= front
        front = {atom for near in front for atom in graph[near]} - seen
        if b in front:
            return True
    return False


def equivalence_classes(graph: Graph, elements: Sequence[object]) -> dict[int, int]:
    """Number the atoms so that those with the same surroundings, however far out, agree.

    ``elements`` is indexed by atom. An atom without bonds has nothing to show it like another.
    """
    keys: list[tuple[object, ...]] = [
        (elements[atom], -1 if near else atom) for atom, near in graph.items()
    ]
    classes: dict[int, int] = {}
    while len(set(keys)) > len(set(classes.values())):
        classes = dict(zip(graph, ranks(keys).tolist(), strict=True))
        keys = [(classes[a], *sorted(classes[b] for b in near)) for a, near in graph.items()]
    return classes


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
