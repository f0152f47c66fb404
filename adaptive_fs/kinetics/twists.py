"""Weighs torsional states against each other by twisting their frames into one another.

Dynamics measure a high barrier slowly, since few walkers are seen to climb it. But a frame of
site A, turned rigidly by the difference between the torsions of A and B, is a structure of B with
a known change W in energy. Bennett's acceptance ratio then gives, for any constant C,

    P(B) / P(A) = exp(−C) ⟨σ(C − W)⟩_A / ⟨σ(−C − W)⟩_B,

where σ is the logistic function, and W is infinite for a frame that lands outside the other site.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.balance import Balance
from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.kinetics.replicates import Resampling
from adaptive_fs.kinetics.sites import Sites
from adaptive_fs.kinetics.ties import Ties
from adaptive_fs.values import Frame, Twist, Twister

_LEAST_FRAMES, _MOST_FRAMES = 500, 3_000
# Each way, the frames that carry a link must come from this many unrelated blocks, in effect.
_LEAST_OVERLAP = 5.0
# The frames on a top are further from equilibrium than those in a basin.
_TOP_CAUTION = 1.5


class Crossing(NamedTuple):
    """The ``rows`` drawn from one site, and the ``work`` (kT) of twisting each into another.

    The rows are worth ``size`` unrelated ones.
    """

    rows: np.ndarray
    work: np.ndarray
    size: float


@dataclass(frozen=True)
class Twists:
    """Each of ``links`` is two sites, with a crossing each way, drawn by the rows' ``weights``."""

    sites: Sites
    weights: np.ndarray
    links: list[tuple[int, int]]
    crossings: list[tuple[Crossing, Crossing]]

    @property
    def count(self) -> int:
        return sum(int(np.isfinite(way.work).sum()) for ways in self.crossings for way in ways)

    def linked_to(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that links join to the site that holds most of ``rows``."""
        size = len(self.sites.is_top)
        graph = coo_array((np.ones(len(self.links)), np.transpose(self.links)), (size, size))
        sets = connected_components(graph, directed=False)[1][self.sites.labels]
        return sets == np.bincount(sets[rows]).argmax()

    def ties(self, resampling: Resampling, emphasis: np.ndarray) -> Ties:
        """Return each link's ln(P(B) / P(A)), with the rows counted by their ``emphasis``."""
        values = []
        for link, (there, back) in zip(self.links, self.crossings, strict=True):
            balance_point, logs = _balance_point(there, back), []
            for (rows, work, _), sign in ((there, 1), (back, -1)):
                counts = resampling.multipliers[resampling.blocks[rows]] * emphasis[rows, None]
                logs.append(np.log(expit(sign * balance_point - work) @ counts / counts.sum(0)))
            ratios = logs[0] - logs[1] - balance_point
            caution = _TOP_CAUTION if self.sites.is_top[list(link)].any() else 1
            values.append(ratios[0] + caution * (ratios - ratios[0]))
        return Ties(self.sites.labels, np.array(self.links), np.array(values))


def measure_twists(
    analysis: Analysis, balance: Balance, blocks: np.ndarray, twister: Twister, budget: int
) -> Twists | None:
    """Return the links that ``budget`` twists can weigh, if any. ``blocks`` labels related rows."""
    sites = Sites(analysis, twister.torsions)
    links = sites.doubtful_links(balance, blocks)[: budget // (2 * _LEAST_FRAMES)]
    if not links:
        return None
    rng, count = analysis.rng("twists"), min(_MOST_FRAMES, budget // (2 * len(links)))
    drawn = {
        site: systematic(balance.weights * (sites.labels == site), count, rng)
        for site in np.unique(links).tolist()
    }
    modes = {site: sites.mode(rows) for site, rows in drawn.items()}
    lands = {
        (a, b): sites.holds(b, sites.angles[drawn[a]] + modes[b] - modes[a])
        for link in links
        for a, b in (link, link[::-1])
    }
    links = [(a, b) for a, b in links if lands[a, b].any() and lands[b, a].any()]

    def frames(a: int, b: int) -> list[Frame]:
        return [analysis.table.frame(row) for row in drawn[a][lands[a, b]].tolist()]

    def crossing(a: int, b: int, landed_work: np.ndarray) -> Crossing:
        work = np.full(count, np.inf)
        work[lands[a, b]] = np.where(np.isnan(landed_work), np.inf, landed_work)
        return Crossing(drawn[a], work, _effective_count(np.bincount(blocks[drawn[a]])))

    twists = [
        Twist(frames(a, b), frames(b, a), dict(zip(sites.names, modes[b] - modes[a], strict=True)))
        for a, b in links
    ]
    works = twister(twists, analysis.kt) if twists else []
    crossings = {
        (a, b): (crossing(a, b, there), crossing(b, a, back))
        for (a, b), (there, back) in zip(links, works, strict=True)
    }
    sound = {link: ways for link, ways in crossings.items() if _overlaps(*ways, blocks)}
    return Twists(sites, balance.weights, list(sound), list(sound.values())) if sound else None


def _effective_count(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights**2.0).sum().clip(1e-300))


def _balance_point(there: Crossing, back: Crossing) -> float:
    """Return the C at which as many unrelated frames are accepted each way: the least error."""

    def excess(c: float) -> float:
        return there.size * expit(c - there.work).mean() - back.size * expit(-c - back.work).mean()

    return brentq(excess, -200, 200)


def _overlaps(there: Crossing, back: Crossing, blocks: np.ndarray) -> bool:
    if max(there.work.min(), back.work.min()) > 100:
        return False
    point = _balance_point(there, back)
    for (rows, work, _), sign in ((there, 1), (back, -1)):
        accepted = expit(sign * point - work)
        carriers = _effective_count(np.bincount(blocks[rows], accepted))
        if min(carriers, 2 * accepted.sum()) < _LEAST_OVERLAP:
            return False
    return True
