"""Making OpenMM Contexts with random streams of their own, and reading them as arrays."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import openmm

from adaptive_fs.biases import Bias
from adaptive_fs.cores import DEVICE_VARIABLE
from adaptive_fs.engine.bias_force import bias_force
from adaptive_fs.engine.python_force import require_loadable
from adaptive_fs.molecules.boxes import reduce_box
from adaptive_fs.molecules.parameters import masses_of, plain
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Shot, Snapshot


class LoadedSystem(NamedTuple):
    """A System with what each part would otherwise look up again. ``masses`` are in amu."""

    system: openmm.System
    masses: np.ndarray
    stochastic_forces: list[openmm.Force]


def _deserialize(xml: str) -> openmm.System:
    require_loadable(xml)
    return openmm.XmlSerializer.deserialize(xml)


@lru_cache(maxsize=1)
def load_system(xml: str) -> LoadedSystem:
    return _loaded(_deserialize(xml))


@lru_cache(maxsize=1)
def _system_to_bias(xml: str) -> LoadedSystem:
    """Return a System of its own, whose last force is there to be replaced."""
    system = _deserialize(xml)
    system.addForce(openmm.CustomCVForce("0"))
    return _loaded(system)


def _loaded(system: openmm.System) -> LoadedSystem:
    stochastic = [force for force in system.getForces() if hasattr(force, "setRandomNumberSeed")]
    return LoadedSystem(system, masses_of(system), stochastic)


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for OpenMM, which takes a C int and reads 0 as a wish for a random one."""
    return int(rng.integers(1, 2**31))


def _seed(sources: list[Any], rng: np.random.Generator) -> None:
    """A barostat has its own generator. All else shares one, and a GPU refuses two seeds for it."""
    shared = None
    for source in sources:
        if "Barostat" in type(source).__name__:
            source.setRandomNumberSeed(draw_seed(rng))
        elif hasattr(source, "setRandomNumberSeed"):
            shared = shared or draw_seed(rng)
            source.setRandomNumberSeed(shared)


def _allow_triclinic(system: openmm.System) -> None:
    """A GPU compiles its kernels for the default box's shape. A slight tilt keeps the PME grid."""
    default = np.array([plain(vector) for vector in system.getDefaultPeriodicBoxVectors()])
    if not np.tril(default, -1).any():
        default[2, 0] = 1e-6
        system.setDefaultPeriodicBoxVectors(*default)


def new_context(
    prepared: PreparedSystem,
    platform: str,
    properties: Mapping[str, str],
    rng: np.random.Generator,
    bias: Bias = (),
    box: np.ndarray | None = None,
) -> tuple[openmm.Context, openmm.Integrator]:
    """Make a Context whose integrator, barostat and thermostat are seeded from ``rng``.

    OpenMM reads seeds only here, so a new stream needs a new Context. Some of its generators are
    global to the process, so only the newest Context may run. ``box`` is the one that it will get.
    """
    loaded = (_system_to_bias if bias else load_system)(prepared.system_xml)
    if bias:
        loaded.system.removeForce(loaded.system.getNumForces() - 1)
        loaded.system.addForce(bias_force(bias, prepared.solute))
    integrator = openmm.XmlSerializer.deserialize(prepared.integrator_xml)
    integrator.setStepSize(prepared.timestep)
    _seed([integrator, *loaded.stochastic_forces], rng)
    if box is not None and np.tril(box, -1).any():
        _allow_triclinic(loaded.system)
    chosen = openmm.Platform.getPlatformByName(platform)
    properties = dict(properties)
    if "DeviceIndex" in properties:
        properties["DeviceIndex"] = os.environ.get(DEVICE_VARIABLE, properties["DeviceIndex"])
    return openmm.Context(loaded.system, integrator, chosen, properties), integrator


def place(context: openmm.Context, snapshot: Snapshot) -> None:
    """Set the box and positions, mending what rounding in a file did to them."""
    if snapshot.box is not None:
        context.setPeriodicBoxVectors(*reduce_box(snapshot.box))
    context.setPositions(np.ascontiguousarray(snapshot.positions, dtype=np.float64))
    if snapshot.velocities is None:
        context.applyConstraints(1e-6)
    context.computeVirtualSites()


def launch(context: openmm.Context, temperature: float, shot: Shot) -> None:
    """Draw a shot's velocities, and reverse them for its backward half."""

    def drawn(at: float) -> np.ndarray:
        context.setVelocitiesToTemperature(at, shot.seed)
        return plain(context.getState(getVelocities=True).getVelocities(asNumpy=True))

    forward = drawn(temperature)
    if shot.backward:
        # A leapfrog's velocities lag by half a kick, which is all that is drawn at 0 K, and which
        # must keep its sign.
        context.setVelocities(2 * drawn(0) - forward)


def take_snapshot(context: openmm.Context, prepared: PreparedSystem) -> Snapshot:
    """Return the state without wrapping, so that molecules stay whole and restraints hold."""
    state = context.getState(getPositions=True, getVelocities=True)
    # The public getters attach units, which costs as much as two steps of a small peptide.
    positions, velocities = np.empty((2, prepared.n_atoms, 3))
    state._getVectorAsNumpy(openmm.State.Positions, positions)
    state._getVectorAsNumpy(openmm.State.Velocities, velocities)
    box = plain(state.getPeriodicBoxVectors(asNumpy=True)) if prepared.periodic else None
    return Snapshot(positions, box, velocities)
