"""The plain values that the layers pass to each other. Units are nm, ps and kJ/mol.

Epochs and walkers count from 1, frames from 0. Frame 0 of a segment is its start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, overload

from adaptive_fs.biases import Bias, Coordinate, Definition

if TYPE_CHECKING:
    import mdtraj as md
    import numpy as np

BOLTZMANN = 0.00831446261815324
"""In kJ/(mol K)."""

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


Purpose = Literal["explore", "pull", "weigh", "time"]
"""What a walker is for. Those that pull or weigh are biased; only the latter enter the weights."""


@dataclass(frozen=True)
class Shot:
    """Half of a two-way shot. Both halves draw their velocities from ``seed``; one reverses them.

    The frame was drawn from the equilibrium that the bias ``ensemble`` would give.
    """

    seed: int
    backward: bool
    ensemble: Bias


class Probe(NamedTuple):
    """Has ``coordinates`` recorded ``per_frame`` times in each frame interval."""

    coordinates: tuple[Coordinate, ...]
    per_frame: int


@dataclass(frozen=True)
class Start:
    """Where a walker begins, and why.

    ``origin`` is an earlier frame, or the index of an input structure. Velocities are drawn
    afresh, or kept from the origin, which must then be the last frame of its segment.
    ``reason`` is for people, and ``notes`` holds any JSON values that the seeder wants back with
    the segment; no estimate reads either. The host alone sets the remaining fields.
    ``length`` counts frame intervals, for a walker that is to stop before the plan's others.
    """

    origin: Frame | int
    reason: str
    velocities: Literal["fresh", "kept"] = "fresh"
    notes: dict[str, Any] = field(default_factory=dict)
    purpose: Purpose = "explore"
    bias: Bias = field(default=(), repr=False)
    shot: Shot | None = field(default=None, repr=False)
    length: int | None = None
    probe: Probe | None = field(default=None, repr=False)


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


class Restraint(NamedTuple):
    """Keeps the centres of two groups of the solute's atoms ``low`` to ``high`` nm apart.

    Without a ``second`` group, each atom is held in place. ``stiffness`` is in kJ/mol/nm².
    """

    first: tuple[int, ...]
    second: tuple[int, ...]
    low: float
    high: float
    stiffness: float


class Ligand(NamedTuple):
    """A protein's one ligand, by its residue's label.

    ``bulk_volume`` is the part of the periodic box (nm³) in which it is far from the protein,
    which has ``n_residues``, and which the ``walls`` leave open to it. ``is_cut_off`` says that
    they also keep it from some of the protein's surface, and ``is_held`` that another restraint
    acts on it.
    """

    label: str
    bulk_volume: float
    n_residues: int = 1
    walls: tuple[Restraint, ...] = ()
    is_cut_off: bool = False
    is_held: bool = False


@dataclass(frozen=True)
class History:
    """The segments that a decision is made from. Each sequence but ``names`` has an item for each.

    ``arrays[i]`` is (frames, features), and lengths may differ. ``startable[i]`` lists the frames
    that were saved whole, which alone can become starts; it includes the last. The origin of a
    start may be missing from ``segments``, if that segment was set aside. ``definitions`` says
    what those features are that can be made forces. ``probes`` has what each probe recorded, as
    (frame intervals, per_frame, coordinates); an interval's last values are those of its end.
    ``reach`` is the longest distance (nm) through the box that a force can act on, if any is.
    """

    names: Sequence[str]
    segments: Sequence[SegmentId]
    starts: Sequence[Start]
    arrays: Sequence[np.ndarray]
    startable: Sequence[np.ndarray]
    frame_interval: float
    temperature: float
    ligand: Ligand | None = None
    definitions: Mapping[str, Definition] = field(default_factory=dict)
    trajectories: Sequence[md.Trajectory] | None = None
    steps_per_frame: int = 1
    probes: Mapping[SegmentId, np.ndarray] = field(default_factory=dict)
    reach: float | None = None

    def unbiased(self) -> History:
        """Return the history without its biased segments."""
        kept = [number for number, start in enumerate(self.starts) if not start.bias]
        if len(kept) == len(self.starts):
            return self

        def lazily(items: Sequence[Item]) -> Sequence[Item]:
            return LazySequence(len(kept), lambda place: items[kept[place]])

        return replace(
            self,
            segments=list(lazily(self.segments)),
            starts=list(lazily(self.starts)),
            arrays=lazily(self.arrays),
            startable=list(lazily(self.startable)),
            trajectories=self.trajectories and lazily(self.trajectories),
        )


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
