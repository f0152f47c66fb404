"""A bias as plain data, from which both OpenMM's force and any frame's energy can be made.

Atoms are numbered within the solute. Units are nm, radians and kJ/mol.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal


@dataclass(frozen=True)
class Distance:
    """Between the unweighted centres of two groups; ``periodic`` takes the nearest image."""

    first: tuple[int, ...]
    second: tuple[int, ...]
    periodic: bool


@dataclass(frozen=True)
class Torsion:
    """The sine or the cosine of ``symmetry`` times a dihedral angle, or that angle itself."""

    atoms: tuple[int, ...]
    symmetry: int
    part: Literal["sin", "cos", "angle"]


@dataclass(frozen=True)
class Contacts:
    """The mean over ``pairs`` of 1 / (1 + exp(steepness (r − cutoff))).

    A pair is (atom, atom, cutoff, periodic), the last as for a ``Distance``.
    """

    pairs: tuple[tuple[int, int, float, bool], ...]
    steepness: float


Definition = Distance | Torsion | Contacts
"""What a feature is in terms of atoms. A feature that has one can be made a force."""


@dataclass(frozen=True)
class Term:
    """``coefficient`` times the feature ``name``, or times its logarithm.

    A distance counts as ``most`` wherever it is longer.
    """

    name: str
    definition: Definition
    coefficient: float = 1.0
    logarithm: bool = False
    most: float | None = None


@dataclass(frozen=True)
class Coordinate:
    """A collective variable: a sum of terms, or one torsion's angle from −π to π."""

    name: str
    terms: tuple[Term, ...]

    def __hash__(self) -> int:
        return hash(self.name)  # the terms may hold thousands of contacts

    @property
    def is_angle(self) -> bool:
        first = self.terms[0].definition
        return isinstance(first, Torsion) and first.part == "angle"


@dataclass(frozen=True)
class Potential:
    """A cubic spline through ``energies``, at even steps of a coordinate from ``low`` to ``high``.

    It is periodic for an angle. Otherwise it is a natural spline, level beyond its ends.
    """

    coordinate: Coordinate
    low: float
    high: float
    energies: tuple[float, ...]


Bias = tuple[Potential, ...]
"""Potentials that are added to the force field."""

_KINDS = {
    kind.__name__: kind for kind in (Distance, Torsion, Contacts, Term, Coordinate, Potential)
}


def to_json(value: Any, shared: list[Coordinate] | None = None) -> Any:
    """Turn any of these values, or a tuple of them, into JSON values.

    A coordinate can be long. Given ``shared``, each is put there once, and stands as its index.
    """
    if isinstance(value, tuple):
        return [to_json(item, shared) for item in value]
    if isinstance(value, Coordinate) and shared is not None:
        if value not in shared:
            shared.append(value)
        return {"coordinate": shared.index(value)}
    if (kind := type(value).__name__) in _KINDS:
        return {"kind": kind} | {key: to_json(item, shared) for key, item in vars(value).items()}
    return value


def from_json(saved: Any, shared: Sequence[Coordinate] = ()) -> Any:
    if isinstance(saved, list):
        return tuple(from_json(item, shared) for item in saved)
    if not isinstance(saved, dict):
        return saved
    if "kind" not in saved:
        return shared[saved["coordinate"]]
    fields = {key: from_json(item, shared) for key, item in saved.items() if key != "kind"}
    return _interned(_KINDS[saved["kind"]](**fields))


@lru_cache(maxsize=256)
def _interned(value: Any) -> Any:
    """Let the many plans that hold one coordinate share it in memory."""
    return value
