"""The one rule that decides whether a quantity may be given as a number.

Its 95% interval comes from a bootstrap, and is widened by any disagreement, beyond chance, with
the same quantity from other views of the data. It is given only if that interval reaches no
further than a factor of five each way, and the escapes that trajectories show do not contradict it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

WIDEST = math.log(5)
_Z = 2.1
# Cores are not quite states, and short segments cut transitions off.
_SLACK = 3.0
_FEW, _ENOUGH_LAUNCHES = 2, 20


class Interval(NamedTuple):
    """An estimate and its 95% interval.

    ``value`` is NaN where the data do not support a number. An end that is then finite, and not
    the quantity's natural limit, is a bound.
    """

    value: float = math.nan
    low: float = -math.inf
    high: float = math.inf

    @property
    def known(self) -> bool:
        return not math.isnan(self.value)

    def exp(self) -> "Interval":
        return Interval(*map(math.exp, self))

    def among(self, count: int) -> "Interval":
        """Stretch a symmetric interval, so that ``count`` of them hold together (Bonferroni)."""
        if not self.known:
            return self
        reach = (self.high - self.value) * float(ndtri(0.025 / max(count, 1)) / ndtri(0.025))
        return Interval(self.value, self.value - reach, self.value + reach)

    def times(self, factor: float) -> "Interval":
        low, high = sorted([self.low * factor, self.high * factor])
        return Interval(self.value * factor + 0.0, low + 0.0, high + 0.0)


def judge(
    views: Sequence[np.ndarray], trusted: bool = True, doubt: float = 0.0, caution: float = 1.0
) -> Interval:
    """Judge replicates of a logarithm. The first view is the main one; replicate 0, the estimate.

    The views share their resampling, so the scatter of their differences is known.
    ``doubt`` is an allowance for a bias that all the views may share, and ``caution`` a factor
    for scatter that the replicates miss.
    """
    main = views[0]
    if not trusted or not all(np.isfinite(view[0]) for view in views):
        return Interval()
    reach = _Z * caution * _scatter(main)
    if math.isfinite(reach):
        # A shift of the replicates, beyond chance, shows the estimator's own bias.
        shift = abs(float(np.nanmedian(main[1:]) - main[0]))
        reach += 2 * max(0.0, shift - reach / np.sqrt(len(main)))
    with np.errstate(invalid="ignore"):
        gaps = [abs(v[0] - main[0]) - _Z * caution * _scatter(v - main) for v in views[1:]]
    reach += 2 * max([0.0, *gaps]) + doubt * (reach > 0)
    if not reach <= WIDEST:
        return Interval()
    return Interval(float(main[0]), float(main[0] - reach), float(main[0] + reach))


def _scatter(replicates: np.ndarray) -> float:
    """Return a standard deviation that a few wild replicates do not swamp."""
    distances = np.abs(replicates[1:] - replicates[0])
    distances[~np.isfinite(distances)] = np.inf
    most = 2 * np.sort(distances)[int(0.9 * len(distances))]
    return float(np.sqrt(np.mean(np.minimum(distances, most) ** 2)))


class Stays(NamedTuple):
    """What trajectories show directly of a state: the ``time`` spent in it, and the ``escapes``."""

    time: float
    escapes: int

    def lifetime(self, chance: float = 0.025) -> Interval:
        """Return the Poisson bounds on the lifetime, each wrong with the given chance."""
        most = gammaincinv(self.escapes + 1, 1 - chance)
        longest = self.time / gammaincinv(self.escapes, chance) if self.escapes else math.inf
        return Interval(math.nan, float(self.time / most), float(longest))

    def are_overdue(self, lifetime: float, refined: bool) -> bool:
        """Whether hardly any escapes were seen, in time enough for more.

        Flicker at a cluster's edge can pass for exits from a state that was never really left.
        Unless the barriers were ``refined`` by drawn starts, the escapes are all the evidence.
        """
        patience = _SLACK * (self.escapes + 1) if refined else 1
        return self.escapes <= _FEW and self.time > patience * lifetime

    def are_untold(self, launches: int) -> bool:
        """Whether the way out was neither taken by walkers nor probed by ``launches`` on it."""
        return self.escapes <= _FEW and launches < _ENOUGH_LAUNCHES

    @property
    def allowed(self) -> Interval:
        """The lifetimes that the stays do not rule out."""
        _, low, high = self.lifetime(0.005)
        return Interval(math.nan, low / _SLACK, high * _SLACK)

    def contradict(self, lifetime: float, refined: bool = True) -> bool:
        _, low, high = self.allowed
        return self.are_overdue(lifetime, refined) or bool(lifetime < low or lifetime > high)


def observe_stays(
    core: np.ndarray, gone: np.ndarray, fair: np.ndarray, age: np.ndarray, interval: float
) -> Stays:
    """Count the time in a state, and the escapes; the first three arguments are masks of rows.

    A stay begins at a ``fair`` row in the ``core``, and lasts until the walker is ``gone`` or the
    segment ends.
    """
    rows = np.arange(len(core))
    begun = np.maximum.accumulate(np.where(core & fair, rows, -1))
    staying = (begun >= rows - age) & (begun > np.maximum.accumulate(np.where(gone, rows, -1)))
    counted = staying[:-1] & (age[1:] > 0)
    return Stays(float(counted.sum() * interval), int((counted & gone[1:]).sum()))
