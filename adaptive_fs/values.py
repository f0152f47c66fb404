"""The plain values that the layers pass to each other. Units are nm, ps and kJ/mol.

Epochs and walkers count from 1, frames from 0. Frame 0 of a segment is its start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, overload

if TYPE_CHECKING:
    import numpy as np

BOLTZMANN = 0.00831446261815324
"""In kJ/(mol K)."""

IMPORTED = "imported"
"""The reason of a start whose segment another program ran."""

Item = TypeVar("Item")
State = dict[str, Any]
"""What a provider keeps between epochs: JSON values and numeric arrays, nested at will."""


class SegmentId(NamedTuple):
    """The trajectory of one walker in one epoch."""

    epoch: int
    walker: int

    def __str__(self) -> str:
        return f"epoch {self.epoch} walker {self.walker}"


class Frame(NamedTuple):
    """One saved structure of a campaign."""

    segment: SegmentId
    frame: int

    def __str__(self) -> str:
        return f"{self.segment} frame {self.frame}"


@dataclass(frozen=True)
class Start:
    """Where a walker begins, and why.

    ``origin`` is an earlier frame, or the index of an input structure. Velocities are drawn
    afresh, or kept from the origin, which must then be the last frame of its segment.
    ``notes`` holds any JSON values that the seeder wants back with the segment.
    """

    origin: Frame | int
    reason: str
    velocities: Literal["fresh", "kept"] = "fresh"
    notes: dict[str, Any] = field(default_factory=dict)


class Snapshot(NamedTuple):
    """The whole system at one instant.

    ``positions`` and ``velocities`` are (atoms, 3); ``box`` holds three row vectors, or is None
    where the system is not periodic.
    """

    positions: np.ndarray
    box: np.ndarray | None = None
    velocities: np.ndarray | None = None


class Features(NamedTuple):
    """Named features of one trajectory; ``values`` is (frames, len(names))."""

    names: Sequence[str]
    values: np.ndarray


class LazySequence(Sequence[Item]):
    """A read-only list that makes each item when it is asked for, and keeps none."""

    def __init__(self, length: int, make: Callable[[int], Item]) -> None:
        self._positions = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> LazySequence[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | LazySequence[Item]:
        chosen = self._positions[index]
        if isinstance(chosen, range):
            return LazySequence(len(chosen), lambda position: self._make(chosen[position]))
        return self._make(chosen)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._positions)


class Twist(NamedTuple):
    """Frames to turn ``there`` by ``turns``, which is in radians, and frames to turn ``back``."""

    there: Sequence[Frame]
    back: Sequence[Frame]
    turns: dict[str, float]


class Twister(Protocol):
    """Gives the force field's work of twisting frames, for about ``budget`` of them at most."""

    budget: int

    @property
    def torsions(self) -> list[str]:
        """The names of the torsions that can be turned, such as ``phi ALA2``."""

    def __call__(self, twists: Sequence[Twist], kt: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each twist's work, in units of ``kt``, for its frames there and back."""


@dataclass(frozen=True)
class History:
    """The segments that a decision is made from. All but ``names`` have an item per segment.

    ``arrays[i]`` is (frames, features), and lengths may differ. ``startable[i]`` lists the frames
    that were saved whole, which alone can become starts; it includes the last. The origin of a
    start may be missing from ``segments``, if that segment was set aside. ``bulk_volume`` is the
    part of a periodic box (nm³) in which a ligand is far from the protein: see kinetics/binding.py.
    ``twister`` is there for a small molecule on its own: see kinetics/twists.py.
    """

    names: Sequence[str]
    segments: Sequence[SegmentId]
    starts: Sequence[Start]
    arrays: Sequence[np.ndarray]
    startable: Sequence[np.ndarray]
    frame_interval: float
    temperature: float
    bulk_volume: float | None = None
    twister: Twister | None = None


class FrameEnergies(NamedTuple):
    """Reference energies of some frames; each array has one value for each frame.

    ``energy`` is NaN where the reference failed. ``predicted`` is False where the reference was
    paid for, and ``std`` is 0 there. ``departure`` is ``energy`` less the force field's energy of
    the same atoms, so only its differences mean anything.
    """

    energy: np.ndarray
    std: np.ndarray
    predicted: np.ndarray
    departure: np.ndarray


EnergyOracle = Callable[[Sequence[Frame]], FrameEnergies]
