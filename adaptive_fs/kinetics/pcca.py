"""Lumps clusters by the inner simplex algorithm of PCCA+ (Deuflhard and Weber 2005)."""

import numpy as np

from adaptive_fs.kinetics.eigen import top_eigenpairs
from adaptive_fs.kinetics.frames import FrameTable


def memberships(
    table: FrameTable, clusters: np.ndarray, lag: int, most: int, least_eigenvalue: float = -1
) -> np.ndarray:
    """Return (clusters, sets) memberships, with a set for each eigenvalue that is large enough.

    Symmetrised counts keep the clusters that were reached one way only.
    """
    size, first = int(clusters.max()) + 1, np.flatnonzero(table.remaining >= lag)
    flow = np.bincount(clusters[first] * size + clusters[first + lag], minlength=size * size)
    # The small constant joins all clusters, so that the first eigenvector is the constant one.
    flow = flow.reshape(size, size) + flow.reshape(size, size).T + 1e-3 / size
    root = np.sqrt(flow.sum(axis=1))
    values, vectors = top_eigenpairs(flow / np.outer(root, root), most)
    points = (vectors / root[:, None])[:, 1 : max(2, int((values > least_eigenvalue).sum()))]
    # The eigenfunctions of the clusters fill a simplex, whose corners are the sets.
    corners = [int(np.linalg.norm(points, axis=1).argmax())]
    rest = points - points[corners[0]]
    for _ in range(points.shape[1]):
        lengths = np.linalg.norm(rest, axis=1)
        corners.append(int(lengths.argmax()))
        direction = rest[corners[-1]] / max(lengths.max(), 1e-300)
        rest = rest - np.outer(rest @ direction, direction)
    extended = np.column_stack([np.ones(size), points])
    return extended @ np.linalg.pinv(extended[corners])
