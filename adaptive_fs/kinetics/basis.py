"""Functions of the slow coordinates: constants for cells and patches, and a line on each axis.

The lines are bent at knots, and follow slopes of several kT within one patch. A patch is held near
those that it overlaps, and not near 0, so that a state of many patches can find its own level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from adaptive_fs.kinetics.cells import Cells
from adaptive_fs.kinetics.patches import roughness
from adaptive_fs.kinetics.space import Space

_MOST_KNOTS, _KNOTS_IN_ALL = 24, 120
_PATCH_STIFFNESS, _LEVEL_STIFFNESS, _FREE_STIFFNESS = 1.5, 0.005, 0.05
_SLOPE_STIFFNESS, _BEND_STIFFNESS = 0.005, 1.0


@dataclass(frozen=True)
class Basis:
    """``matrix`` is (rows, functions) and sparse. ``stiffness`` is a weak Gaussian prior's
    precision on the coefficients, which keeps those that no data touch finite. The functions of
    the ``n_cells`` cells come first."""

    matrix: csr_array
    stiffness: np.ndarray
    n_cells: int

    def _entries(self) -> tuple[np.ndarray, np.ndarray]:
        n_rows = self.matrix.shape[0]
        return self.matrix.indices.reshape(n_rows, -1), self.matrix.data.reshape(n_rows, -1)

    def gram(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σ w φ φᵀ over ``rows``."""
        return _gram(*self._entries(), rows, rows, weights, 0.0, len(self.stiffness))

    def step_gram(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σ w Δφ Δφᵀ, where Δφ is the change from rows ``first`` to rows ``second``."""
        return _gram(*self._entries(), first, second, weights, 1.0, len(self.stiffness))


def build_basis(axes: np.ndarray, space: Space, groups: np.ndarray | None = None) -> Basis:
    """``axes`` is (rows, dim). ``groups`` labels the rows from 0, and gives each a constant too."""
    terms = [_blend_cells(space.cells)]
    if patches := space.patches:
        stiffness = _PATCH_STIFFNESS * roughness(patches.overlap)
        stiffness += _LEVEL_STIFFNESS * np.eye(len(stiffness))
        terms.append(_Term(list(patches.numbers.T), list(patches.share.T), stiffness))
    if groups is not None:
        terms.append(_constants(groups, _FREE_STIFFNESS))
    n_knots = int(
        np.clip(min(_KNOTS_IN_ALL // axes.shape[1], np.sqrt(len(axes)) / 4), 3, _MOST_KNOTS)
    )
    terms += [_bent_line(axis, n_knots) for axis in axes.T]

    starts = np.cumsum([0] + [len(term.stiffness) for term in terms], dtype=np.int32)
    index = np.column_stack(
        [
            column + start
            for term, start in zip(terms, starts[:-1], strict=True)
            for column in term.column
        ]
    ).astype(np.int32, copy=False)
    value = np.column_stack([column for term in terms for column in term.value])
    pointers = np.arange(0, index.size + 1, index.shape[1], dtype=np.int32)
    matrix = csr_array((value.ravel(), index.ravel(), pointers), shape=(len(axes), starts[-1]))
    return Basis(matrix, block_diag(*(term.stiffness for term in terms)), len(space.cells.keys))


class _Term(NamedTuple):
    """A few entries for every row, in rising order of ``column``."""

    column: list[np.ndarray]
    value: list[np.ndarray]
    stiffness: np.ndarray


def _constants(labels: np.ndarray, stiffness: float) -> _Term:
    return _Term(
        [labels.astype(np.int32)], [np.ones(len(labels))], stiffness * np.eye(labels.max() + 1)
    )


def _blend_cells(cells: Cells) -> _Term:
    """A constant for each cell, blended across barriers: a jump would be blurred by recrossings."""
    other, chance = cells.leaning()
    index = [pick(other, cells.labels).astype(np.int32) for pick in (np.minimum, np.maximum)]
    upper = np.where(other < cells.labels, 1 - chance, chance)
    return _Term(index, [1 - upper, upper], _FREE_STIFFNESS * np.eye(len(cells.keys)))


def _bent_line(axis: np.ndarray, n_knots: int) -> _Term:
    place = (axis - axis.min()).astype(float) * ((n_knots - 1) / max(np.ptp(axis), 1e-12))
    knot = np.minimum(place.astype(np.int32), n_knots - 2)
    level, rise, bend = (np.diff(np.eye(n_knots), order, axis=0) for order in range(3))
    stiffness = 1e-6 * level + _SLOPE_STIFFNESS * rise.T @ rise + _BEND_STIFFNESS * bend.T @ bend
    return _Term([knot, knot + 1], [1 - (place - knot), place - knot], stiffness)


@numba.njit(cache=True)
def _gram(
    index: np.ndarray,
    value: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    minus: float,
    size: int,
) -> np.ndarray:
    """Sum w v vᵀ for v = φ(first) − minus·φ(second), merging the two rows' sorted entries."""
    width = index.shape[1]
    upper = np.zeros((size, size))
    where, what = np.empty(2 * width, np.uint32), np.empty(2 * width)
    for pair in range(len(first)):
        a, b, i, j, n = first[pair], second[pair], 0, 0, 0
        while i < width or j < width:
            left = index[a, i] if i < width else size
            right = index[b, j] if j < width else size
            entry = 0.0
            if left <= right:
                entry += value[a, i]
                i += 1
            if right <= left:
                entry -= minus * value[b, j]
                j += 1
            where[n], what[n] = min(left, right), entry
            n += entry != 0
        for i in range(n):
            line, factor = upper[where[i]], weights[pair] * what[i]
            for j in range(i, n):
                line[where[j]] += factor * what[j]
    return upper + upper.T - np.diag(np.diag(upper))
