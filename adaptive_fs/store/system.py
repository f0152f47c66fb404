"""The prepared system: all that dynamics needs, so that a campaign outlives its input files."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.store.files import Committed, write_json
from adaptive_fs.values import Restraint, Snapshot

if TYPE_CHECKING:
    import mdtraj

SOLUTE_PDB = "solute.pdb"
_IN_JSON = ("solvent", "temperature", "timestep", "friction", "pressure", "notes")
_IN_JSON_IF_SET = ("equilibration", "holds_solute", "restraints")


@dataclass(frozen=True, eq=False)
class PreparedSystem:
    """A System, an Integrator, and starting structures in which every molecule is whole.

    ``solute`` holds sorted atom indices, and ``molecules`` the index of each atom's molecule.
    ``solute_positions`` is the solute of the first structure, imaged. Units are K, ps, 1/ps and
    bar; ``pressure`` is None at constant volume, and ``friction`` if the integrator has none.
    ``timestep`` overrides the Integrator's own. ``notes`` says what was assumed or done.
    ``equilibration`` is the ps that each structure has still to run before a walker starts from
    it, with the solute's heavy atoms restrained if ``holds_solute``. The System has the forces of
    the ``restraints``.
    """

    system_xml: str
    integrator_xml: str
    atoms: TopologyTable
    structures: list[Snapshot]
    solute: np.ndarray
    molecules: np.ndarray
    solute_positions: np.ndarray
    solvent: str
    temperature: float
    timestep: float
    friction: float | None
    pressure: float | None
    notes: list[str]
    equilibration: float = 0.0
    holds_solute: bool = False
    restraints: tuple[Restraint, ...] = ()

    @property
    def n_atoms(self) -> int:
        return len(self.molecules)

    @property
    def periodic(self) -> bool:
        return self.structures[0].box is not None

    @property
    def solvated(self) -> bool:
        return len(self.solute) < self.n_atoms

    @cached_property
    def _topology(self) -> mdtraj.Topology:
        return self.atoms.to_mdtraj()

    @cached_property
    def _solute_topology(self) -> mdtraj.Topology:
        return self.atoms.subset(self.solute).to_mdtraj()

    def topology(self) -> mdtraj.Topology:
        """Return the whole system's topology, the same object each time."""
        return self._topology

    def solute_topology(self) -> mdtraj.Topology:
        """Return the solute's topology, the same object each time."""
        return self._solute_topology

    def solute_frame(self, topology: mdtraj.Topology) -> mdtraj.Trajectory:
        """Return the solute of the first structure, with its box."""
        import mdtraj

        frame = mdtraj.Trajectory(self.solute_positions[None], topology)
        if (box := self.structures[0].box) is not None:
            frame.unitcell_vectors = box[None]
        return frame

    def write_solute(self, file: Path) -> None:
        self.atoms.subset(self.solute).write_pdb(file, self.solute_positions)

    def __getstate__(self) -> dict[str, Any]:
        # MDTraj topologies are slow to pickle, and overflow the stack when they are large.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def save(self, folder: Path) -> None:
        (folder / "system.xml").write_text(self.system_xml, encoding="utf-8")
        (folder / "integrator.xml").write_text(self.integrator_xml, encoding="utf-8")
        names = [*_IN_JSON, *(name for name in _IN_JSON_IF_SET if getattr(self, name))]
        write_json(folder / "system.json", {name: getattr(self, name) for name in names})
        self.atoms.save(folder / "topology.npz")
        self.write_solute(folder / SOLUTE_PDB)
        np.savez_compressed(
            folder / "structures.npz",
            positions=[structure.positions for structure in self.structures],
            boxes=[structure.box for structure in self.structures if structure.box is not None],
            solute=self.solute,
            molecules=self.molecules,
            solute_positions=self.solute_positions,
        )

    @classmethod
    def load(cls, committed: Committed) -> Self:
        with np.load(committed.file("structures.npz")) as file:
            arrays = dict(file)
        positions, boxes = arrays.pop("positions"), arrays.pop("boxes")
        facts = committed.json("system.json")
        facts["restraints"] = tuple(
            Restraint(tuple(first), tuple(second), *rest)
            for first, second, *rest in facts.get("restraints", ())
        )
        return cls(
            system_xml=committed.file("system.xml").read_text(encoding="utf-8"),
            integrator_xml=committed.file("integrator.xml").read_text(encoding="utf-8"),
            atoms=TopologyTable.load(committed.file("topology.npz")),
            structures=list(
                map(Snapshot, positions, boxes if len(boxes) else [None] * len(positions))
            ),
            **arrays,
            **facts,
        )
