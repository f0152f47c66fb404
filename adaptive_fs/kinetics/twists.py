"""Weighs torsional states against each other by twisting their frames into one another.

Dynamics measure a high barrier slowly, since few walkers are seen to climb it. But a frame of
site A, turned rigidly by the difference between the torsions of A and B, is a structure of B with
a known change W in energy. Bennett's acceptance ratio then gives, for any constant C,

    P(B) / P(A) = exp(−C) ⟨σ(C − W)⟩_A / ⟨σ(−C − W)⟩_B,

where σ is the logistic function, and W is infinite for a frame that lands outside the other site.
The *sites* are the basins of the torsions and the tops of the barriers between them.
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
from adaptive_fs.kinetics.cells import Cells, divide, find_cells
from adaptive_fs.kinetics.frames import systematic
from adaptive_fs.kinetics.replicates import Resampling
from adaptive_fs.kinetics.ties import Ties
from adaptive_fs.values import Frame, Twist

_TOP_BINS = 1.0
_MOST_SITES, _MOST_LINKS = 400, 60
_LEAST_FRAMES, _MOST_FRAMES = 500, 3_000
# A link that dynamics know this well (kT) is not worth the energies.
_KNOWN = 0.1
# Each way, the frames that carry a link must come from this many unrelated blocks, in effect.
_LEAST_OVERLAP = 5.0
# The frames on a top are further from equilibrium than those in a basin.
_TOP_CAUTION = 1.5
_MODE_FRAMES, _MODE_WIDTH = 300, np.radians(25)


class Crossing(NamedTuple):
    """The ``rows`` drawn from one site, and the ``work`` (kT) of twisting each into another.

    The rows are worth ``size`` unrelated ones.
    """

    rows: np.ndarray
    work: np.ndarray
    size: float


@dataclass(frozen=True)
class Twists:
    """``sites`` labels the rows. Each of ``links`` is two sites, with a crossing each way."""

    sites: np.ndarray
    is_top: np.ndarray
    links: list[tuple[int, int]]
    crossings: list[tuple[Crossing, Crossing]]

    @property
    def count(self) -> int:
        return sum(int(np.isfinite(way.work).sum()) for ways in self.crossings for way in ways)

    def linked_to(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that links join to the site that holds most of ``rows``."""
        size = len(self.is_top)
        graph = coo_array((np.ones(len(self.links)), np.transpose(self.links)), (size, size))
        sets = connected_components(graph, directed=False)[1][self.sites]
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
            caution = _TOP_CAUTION if self.is_top[list(link)].any() else 1
            values.append(ratios[0] + caution * (ratios - ratios[0]))
        return Ties(self.sites, np.array(self.links), np.array(values))


def measure_twists(
    analysis: Analysis, balance: Balance, blocks: np.ndarray, effort: float
) -> Twists | None:
    """Return the links that twists can weigh, if any, with a share ``effort`` of the budget.

    ``blocks`` labels related rows.
    """
    table, variables = analysis.table, analysis.variables
    twister = table.history.twister
    assert twister
    turnable = np.isin(variables.names, twister.torsions) & variables.is_angle
    cells = find_cells(variables, analysis.profiles, turnable)
    keys, sites = np.unique(_site_keys(cells), return_inverse=True)
    digits = keys[:, None] // _strides(cells) % [2 * len(tops) + 1 for tops in cells.tops]
    budget = int(effort * min(twister.budget, 2 * table.n_rows))
    links = _doubtful_links(digits, sites, balance, blocks)[: budget // (2 * _LEAST_FRAMES)]
    if not links:
        return None

    rng, torsions = analysis.rng("twists"), np.flatnonzero(turnable)
    angles, count = variables.take(torsions), min(_MOST_FRAMES, budget // (2 * len(links)))
    drawn = {s: systematic(balance.weights * (sites == s), count, rng) for s in np.unique(links)}
    modes = {site: _mode(angles[rows]) for site, rows in drawn.items()}

    def landing(a: int, b: int) -> np.ndarray:
        turned = (angles[drawn[a]] + modes[b] - modes[a]) % (2 * np.pi)
        switches = turned[:, np.searchsorted(torsions, cells.switches)]
        return _site_keys(divide(analysis.profiles, cells.switches, switches)) == keys[b]

    lands = {way: landing(*way) for a, b in links for way in ((a, b), (b, a))}
    links = [(a, b) for a, b in links if lands[a, b].any() and lands[b, a].any()]
    if not links:
        return None

    def frames(a: int, b: int) -> list[Frame]:
        return [table.frame(row) for row in drawn[a][lands[a, b]].tolist()]

    def crossing(a: int, b: int, landed_work: np.ndarray) -> Crossing:
        work = np.full(count, np.inf)
        work[lands[a, b]] = np.where(np.isnan(landed_work), np.inf, landed_work)
        return Crossing(drawn[a], work, _effective_count(np.bincount(blocks[drawn[a]])))

    names = [variables.names[torsion] for torsion in torsions]
    twists = [
        Twist(frames(a, b), frames(b, a), dict(zip(names, modes[b] - modes[a], strict=True)))
        for a, b in links
    ]
    crossings = {
        (a, b): (crossing(a, b, there), crossing(b, a, back))
        for (a, b), (there, back) in zip(links, twister(twists, analysis.kt), strict=True)
    }
    sound = {link: ways for link, ways in crossings.items() if _overlaps(*ways, blocks)}
    return (
        Twists(sites, (digits % 2).any(axis=1), list(sound), list(sound.values()))
        if sound
        else None
    )


def _site_keys(cells: Cells) -> np.ndarray:
    """Number each row's site. A switch counts its basins 0, 2, 4 and so on, and tops between."""
    keys = np.zeros(len(cells.places), np.int64)
    for place, tops, stride in zip(cells.places.T, cells.tops, _strides(cells), strict=True):
        for top in tops:
            keys += stride * ((place > top - _TOP_BINS).astype(int) + (place > top + _TOP_BINS))
    return keys


def _strides(cells: Cells) -> np.ndarray:
    return np.cumprod([1] + [2 * len(tops) + 1 for tops in cells.tops])[:-1]


def _doubtful_links(
    digits: np.ndarray, sites: np.ndarray, balance: Balance, blocks: np.ndarray
) -> list[tuple[int, int]]:
    """Link each basin to its neighbours and its tops. Those that matter most come first.

    ``digits`` is (sites, switches): each site's place along each switch, as in ``_site_keys``.
    """
    if not 1 < len(digits) <= _MOST_SITES:
        return []
    populations = np.bincount(sites, balance.weights)
    families = coo_array((balance.weights, (sites, blocks))).tocsr()
    weighed = populations**2 > _LEAST_OVERLAP * families.power(2).sum(axis=1)
    weighed &= np.bincount(sites[balance.anchors.rows], minlength=len(digits)) > 0
    is_basin = ~(digits % 2).any(axis=1)
    potentials, _ = balance.contrasts(sites)
    # Distances between these columns are standard deviations of the sites' contrasts.
    spread = np.triu(balance.curvature[0]) @ potentials
    found = {}
    for a in np.flatnonzero(is_basin & weighed).tolist():
        apart = np.abs(digits - digits[a])
        near = (apart.sum(axis=1) == 1) | ((apart > 0).sum(axis=1) == 1) & is_basin
        for b in np.flatnonzero(near & weighed).tolist():
            # The pairs of one anchor are far from independent.
            doubt = np.linalg.norm(spread[:, a] - spread[:, b]) * np.sqrt(len(balance.anchors.lags))
            if doubt > _KNOWN and (a < b or not is_basin[b]):
                found[a, b] = doubt * max(populations[a], populations[b]) ** 0.25
    return sorted(found, key=lambda link: -found[link])[:_MOST_LINKS]


def _mode(angles: np.ndarray) -> np.ndarray:
    """Return the place where (frames, torsions) angles are densest, by the mean shift."""
    points = np.exp(1j * angles[:: len(angles) // _MODE_FRAMES + 1].astype(float))

    def nearness(centres: np.ndarray) -> np.ndarray:
        return np.exp(((centres @ points.conj().T).real - points.shape[1]) / _MODE_WIDTH**2)

    centre = points[nearness(points).sum(axis=1).argmax()]
    for _ in range(5):
        centre = np.exp(1j * np.angle(nearness(centre) @ points))
    return np.angle(centre)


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
