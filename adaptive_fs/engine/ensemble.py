"""The integrator, the barostat and the hydrogens' mass, each defaulting to what the files say."""

from typing import NamedTuple

import numpy as np
import openmm

from adaptive_fs.engine.assembly import Assembly
from adaptive_fs.engine.settings import DEFAULT_TEMPERATURE, DynamicsSettings, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.files import read_xml
from adaptive_fs.molecules.parameters import masses_of, plain, rest_lengths
from adaptive_fs.molecules.solute import Molecules

_HEAVY_HYDROGEN = 3.0
_LONGEST_STEP_WITH_LIGHT_HYDROGEN = 0.0025
_UNEVEN = (openmm.VariableLangevinIntegrator, openmm.VariableVerletIntegrator)


class Ensemble(NamedTuple):
    integrator: openmm.Integrator
    temperature: float
    timestep: float
    friction: float | None
    pressure: float | None


def _movable_hydrogens(assembly: Assembly, molecules: Molecules) -> np.ndarray:
    """Return (hydrogen, heavy atom) for each such bond outside water, which is rigid."""
    atoms, masses = assembly.atoms, masses_of(assembly.system)
    bonds = np.unique(np.concatenate([atoms.bonds, atoms.bonds[:, ::-1]]), axis=0)
    numbers = atoms.atom_number[bonds]
    bonds = bonds[(numbers[:, 0] == 1) & (numbers[:, 1] > 1) & (masses[bonds] > 0).all(axis=1)]
    return bonds[~molecules.water()[bonds[:, 0]]]


def _repartition(assembly: Assembly, bonds: np.ndarray, hydrogen_mass: float) -> None:
    masses = masses_of(assembly.system)
    for hydrogen, heavy in bonds:
        masses[heavy] -= hydrogen_mass - masses[hydrogen]
        masses[hydrogen] = hydrogen_mass
    for atom in np.unique(bonds).tolist():
        if masses[atom] < 1:
            raise InputError(
                f"hydrogens of {hydrogen_mass:g} amu would leave {assembly.atoms.label(atom)} "
                f"with {masses[atom]:.2g} amu; lower system.hydrogen_mass"
            )
        assembly.system.setParticleMass(atom, masses[atom])


def _safe_timestep(system: openmm.System, hydrogens: np.ndarray) -> float:
    constrained = rest_lengths(system).pairs[: system.getNumConstraints()]
    heavy = len(hydrogens) and masses_of(system)[hydrogens].min() > _HEAVY_HYDROGEN - 0.1
    if not np.isin(hydrogens, constrained).all():
        return 0.001 if heavy else 0.0005
    return 0.004 if heavy else 0.002


def _own_integrator(settings: SystemSettings, system: openmm.System) -> openmm.Integrator | None:
    forces = system.getForces()
    if settings.integrator_xml is None:
        if any(isinstance(force, openmm.DrudeForce) for force in forces):
            raise InputError(
                "a Drude force field needs a Drude integrator; serialize one and name it in "
                "system.integrator_xml"
            )
        return None
    integrator = read_xml(settings.integrator_xml, openmm.Integrator)
    fault = None
    if isinstance(integrator, (*_UNEVEN, openmm.CompoundIntegrator)):
        fault = "has no fixed timestep"
    elif isinstance(integrator, openmm.VerletIntegrator) and not any(
        isinstance(force, openmm.AndersenThermostat) for force in forces
    ):
        fault = "has no thermostat"
    if fault:
        raise InputError(
            f"the {type(integrator).__name__} in '{settings.integrator_xml.name}' {fault}; remove "
            "system.integrator_xml to use LangevinMiddle"
        )
    return integrator


def _remove(system: openmm.System, kind: str) -> bool:
    doomed = [i for i, force in enumerate(system.getForces()) if kind in type(force).__name__]
    for index in reversed(doomed):
        system.removeForce(index)
    return bool(doomed)


def _set_pressure(
    assembly: Assembly,
    molecules: Molecules,
    dynamics: DynamicsSettings,
    temperature: float,
    from_xml: bool,
) -> float | None:
    system, notes = assembly.system, assembly.notes
    own = [force for force in system.getForces() if "Barostat" in type(force).__name__]
    if dynamics.ensemble == "nvt":
        if dynamics.pressure:
            raise InputError('dynamics.pressure does not go with ensemble = "nvt"; remove either')
        if _remove(system, "Barostat"):
            notes.append("The System's barostat is removed, as the ensemble is nvt.")
        return None
    if len(own) > 1:
        raise InputError(f"the System holds {len(own)} barostats; serialize it with one")
    if own:
        barostat = own[0]
        if dynamics.pressure:
            by_axis = isinstance(barostat, openmm.MonteCarloAnisotropicBarostat)
            value = dynamics.pressure
            barostat.setDefaultPressure(openmm.Vec3(value, value, value) if by_axis else value)
        if barostat.getFrequency() == 0:
            if dynamics.ensemble or dynamics.pressure:
                raise InputError("the System's barostat is off (frequency 0); turn it on for npt")
            return None
        notes.append(f"The System's own {type(barostat).__name__} is used.")
        return float(np.mean(barostat.getDefaultPressure().value_in_unit(openmm.unit.bar)))
    if not (dynamics.ensemble or dynamics.pressure):
        if from_xml or assembly.solvent != "explicit":
            return None
    elif assembly.structures[0].box is None or not (from_xml or assembly.solvent == "explicit"):
        raise InputError(
            f"constant pressure needs a box of solvent, not {assembly.solvent}; "
            'remove dynamics.pressure and dynamics.ensemble, or set system.solvent = "explicit"'
        )
    pressure = dynamics.pressure or 1.0
    if molecules.has_membrane(assembly.structures[0]):
        kind = openmm.MonteCarloMembraneBarostat
        system.addForce(kind(pressure, 0, temperature, kind.XYIsotropic, kind.ZFree))
        notes.append("Lipids form a layer, so the barostat scales z apart from x and y.")
    else:
        system.addForce(openmm.MonteCarloBarostat(pressure, temperature))
    return pressure


def set_ensemble(
    assembly: Assembly, molecules: Molecules, settings: SystemSettings, dynamics: DynamicsSettings
) -> Ensemble:
    """Give the System its masses and barostat, and return the integrator that goes with it."""
    system, notes = assembly.system, assembly.notes
    integrator = _own_integrator(settings, system)
    bonds = _movable_hydrogens(assembly, molecules)
    timestep = dynamics.timestep or (integrator and plain(integrator.getStepSize()))
    if settings.hydrogen_mass:
        _repartition(assembly, bonds, settings.hydrogen_mass)
    elif (
        not settings.system_xml
        and (timestep or 0) > _LONGEST_STEP_WITH_LIGHT_HYDROGEN
        and (masses_of(system)[bonds[:, 0]] < 1.1).any()
    ):
        _repartition(assembly, bonds, _HEAVY_HYDROGEN)
        notes.append("Hydrogens weigh 3 amu, as the timestep needs; see system.hydrogen_mass.")
    timestep = timestep or _safe_timestep(system, bonds[:, 0])

    baths = [force for force in system.getForces() if hasattr(force, "getDefaultTemperature")]
    stated = [bath.getDefaultTemperature() for bath in baths]
    if integrator and hasattr(integrator, "getTemperature"):
        stated.insert(0, integrator.getTemperature())
    elif isinstance(integrator, openmm.CustomIntegrator) and not dynamics.temperature:
        raise InputError(
            "a CustomIntegrator hides its temperature; state it in dynamics.temperature"
        )
    temperature = dynamics.temperature or (plain(stated[0]) if stated else DEFAULT_TEMPERATURE)
    for bath in baths:
        bath.setDefaultTemperature(temperature)

    if integrator is None:
        integrator = openmm.LangevinMiddleIntegrator(temperature, 1.0, timestep)
        if _remove(system, "AndersenThermostat"):
            notes.append("The System's Andersen thermostat gives way to Langevin dynamics.")
    integrator.setStepSize(timestep)
    if hasattr(integrator, "setTemperature"):
        integrator.setTemperature(temperature)
    has_friction = hasattr(integrator, "setFriction")
    if dynamics.friction:
        if not has_friction:
            raise InputError(f"a {type(integrator).__name__} takes no dynamics.friction; remove it")
        integrator.setFriction(dynamics.friction)
    friction = plain(integrator.getFriction()) if has_friction else None

    pressure = _set_pressure(
        assembly, molecules, dynamics, temperature, settings.system_xml is not None
    )
    conditions = (
        f"NPT at {temperature:g} K and {pressure:g} bar"
        if pressure
        else f"NVT at {temperature:g} K"
    )
    notes.append(
        f"{conditions}, by {type(integrator).__name__} in steps of {timestep * 1000:g} fs."
    )
    return Ensemble(integrator, temperature, timestep, friction, pressure)
