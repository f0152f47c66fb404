"""Undoing a periodic box's wrapping: molecules whole, and gathered. Lengths are in nm."""

import numpy as np
from scipy.sparse import csgraph

from adaptive_fs.molecules.boxes import close_pairs, lattice_part, lengths_of
from adaptive_fs.molecules.graph import adjacency, components, groups
from adaptive_fs.molecules.topology import TopologyTable

# Closeness is judged on every fourth atom, and on fewer in a large molecule. Those of molecules in
# contact are then within _TOUCHING_NM.
_ATOMS_PER_PROBE, _MOST_PROBES, _MOST_PROBES_OF_STRAY = 4, 512, 48
_TOUCHING_NM = 0.8
_MOST_PAIRS_AT_ONCE = 2**18


def links_of(atoms: TopologyTable) -> np.ndarray:
    """Return (links, 2) atoms: the bonds, and a link from each loose atom to its residue."""
    bonded = components(atoms.bonds, len(atoms.atom_name))
    leaders = np.searchsorted(atoms.atom_residue, atoms.atom_residue)
    loose = np.flatnonzero(bonded != bonded[leaders])
    return np.concatenate([atoms.bonds, np.column_stack([loose, leaders[loose]])])


def _parents(edges: np.ndarray, roots: np.ndarray, size: int) -> np.ndarray:
    """Return each node's parent in trees that grow from one root each. A root is its own."""
    edges = np.concatenate([edges, np.column_stack([np.full_like(roots, size), roots])])
    parents = csgraph.breadth_first_order(adjacency(edges, size + 1), size, directed=False)[1]
    parents[roots] = roots
    return parents[:size]


def _summed_from_roots(steps: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Add to each node's step, (..., nodes, 3), its ancestors'. Each pass doubles the reach."""
    while (parents != parents[parents]).any():
        steps, parents = steps + steps[..., parents, :], parents[parents]
    return steps


def follow(xyz: np.ndarray, boxes: np.ndarray, parents: np.ndarray) -> None:
    """Move each atom of ``xyz`` (frames, atoms, 3) to the image nearest its parent's new place.

    ``boxes`` is (frames, 3, 3). ``parents`` is (atoms,), and an atom that is its own stays put.
    """
    apart = xyz - xyz.take(parents, axis=1)
    halves = boxes.diagonal(axis1=1, axis2=2).min(axis=1) / 2
    torn = np.abs(apart).max(axis=(1, 2), initial=0) > halves
    xyz[torn] -= _summed_from_roots(lattice_part(apart[torn], boxes[torn, None]), parents)


def _spread(atoms: np.ndarray, most: int) -> np.ndarray:
    return atoms if len(atoms) <= most else atoms[np.linspace(0, len(atoms) - 1, most).astype(int)]


class Gatherer:
    """Shifts whole ``molecules`` (arrays of atoms) by lattice vectors, so that they lie together.

    The largest stays put. Molecules that touch form a cluster, and each cluster takes the image in
    which it comes closest to the largest molecule's. Closeness is between atoms, since centres
    mislead for a ligand at the end of a long protein. The cost is linear in the molecules.
    """

    def __init__(self, molecules: list[np.ndarray]) -> None:
        molecules = sorted(molecules, key=len, reverse=True)
        probes = [_spread(m, min(len(m) // _ATOMS_PER_PROBE + 1, _MOST_PROBES)) for m in molecules]
        self._count = len(molecules)
        self._atoms, self._probes = np.concatenate(molecules), np.concatenate(probes)
        self._atom_owner, self._owner = (
            np.repeat(np.arange(self._count), list(map(len, sets))) for sets in (molecules, probes)
        )

    def __call__(self, xyz: np.ndarray, boxes: np.ndarray) -> None:
        """Gather ``xyz`` (frames, atoms, 3) in place, with ``boxes`` (frames, 3, 3)."""
        if self._count < 2:
            return
        points = xyz.take(self._probes, axis=1)
        halves = boxes.diagonal(axis1=1, axis2=2) / 2
        scattered = np.flatnonzero((np.ptp(points, axis=1) >= halves).any(axis=1))
        if self._count == 2:
            # Two molecules need no clusters, so many frames are done at once.
            for some in _batches(scattered, len(self._probes) * _MOST_PROBES_OF_STRAY):
                shifts = _towards_first(points[some], self._owner, boxes[some])
                xyz[np.ix_(some, self._atoms[self._atom_owner == 1])] -= shifts[:, 1:]
            return
        for frame in scattered:
            shifts, clusters = self._clusters(points[frame], boxes[frame])
            joined = points[frame] - shifts[self._owner]
            shifts += _towards_first(joined[None], clusters[self._owner], boxes[[frame]])[
                0, clusters
            ]
            xyz[frame, self._atoms] -= shifts[self._atom_owner]

    def _clusters(self, points: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (molecules, 3) shifts that join those that touch, and each one's cluster."""
        count, shifts = self._count, np.zeros((self._count, 3))
        pairs = close_pairs(points, box, _TOUCHING_NM)
        pairs = pairs[self._owner[pairs[:, 0]] != self._owner[pairs[:, 1]]]
        apart = points[pairs[:, 1]] - points[pairs[:, 0]]
        order = np.argsort(lengths_of(apart, box), kind="stable")
        couples, closest = np.unique(self._owner[pairs[order]] @ [count, 1], return_index=True)
        edges = np.column_stack(np.divmod(couples, count))
        # Where contacts disagree, as around the box, the closest win: a minimum spanning tree.
        tree = csgraph.minimum_spanning_tree(adjacency(edges, count, closest + 1.0))
        clusters = components(edges, count)
        roots = np.unique(clusters, return_index=True)[1]
        parents = _parents(np.column_stack(tree.nonzero()), roots, count)
        children = np.flatnonzero(parents != np.arange(count))
        joined = np.sort(np.column_stack([children, parents[children]])) @ [count, 1]
        contacts = order[closest[np.searchsorted(couples, joined)]]
        signs = np.sign(children - parents[children])[:, None]
        shifts[children] = signs * lattice_part(apart[contacts], box)
        return _summed_from_roots(shifts, parents), clusters


def _batches(items: np.ndarray, pairs_each: int) -> list[np.ndarray]:
    size = _MOST_PAIRS_AT_ONCE // pairs_each + 1
    return [items[first : first + size] for first in range(0, len(items), size)]


def _towards_first(points: np.ndarray, clusters: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (frames, clusters, 3) shifts that bring each cluster closest to cluster 0."""
    first, *others = groups(clusters)
    shifts = np.zeros((len(points), len(others) + 1, 3))
    if not others:
        return shifts
    anchors, boxes = points[:, _spread(first, _MOST_PROBES)], boxes[:, None]
    strays = np.concatenate([_spread(other, _MOST_PROBES_OF_STRAY) for other in others])
    nearest = [
        lengths_of(points[:, some, None] - anchors[:, None], boxes[:, None]).argmin(axis=2)
        for some in _batches(strays, anchors.shape[1])
    ]
    frames = np.arange(len(points))[:, None]
    apart = points[:, strays] - anchors[frames, np.hstack(nearest)]
    owners = np.broadcast_to(clusters[strays], apart.shape[:2])
    order = np.lexsort((lengths_of(apart, boxes), owners))
    closest = order[:, np.unique(clusters[strays], return_index=True)[1]]
    shifts[:, 1:] = lattice_part(apart[frames, closest].astype(float), boxes)
    return shifts


class Unwrapper:
    """Makes the molecules of a topology whole, however its atoms were wrapped."""

    def __init__(self, atoms: TopologyTable) -> None:
        links, size = links_of(atoms), len(atoms.atom_name)
        self._labels = components(links, size)
        self._parents = _parents(links, np.unique(self._labels, return_index=True)[1], size)
        self._gatherer: Gatherer | None = None

    def __call__(
        self, xyz: np.ndarray, boxes: np.ndarray | None, gather: bool = True
    ) -> np.ndarray:
        """Return a copy of ``xyz`` (frames, atoms, 3) that is whole in ``boxes`` (frames, 3, 3).

        Each molecule's first atom stays put, unless molecules are also to ``gather``.
        """
        xyz = np.array(xyz, order="C")
        if boxes is not None:
            follow(xyz, boxes, self._parents)
            if gather:
                self._gatherer = self._gatherer or Gatherer(groups(self._labels))
                self._gatherer(xyz, boxes)
        return xyz
