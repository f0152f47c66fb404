"""The top of a symmetric matrix's spectrum, at a quarter of the cost of the whole."""

import numpy as np
from scipy.linalg import get_lapack_funcs


def top_eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues, descending, and their vectors as columns.

    Only the lower triangle is read. A float32 matrix is solved in float32, which is faster.
    """
    size = len(matrix)
    count = min(count, size)
    # For the small matrices of a search, scipy.linalg.eigh's checks cost as much as the solving.
    syevr = get_lapack_funcs("syevr", (matrix,))
    values, vectors, found, _, failed = syevr(
        matrix, range="I", lower=True, il=size - count + 1, iu=size
    )
    if failed or found != count:
        # Bisection cannot split a cluster of equal eigenvalues at the end of the range.
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1][:count], vectors[:, ::-1][:, :count]
    return values[:count][::-1], vectors[:, ::-1]
