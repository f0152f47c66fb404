"""The work of twisting a small molecule from one shape to another, in its own force field."""

from collections.abc import Callable, Sequence
from functools import cached_property
from xml.etree import ElementTree

import mdtraj as md
import numpy as np
import openmm
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from adaptive_fs.energy.molecule import dihedrals
from adaptive_fs.engine.contexts import masses_of
from adaptive_fs.engine.fragment import Fragment
from adaptive_fs.values import Frame, Twist

MOST_ATOMS = 150
"""In a larger molecule nearly every twist ends in a clash."""

_MOST_TWISTS, _ATOMS_AT_FULL_EFFORT = 100_000, 45
# Other forces may depend on more than the positions, or hold code that loading would run.
_PLAIN_TYPES = (
    *("Harmonic", "Periodic", "RB", "CMAP", "Nonbonded", "GBSAOBC"),
    *("Custom", "CMMotionRemover", "Andersen"),
    *("System", "Continuous", "Discrete"),
)

Joint = tuple[int, int, int, np.ndarray]
"""Three atoms in a row, and all atoms on the third one's side of its bond to the second."""


class TorsionTwister:
    """A ``values.Twister``. ``quartets`` gives the four atoms of each named torsion.

    A twist moves rigid parts of the molecule, so it keeps every bond length. It turns torsions,
    which keeps volume. It also opens each bond angle θ beside them by the difference t of its means
    in the two shapes, which scales volume by J = sin(θ + t) / sin θ. The work is ΔU − kT ln J.
    """

    def __init__(
        self,
        system_xml: str,
        topology: md.Topology,
        quartets: dict[str, tuple[int, ...]],
        load: Callable[[Sequence[Frame]], np.ndarray],
    ) -> None:
        self._xml, self._topology, self._quartets, self._load = system_xml, topology, quartets, load
        self.budget = int(_MOST_TWISTS / max(1, topology.n_atoms / _ATOMS_AT_FULL_EFFORT) ** 3)

    @cached_property
    def _links(self) -> np.ndarray | None:
        """The bonds and constraints, or None if the system cannot be twisted."""
        # The text is checked before it is loaded, nested forces too. Digits are a force's options.
        kinds = {node.get("type", "0") for node in ElementTree.fromstring(self._xml).iter()}
        if not all(kind.isdigit() or kind.startswith(_PLAIN_TYPES) for kind in kinds):
            return None
        system = openmm.XmlSerializer.deserialize(self._xml)
        # A massless atom is frozen or virtual, and neither would follow a twist.
        if not masses_of(system).all():
            return None
        held = [system.getConstraintParameters(i)[:2] for i in range(system.getNumConstraints())]
        return np.array([(a.index, b.index) for a, b in self._topology.bonds] + held).reshape(-1, 2)

    def _side(self, a: int, b: int, c: int) -> np.ndarray | None:
        """Return the atoms on c's side of the bond b-c, unless it is in a ring or a is loose."""
        if self._links is None:
            return None
        kept = self._links[~np.isin(self._links, (b, c)).all(axis=1)]
        graph = coo_array((np.ones(len(kept)), kept.T), (self._topology.n_atoms,) * 2)
        parts = connected_components(graph, directed=False)[1]
        return np.flatnonzero(parts == parts[c]) if parts[a] == parts[b] != parts[c] else None

    @cached_property
    def _turning(self) -> dict[str, np.ndarray]:
        sides = {name: self._side(*atoms[:3]) for name, atoms in self._quartets.items()}
        return {
            name: side
            for name, side in sides.items()
            if side is not None and self._quartets[name][3] in side
        }

    @cached_property
    def _bending(self) -> list[Joint]:
        """All angles at one atom share their first arm, so the order of bending does not matter."""
        bonds = [(a.index, b.index) for a, b in self._topology.bonds]
        heavy = {atom.index for atom in self._topology.atoms if atom.element.atomic_number > 1}
        joints = []
        for b in sorted({atom for name in self._turning for atom in self._quartets[name][1:3]}):
            a, *others = sorted(heavy & {x + y - b for x, y in bonds if b in (x, y)})
            joints += [(a, b, c, side) for c in others if (side := self._side(a, b, c)) is not None]
        return joints

    @property
    def torsions(self) -> list[str]:
        return list(self._turning)

    def __call__(self, twists: Sequence[Twist], kt: float) -> list[tuple[np.ndarray, np.ndarray]]:
        frames = dict.fromkeys(frame for twist in twists for frame in (*twist.there, *twist.back))
        numbers = {frame: number for number, frame in enumerate(frames)}
        xyz, force_field = self._load(list(frames)).astype(float), Fragment(self._xml)
        energies = force_field.energies(xyz)
        angles = np.array([_angle(xyz, *joint[:3]) for joint in self._bending]).reshape(
            -1, len(xyz)
        )

        def work(rows: list[int], bends: np.ndarray, turns: dict[str, float]) -> np.ndarray:
            before = angles[:, rows].T
            with np.errstate(invalid="ignore"):
                swelling = np.log(np.sin(before + bends) / np.sin(before)).sum(axis=1)
            twisted = force_field.energies(self._twist(xyz[rows], bends, turns))
            return (twisted - energies[rows]) / kt - swelling

        works = []
        for twist in twists:
            there, back = ([numbers[frame] for frame in way] for way in (twist.there, twist.back))
            bends = angles[:, back].mean(axis=1) - angles[:, there].mean(axis=1)
            undo = {name: -turn for name, turn in twist.turns.items()}
            works.append((work(there, bends, twist.turns), work(back, -bends, undo)))
        return works

    def _twist(self, xyz: np.ndarray, bends: np.ndarray, turns: dict[str, float]) -> np.ndarray:
        quartets = np.array([self._quartets[name] for name in turns])
        goals = dihedrals(xyz, quartets) + list(turns.values())
        for (a, b, c, side), bend in zip(self._bending, bends, strict=True):
            _rotate(xyz, side, b, np.cross(xyz[:, a] - xyz[:, b], xyz[:, c] - xyz[:, b]), bend)
        # Bending can nudge a torsion, and the turn takes that out again.
        rest = (goals - dihedrals(xyz, quartets)).T
        for name, (_, b, c, _), turn in zip(turns, quartets, rest, strict=True):
            _rotate(xyz, self._turning[name], c, xyz[:, c] - xyz[:, b], turn)
        return xyz


def _angle(xyz: np.ndarray, a: int, b: int, c: int) -> np.ndarray:
    first, second = xyz[:, a] - xyz[:, b], xyz[:, c] - xyz[:, b]
    return np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(axis=1))


def _rotate(
    xyz: np.ndarray, atoms: np.ndarray, pivot: int, axis: np.ndarray, angle: np.ndarray
) -> None:
    vectors = axis * (angle / np.linalg.norm(axis, axis=1))[:, None]
    matrices, centre = Rotation.from_rotvec(vectors).as_matrix(), xyz[:, pivot, None]
    xyz[:, atoms] = centre + (xyz[:, atoms] - centre) @ matrices.transpose(0, 2, 1)
