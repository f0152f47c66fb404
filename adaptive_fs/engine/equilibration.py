"""Dynamics that brings a starting structure to equilibrium, and is never analysed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import openmm

from adaptive_fs.engine.dynamics import run_part
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.engine.restraints import position_force
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Snapshot

_IN_SOLVENT_PS = 100.0
"""The customary length. In a small box, the density of new water levels out within 20 ps."""
_WITHOUT_SOLVENT_PS = 10.0
"""Ten relaxation times of the default thermostat."""
_STIFFNESS = 1000.0
"""In kJ/mol/nm², as in GROMACS's position restraints."""
_STEPS_BETWEEN_CHECKS, _MOST_CHECKS = 250, 100


def default_length(solvent: str) -> float:
    """Return the ps for a system that was built here."""
    return _IN_SOLVENT_PS if solvent == "explicit" else _WITHOUT_SOLVENT_PS


def _held_atoms(prepared: PreparedSystem) -> np.ndarray:
    """Return the solute's heavy atoms, but not those of water or of free ions."""
    heavy = prepared.solute[prepared.atoms.atom_number[prepared.solute] > 1]
    molecules = prepared.molecules[heavy]
    return heavy[np.bincount(molecules)[molecules] > 1]


def _restrained(prepared: PreparedSystem, atoms: np.ndarray, xyz: np.ndarray) -> PreparedSystem:
    force = position_force(atoms, xyz, _STIFFNESS, prepared.periodic)
    system = openmm.XmlSerializer.deserialize(prepared.system_xml)
    system.addForce(force)
    return replace(prepared, system_xml=openmm.XmlSerializer.serialize(system))


def equilibrate(
    prepared: PreparedSystem,
    platform: PlatformChoice,
    index: int,
    start: Snapshot,
    rng: np.random.Generator,
    steps: int,
    heartbeat: Callable[[], None],
) -> Snapshot:
    """Take structure ``index`` on from ``start``, by ``steps`` or a few more; or raise BlowUp."""
    centre = np.zeros(3)
    if prepared.holds_solute and len(held := _held_atoms(prepared)):
        given = prepared.structures[index].positions[held]
        # The barostat scales about the origin. Elsewhere the restraints would resist each move.
        is_pinned = not all(restraint.second for restraint in prepared.restraints)
        centre = centre if is_pinned else given.mean(axis=0)
        prepared = _restrained(prepared, held, given - centre)
    checks = min(_MOST_CHECKS, -(-steps // _STEPS_BETWEEN_CHECKS))
    end = run_part(
        prepared,
        platform,
        start._replace(positions=start.positions - centre),
        rng,
        steps_per_frame=-(-steps // checks),
        n_intervals=checks,
        whole_frames=[],
        heartbeat=heartbeat,
    ).end
    return end._replace(positions=end.positions + centre)
