"""The slow coordinates of every frame, and the clusters that they fall in."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from adaptive_fs.errors import TooFewData
from adaptive_fs.features.naming import ligand_distances
from adaptive_fs.kinetics.cells import Cells
from adaptive_fs.kinetics.clustering import assign, kmeans
from adaptive_fs.kinetics.frames import FrameTable, at_most
from adaptive_fs.kinetics.patches import Patches, soften
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.tica import fit_tica

_MOST_PAIRS = 12_000
_MOST_CLUSTERED = 6_000
_SEARCHING_COORDINATES, _MOST_COORDINATES = 5, 8
_SLOW_DECAY, _BLURRED_DECAY = 0.6, 0.4
_MOST_CELLS = 300
_LEAST_FRAMES = 5


@dataclass(frozen=True)
class Space:
    """``coordinates`` is (rows, dim): TICA of the features in ``columns``, slowest first.

    ``axes`` spans the same space. Each is as like one feature as it can be, which undoes the
    mixing of equally slow processes. ``clusters`` labels the rows, and subdivides the ``cells``.
    ``patches`` are the same k-means clusters made soft, if there are several.
    """

    columns: np.ndarray
    coordinates: np.ndarray
    axes: np.ndarray
    cells: Cells
    clusters: np.ndarray
    patches: Patches | None


def tica_lag(table: FrameTable, settings: ModelSettings) -> int:
    """Return the lag, in frames, for choosing features and coordinates."""
    return settings.lag_frames(table.history.frame_interval) or min(max(table.span // 10, 1), 10)


def cluster_count(table: FrameTable, settings: ModelSettings) -> int:
    return settings.n_clusters or int(np.clip(np.sqrt(table.n_rows) / 2, 4, 60))


def slow_coordinates(
    table: FrameTable,
    columns: np.ndarray,
    lag: int,
    dim: int | None,
    rng: np.random.Generator,
    fewest: int = 2,
) -> tuple[np.ndarray, np.ndarray]:
    """Return TICA coordinates, scaled by their eigenvalues, and the axes; see ``Space``."""
    first = at_most(np.flatnonzero(table.remaining >= lag), _MOST_PAIRS, rng)
    if len(first) < 10:
        raise TooFewData(f"fewer than 10 pairs of frames are {lag} frames apart")
    sample = table.read(np.concatenate([first, first + lag]))[:, columns]
    tica = fit_tica([sample], len(first), dim or _MOST_COORDINATES)
    coordinates = np.concatenate([tica.transform(block[:, columns]) for _, block in table.blocks()])
    dim = dim or max(fewest, _count_slow(table, coordinates, first, lag))
    coordinates = np.ascontiguousarray(coordinates[:, :dim])
    white = coordinates / coordinates[first].std(axis=0).clip(1e-12)
    sample = sample[: len(first)] - sample.mean(axis=0)
    likeness = white[first].T @ (sample / sample.std(axis=0).clip(1e-12)) / len(first)
    likest = qr(likeness, mode="r", pivoting=True)[1][: white.shape[1]]
    return coordinates, white @ likeness[:, likest]


def _count_slow(table: FrameTable, coordinates: np.ndarray, rows: np.ndarray, lag: int) -> int:
    """Count up to the last coordinate that stays correlated, or that fast noise only blurs.

    Noise lowers the correlation at every lag alike, so it then decays less from one lag to two.
    """
    rows = rows[table.remaining[rows] >= 2 * lag]
    if len(rows) < 10:
        return 0
    now, spread = coordinates[rows].astype(float), coordinates.var(axis=0, dtype=float).clip(1e-30)
    moves = [np.mean((coordinates[rows + t] - now) ** 2, axis=0) for t in (lag, 2 * lag)]
    once, twice = 1 - np.array(moves) / (2 * spread)
    is_blurred = (twice > _BLURRED_DECAY * once) & (twice > once**2 + 0.02 + 4 / np.sqrt(len(rows)))
    return int(np.flatnonzero((once > _SLOW_DECAY) | is_blurred).max(initial=-1)) + 1


def cluster(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Label (n, dim) points by k-means, from 0 and without gaps."""
    sample = points[at_most(np.arange(len(points)), max(_MOST_CLUSTERED, 10 * n_clusters), rng)]
    return _close_gaps(assign(points, kmeans(sample, min(n_clusters, len(sample)), rng)))


def build_space(
    table: FrameTable,
    columns: np.ndarray,
    cells: Cells,
    settings: ModelSettings,
    rng: np.random.Generator,
) -> Space:
    """Cluster by k-means within cells, so that no cluster lies across a known barrier."""
    lag = tica_lag(table, settings)
    # A trap that is a spot, like a binding site, shows in no one feature and hardly in the slowest
    # linear combinations. Clusters find it only if they have enough dimensions.
    names = [table.history.names[column] for column in columns]
    fewest = 2 if len(cells.switches) and not ligand_distances(names) else _SEARCHING_COORDINATES
    fewest = max(fewest, min(len(cells.switches), _MOST_COORDINATES))
    coordinates, axes = slow_coordinates(table, columns, lag, settings.dim, rng, fewest)
    cells = cells.coarser(min(_MOST_CELLS, max(4, table.n_rows // 40)))
    cell = cells.labels
    n_cells, wanted = int(cell.max()) + 1, cluster_count(table, settings)
    count = settings.n_clusters or max(1, min(wanted, 4 * wanted // n_cells))
    near = cluster(coordinates, count, rng)
    fine = cell * count + near
    sizes = np.bincount(fine, minlength=n_cells * count)
    # A sliver is noise across a cell's edge, and joins the rest of its k-means cluster.
    largest = sizes.reshape(n_cells, count).argmax(axis=0) * count + np.arange(count)
    fine = np.where(sizes[fine] < _LEAST_FRAMES, largest[near], fine)
    patches = soften(coordinates, near) if near.any() else None
    return Space(columns, coordinates, axes, cells, _close_gaps(fine), patches)


def _close_gaps(labels: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
