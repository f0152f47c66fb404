"""Picks the solute out of frames with or without solvent, and makes it whole."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.boxes import DUMMY_BOX_NM, reduce_box
from adaptive_fs.molecules.files import read_topology
from adaptive_fs.molecules.graph import groups
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Unwrapper
from adaptive_fs.values import Snapshot

TOPOLOGY_SUFFIXES = (".pdb", ".cif", ".psf", ".prmtop", ".parm7", ".gro")


class Described(NamedTuple):
    """The atoms of a topology file. ``positions`` is NaN where the file has none."""

    name: str
    atoms: TopologyTable
    positions: np.ndarray
    box: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, topology: md.Topology) -> Self:
        atoms = TopologyTable.from_openmm(topology.to_openmm())
        return cls(name, atoms, np.full((topology.n_atoms, 3), np.nan))

    @classmethod
    def read(cls, path: Path) -> Self:
        found = read_topology(path)
        return cls(str(path), found.atoms, found.positions, found.box)


class Residue(NamedTuple):
    name: str
    number: int
    atoms: np.ndarray


def residues_of(atoms: TopologyTable) -> list[Residue]:
    columns = atoms.residue_name.tolist(), atoms.residue_number.tolist(), groups(atoms.atom_residue)
    return list(map(Residue, *columns))


def find_residues(wanted: Sequence[Residue], among: Sequence[Residue]) -> np.ndarray | None:
    """Return the atoms of ``among`` that are the ``wanted`` residues, in order, or None.

    Programs rename residues or renumber them, so either the names or the numbers may differ.
    """

    def key(residue: Residue, fields: slice) -> object:
        return residue[fields], len(residue.atoms)

    for fields in (slice(0, 2), slice(0, 1), slice(1, 2)):
        rest, found = iter(among), []
        for residue in wanted:
            sought = key(residue, fields)
            match = next((other for other in rest if key(other, fields) == sought), None)
            if match is None:
                break
            found.append(match.atoms)
        else:
            return np.concatenate(found)
    return None


@dataclass(frozen=True)
class Solute:
    """The atoms that are analysed. ``columns`` gives their places in a frame, by its size.

    ``periodic`` says whether to believe the files' boxes; if None, all are but the dummy cube.
    ``key`` changes with the atoms.
    """

    key: str
    atoms: TopologyTable = field(compare=False)
    columns: dict[int, np.ndarray] = field(compare=False)
    periodic: bool | None

    @classmethod
    def within(cls, atoms: TopologyTable, indices: np.ndarray, periodic: bool | None) -> Self:
        own = atoms.subset(indices)
        content = [periodic, *(array.tolist() for array in vars(own).values())]
        key = hashlib.sha256(repr(content).encode()).hexdigest()[:16]
        columns = {len(indices): np.arange(len(indices)), len(atoms.atom_name): indices}
        return cls(key, own, columns, periodic)

    @classmethod
    def detect(cls, described: Described, selection: str | None) -> Self:
        """Take ``selection``, or else all but water, free ions, lipids and cosolvents."""
        solvent = Molecules(described.atoms).solvent(described.positions, described.box)
        indices = np.flatnonzero(~solvent | solvent.all())
        if selection:
            indices = select_atoms(described.atoms.to_mdtraj(), selection)
        return cls.within(described.atoms, indices, True if solvent.any() else None)

    def also_in(self, described: Described) -> Self:
        """Return a solute that can be picked out of the frames of one more topology."""
        if len(described.positions) in self.columns:
            return self
        indices = find_residues(residues_of(self.atoms), residues_of(described.atoms))
        if indices is None:
            raise InputError(
                f"'{described.name}' does not hold the solute's {len(self.atoms.residue_name)} "
                f"residues with their {len(self.atoms.atom_name)} atoms; name the topology of the "
                "same system with --top"
            )
        return replace(self, columns=self.columns | {len(described.positions): indices})

    @property
    def topology(self) -> md.Topology:
        """The same object for the same atoms, since featurizers keep their tables with it."""
        return _derived(self)[0]

    def believed(self, boxes: np.ndarray | None) -> np.ndarray | None:
        if boxes is not None and self.periodic is None:
            return None if np.allclose(boxes, DUMMY_BOX_NM * np.eye(3), atol=1e-6) else boxes
        return boxes if self.periodic else None

    def trajectory(self, xyz: np.ndarray, boxes: np.ndarray | None) -> md.Trajectory:
        """Return the solute of (frames, atoms, 3) coordinates, whole and gathered."""
        topology, unwrapper = _derived(self)
        own = xyz[:, self.columns[xyz.shape[1]]].astype(np.float32, order="C")
        boxes = self.believed(boxes)
        if boxes is not None:
            boxes = np.array([reduce_box(box) for box in boxes])
            own = unwrapper(own, boxes)
        trajectory = md.Trajectory(own, topology)
        trajectory.unitcell_vectors = boxes
        return trajectory

    def of_frame(self, frame: Snapshot) -> md.Trajectory:
        return self.trajectory(
            frame.positions[None], None if frame.box is None else frame.box[None]
        )


@lru_cache(maxsize=2)
def _derived(solute: Solute) -> tuple[md.Topology, Unwrapper]:
    return solute.atoms.to_mdtraj(), Unwrapper(solute.atoms)


def read_solute(topologies: Sequence[Path], selection: str | None) -> Solute:
    if not topologies:
        raise InputError("no single topology lies beside the trajectories; name one with --top")
    first, *others = map(Described.read, topologies)
    solute = Solute.detect(first, selection)
    for other in others:
        solute = solute.also_in(other)
    return solute
