"""Picks the solute out of frames with or without solvent, makes it whole, and checks it."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import mdtraj as md
import numpy as np
from mdtraj.utils import box_vectors_to_lengths_and_angles

from adaptive_fs.analysis.continuity import landmarks
from adaptive_fs.errors import InputError
from adaptive_fs.io.frames import Frames, QuickTrajectory, Unsound
from adaptive_fs.io.trajectories import Piece, Reader
from adaptive_fs.molecules.boxes import reduce_box
from adaptive_fs.molecules.files import StructureFile, read_topology
from adaptive_fs.molecules.fit import BondCheck, wrong_unit
from adaptive_fs.molecules.solute import Molecules, is_periodic, solute_atoms
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Unwrapper

Residue = tuple[str, int, int]
"""A residue's name, its number, and how many atoms it has."""


def residues_of(atoms: TopologyTable) -> list[Residue]:
    """Return the residues of a topology, in order."""
    columns = atoms.residue_name, atoms.residue_number, np.bincount(atoms.atom_residue)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def reader_for(file: StructureFile, stride: int = 1) -> Reader:
    """Return the reader of trajectories that have ``file`` as their topology."""
    angles = None
    if file.box is not None and not file.is_crystal:
        angles = tuple(map(float, box_vectors_to_lengths_and_angles(*file.box)[3:]))
    return Reader(len(file.positions), angles, stride)


def first_frame(
    file: StructureFile, pieces: Iterable[Piece]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return coordinates that show which ions are bound: the topology's own, or a run's."""
    for piece in [] if file.has_positions else pieces:
        with suppress(Unsound, StopIteration):
            xyz, boxes, _ = next(reader_for(file).chunks(piece, 1))
            if xyz[0].shape == file.positions.shape:
                return xyz[0], None if boxes is None else reduce_box(boxes[0])
    return file.positions, None if file.is_crystal else file.box


@dataclass(frozen=True)
class Solute:
    """The ``atoms`` that are analysed. ``columns`` gives their places in a frame, by its size.

    ``periodic`` says whether to believe the files' boxes; if None, each file's is judged. ``file``
    is the topology that the atoms were taken from, cut down to them. If there is a ``system``,
    trajectories keep all its atoms. ``key`` changes with any of these.
    """

    key: str
    atoms: TopologyTable = field(compare=False)
    columns: dict[int, np.ndarray] = field(compare=False)
    periodic: bool | None = field(compare=False)
    file: StructureFile = field(compare=False)
    system: TopologyTable | None = field(compare=False)

    @classmethod
    def within(
        cls, file: StructureFile, indices: np.ndarray, periodic: bool | None, keep_all: bool = False
    ) -> Self:
        """Take the atoms of ``file`` with these sorted ``indices``."""
        own, size = file.atoms.subset(indices), len(file.positions)
        cut = StructureFile(
            file.path, file.positions[indices], file.box, is_crystal=file.is_crystal
        )
        content = [periodic, size * keep_all, reader_for(file).angles, file.crystal_cell]
        content += [array.tolist() for array in vars(own).values()]
        key = hashlib.sha256(repr(content).encode()).hexdigest()[:16]
        columns = {} if keep_all else {len(indices): np.arange(len(indices))}
        system = file.atoms if keep_all and size > len(indices) else None
        return cls(key, own, columns | {size: indices}, periodic, cut, system)

    @classmethod
    def detect(
        cls,
        file: StructureFile,
        selection: str | None,
        pieces: Iterable[Piece],
        periodic: bool | None = None,
        keep_all: bool = False,
    ) -> Self:
        """Take ``selection``, or else all but water, free ions, lipids and cosolvents."""
        frame = first_frame(file, pieces)
        if periodic is None and Molecules(file.atoms).holds_bulk_solvent(*frame):
            periodic = True
        return cls.within(file, solute_atoms(file.atoms, *frame, selection), periodic, keep_all)

    def places_among(self, residues: Sequence[Residue]) -> np.ndarray | None:
        """Return the places of its atoms in a system of these ``residues``, or None.

        Programs rename residues or renumber them, so either the names or the numbers may differ.
        """
        firsts = np.cumsum([0, *(size for *_, size in residues)])
        for fields in (slice(0, 2), slice(0, 1), slice(1, 2)):
            rest, found = iter(enumerate(residues)), []
            for own in residues_of(self.atoms):
                alike = (
                    k for k, other in rest if (other[fields], other[2]) == (own[fields], own[2])
                )
                if (match := next(alike, None)) is None:
                    break
                found.append(np.arange(firsts[match], firsts[match + 1]))
            else:
                return np.concatenate(found)
        return None

    def also_in(self, file: StructureFile) -> Self:
        """Return a solute that can be picked out of the frames of one more topology."""
        if len(file.positions) in self.columns:
            return self
        if (indices := self.places_among(residues_of(file.atoms))) is None:
            raise InputError(
                f"'{file.path}' does not hold the solute's {len(self.atoms.residue_name)} "
                f"residues with their {len(self.atoms.atom_name)} atoms; name the topology of the "
                "same system with --top"
            )
        return replace(self, columns=self.columns | {len(file.positions): indices})

    @property
    def topology(self) -> md.Topology:
        """The same object for the same atoms, since featurizers keep their tables with it."""
        return _tools(self).topology

    def is_periodic_in(self, frames: Frames) -> bool:
        """Say whether to believe the boxes of a file that begins with ``frames``."""
        xyz, boxes = self._own(frames.xyz[:1]), frames.boxes
        if boxes is None or self.periodic is not None:
            return boxes is not None and bool(self.periodic)
        if np.ptp(boxes, axis=0).max() > 1e-4:  # a barostat
            return True
        judged, box = _tools(self).judged_boxes, reduce_box(boxes[0])
        if (key := box.tobytes()) not in judged:
            judged[key] = bool(is_periodic(self.atoms, xyz[0], box, self.file.crystal_cell))
        return judged[key]

    def _own(self, xyz: np.ndarray) -> np.ndarray:
        if (size := xyz.shape[1]) not in self.columns:
            expected = " or ".join(map(str, self.columns))
            raise Unsound(f"has {size} atoms where the topology gives {expected} atoms (see --top)")
        return xyz if size == len(self.atoms.atom_name) else xyz[:, self.columns[size]]

    def trajectory(self, frames: Frames, periodic: bool) -> md.Trajectory:
        """Return the solute in ``frames``, which is whole and gathered if they are ``periodic``."""
        boxes = reduce_box(frames.boxes) if periodic and frames.boxes is not None else None
        xyz = _tools(self).unwrap(self._own(frames.xyz), boxes)
        if self.system:
            own, xyz = xyz, frames.xyz.copy()
            xyz[:, self.columns[xyz.shape[1]]] = own
        trajectory = QuickTrajectory(xyz, self.topology)
        trajectory.unitcell_vectors = boxes
        return trajectory

    def count_fitting(self, trajectory: md.Trajectory, is_first: bool) -> tuple[int, str | None]:
        """Return how many frames fit the topology's bonds, and what ails the next.

        A corrupt frame can read without error, and would be the first that exploration picks.
        """
        xyz, check = self._own(trajectory.xyz), _tools(self).check
        if is_first and (problem := wrong_unit(self.atoms, xyz[0], None)):
            return 0, f"does not fit the topology ({problem})"
        if not (torn := check.torn(xyz)).any():
            return len(xyz), None
        count = int(torn.argmax())
        fault = "has a frame with torn bonds"
        if is_first and not count:
            fault = "does not fit the topology, whose atoms may be in another order"
        return count, f"{fault} ({check.describe(xyz[count])})"

    def landmarks(self, trajectory: md.Trajectory) -> np.ndarray:
        """Return the (frames, landmarks) by which each frame is known."""
        return landmarks(trajectory, self.columns[trajectory.n_atoms], _tools(self).molecules)


class _Tools(NamedTuple):
    topology: md.Topology
    unwrap: Unwrapper
    check: BondCheck
    judged_boxes: dict[bytes, bool]
    molecules: np.ndarray


@lru_cache(maxsize=2)
def _tools(solute: Solute) -> _Tools:
    atoms, file = solute.atoms, solute.file
    check = BondCheck(atoms, file.positions if file.has_positions else None, file.box)
    return _Tools(
        (solute.system or atoms).to_mdtraj(), Unwrapper(atoms), check, {}, Molecules(atoms).labels
    )


def read_solute(
    topologies: Sequence[Path], selection: str | None, pieces: Iterable[Piece]
) -> tuple[Solute, Reader]:
    """Find the solute in the first of ``topologies``, and its place in the others."""
    if not topologies:
        raise InputError("no single topology lies beside the trajectories; name one with --top")
    files = list(map(read_topology, topologies))
    solute = Solute.detect(files[0], selection, pieces)
    for other in files[1:]:
        solute = solute.also_in(other)
    return solute, reader_for(files[-1])
