"""Segments joined into unbroken paths, and the passages between cores along them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from adaptive_fs.kinetics.frames import FrameTable

_LEAST_UNITS = 8
# The share of the variance that lies between chains when Gelman and Rubin's R̂ is the usual 1.1.
_MOST_BETWEEN = 1 - 1 / 1.1**2


class Passages(NamedTuple):
    """``last`` is the core last visited at each step of the paths, or −1.

    Each passage from ``source`` to ``target`` arrives at a step in ``arrival``, and takes
    ``duration`` frame intervals from the last frame in its source.
    """

    last: np.ndarray
    arrival: np.ndarray
    source: np.ndarray
    target: np.ndarray
    duration: np.ndarray

    def counts(self, n_states: int) -> np.ndarray:
        pairs = self.source * n_states + self.target
        return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)


class Paths:
    """The chosen segments. One that keeps another's velocities continues its path.

    ``rows`` lists the frames path by path, each once. For each of these *steps*, ``path`` is the
    number of its path and ``age`` its place there. ``firsts`` and ``tips`` are the segments that
    begin and end each path.
    """

    def __init__(self, table: FrameTable, chosen: np.ndarray) -> None:
        paths: list[list[int]] = []
        ending_in: dict[int, list[int]] = {}
        for segment in np.flatnonzero(chosen).tolist():
            is_kept = table.history.starts[segment].velocities == "kept"
            path = ending_in.pop(int(table.origins[segment]), None) if is_kept else None
            if path is None:
                paths.append(path := [])
            path.append(segment)
            ending_in[int(table.offsets[segment + 1]) - 1] = path
        self.firsts, self.tips = (np.array([path[i] for path in paths], int) for i in (0, -1))
        offsets = table.offsets
        pieces = [
            np.concatenate([np.arange(offsets[s] + (s != path[0]), offsets[s + 1]) for s in path])
            for path in paths
        ]
        self.rows = np.concatenate([np.zeros(0, int), *pieces])
        self.lengths = np.array([len(piece) for piece in pieces], int)
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self.path = np.repeat(np.arange(len(paths)), self.lengths)
        self.age = np.arange(len(self.rows)) - self.offsets[self.path]

    @cached_property
    def is_late(self) -> np.ndarray:
        """Whether each step is in the second half of its path."""
        return 2 * self.age >= self.lengths[self.path]

    @cached_property
    def units(self) -> np.ndarray:
        """Each step's unit for the bootstrap: its path, or a block of it if paths are few."""
        if len(self.lengths) >= _LEAST_UNITS:
            return self.path
        blocks = -(-_LEAST_UNITS // max(len(self.lengths), 1))
        units = self.path * blocks + self.age * blocks // self.lengths[self.path]
        return np.unique(units, return_inverse=True)[1]

    @property
    def n_units(self) -> int:
        return int(self.units.max(initial=0)) + 1

    def passages(self, cores: np.ndarray) -> Passages:
        """``cores`` has each step's core, or −1."""
        steps = np.arange(len(cores))
        latest = np.maximum.accumulate(np.where(cores >= 0, steps, -1))
        last = np.where(latest >= steps - self.age, cores[latest], -1)
        changes = (last[1:] != last[:-1]) & (last[:-1] >= 0) & (self.age[1:] > 0)
        arrival = np.flatnonzero(changes) + 1
        duration = arrival - latest[arrival - 1]
        return Passages(last, arrival, last[arrival - 1], last[arrival], duration)

    def begin_stays(self, last: np.ndarray) -> np.ndarray:
        """Mark the steps at which a path begins, or the core ``last`` visited changes."""
        return (np.diff(last, prepend=-2) != 0) | (self.age == 0)

    def first_hits(self, cores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first core that each path reaches, or −1, and its age then or at its end."""
        ages = np.where(cores >= 0, self.age, self.lengths[self.path])
        first = np.minimum.reduceat(ages, self.offsets) if len(ages) else ages
        return np.where(
            first < self.lengths, cores.take(self.offsets + first, mode="clip"), -1
        ), first


def between_paths(
    amount: np.ndarray, weights: np.ndarray, groups: np.ndarray, paths: np.ndarray
) -> str | None:
    """Object if an amount differs from path to path within ``groups``, as by Gelman and Rubin's R̂.

    Its mean in a group then mirrors where the paths began. All arguments have a value a frame.
    """
    total = weights.sum()
    variance = weights @ (amount - weights @ amount / total) ** 2
    means = np.bincount(groups, weights * amount) / np.bincount(groups, weights).clip(1e-300)
    cells = np.unique(paths * len(means) + groups, return_inverse=True)[1]
    surplus = np.bincount(cells, weights * (amount - means[groups]))
    between = (surplus**2 / np.bincount(cells, weights).clip(1e-300)).sum()
    if between <= _MOST_BETWEEN * variance + 1e-20 * total:
        return None
    return (
        "these frames are parted from the rest by a motion that few walkers have made both ways; "
        "declare them under [states], or use longer segments"
    )
