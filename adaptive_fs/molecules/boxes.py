"""Periodic boxes and images. A box is three row vectors in nm."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from adaptive_fs.errors import InputError

LEAST_BOX_NM = 0.2
"""Many programs write a cell of 1 Å, or of zeros, to mean that there is none."""
DUMMY_BOX_NM = 2.0
"""The side of OpenMM's default cube, which reporters write for a system that is not periodic."""
_LEAST_SHRUNK = 0.93
"""A barostat takes about 3% off each side of a box of newly added water."""
FURTHEST_NM = 1e5
"""A coordinate beyond this has blown up. XTC stores NaN as a finite 2e6 nm."""


def reduce_box(box: np.ndarray) -> np.ndarray:
    """Return the same (..., 3, 3) lattices in the reduced form that OpenMM demands.

    Octahedra and dodecahedra lie on the very edge of that form, so rounding in a file can push
    them over it. Such a box is nudged back, since other vectors would make its shape jump.
    """
    box = np.tril(np.asarray(box, dtype=np.float64))
    for row, column in ((2, 1), (2, 0), (1, 0)):
        side = box[..., column, column]
        steps = box[..., row, column] / side
        steps = np.where(np.abs(steps) > (1 + 1e-5) / 2, np.rint(steps), 0)
        box[..., row, :] -= box[..., column, :] * steps[..., None]
        box[..., row, column] = np.clip(box[..., row, column], -side / 2, side / 2)
    return box


def as_box(vectors: np.ndarray | None) -> np.ndarray | None:
    """Return a file's (3, 3) vectors in reduced form, or None if they stand for no box."""
    if vectors is None or not (np.diagonal(vectors) > LEAST_BOX_NM).all():
        return None
    return reduce_box(vectors)


def box_from_cell(lengths: Sequence[float], degrees: Sequence[float] | None = None) -> np.ndarray:
    """Return the (3, 3) box of three lengths in nm and the angles α, β and γ, by default 90°."""
    angles = [90.0] * 3 if degrees is None else list(degrees)
    cosines = np.cos(np.radians(angles)).round(15)
    metric = np.array([[1, cosines[2], cosines[1]], [0, 1, cosines[0]], [0, 0, 1]])
    try:
        return reduce_box(np.array(lengths)[:, None] * np.linalg.cholesky(metric.T))
    except np.linalg.LinAlgError:
        raise InputError(f"no box has the angles {angles}; mend them") from None


def lattice_part(displacements: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the lattice vector to take from each displacement (..., 3) to make it shortest.

    ``box`` is (3, 3), or (frames, 1, 3, 3) for (frames, n, 3) displacements, and lower triangular.
    The result is exact for images within half the box's least width, and near enough for others.
    """
    lattice = np.zeros_like(displacements)
    for axis in (2, 1, 0):
        steps = np.rint((displacements[..., axis] - lattice[..., axis]) / box[..., axis, axis])
        lattice += steps[..., None] * box[..., axis, :]
    return lattice


def lengths_of(displacements: np.ndarray, box: np.ndarray | None) -> np.ndarray:
    """Return the lengths of (..., 3) displacements, to the nearest image if there is a box."""
    if box is not None:
        displacements = displacements - lattice_part(displacements, box)
    return np.sqrt(np.einsum("...i,...i", displacements, displacements))


def reach_of_images(box: np.ndarray | None) -> float | None:
    """Return the distance (nm) up to which OpenMM is sure to find the nearest image; None for any.

    In a skewed (3, 3) box it takes one vector off at a time, so further out a distance can jump.
    """
    if box is None or np.allclose(box, np.diag(box.diagonal()), atol=1e-6):
        return None
    return round(_LEAST_SHRUNK * float(box.diagonal().min()) / 2, 3)


def distances_to(
    atoms: np.ndarray, points: np.ndarray, box: np.ndarray, reach: float
) -> np.ndarray:
    """Return how far (..., 3) ``points`` are from (n, 3) ``atoms``' images, up to ``reach``."""
    inverse, shifts = np.linalg.inv(box), np.indices((3, 3, 3)).reshape(3, -1).T - 1
    images = KDTree(((atoms @ inverse % 1)[:, None] + shifts).reshape(-1, 3) @ box)
    found = images.query((points @ inverse % 1) @ box, distance_upper_bound=reach)[0]
    return np.minimum(found, reach)


def close_pairs(positions: np.ndarray, box: np.ndarray | None, reach: float) -> np.ndarray:
    """Return the (pairs, 2) rows of (n, 3) ``positions`` within ``reach`` nm, in any image.

    The lower row comes first, and the pairs are sorted.
    """
    rows = np.arange(len(positions))
    if box is not None:
        # Wrap into the cell, and copy the layer inside each near face to beyond the far one.
        inverse = np.linalg.inv(box)
        fractions = positions @ inverse % 1
        for axis, margin in enumerate(reach * np.linalg.norm(inverse, axis=0)):
            layer = fractions[:, axis] < margin
            fractions = np.concatenate([fractions, fractions[layer] + np.eye(3)[axis]])
            rows = np.concatenate([rows, rows[layer]])
        positions = fractions @ box
    first, second = rows[KDTree(positions).query_pairs(reach, output_type="ndarray")].T
    codes = np.sort(np.minimum(first, second) * len(rows) + np.maximum(first, second))
    pairs = np.column_stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], max(len(rows), 1)))
    return pairs[pairs[:, 0] != pairs[:, 1]]
