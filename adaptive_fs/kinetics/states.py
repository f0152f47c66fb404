"""Lumps clusters into metastable states, including those that are not yet connected."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.balance import Balance
from adaptive_fs.kinetics.spectrum import memberships
from adaptive_fs.kinetics.support import Stays, observe_stays

_MOST_UNCONNECTED = 20
_LASTING_HORIZONS = 10
_FAR_SLOWER = 30.0
# A walker has left a state once its membership falls below this.
_GONE = 0.4
# A start is on the way between states if its membership is this near to a half.
_ON_THE_WAY = 0.35


@dataclass(frozen=True)
class Partition:
    """``labels`` gives each row's state. The ``n_connected`` come first, most populated first.

    ``nearest`` labels the rows by connected states alone. ``vectors`` holds each eigenfunction's
    mean in each connected state, and ``examples`` a typical row of every state. ``launches``
    counts, for each connected state, the segments that started part of the way out of it.
    """

    labels: np.ndarray
    nearest: np.ndarray
    n_connected: int
    vectors: np.ndarray
    examples: list[int]
    stays: list[Stays]
    launches: np.ndarray


def find_states(
    analysis: Analysis, balance: Balance, functions: np.ndarray, times: np.ndarray, n_states: int
) -> Partition:
    """Find up to ``n_states``, from the eigenfunctions and their rough ``times``."""
    table, clusters, weights = analysis.table, analysis.space.clusters, balance.weights
    anchored = np.bincount(clusters[balance.anchors.rows], minlength=clusters.max() + 1) > 0
    means = _means(clusters, weights, functions)
    for count in range(min(n_states, int(anchored.sum())), 0, -1):
        to_members = memberships(means[anchored, : count - 1])
        lumps = (to_members[0] + means[:, : count - 1] @ to_members[1:]).argmax(axis=1)
        if len(np.unique(lumps[anchored])) == count:
            # A fast process in a remote corner can warp the simplex until it merges lasting states.
            lasting = np.flatnonzero(times[: count - 1] > _FAR_SLOWER * times[count - 2])
            if _are_resolved(functions[:, lasting], lumps[clusters], weights):
                break
    order = np.argsort(-np.bincount(lumps[clusters], weights, count), kind="stable")
    nearest = np.argsort(order)[lumps][clusters]
    members = to_members[0, order] + functions[:, : count - 1] @ to_members[1:, order]

    islands = _islands(analysis, anchored)[clusters]
    labels = np.where(islands >= 0, count + islands, nearest)
    cores, examples = np.where(islands >= 0, labels, -1), []
    for state in range(int(labels.max()) + 1):
        rows = np.flatnonzero(labels == state)
        share = np.ones(len(rows))
        if state < count:
            # The core is the populous floor of the state, away from the slopes that lead out.
            share, inside, bias = weights[rows], members[rows, state], balance.bias[rows]
            deep = inside >= min(0.9, _quantile(inside, share, 0.5))
            cores[rows[deep & (bias <= _quantile(bias, share, 0.9))]] = state
        points = analysis.space.coordinates[rows]
        middle = [_quantile(coordinate, share, 0.5) for coordinate in points.T]
        examples.append(int(rows[np.linalg.norm(points - middle, axis=1).argmin()]))

    # A walker that fell into a core is still hot, unless it began there or has had time to cool.
    begun_in = cores[table.offsets[:-1]][table.segment_of]
    fair = (table.age >= analysis.anchors.cooling) | (begun_in == cores) | (islands >= 0)
    stays = []
    for state in range(len(examples)):
        gone = (cores >= 0) & (cores != state)
        if state < count:
            gone |= (labels != state) & (members[:, state] < _GONE)
        # One stray frame is noise, and no escape.
        gone[:-1] &= gone[1:] | (table.remaining[:-1] == 0)
        stays.append(
            observe_stays(cores == state, gone, fair, table.age, table.history.frame_interval)
        )
    launches = (np.abs(members[table.offsets[:-1]] - 0.5) < _ON_THE_WAY).sum(axis=0)
    vectors = _means(nearest, weights, functions)
    return Partition(labels, nearest, count, vectors, examples, stays, launches)


def _are_resolved(functions: np.ndarray, states: np.ndarray, weights: np.ndarray) -> bool:
    """Whether most of the unit variance of every function lies between the states."""
    shares = np.bincount(states, weights)
    return all(
        np.sum(np.bincount(states, weights * function) ** 2 / shares.clip(1e-300)) > 0.5
        for function in functions.T
    )


def _islands(analysis: Analysis, anchored: np.ndarray) -> np.ndarray:
    """Number the sets of clusters, outside the model, that trajectories stay in; others get −1."""
    table, clusters, size = analysis.table, analysis.space.clusters, len(anchored)
    rows = np.flatnonzero(table.remaining > 0)
    first, second = clusters[rows], clusters[rows + 1]
    outside = ~anchored[first] & ~anchored[second]
    links = csr_array((np.ones(outside.sum()), (first[outside], second[outside])), (size, size))
    _, sets = connected_components(links, connection="strong")
    frames = np.bincount(sets[first], ~anchored[first], size)
    exits = np.bincount(sets[first], sets[first] != sets[second], size)
    dwell = frames / (exits + 1)
    found = np.argsort(-dwell, kind="stable")[:_MOST_UNCONNECTED]
    lasting = min(table.span / 2, _LASTING_HORIZONS * analysis.anchors.horizon)
    found = found[dwell[found] >= max(lasting, 2)]
    numbers = np.full(size, -1)
    numbers[found] = np.arange(len(found))
    return numbers[sets]


def _means(labels: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return weighted means by label. A label that has no weight gets its plain mean."""
    weights = weights + 1e-200
    sums = [np.bincount(labels, weights * column) for column in values.T]
    return np.column_stack(sums) / np.bincount(labels, weights)[:, None]


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    used = np.flatnonzero(weights)
    used = used[np.argsort(values[used])]
    total = np.cumsum(weights[used])
    return float(values[used[np.searchsorted(total, level * total[-1])]])
