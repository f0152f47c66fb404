"""Divides the frames among states: those of the question, or the basins that were found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adaptive_fs.kinetics.landscape import Profile
from adaptive_fs.kinetics.question import Regions

Landscape = Callable[[int, np.ndarray], tuple[Profile, np.ndarray]]
"""Gives the profile and the barriers along a coordinate, by its number, among some of the rows."""


@dataclass(frozen=True)
class Partition:
    """Each row's state in ``labels``, and in ``cores`` too unless it is between states: then −1.

    A walker has changed state once it has gone from one core to another. ``tops`` lists, for each
    coordinate that was divided along, the barriers that carry flux between the states.
    """

    names: list[str]
    labels: np.ndarray
    cores: np.ndarray
    tops: Sequence[np.ndarray] = ()

    def ranked(self, merits: np.ndarray) -> "Partition":
        """Number the states anew, from the highest merit down."""
        numbers = np.append(np.argsort(np.argsort(-merits, kind="stable")), -1)
        return replace(self, labels=numbers[self.labels], cores=numbers[self.cores])


def numbered(labels: np.ndarray, cores: np.ndarray, tops: Sequence[np.ndarray] = ()) -> Partition:
    return Partition([f"state {n}" for n in range(labels.max() + 1)], labels, cores, tops)


def of_basins(values: Sequence[np.ndarray], landscape: Landscape) -> Partition:
    """Divide by the basins along the first coordinate, each of those along the next, and so on.

    A rare basin of one coordinate can lie where another is seldom found otherwise, so each part has
    a profile of its own. ``landscape`` gives it, and its barriers.
    """
    labels, in_core, tops = np.zeros(len(values[0]), int), np.ones(len(values[0]), bool), []
    for place, own in enumerate(values):
        finer, found = np.zeros_like(labels), []
        for part in np.unique(labels):
            inside = labels == part
            profile, barriers = landscape(place, inside)
            basins, is_low = profile.basins(own[inside], barriers)
            finer[inside] = finer.max() + 1 + basins
            if len(barriers):
                in_core[inside] &= is_low
                found += [top for top in profile.passes(barriers) if _is_new(top, found, profile)]
        labels = np.unique(finer, return_inverse=True)[1]
        tops.append(np.array(found))
    return numbered(labels, np.where(in_core, labels, -1), tops)


def _is_new(top: float, known: list[float], profile: Profile) -> bool:
    return bool(np.all(np.abs(profile.apart(np.array(known), top)) > profile.width(top)))


def weighted_basins(
    values: Sequence[np.ndarray], are_angles: Sequence[bool], rows: np.ndarray, weights: np.ndarray
) -> Partition:
    """Find the basins that the ``weights`` of ``rows`` give."""

    def landscape(place: int, inside: np.ndarray) -> tuple[Profile, np.ndarray]:
        kept = inside[rows] if inside[rows].any() else np.ones(len(rows), bool)
        profile = Profile.of(values[place][rows[kept]], weights[kept], are_angles[place])
        return profile, profile.tops(profile.minima())

    return of_basins(values, landscape)


def state_positions(
    profile: Profile, values: np.ndarray, cores: np.ndarray, n_states: int
) -> np.ndarray:
    """Return, for each state that was visited, the lowest point of the profile in its core."""
    visited = [values[cores == state] for state in range(n_states) if (cores == state).any()]
    # The fringe of a core can reach into another basin along this one coordinate.
    inner = [np.quantile(own, np.linspace(0.1, 0.9, 33), method="nearest") for own in visited]
    return np.array([own[profile(own).argmin()] for own in inner])


def of_question(
    names: list[str],
    regions: Regions,
    profiles: Sequence[Profile] = (),
    values: Sequence[np.ndarray] = (),
) -> Partition:
    """Keep the question's cores, and put the barriers between them along each coordinate.

    A declared state gets the frames on its side of the barriers. A site has a rim of its own.
    """
    cores, labels = regions.cores, regions.nearest
    tops = [
        profile.tops(state_positions(profile, own, cores, len(names)))
        for profile, own in zip(profiles, values, strict=True)
    ]
    if tops and regions.site is None:
        basins = tuple(basin for basin, _ in map(Profile.basins, profiles, values, tops))
        cell = np.ravel_multi_index(basins, [len(own) + 1 for own in tops])
        tally = np.zeros((cell.max() + 1, len(names)))
        np.add.at(tally, (cell[cores >= 0], cores[cores >= 0]), 1)
        labels = np.where(tally.sum(axis=1)[cell] > 0, tally.argmax(axis=1)[cell], labels)
    tops = list(map(Profile.passes, profiles, tops))
    return Partition(names, np.where(cores >= 0, cores, labels), cores, tops)
