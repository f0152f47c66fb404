"""Building an OpenMM System and its starting structures from each kind of input."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.engine import charmm, gromacs
from adaptive_fs.engine.assembly import Assembly, fit_structure, naming_file, snapshots_of
from adaptive_fs.engine.building import build
from adaptive_fs.engine.chirality import mirror_d_residues
from adaptive_fs.engine.ligands import Ligands, as_structure, is_small_molecule, read_small
from adaptive_fs.engine.medium import Medium, choose_solvent, has_implicit_solvent, is_packed
from adaptive_fs.engine.python_force import require_loadable
from adaptive_fs.engine.settings import Solvent, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules import openmm_private
from adaptive_fs.molecules.boxes import box_from_cell
from adaptive_fs.molecules.files import (
    StructureFile,
    box_of,
    clean_copy,
    explained,
    filled_text,
    is_prmtop,
    prmtop_atoms,
    read_structure,
    read_xml,
)
from adaptive_fs.molecules.parameters import with_system
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable

TOPOLOGY_FORMATS = {".prmtop": "Amber", ".parm7": "Amber", ".top": "GROMACS", ".psf": "CHARMM"}
_FORCE_FIELD, _XML = "force-field", "System XML"
_BUILT_HERE = (_FORCE_FIELD, "Amber", "GROMACS", "CHARMM")
_FORMATS_OF_KEY = {
    "parameters": ("CHARMM",),
    "defines": ("GROMACS",),
    **dict.fromkeys(
        ("forcefield", "add_hydrogens", "ph", "padding", "ionic_strength"), (_FORCE_FIELD,)
    ),
    **dict.fromkeys(
        ("ligands", "ligand_forcefield", "drop", "substitute", "loops"), (_FORCE_FIELD,)
    ),
    **dict.fromkeys(("implicit_model", "constraints", "cutoff", "switch_distance"), _BUILT_HERE),
}


def _input_format(settings: SystemSettings) -> str:
    if settings.system_xml:
        return _XML
    if settings.topology is None:
        return _FORCE_FIELD
    return topology_format(settings.topology) or _FORCE_FIELD


def topology_format(path: Path) -> str | None:
    """Name the program that a topology with parameters is from. Amber also uses .top and .prm."""
    return "Amber" if is_prmtop(path) else TOPOLOGY_FORMATS.get(path.suffix.lower())


def _refuse_idle_keys(settings: SystemSettings, kind: str) -> None:
    for key, formats in _FORMATS_OF_KEY.items():
        value = getattr(settings, key)
        if kind not in formats and value not in (SystemSettings.model_fields[key].default, False):
            raise InputError(f"system.{key} has no effect on {kind} input; remove it")
    if settings.box_angles and not settings.box:
        raise InputError("system.box_angles needs system.box; add the three lengths")


def _atoms_of(file: Any, structure: StructureFile) -> TopologyTable:
    """Return the atoms of a prmtop, top or psf. OpenMM drops a top's residue numbers."""
    if isinstance(file, app.AmberPrmtopFile):
        atoms = prmtop_atoms(file)
    else:
        atoms = TopologyTable.from_openmm(file.topology)
    gro = structure.written if structure.path.suffix.lower() == ".gro" else None
    if gro is None or len(gro.atom_name) != len(atoms.atom_name):
        return atoms
    leaders = np.unique(atoms.atom_residue, return_index=True)[1]
    return replace(atoms, residue_number=gro.residue_number[gro.atom_residue[leaders]])


def _is_charmm(file: Any) -> bool:
    if isinstance(file, app.AmberPrmtopFile):
        return openmm_private.is_chamber(file)
    return isinstance(file, app.CharmmPsfFile) or gromacs.is_charmm(file)


def _read_parameterised(settings: SystemSettings, kind: str) -> Any:
    path = settings.topology
    assert path
    with explained(f"cannot read '{path}' as a topology of {kind}", "check that it is whole"):
        if kind == "GROMACS":
            return gromacs.read_top(path, settings.defines or [])
        with clean_copy(path) as copy:
            file = app.AmberPrmtopFile(copy) if kind == "Amber" else app.CharmmPsfFile(copy)
    if settings.parameters:
        # A psf's elements are otherwise guessed from masses, which fails for heavy hydrogens.
        parameters = charmm.read_parameters(settings.parameters)
        with explained(f"system.parameters do not cover '{path.name}'", "add the missing file"):
            file.loadParameters(parameters)
        file.parameters = parameters
    return file


def _from_topology(
    settings: SystemSettings, structures: list[StructureFile], kind: str
) -> Assembly:
    assert settings.topology
    name, first = settings.topology.name, structures[0]
    if kind == "CHARMM" and not settings.parameters:
        raise InputError(
            f"'{name}' needs its rtf, prm and str files; list them in system.parameters"
        )
    file = _read_parameterised(settings, kind)
    molecules = Molecules(_atoms_of(file, first))
    for structure in structures:
        fit_structure(structure, molecules, name, box_of(file.topology.getPeriodicBoxVectors()))
    bulk = molecules.holds_bulk_solvent(first.positions, first.box) or (
        is_packed(molecules, first) and bool(molecules.water().any())
    )
    solvent = choose_solvent(settings, molecules, first, bulk)
    if bulk != (solvent == "explicit"):
        raise InputError(
            f"system.solvent is {solvent} but '{name}' holds {'a' if bulk else 'no'} box of "
            f"solvent; remove system.solvent, or build the system {'without' if bulk else 'with'} "
            "one (water can be added or removed here only with `forcefield`)"
        )
    medium = Medium(settings, solvent, _is_charmm(file))
    snapshots = snapshots_of(structures, medium.periodic)
    options = medium.options()
    if solvent == "implicit" and kind == "Amber":  # to use the radii in the prmtop
        options["implicitSolvent"] = getattr(app, medium.born_model)
    if kind == "CHARMM":
        options["params"] = file.parameters
    if (box := snapshots[0].box) is not None:
        file.topology.setPeriodicBoxVectors(box)
        if kind == "CHARMM":
            file.setBox(*np.linalg.norm(box, axis=1) * unit.nanometer)
    with explained(f"cannot build a system from '{name}'", "check that it has all its parameters"):
        system = file.createSystem(**options)
        medium.finish(system, file.topology)
    atoms = with_system(molecules.atoms, system)
    notes = mirror_d_residues(system, atoms, [s.positions for s in snapshots], None)
    return Assembly(system, atoms, snapshots, solvent, [medium.describe(), *notes])


def _from_xml(settings: SystemSettings, structures: list[StructureFile]) -> Assembly:
    assert settings.system_xml
    name = settings.system_xml.name
    require_loadable(filled_text(settings.system_xml))
    system: openmm.System = read_xml(settings.system_xml, openmm.System)
    kind = settings.topology and topology_format(settings.topology)
    first = structures[0]
    if kind:
        atoms = _atoms_of(_read_parameterised(settings, kind), first)
    else:
        atoms = naming_file(settings, first).atoms
    if len(atoms.atom_name) != system.getNumParticles():
        raise InputError(
            f"'{name}' has {system.getNumParticles()} particles but the topology has "
            f"{len(atoms.atom_name)} atoms; use files of the same system, virtual sites included"
        )
    periodic = system.usesPeriodicBoundaryConditions()
    molecules = Molecules(with_system(atoms, system))
    for structure in structures:
        if not periodic:
            structure.box = None
        box = box_of(system.getDefaultPeriodicBoxVectors()) if periodic else None
        fit_structure(structure, molecules, name, box)
    solvent: Solvent = "implicit" if has_implicit_solvent(system) else "vacuum"
    if periodic and (
        molecules.holds_bulk_solvent(first.positions, first.box) or molecules.water().any()
    ):
        solvent = "explicit"
    if settings.solvent not in (None, solvent) or (settings.box and not periodic):
        key = "box" if settings.box and not periodic else "solvent"
        raise InputError(f"system.{key} contradicts '{name}' ({solvent}), which decides; remove it")
    _adopt_parameters(system, structures)
    note = f"The System in '{name}' is used with its own forces; its solvent is {solvent}."
    return Assembly(system, molecules.atoms, snapshots_of(structures, periodic), solvent, [note])


def _adopt_parameters(system: openmm.System, structures: list[StructureFile]) -> None:
    """Make a State's global parameters, such as a restraint's strength, the System's defaults."""
    for force in system.getForces():
        for i in range(getattr(force, "getNumGlobalParameters", int)()):
            name, default = force.getGlobalParameterName(i), force.getGlobalParameterDefaultValue(i)
            values = {structure.parameters.get(name, default) for structure in structures}
            if len(values) > 1:
                raise InputError(f"the starting States differ in '{name}'; give them one value")
            force.setGlobalParameterDefaultValue(i, values.pop())


def assemble(settings: SystemSettings, rng: np.random.Generator, n_starts: int = 1) -> Assembly:
    """Read the files and build the System, or raise an ``InputError`` that names the cause.


    A ligand that is placed in the solvent gets ``n_starts`` poses.
    """
    kind = _input_format(settings)
    _refuse_idle_keys(settings, kind)
    small = {
        path: read_small(path, rng)
        for path in settings.structure
        if kind == _FORCE_FIELD and is_small_molecule(path)
    }
    structures = [
        as_structure(path, small[path]) if path in small else read_structure(path)
        for path in settings.structure
    ]
    if settings.box:
        for structure in structures:
            structure.box = box_from_cell(settings.box, settings.box_angles)
    if kind == _XML:
        assembly = _from_xml(settings, structures)
    elif kind == _FORCE_FIELD:
        listed = [read_small(given, rng) for given in settings.ligands or []]
        assembly = build(settings, structures, Ligands(listed, [*small.values()]), n_starts, rng)
    else:
        assembly = _from_topology(settings, structures, kind)
    assembly.notes += [
        f"Only the first of the {structure.models} models in '{structure.path.name}' is used."
        for structure in structures
        if structure.models > 1
    ]
    assembly.notes += filter(None, map(_other_locations, structures))
    return assembly


def _other_locations(structure: StructureFile) -> str | None:
    if structure.written is None or not structure.ambiguous:
        return None
    residues = ", ".join(map(structure.written.residue_label, structure.ambiguous))
    return f"Took the first of the alternate locations of {residues} in '{structure.path.name}'."
