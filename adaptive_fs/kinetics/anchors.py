"""Chooses the frames from which the dynamics run as they would at equilibrium, and the lags.

Such a frame is an *anchor*. A start that was drawn by equilibrium weight, with fresh velocities,
is one. The frames just after a start on a slope are not: they move downhill and are hot, which
makes barriers look low. So later frames become anchors only once the start is forgotten.
"""

from dataclasses import dataclass, replace

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.basis import Basis
from adaptive_fs.kinetics.frames import FrameTable, at_most
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.space import Space

DRAWN = "equilibrium"
"""The key in ``Start.notes`` that marks a start drawn by equilibrium weight."""

# The heat of a descent takes this long (ps) to leave, at the customary friction of 1/ps.
_COOLING_TIME = 3.0
_NO_MEMORY, _LITTLE_MEMORY = 0.04, 0.1
# Fast noise in the features flattens slopes, by twice its correlation over the lag in frames.
_BLUR_PER_FRAME = 0.01
_MOST_TESTED = 40_000
_MOST_ANCHORS = 150_000
_MOST_PAIRS = 400_000
_ENOUGH_DRAWN = 400
_LONG_SPAN = 40


@dataclass(frozen=True)
class Anchors:
    """``rows`` are the anchors, and ``counts`` their weights in the likelihood.

    All of the following are in frames. Each anchor is followed by at least ``horizon`` of them,
    and is paired with those ``lags`` later. ``step`` is the shortest lag. ``memory`` is the lag
    from which the coordinates are nearly Markovian. A start is forgotten after ``cooling``.
    """

    rows: np.ndarray
    counts: np.ndarray
    lags: np.ndarray
    horizon: int
    memory: int
    cooling: int

    @property
    def step(self) -> int:
        return int(self.lags[0])

    def where(self, keep: np.ndarray) -> "Anchors":
        return replace(self, rows=self.rows[keep], counts=self.counts[keep])

    def pairs(self, lags: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each pair's first row, second row and count."""
        lags = self.lags if lags is None else lags
        first = np.repeat(self.rows, len(lags))
        second = (self.rows[:, None] + lags).ravel()
        return first, second, np.repeat(self.counts, len(lags))


def ladder(longest: int) -> np.ndarray:
    """Return 1, 2, 3, 5, 8 and so on, up to ``longest``."""
    rungs = [1, 2]
    while rungs[-1] < longest:
        rungs.append(rungs[-1] + rungs[-2])
    return np.array([rung for rung in rungs if rung <= max(longest, 1)])


def drawn_segments(table: FrameTable) -> np.ndarray:
    return np.array([bool(start.notes.get(DRAWN)) for start in table.history.starts])


def rough_share(table: FrameTable, anchors: Anchors) -> float:
    """Return the share of anchors that follow an arbitrary start too closely to have cooled."""
    fresh = np.array([start.velocities == "fresh" for start in table.history.starts])
    arbitrary = (fresh & ~drawn_segments(table))[table.segment_of[anchors.rows]]
    return float((arbitrary & (table.age[anchors.rows] < anchors.cooling)).mean())


def choose_anchors(
    table: FrameTable,
    space: Space,
    basis: Basis,
    on_slope: np.ndarray,
    settings: ModelSettings,
    rng: np.random.Generator,
) -> Anchors:
    """``on_slope`` says for each segment whether it started high above a basin."""
    span, interval = table.span, table.history.frame_interval
    given = settings.lag_frames(interval)
    if (given or 1) > span:
        raise TooFewData(f"the segments are shorter than the lag of {(given or 1) * interval:g} ps")
    memory, markovian, blur = _measure_memory(table, space, basis, rng)
    memory = given or memory
    sharp = given or max(1, min(round(blur / _BLUR_PER_FRAME), span // 6, 5))
    horizon = max(min(max(4 * memory, 5, 2 * sharp), span // 2), sharp)
    cooling = int(np.ceil(_COOLING_TIME / interval - 1e-6)) if interval < _COOLING_TIME else 0
    cooling = 0 if markovian else max(min(memory, span - horizon), cooling)
    drawn = drawn_segments(table)
    wait = np.where(on_slope, cooling, min(cooling, (span - horizon) * 3 // 4))
    if cooling + horizon > span and drawn.sum() >= _ENOUGH_DRAWN:
        # Nothing has time to cool, and the exact anchors can do without the rough ones.
        wait[:], horizon = cooling, span
    wait[[start.velocities == "kept" for start in table.history.starts]] = 0
    waited = table.age - wait[table.segment_of]
    settled = (waited >= 0) & (table.remaining >= horizon)
    step = min(max(given or 1, memory // 6, -(-int(settled.sum()) // _MOST_ANCHORS)), horizon)
    chosen = settled & (waited % step == 0) if step > 1 else settled
    chosen[table.offsets[:-1][drawn & (table.lengths > horizon)]] = True
    rows = np.flatnonzero(chosen)
    step = max(step, sharp)
    # Longer lags dilute frames that flicker into the wrong state, where segments can spare them.
    lags = step * ladder(1 if markovian and span < _LONG_SPAN else horizon // step)
    if not markovian and len(rows) * (horizon // step) <= _MOST_PAIRS:
        lags = np.arange(step, horizon + 1, step)
    return Anchors(rows, np.ones(len(rows)), lags, horizon // step * step, memory, cooling)


def _measure_memory(
    table: FrameTable, space: Space, basis: Basis, rng: np.random.Generator
) -> tuple[int, bool, float]:
    """Return the shortest lag at which, given the present, the past hardly predicts the future.

    Also say whether that is one frame, with no sign of momentum, and return what little memory
    surely shows then: the *blur* of fast noise.
    """
    lag = 1
    for lag in ladder(min(table.span // 4, 200)).tolist():
        now = np.flatnonzero((table.age >= lag) & (table.remaining >= lag))
        if len(now) < 2 * len(basis.stiffness):
            break
        now = at_most(now, _MOST_TESTED, rng)
        ends = np.hstack([space.axes[now - lag], space.axes[now + lag]])
        present, gram = basis.matrix[now], basis.gram(now, np.ones(len(now)))
        ends = ends - present @ np.linalg.solve(gram + 0.01 * basis.stiffness, present.T @ ends)
        past, future = np.hsplit(ends / ends.std(axis=0).clip(1e-12), 2)
        products, error = (past * future).mean(axis=0), 1 / np.sqrt(len(now))
        correlation = np.abs(products).max() - 2 * error
        if correlation < _LITTLE_MEMORY:
            # Momentum sets past and future on opposite sides of the present. Noise does not.
            markovian = lag == 1 and -products.min() - 2 * error < _NO_MEMORY
            is_blurred = markovian and products.max() > 3.5 * error
            return lag, markovian, float(products.max()) if is_blurred else 0.0
    return lag, False, 0.0
