"""From the user's files to a system that is ready to run."""

from collections import Counter
from dataclasses import replace

import numpy as np
import openmm

from adaptive_fs.engine import equilibration, relax
from adaptive_fs.engine.assemble import assemble
from adaptive_fs.engine.assembly import Assembly
from adaptive_fs.engine.ensemble import set_ensemble
from adaptive_fs.engine.placement import moved_onto
from adaptive_fs.engine.platforms import untimed_choice
from adaptive_fs.engine.restraints import restrain
from adaptive_fs.engine.settings import DynamicsSettings, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.molecules.ligands import binding_ligand
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.whole import Gatherer
from adaptive_fs.randomness import stream
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Restraint, Snapshot

_MOST_KINDS_NAMED = 6
_MOST_POSES = 64
"""Each is equilibrated, and leaves a bubble in the others' water."""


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


def _on_binding(prepared: PreparedSystem) -> list[str]:
    """Say what of a ligand's binding cannot be known in this box, or with these restraints."""
    topology = prepared.atoms.subset(prepared.solute).to_mdtraj()
    if (label := binding_ligand(topology)) is None:
        return []
    ligand = ligand_of(prepared.solute_frame(topology), prepared.restraints, prepared.temperature)
    if not (ligand and ligand.bulk_volume):
        mend = "a wider wall" if ligand and ligand.walls else "a larger box of solvent"
        return [f"There is no bulk for {label}, so its binding cannot be estimated; use {mend}."]
    if ligand.is_held:
        return [f"A restraint that is no wall acts on {label}, so its binding is withheld."]
    cut_off = " A wall closes some of its ways in and out, so its rates are withheld."
    return [f"{label} has {ligand.bulk_volume:.0f} nm³ of bulk.{cut_off * ligand.is_cut_off}"]


def prepare_system(
    system: SystemSettings,
    dynamics: DynamicsSettings,
    random_seed: int,
    platform: str | None = None,
    n_starts: int = 1,
) -> PreparedSystem:
    """Build the system, and minimise its structures on ``platform`` or on the likeliest one.

    The result repeats exactly unless a GPU or several threads did the minimising.
    """
    if dynamics.ensemble == "nvt" and system.solvent in (None, "explicit"):
        n_starts = 1  # only a barostat closes the bubbles that the other poses leave
    assembly = assemble(system, stream(random_seed, 0, "modelling"), min(n_starts, _MOST_POSES))
    names = [path.name for path in system.structure]
    relax.check_geometry(assembly.system, assembly.atoms, names, assembly.structures)
    molecules = Molecules(assembly.atoms)
    solute = _solute(assembly, molecules, system.solute)
    notes = assembly.notes
    if len(solute) < len(molecules.labels):
        notes.append(_describe_solute(assembly, molecules, solute))
    restraints: list[Restraint] = []
    if system.restraints:
        topology = assembly.atoms.subset(solute).to_mdtraj()
        restraints, told = restrain(
            assembly.system, system.restraints, topology, solute, assembly.structures[0]
        )
        notes += told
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
        restraints=tuple(restraints),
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
    for poses in assembly.spare_poses:
        positions = structures[0].positions.copy()
        for atoms, pose in zip(assembly.free, poses, strict=True):
            positions[atoms] = moved_onto(positions[atoms], pose)
        structures.append(structures[0]._replace(positions=positions))
    imaged = _imaged_solute(structures[0], molecules, solute)
    by_default = system.equilibrate is None and assembly.completed
    length = equilibration.default_length(assembly.solvent) if by_default else system.equilibrate
    if length:
        held = ", with the solute held in place" * by_default
        notes.append(f"Each structure is equilibrated for {length:g} ps before it is used{held}.")
    notes += _on_binding(replace(prepared, solute_positions=imaged))
    return replace(
        prepared,
        structures=structures,
        solute_positions=imaged,
        equilibration=length or 0.0,
        holds_solute=by_default,
    )
