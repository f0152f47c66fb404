"""Sites: the basins of a molecule's turnable torsions, and the tops of the barriers between."""

import numpy as np
from scipy.sparse import coo_array

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.balance import Balance
from adaptive_fs.kinetics.cells import find_cells

TOP_BINS = 1.0
"""A top reaches this many profile bins to each side."""

_MOST_SITES, _MOST_LINKS = 400, 60
_LEAST_FAMILIES = 5.0
# A link that dynamics know this well (kT) is not worth the energies.
_KNOWN = 0.1
_MODE_FRAMES, _MODE_WIDTH = 300, np.radians(25)


class Sites:
    """``angles`` is (rows, torsions), for the torsions in ``names``. ``labels`` numbers the sites.

    ``digits`` is (sites, switches). Along a switch the basins are 0, 2, 4 and so on, with the tops
    between them.
    """

    def __init__(self, analysis: Analysis, turnable: list[str]) -> None:
        variables, self._profiles = analysis.variables, analysis.profiles
        allowed = np.isin(variables.names, turnable) & variables.is_angle
        self._torsions = np.flatnonzero(allowed)
        self._cells = find_cells(variables, self._profiles, allowed)
        self.names = [variables.names[torsion] for torsion in self._torsions]
        self.angles = variables.take(self._torsions)
        sizes = np.array([2 * len(tops) + 1 for tops in self._cells.tops], np.int64)
        self._strides = np.cumprod(sizes) // sizes
        self._keys, self.labels = np.unique(self._keys_of(self.angles), return_inverse=True)
        self.digits = self._keys[:, None] // self._strides % sizes
        self.is_top = (self.digits % 2).any(axis=1)

    def _keys_of(self, angles: np.ndarray) -> np.ndarray:
        keys, cells = np.zeros(len(angles), np.int64), self._cells
        for switch, tops, stride in zip(cells.switches, cells.tops, self._strides, strict=True):
            place = self._profiles.place(switch, angles[:, np.searchsorted(self._torsions, switch)])
            edges = np.sort(np.concatenate([tops - TOP_BINS, tops + TOP_BINS]))
            keys += stride * np.searchsorted(edges, place)
        return keys

    def holds(self, site: int, angles: np.ndarray) -> np.ndarray:
        """Say which of (frames, torsions) angles lie in a site."""
        return self._keys_of(angles % (2 * np.pi)) == self._keys[site]

    def mode(self, rows: np.ndarray) -> np.ndarray:
        """Return the angles at which ``rows`` are densest, by the mean shift."""
        points = np.exp(1j * self.angles[rows[:: len(rows) // _MODE_FRAMES + 1]].astype(float))

        def nearness(centres: np.ndarray) -> np.ndarray:
            return np.exp(((centres @ points.conj().T).real - points.shape[1]) / _MODE_WIDTH**2)

        centre = points[nearness(points).sum(axis=1).argmax()]
        for _ in range(5):
            centre = np.exp(1j * np.angle(nearness(centre) @ points))
        return np.angle(centre)

    def doubtful_links(self, balance: Balance, blocks: np.ndarray) -> list[tuple[int, int]]:
        """Link each basin to its neighbours and its tops. Those that matter most come first."""
        if not 1 < len(self.digits) <= _MOST_SITES:
            return []
        populations = np.bincount(self.labels, balance.weights)
        families = coo_array((balance.weights, (self.labels, blocks))).tocsr()
        is_sampled = populations**2 > _LEAST_FAMILIES * families.power(2).sum(axis=1)
        is_sampled &= np.bincount(self.labels[balance.anchors.rows], minlength=len(populations)) > 0
        # Distances between these columns are standard deviations of the sites' contrasts, if the
        # pairs of one anchor count as one.
        spread = np.triu(balance.curvature[0]) @ balance.contrasts(self.labels)[0]
        spread *= np.sqrt(len(balance.anchors.lags))
        found = {}
        for a in np.flatnonzero(is_sampled & ~self.is_top).tolist():
            apart = np.abs(self.digits - self.digits[a])
            is_near = np.where(self.is_top, apart.sum(axis=1), (apart > 0).sum(axis=1)) == 1
            for b in np.flatnonzero(is_near & is_sampled).tolist():
                doubt = np.linalg.norm(spread[:, a] - spread[:, b])
                if doubt > _KNOWN and (a < b or self.is_top[b]):
                    found[a, b] = doubt * max(populations[a], populations[b]) ** 0.25
        return sorted(found, key=lambda link: -found[link])[:_MOST_LINKS]
