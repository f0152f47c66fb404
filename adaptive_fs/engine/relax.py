"""Checking starting structures, and minimising them as far as is needed or asked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import openmm
from scipy.spatial import KDTree

from adaptive_fs.engine.blowup import is_explosion
from adaptive_fs.engine.contexts import load_system, new_context, place, take_snapshot
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import InputError, one_line
from adaptive_fs.molecules.boxes import lattice_part
from adaptive_fs.molecules.parameters import plain, rest_lengths
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Snapshot

_SAFE_FORCE = 10_000.0
"""In kJ/mol/nm. The largest force in a protein at room temperature is about half of this."""
_LEAST_ITERATIONS, _MOST_ITERATIONS, _MOST_ROUNDS = 25, 1000, 3
_MOST_STRETCH_NM = 0.15


def check_geometry(
    system: openmm.System, atoms: TopologyTable, names: list[str], structures: list[Snapshot]
) -> None:
    """Refuse what minimising would hide, such as a gap in a chain, and a box that is too small."""
    pairs, lengths = rest_lengths(system)
    size = np.array([len(atoms.atom_name), 1])
    is_bond = np.isin(np.sort(pairs) @ size, np.sort(atoms.bonds) @ size)
    pairs, lengths = pairs[is_bond], lengths[is_bond]
    cutoffs = [
        plain(force.getCutoffDistance())
        for force in system.getForces()
        if hasattr(force, "getCutoffDistance") and force.usesPeriodicBoundaryConditions()
    ]
    for name, (positions, box, _) in zip(names, structures, strict=True):
        apart = positions[pairs[:, 0]] - positions[pairs[:, 1]]
        if box is not None:
            apart -= lattice_part(apart, box)
        found = np.linalg.norm(apart, axis=1)
        if (found > lengths + _MOST_STRETCH_NM).any():
            worst = (found - lengths).argmax()
            first, second = map(atoms.label, pairs[worst])
            raise InputError(
                f"in '{name}', the bond from {first} to {second} is {found[worst]:.2f} nm long; "
                "build any missing residues or cap the ends, and check that the atoms are in the "
                "topology's order and that the box is right"
            )
        if box is not None and box.diagonal().min() < 2 * max(cutoffs, default=0):
            raise InputError(
                f"the box of '{name}' is {box.diagonal().min():.2f} nm wide, under twice the "
                f"cutoff of {max(cutoffs):g} nm; use a larger box or a shorter system.cutoff"
            )


def _overlap(prepared: PreparedSystem, start: Snapshot, name: str) -> InputError:
    real = np.flatnonzero(prepared.atoms.atom_number > 0)
    pair = ""
    if len(real) > 1:
        distances, nearest = KDTree(start.positions[real]).query(start.positions[real], k=2)
        closest = distances[:, 1].argmin()
        labels = " and ".join(map(prepared.atoms.label, real[np.sort(nearest[closest])]))
        pair = f" (the closest, {labels}, are {distances[closest, 1]:.3f} nm apart)"
    return InputError(
        f"the forces in '{name}' are too large to minimise; move apart the atoms that "
        f"overlap{pair}, and check the box"
    )


class _FirstPass(openmm.MinimizationReporter):
    """Ends minimisation once no force is above ``enough``, and keeps the ``positions``.

    OpenMM then begins again and again with ever stiffer springs for the constraints. That costs
    most of the time, and applying the constraints does as well, so those passes are cut short.
    """

    def __init__(self, mobile: np.ndarray, enough: float) -> None:
        super().__init__()
        self._mobile, self._enough, self._reports = mobile, enough, 0
        self.positions: np.ndarray | None = None

    def report(
        self, iteration: int, x: Sequence[float], gradient: Sequence[float], statistics: object
    ) -> bool:
        self._reports += 1
        if self._reports != iteration + 1:
            return True
        self.positions = np.reshape(x, (-1, 3))
        forces = np.linalg.norm(np.reshape(gradient, (-1, 3))[self._mobile], axis=1)
        return bool(iteration >= _LEAST_ITERATIONS and forces.max() < self._enough)


def minimise(
    prepared: PreparedSystem,
    platform: PlatformChoice,
    start: Snapshot,
    name: str,
    *,
    fully: bool,
    at_all_events: bool,
) -> Snapshot:
    """Minimise ``fully``, or only until dynamics is safe. Return ``start`` if it already is."""
    mobile = load_system(prepared.system_xml).masses > 0

    def largest_force() -> float:
        forces = plain(context.getState(getForces=True).getForces(asNumpy=True))
        return np.linalg.norm(forces[mobile], axis=1).max(initial=0)

    try:
        rng = np.random.default_rng(0)  # minimising draws nothing from it
        context, _ = new_context(prepared, platform.name, platform.properties, rng, box=start.box)
        place(context, start)
        if not (fully or at_all_events) and largest_force() < _SAFE_FORCE:
            return start
        for _ in range(_MOST_ROUNDS):
            first = _FirstPass(mobile, 0 if fully else _SAFE_FORCE / 2)
            openmm.LocalEnergyMinimizer.minimize(context, 10, _MOST_ITERATIONS, first)
            if first.positions is not None:
                context.setPositions(first.positions)
            context.applyConstraints(1e-6)
            context.computeVirtualSites()
            force = largest_force()
            if not force > _SAFE_FORCE:
                break
    except openmm.OpenMMException as error:
        if not is_explosion(error):
            if others := platform.devices[1:]:
                properties = platform.properties | {"DeviceIndex": str(others[0])}
                other = replace(platform, properties=properties, devices=others)
                return minimise(
                    prepared, other, start, name, fully=fully, at_all_events=at_all_events
                )
            raise InputError(
                f"the {platform.name} platform could not minimise '{name}' ({one_line(error)}); "
                "mend that, or choose another in execution.platform"
            ) from None
        force = np.nan
    if not force < 10 * _SAFE_FORCE:
        raise _overlap(prepared, start, name)
    return take_snapshot(context, prepared)._replace(velocities=None)
