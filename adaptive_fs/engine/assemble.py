"""Building an OpenMM System and its starting structures from each kind of input."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.engine import charmm, gromacs, modelling, protonation
from adaptive_fs.engine.chirality import mirror_d_residues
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
    read_topology,
    read_xml,
)
from adaptive_fs.molecules.fit import wrong_unit
from adaptive_fs.molecules.parameters import with_system
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Gatherer, Unwrapper
from adaptive_fs.values import Snapshot

TOPOLOGY_FORMATS = {".prmtop": "Amber", ".parm7": "Amber", ".top": "GROMACS", ".psf": "CHARMM"}
_FORCE_FIELD, _XML = "force-field", "System XML"
_BUILT_HERE = (_FORCE_FIELD, "Amber", "GROMACS", "CHARMM")
_FORMATS_OF_KEY = {
    "parameters": ("CHARMM",),
    "defines": ("GROMACS",),
    **dict.fromkeys(
        ("forcefield", "add_hydrogens", "ph", "padding", "ionic_strength"), (_FORCE_FIELD,)
    ),
    **dict.fromkeys(("implicit_model", "constraints", "cutoff", "switch_distance"), _BUILT_HERE),
}


@dataclass
class Assembly:
    """A System with whole structures. ``completed`` says that atoms were added to them."""

    system: openmm.System
    atoms: TopologyTable
    structures: list[Snapshot]
    solvent: Solvent
    notes: list[str]
    completed: bool = False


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


def _fit(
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


def _snapshots(structures: list[StructureFile], periodic: bool) -> list[Snapshot]:
    for structure in structures:
        if periodic and structure.box is None:
            raise InputError(f"'{structure.path.name}' has no periodic box; set system.box")
    return [Snapshot(s.positions, s.box if periodic else None) for s in structures]


def _naming_file(settings: SystemSettings, structure: StructureFile) -> StructureFile:
    """Return the file that names the atoms of ``structure``."""
    file = read_topology(settings.topology) if settings.topology else structure
    if file.written is None:
        raise InputError(
            f"'{structure.path.name}' holds coordinates alone; name its prmtop, top or psf in "
            "system.topology (or a PDB file, to go with `forcefield` or `system_xml`)"
        )
    return file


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
        _fit(structure, molecules, name, box_of(file.topology.getPeriodicBoxVectors()))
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
    snapshots = _snapshots(structures, medium.periodic)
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
        atoms = _naming_file(settings, first).atoms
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
        _fit(structure, molecules, name, box)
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
    return Assembly(system, molecules.atoms, _snapshots(structures, periodic), solvent, [note])


def _adopt_parameters(system: openmm.System, structures: list[StructureFile]) -> None:
    """Make a State's global parameters, such as a restraint's strength, the System's defaults."""
    for force in system.getForces():
        for i in range(getattr(force, "getNumGlobalParameters", int)()):
            name, default = force.getGlobalParameterName(i), force.getGlobalParameterDefaultValue(i)
            values = {structure.parameters.get(name, default) for structure in structures}
            if len(values) > 1:
                raise InputError(f"the starting States differ in '{name}'; give them one value")
            force.setGlobalParameterDefaultValue(i, values.pop())


def _draft(
    structure: StructureFile, names: StructureFile, molecules: Molecules, dry: bool, bulk: bool
) -> modelling.Draft:
    """Return what is to be completed. ``dry`` drops water, and with ``bulk`` all the solvent."""
    positions, box = structure.positions, structure.box if bulk else None
    kept = np.arange(len(positions))
    if dry:
        kept = kept[~(molecules.solvent(positions, box) if bulk else molecules.water())]
        if not len(kept):
            raise InputError(f"'{structure.path.name}' holds nothing but solvent; check the file")
    atoms, positions = molecules.atoms.subset(kept), positions[kept]
    if dry and box is not None:
        Gatherer(molecules.among(kept))(positions[None], box[None])
    residues = np.unique(molecules.atoms.atom_residue[kept])
    named = protonation.named_variants(names)
    named = {new: named[old] for new, old in enumerate(residues.tolist()) if old in named}
    return modelling.Draft(structure.path, atoms, positions, None if dry else box, named)


def _from_force_field(
    settings: SystemSettings, structures: list[StructureFile], rng: np.random.Generator
) -> Assembly:
    files = settings.forcefield or list(modelling.DEFAULT_FORCE_FIELD)
    names = [Path(file).name if isinstance(file, Path) else file for file in files]
    notes = [] if settings.forcefield else [f"The force field is {' with '.join(names)}."]
    forcefield = modelling.load_force_field(files)
    shared = _naming_file(settings, structures[0])
    naming = [shared if settings.topology or s.written is None else s for s in structures]
    graphs = [Molecules(file.atoms) for file in naming]
    for structure, file, graph in zip(structures, naming, graphs, strict=True):
        _fit(structure, graph, file.path.name, None)
    if any(file.has_deuterium for file in naming):
        notes.append("Deuterium is simulated as ordinary hydrogen.")
    first = structures[0]
    # A small protein's crystal can have as much water as protein, but never a cell full of it.
    is_crystal = first.is_crystal and not settings.box and not is_packed(graphs[0], first)
    bulk = graphs[0].holds_bulk_solvent(first.positions, first.box) and not is_crystal
    solvent = choose_solvent(settings, graphs[0], structures[0], bulk)
    named_charmm = any("charmm" in name.lower() for name in names)
    medium = Medium(settings, solvent, named_charmm or openmm_private.has_charmm_terms(forcefield))
    own_model = modelling.has_implicit_solvent(forcefield)
    if own_model and (solvent != "implicit" or settings.implicit_model):
        key = "implicit_model" if solvent == "implicit" else f"solvent ({solvent})"
        raise InputError(
            f"system.forcefield brings its own implicit solvent, at odds with system.{key}; "
            'remove that file, or set only system.solvent = "implicit"'
        )

    drafts = [
        _draft(*parts, dry=solvent != "explicit", bulk=bulk)
        for parts in zip(structures, naming, graphs, strict=True)
    ]
    sizes = [len(draft.positions) for draft in drafts]
    if removed := len(structures[0].positions) - sizes[0]:
        notes.append(f"Removed {removed} atoms of explicit solvent.")
    fitter = modelling.Fitter(forcefield, settings)
    with modelling.seeded(rng):
        modellers = [fitter.complete(draft) for draft in drafts]
        if added := modellers[0].topology.getNumAtoms() - sizes[0]:
            notes.append(
                f"Added {added} missing hydrogens or virtual sites, for pH {settings.ph:g}."
            )
        if solvent == "explicit" and not bulk:
            box = fitter.solvate(
                modellers, structures[0].box if settings.box else None, medium.cutoff or 0
            )
            structures = [replace(structure, box=box) for structure in structures]
            notes.append(
                f"Added water and {settings.ionic_strength:g} M NaCl, in a box of "
                f"{np.linalg.det(box):.0f} nm³."
            )
    topology = modellers[0].topology
    for modeller, structure in zip(modellers, structures, strict=True):
        structure.positions = modelling.in_order_of(topology, modeller, structure.path)
    snapshots = _snapshots(structures, medium.periodic)
    topology.setPeriodicBoxVectors(snapshots[0].box)
    with explained("cannot build a system with this force field", "check system.forcefield"):
        system = forcefield.createSystem(topology, **medium.options())
        medium.finish(system, topology)
    completed = any(m.topology.getNumAtoms() > n for m, n in zip(modellers, sizes, strict=True))
    notes.append(medium.describe(own_model))
    atoms = with_system(TopologyTable.from_openmm(topology), system)
    known = openmm_private.templates(forcefield)
    notes += mirror_d_residues(system, atoms, [s.positions for s in snapshots], known)
    return Assembly(system, atoms, snapshots, solvent, notes, completed)


def assemble(settings: SystemSettings, rng: np.random.Generator) -> Assembly:
    """Read the files and build the System, or raise an ``InputError`` that names the cause."""
    kind = _input_format(settings)
    _refuse_idle_keys(settings, kind)
    structures = [read_structure(path) for path in settings.structure]
    if settings.box:
        for structure in structures:
            structure.box = box_from_cell(settings.box, settings.box_angles)
    if kind == _XML:
        assembly = _from_xml(settings, structures)
    elif kind == _FORCE_FIELD:
        assembly = _from_force_field(settings, structures, rng)
    else:
        assembly = _from_topology(settings, structures, kind)
    assembly.notes += [
        f"Only the first of the {structure.models} models in '{structure.path.name}' is used."
        for structure in structures
        if structure.models > 1
    ]
    return assembly
