"""Soft clusters: each frame is shared among its nearest centres, so a sum of patches is smooth.

With hard clusters, a slope is a staircase. A walker then seems to climb a whole step by moving
across an edge, and barriers look low.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

_NEAREST = 4
# A patch's variance, in units of that within a cluster. On a grid it is then half a spacing wide.
_WIDTH = 3.0


class Patches(NamedTuple):
    """``numbers`` is (rows, a few), rising along each row. The ``share`` of each adds up to 1.

    ``overlap`` is (patches, patches): the share of their frames that two have in common.
    """

    numbers: np.ndarray
    share: np.ndarray
    overlap: np.ndarray


def roughness(links: np.ndarray) -> np.ndarray:
    """Return the matrix of the form ½ Σ links_ij (c_i − c_j)², which ignores the level of c."""
    return np.diag(links.sum(axis=1)) - links


def soften(points: np.ndarray, labels: np.ndarray) -> Patches:
    """Make a patch of each cluster of the (rows, dim) ``points``, labelled from 0 without gaps."""
    sizes = np.bincount(labels)
    centres = np.column_stack([np.bincount(labels, axis) / sizes for axis in points.T])
    variance = max(float(np.mean((points - centres[labels]) ** 2)), 1e-12)
    index, share = _share(points, centres, min(_NEAREST, len(centres)), _WIDTH * variance)
    pointers = np.arange(0, index.size + 1, index.shape[1])
    matrix = csr_array((share.ravel(), index.ravel(), pointers), (len(points), len(centres)))
    scale = 1 / np.sqrt(matrix.sum(axis=0).clip(1e-300))
    overlap = (matrix.T @ matrix).toarray() * np.outer(scale, scale)
    return Patches(index, share, overlap)


@numba.njit(cache=True)
def _share(
    points: np.ndarray, centres: np.ndarray, count: int, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian weights, less that of the first centre left out, which keeps them continuous."""
    index, share = np.empty((len(points), count), np.int32), np.empty((len(points), count))
    squares, best = np.empty(len(centres)), np.empty(count + 1)
    for row in range(len(points)):
        best[:] = np.inf
        for c in range(len(centres)):
            square = 0.0
            for k in range(points.shape[1]):
                square += (points[row, k] - centres[c, k]) ** 2
            squares[c], place = square, count
            if square < best[place]:
                while place and square < best[place - 1]:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = square
        floor, n, total = np.exp((best[0] - best[count]) / (2 * variance)), 0, 0.0
        for c in range(len(centres)):
            if squares[c] <= best[count - 1] and n < count:
                index[row, n] = c
                share[row, n] = np.exp((best[0] - squares[c]) / (2 * variance)) - floor + 1e-12
                total += share[row, n]
                n += 1
        share[row] /= total
    return index, share
