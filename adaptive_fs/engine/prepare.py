"""From the user's files to a system that is ready to run."""

from collections import Counter
from dataclasses import replace

import numpy as np
import openmm

from adaptive_fs.engine import equilibration, relax
from adaptive_fs.engine.assemble import Assembly, assemble
from adaptive_fs.engine.ensemble import set_ensemble
from adaptive_fs.engine.platforms import untimed_choice
from adaptive_fs.engine.settings import DynamicsSettings, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.whole import Gatherer
from adaptive_fs.randomness import stream
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Snapshot

_MOST_KINDS_NAMED = 6


def _solute(assembly: Assembly, molecules: Molecules, selection: str | None) -> np.ndarray:
    if selection is not None:
        try:
            return np.sort(select_atoms(assembly.atoms.to_mdtraj(), selection))
        except InputError as error:
            raise InputError(f"system.solute: {error}") from None
    solvent = np.all([molecules.solvent(s.positions, s.box) for s in assembly.structures], axis=0)
    if solvent.all() and assembly.solvent == "explicit":
        # Ions in water, say. Where even that leaves nothing, the water itself is the subject.
        solvent = molecules.water()
    elif assembly.solvent != "explicit" and not molecules.water().any():
        solvent[:] = False
    return np.flatnonzero(~solvent | solvent.all())


def _describe_solute(assembly: Assembly, molecules: Molecules, solute: np.ndarray) -> str:
    atoms, kinds = assembly.atoms, Counter[str]()
    for members in molecules.among(solute):
        residues = np.unique(atoms.atom_residue[solute[members]])
        alone = str(atoms.residue_name[residues[0]])
        kinds[alone if len(residues) == 1 else f"a chain of {len(residues)} residues"] += 1
    named = [kind if n == 1 else f"{n} × {kind}" for kind, n in kinds.items()]
    listing = ", ".join(named[:_MOST_KINDS_NAMED]) + (", ..." if named[_MOST_KINDS_NAMED:] else "")
    return f"The solute is {len(solute)} of the {len(molecules.labels)} atoms: {listing}."


def _imaged_solute(structure: Snapshot, molecules: Molecules, solute: np.ndarray) -> np.ndarray:
    positions = structure.positions[solute]
    if structure.box is not None:
        Gatherer(molecules.among(solute))(positions[None], structure.box[None])
    return positions


def prepare_system(
    system: SystemSettings,
    dynamics: DynamicsSettings,
    random_seed: int,
    platform: str | None = None,
) -> PreparedSystem:
    """Build the system, and minimise its structures on ``platform`` or on the likeliest one.

    The result repeats exactly unless a GPU or several threads did the minimising.
    """
    assembly = assemble(system, stream(random_seed, 0, "modelling"))
    names = [path.name for path in system.structure]
    relax.check_geometry(assembly.system, assembly.atoms, names, assembly.structures)
    molecules = Molecules(assembly.atoms)
    solute = _solute(assembly, molecules, system.solute)
    notes = assembly.notes
    if len(solute) < len(molecules.labels):
        notes.append(_describe_solute(assembly, molecules, solute))
    ensemble = set_ensemble(assembly, molecules, system, dynamics)
    if (box := assembly.structures[0].box) is not None:
        # The PME grid is sized from this box.
        assembly.system.setDefaultPeriodicBoxVectors(*box)
    prepared = PreparedSystem(
        system_xml=openmm.XmlSerializer.serialize(assembly.system),
        integrator_xml=openmm.XmlSerializer.serialize(ensemble.integrator),
        atoms=assembly.atoms,
        structures=assembly.structures,
        solute=solute,
        molecules=molecules.labels,
        solute_positions=assembly.structures[0].positions[solute],
        solvent=assembly.solvent,
        temperature=ensemble.temperature,
        timestep=ensemble.timestep,
        friction=ensemble.friction,
        pressure=ensemble.pressure,
        notes=notes,
    )

    choice = untimed_choice(prepared, platform)
    structures = []
    for name, start in zip(names, assembly.structures, strict=True):
        if system.minimise is not False:
            fully, given = bool(system.minimise), start
            start = relax.minimise(
                prepared, choice, given, name, fully=fully, at_all_events=assembly.completed
            )
            if start is not given:
                notes.append(f"Minimised '{name}'{'' if fully else ' until dynamics is safe'}.")
        structures.append(start)
    imaged = _imaged_solute(structures[0], molecules, solute)
    by_default = system.equilibrate is None and assembly.completed
    length = equilibration.default_length(assembly.solvent) if by_default else system.equilibrate
    if length:
        held = ", with the solute held in place" * by_default
        notes.append(f"Each structure is equilibrated for {length:g} ps before it is used{held}.")
    return replace(
        prepared,
        structures=structures,
        solute_positions=imaged,
        equilibration=length or 0.0,
        holds_solute=by_default,
    )
