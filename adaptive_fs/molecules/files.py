"""Reading a structure or a topology, whatever its format."""

import io
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import mdtraj as md
import numpy as np
import openmm
from openmm import app

from adaptive_fs.errors import InputError, one_line
from adaptive_fs.molecules import openmm_private, records
from adaptive_fs.molecules.boxes import LEAST_BOX_NM, as_box, box_from_cell
from adaptive_fs.molecules.names import PROTONATIONS
from adaptive_fs.molecules.parameters import plain, with_masses
from adaptive_fs.molecules.perception import UNSTATED, perceive, with_elements, with_standard_names
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.text import open_text, read_text

PDB, MMCIF = (".pdb", ".ent", ".pdb1"), (".cif", ".mmcif", ".pdbx")
_AMBER_OR_CHARMM = (".crd", ".cor", ".inpcrd", ".rst7", ".rst", ".ncrst", ".restrt")
STRUCTURE_SUFFIXES = (*PDB, *MMCIF, ".gro", *_AMBER_OR_CHARMM, ".xml")
_LONGEST_CAUSE = 300
_SPACE_GROUP = re.compile(r"""space_group_name_H-M(?:_alt)?\s+['"]([^'"]+)""", re.IGNORECASE)


@dataclass
class StructureFile:
    """The first model of a file, and whatever else its format holds. Lengths are in nm.

    Attributes:
        positions: (atoms, 3), or NaN where the format has none.
        box: (3, 3), as the file gives it. It may be a crystal's.
        written: The atoms as the file lists them, if it does; ``atoms`` completes them.
        lists_bonds: Whether those are a force field's atoms, whose bonds need no completing.
        is_crystal: Whether the file names a space group other than P 1.
        ambiguous: The residues that have other locations too.
        parameters: The global parameters of an OpenMM State.
    """

    path: Path
    positions: np.ndarray
    box: np.ndarray | None = None
    written: TopologyTable | None = None
    models: int = 1
    lists_bonds: bool = False
    is_crystal: bool = False
    has_deuterium: bool = False
    ambiguous: list[int] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)

    @property
    def has_positions(self) -> bool:
        return not np.isnan(self.positions).any()

    @property
    def crystal_cell(self) -> np.ndarray | None:
        """The box, if the file says that it is a crystal's."""
        return self.box if self.is_crystal else None

    @cached_property
    def atoms(self) -> TopologyTable:
        """The atoms with standard names, their elements and their bonds."""
        if self.written is None:
            raise InputError(
                f"'{self.path.name}' holds coordinates alone; name a topology that goes with it, "
                "such as a prmtop, psf or PDB file"
            )
        if self.lists_bonds:
            return self.written
        try:
            return perceive(self.written, self.positions if self.has_positions else None, self.box)
        except InputError as error:
            raise InputError(f"in '{self.path.name}', {error}") from None


@contextmanager
def explained(failure: str, mend: str) -> Iterator[None]:
    """Turn whatever OpenMM's readers and builders raise, which can be anything, into one line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = one_line(error)[:_LONGEST_CAUSE].rstrip(".")
        raise InputError(f"{failure} ({cause}); {mend}") from None


def filled_text(path: Path) -> str:
    """Return a file's text without blank lines at the end, or refuse an empty one."""
    text = read_text(path, strict=False)
    if not text.strip():
        raise InputError(f"'{path}' is empty; name a file that holds the system")
    return text.rstrip() + "\n"


@contextmanager
def clean_copy(path: Path) -> Iterator[str]:
    """Yield a copy that OpenMM's readers accept: no byte-order mark or blank lines at the end."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name.lower().removesuffix(".gz"))
        copy.write_text(filled_text(path), encoding="ascii", errors="replace")
        yield str(copy)


def head(path: Path) -> str:
    """Return the start of a file, by which its format may be told."""
    with open_text(path, strict=False) as file:
        return file.read(2000).lstrip()


def read_xml(path: Path, kind: type) -> Any:
    """Return the serialized OpenMM object in a file, or refuse one that is not of this class."""
    with explained(f"cannot read '{path}' as an OpenMM {kind.__name__}", "serialize it again"):
        found = openmm.XmlSerializer.deserialize(filled_text(path).lstrip())
    if not isinstance(found, kind):
        raise InputError(
            f"'{path}' holds an OpenMM {type(found).__name__}, not the {kind.__name__} that is "
            "wanted there; a State goes in `structure`, a System in `system_xml`, and an "
            "Integrator in `integrator_xml`"
        )
    return found


def suffix_of(path: Path) -> str:
    """Return the suffix that names a file's format, in lower case and whether gzipped or not."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def box_of(vectors: Any) -> np.ndarray | None:
    """Return OpenMM's three box vectors as a (3, 3) box in nm, or None if they are no box."""
    return None if vectors is None else as_box(np.array([plain(vector) for vector in vectors]))


def _is_crystal(space_group: str) -> bool:
    return "".join(space_group.upper().split()) not in ("", "P1")


def _read_pdb(path: Path) -> StructureFile:
    model, box = records.read_pdb(filled_text(path)), None
    if model.cell and min(model.cell[:3]) > LEAST_BOX_NM and all(model.cell[3:]):
        box = box_from_cell(model.cell[:3], model.cell[3:])
    found = StructureFile(path, model.positions, box, model.atoms, model.models)
    found.is_crystal, found.has_deuterium = _is_crystal(model.space_group), model.has_deuterium
    found.ambiguous = model.ambiguous
    return found


def _read_mmcif(path: Path) -> StructureFile:
    text = filled_text(path)
    file = app.PDBxFile(io.StringIO(text))
    atoms = TopologyTable.from_openmm(file.topology)
    rows = openmm_private.mmcif_residues(io.StringIO(text))
    if not PROTONATIONS.keys().isdisjoint(text.split()):
        written = [rows[next(residue.atoms()).id][0] for residue in file.topology.residues()]
        atoms = replace(atoms, residue_name=np.array(written))
    box, group = box_of(file.topology.getPeriodicBoxVectors()), _SPACE_GROUP.search(text)
    found = StructureFile(path, plain(file.positions), box, atoms, file.getNumFrames())
    found.is_crystal = _is_crystal(group[1] if group else "")
    found.ambiguous = sorted({a.residue.index for a in file.topology.atoms() if rows[a.id][1]})
    found.has_deuterium = any(a.element is app.element.deuterium for a in file.topology.atoms())
    return found


def _read_gro(path: Path) -> StructureFile:
    with clean_copy(path) as copy:
        file = app.GromacsGroFile(copy)
    rows = list(map(records.Row, file.atomNames, file.residueNames, map(str, file.residueIds)))
    box = box_of(file.getPeriodicBoxVectors())
    positions = plain(file.getPositions(asNumpy=True))
    return StructureFile(path, positions, box, records.table_of(rows), file.getNumFrames())


def _read_state(path: Path) -> StructureFile:
    state: openmm.State = read_xml(path, openmm.State)
    has_parameters = state.getDataTypes() & openmm.State.Parameters
    return StructureFile(
        path,
        plain(state.getPositions(asNumpy=True)),
        box_of(state.getPeriodicBoxVectors()),
        parameters=dict(state.getParameters()) if has_parameters else {},
    )


def _read_amber_or_charmm(path: Path) -> StructureFile:
    if head(path).startswith(("CDF\x01", "CDF\x02")):
        netcdf = app.AmberInpcrdFile(str(path))
        return StructureFile(path, plain(netcdf.positions), box_of(netcdf.boxVectors))
    with clean_copy(path) as copy:
        if not head(path).startswith("*"):
            inpcrd = app.AmberInpcrdFile(copy)
            return StructureFile(path, plain(inpcrd.positions), box_of(inpcrd.boxVectors))
        # OpenMM's reader would wait for ever for the line after the title.
        if all(line.strip()[:1] in "*" for line in filled_text(path).splitlines()):
            raise ValueError("it holds only a title")
        return StructureFile(path, plain(app.CharmmCrdFile(copy).positions))


_READERS = {
    **dict.fromkeys(PDB, _read_pdb),
    **dict.fromkeys(MMCIF, _read_mmcif),
    **dict.fromkeys(_AMBER_OR_CHARMM, _read_amber_or_charmm),
    ".gro": _read_gro,
    ".xml": _read_state,
}


def read_structure(path: Path) -> StructureFile:
    """Read a file of coordinates, with one of ``STRUCTURE_SUFFIXES``."""
    suffix = suffix_of(path)
    if suffix not in _READERS:
        raise InputError(
            f"'{path.name}' is not a kind of coordinate file that is read; use pdb, cif, gro, crd, "
            "inpcrd, rst7, or an OpenMM State as xml"
        )
    with explained(
        f"cannot read '{path}' as {suffix[1:]}", "check that it is whole and of that format"
    ):
        structure = _READERS[suffix](path)
        structure.positions = np.array(structure.positions, dtype=np.float64).reshape(-1, 3)
    if not len(structure.positions):
        raise InputError(f"'{path}' holds no atoms; check that it is whole and of that format")
    if not np.isfinite(structure.positions).all():
        raise InputError(f"'{path}' holds coordinates that are not numbers; use a sound structure")
    return structure


def is_prmtop(path: Path) -> bool:
    """Say whether a file is an Amber topology, which may also be called .top or .prm."""
    return head(path).startswith(("%VERSION", "%FLAG"))


def _weighed(atoms: TopologyTable, masses: np.ndarray) -> TopologyTable:
    return with_masses(with_elements(with_standard_names(atoms), None, None), masses)


def prmtop_atoms(file: app.AmberPrmtopFile) -> TopologyTable:
    """Return a prmtop's atoms, numbered from 1, with elements from masses if it states none."""
    atoms = TopologyTable.from_openmm(file.topology)
    if openmm_private.prmtop_states_elements(file):
        return with_standard_names(atoms)
    atoms = replace(atoms, atom_number=np.full_like(atoms.atom_number, UNSTATED))
    return _weighed(atoms, np.array(openmm_private.prmtop_masses(file)))


def _without_positions(
    path: Path, atoms: TopologyTable, box: np.ndarray | None = None
) -> StructureFile:
    unknown = np.full((len(atoms.atom_name), 3), np.nan)
    return StructureFile(path, unknown, box, atoms, lists_bonds=True)


def read_topology(path: Path) -> StructureFile:
    """Read a file that names the atoms: pdb, cif, gro, psf, prmtop, npz, mol2 or h5."""
    suffix = suffix_of(path)
    if suffix in (*PDB, *MMCIF, ".gro"):
        return read_structure(path)
    with explained(f"cannot read '{path}' as a topology", "use pdb, cif, gro, prmtop or psf"):
        if suffix == ".npz":
            return _without_positions(path, TopologyTable.load(path))
        if suffix == ".psf":
            return _without_positions(path, _weighed(*records.read_psf(filled_text(path))))
        if is_prmtop(path):
            with clean_copy(path) as copy:
                file = app.AmberPrmtopFile(copy)
            box = box_of(file.topology.getPeriodicBoxVectors())
            return _without_positions(path, prmtop_atoms(file), box)
        if suffix == ".mol2":
            with clean_copy(path) as copy:
                frame = md.load(copy)
        else:
            frame = md.load(str(path), frame=0)
    box = None if frame.unitcell_vectors is None else as_box(frame.unitcell_vectors[0])
    return StructureFile(path, frame.xyz[0], box, TopologyTable.from_mdtraj(frame.topology))
