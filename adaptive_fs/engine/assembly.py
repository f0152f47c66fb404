"""What each kind of input is assembled into, and the steps that they share."""

from dataclasses import dataclass, field

import numpy as np
import openmm

from adaptive_fs.engine.settings import Solvent, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.files import (
    StructureFile,
    read_topology,
)
from adaptive_fs.molecules.fit import wrong_unit
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Unwrapper
from adaptive_fs.values import Snapshot


@dataclass
class Assembly:
    """A System with whole structures. ``completed`` says that atoms were added to them.

    ``free`` has the atoms of each ligand that was placed in the solvent. Each of ``spare_poses``
    has other positions for them, and makes one more start of the first structure.
    """

    system: openmm.System
    atoms: TopologyTable
    structures: list[Snapshot]
    solvent: Solvent
    notes: list[str]
    completed: bool = False
    free: list[np.ndarray] = field(default_factory=list)
    spare_poses: list[list[np.ndarray]] = field(default_factory=list)


def fit_structure(
    structure: StructureFile, molecules: Molecules, source: str, box: np.ndarray | None
) -> None:
    """Check the structure against its topology, and mend molecules that a box has cut."""
    if len(structure.positions) != len(molecules.labels):
        raise InputError(
            f"'{structure.path.name}' has {len(structure.positions)} atoms but '{source}' has "
            f"{len(molecules.labels)}; use files of the same system"
        )
    if structure.box is None:
        structure.box = box
    if problem := wrong_unit(molecules.atoms, structure.positions, structure.box):
        raise InputError(f"in '{structure.path.name}', {problem}")
    if structure.box is not None:
        frame, boxes = structure.positions[None], structure.box[None]
        structure.positions = Unwrapper(molecules.atoms)(frame, boxes, gather=False)[0]


def snapshots_of(structures: list[StructureFile], periodic: bool) -> list[Snapshot]:
    for structure in structures:
        if periodic and structure.box is None:
            raise InputError(f"'{structure.path.name}' has no periodic box; set system.box")
    return [Snapshot(s.positions, s.box if periodic else None) for s in structures]


def naming_file(settings: SystemSettings, structure: StructureFile) -> StructureFile:
    """Return the file that names the atoms of ``structure``."""
    file = read_topology(settings.topology) if settings.topology else structure
    if file.written is None:
        raise InputError(
            f"'{structure.path.name}' holds coordinates alone; name its prmtop, top or psf in "
            "system.topology (or a PDB file, to go with `forcefield` or `system_xml`)"
        )
    return file
