"""Telling an explosion from dynamics. OpenMM raises only at NaN, and only on some platforms."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptive_fs.errors import SimulationError
from adaptive_fs.molecules.boxes import FURTHEST_NM
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.values import BOLTZMANN, Snapshot

# Thermal motion passes each kinetic limit with a chance below 1e-20 a frame, at any size.
_HOTTEST_ATOM_KT = 200
_HOTTEST_RATIO, _SPARE_KT = 3, 50
_MOST_SWELLING = 3
_SIGNS_OF_EXPLOSION = re.compile(r"\bnan\b|periodic box size has decreased|constraint", re.I)


def is_explosion(error: Exception) -> bool:
    """Say whether an exception of OpenMM's lays the blame on the coordinates."""
    # A GPU's own errors begin so, and may name an array or a kernel of the constraints.
    return not str(error).startswith("Error ") and bool(_SIGNS_OF_EXPLOSION.search(str(error)))


class BlowUp(SimulationError):
    """The dynamics exploded. ``diagnostic`` holds what is known, as JSON values."""

    def __init__(self, message: str, diagnostic: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.diagnostic = {"cause": message, **(diagnostic or {})}


class Watchdog:
    """Checks frames for numbers that no dynamics at ``temperature`` could give.

    ``inertial`` is False for Brownian dynamics, whose velocities say nothing about heat.
    """

    def __init__(
        self,
        atoms: TopologyTable,
        masses: np.ndarray,
        temperature: float,
        box: np.ndarray | None,
        inertial: bool,
    ) -> None:
        self._atoms = atoms
        self._half_masses = masses / 2 * inertial
        # A start releases the same strain however cold the thermostat is.
        self._kt = BOLTZMANN * max(temperature, 300)
        self._most_heat = _HOTTEST_RATIO * 1.5 * np.count_nonzero(masses) + _SPARE_KT
        self._volume = None if box is None else box.diagonal().prod()

    def first_fault(self, frames: Sequence[Snapshot]) -> tuple[int, str] | None:
        """Return the index of the first frame that exploded and what is wrong with it."""
        with np.errstate(all="ignore"):
            positions = np.array([frame.positions for frame in frames])
            velocities = np.array([frame.velocities for frame in frames])
            heat = np.einsum("fak,fak->fa", velocities, velocities) * self._half_masses / self._kt
            # Written so that NaN fails each test.
            lost = ~(np.abs(positions) < FURTHEST_NM).all(axis=2)
            flung = ~(heat < _HOTTEST_ATOM_KT)
            hot = ~(heat.sum(axis=1) < self._most_heat)
            swollen = np.zeros(len(frames), dtype=bool)
            if self._volume is not None:
                volumes = np.linalg.det(np.array([frame.box for frame in frames]))
                swollen = ~(volumes < _MOST_SWELLING * self._volume)
        faulty = lost.any(axis=1) | flung.any(axis=1) | hot | swollen
        if not faulty.any():
            return None
        i = int(faulty.argmax())
        if lost[i].any():
            atom = int(lost[i].argmax())
            distance = np.abs(positions[i, atom]).max()
            where = f"{distance:.2g} nm away" if np.isfinite(distance) else "not a number"
            return i, f"the position of {self._atoms.label(atom)} is {where}"
        if flung[i].any():
            atom = int(heat[i].argmax())
            return i, f"{self._atoms.label(atom)} has a kinetic energy of {heat[i, atom]:.2g} kT"
        if hot[i]:
            return i, f"the system is over {_HOTTEST_RATIO} times hotter than its thermostat"
        return i, f"the box has swollen to over {_MOST_SWELLING} times its volume"
