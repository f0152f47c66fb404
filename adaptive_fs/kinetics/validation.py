"""What a report draws to let users judge the model. None of it has passed the test of support."""

from typing import Any, NamedTuple

import numpy as np

from adaptive_fs.kinetics.model import Model
from adaptive_fs.kinetics.spectrum import path_tempering


class Curves(NamedTuple):
    """``values`` has a row for each of ``lags`` (ps)."""

    lags: np.ndarray
    values: np.ndarray


class ChapmanKolmogorov(NamedTuple):
    """The chance of being in each state, ``lags`` (ps) after being in each: (lags, from, to)."""

    lags: np.ndarray
    estimated: np.ndarray
    predicted: np.ndarray


def _correlations(model: Model) -> Curves:
    """Return ⟨ψ(0) ψ(t)ᵀ⟩ of the eigenfunctions from t = 0 on, as spectrum.py sets out."""
    balance, psi = model.balance, model.functions
    anchors = balance.anchors
    own, later = balance.density[anchors.rows], anchors.rows + anchors.step
    pooled = anchors.counts / (own + balance.density[later])
    paths = anchors.counts * path_tempering(balance) / own
    jump = psi[later] - psi[anchors.rows]
    slope = (jump.T * pooled) @ jump / (2 * pooled.sum())
    curve = [(psi.T * balance.weights) @ psi]
    for lag in range(anchors.step, anchors.horizon + 1, anchors.step):
        onward = (jump.T * paths) @ (psi[anchors.rows + lag] - psi[later]) / (2 * pooled.sum())
        curve.append(curve[-1] - slope - (onward + onward.T) / 2)
    return Curves(model.step * np.arange(len(curve)), np.array(curve))


def implied_timescales(model: Model) -> Curves:
    """Return −t / ln(C(t) / C(0)) in ps, as (lags, processes)."""
    lags, curve = _correlations(model)
    decay = curve[1:].diagonal(axis1=1, axis2=2) / curve[0].diagonal()
    decay = np.where((decay > 0) & (decay < 1), decay, np.nan)
    return Curves(lags[1:], -lags[1:, None] / np.log(decay))


def chapman_kolmogorov(model: Model) -> ChapmanKolmogorov:
    """Compare the states' transition matrices with powers of that at the model's lag."""
    lags, curve = _correlations(model)
    size, anchors = model.partition.n_connected, model.balance.anchors
    stride = int(np.clip(anchors.memory // anchors.step, 1, max(1, (len(lags) - 1) // 2)))
    vectors = np.column_stack([np.ones(size), model.partition.vectors[:, : size - 1]])
    slow = curve[::stride, : size - 1, : size - 1]
    decay = np.tile(np.eye(size), (len(slow), 1, 1))
    decay[:, 1:, 1:] = np.linalg.solve(slow[0], slow)
    estimated = vectors @ decay @ np.linalg.pinv(vectors)
    predicted = [np.linalg.matrix_power(estimated[1], power) for power in range(len(estimated))]
    return ChapmanKolmogorov(lags[::stride], estimated, np.array(predicted))


def markov_model(model: Model) -> tuple[Any, np.ndarray]:
    """Return a reversible deeptime model on the clusters, and each row's state in it, or −1."""
    from deeptime.markov.msm import MarkovStateModel
    from scipy.sparse.csgraph import connected_components

    anchors, clusters = model.balance.anchors, model.analysis.space.clusters
    lag = int(anchors.lags[np.abs(anchors.lags - anchors.memory).argmin()])
    first, second, weights = model.balance.pair_weights(np.array([lag]))
    size = int(clusters.max()) + 1
    flow = np.bincount(clusters[first] * size + clusters[second], weights, size * size)
    flow = flow.reshape(size, size) + flow.reshape(size, size).T
    sets = connected_components(flow > 0, directed=False)[1]
    active = sets == np.bincount(sets, flow.sum(axis=1)).argmax()
    flow = flow[active][:, active]
    populations = flow.sum(axis=1)
    markov = MarkovStateModel(
        flow / populations[:, None], populations / populations.sum(), reversible=True, lagtime=lag
    )
    return markov, np.where(active, np.cumsum(active) - 1, -1)[clusters]
