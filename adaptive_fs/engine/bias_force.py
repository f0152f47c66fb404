"""Makes a bias into an OpenMM force."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import openmm

from adaptive_fs.biases import Bias, Contacts, Distance, Term, Torsion


def bias_force(bias: Bias, solute: np.ndarray) -> openmm.Force:
    """Return one force for the whole bias. ``solute`` holds the solute's atoms in the System."""
    force, energies = openmm.CustomCVForce(""), []
    for number, potential in enumerate(bias):
        variables = []
        for part in _summands(potential.coordinate.terms, solute.tolist()):
            variables.append(f"afs_part{force.getNumCollectiveVariables()}")
            force.addCollectiveVariable(variables[-1], part)
        low, high, is_angle = potential.low, potential.high, potential.coordinate.is_angle
        spline = openmm.Continuous1DFunction(potential.energies, low, high, is_angle)
        force.addTabulatedFunction(f"afs_bias{number}", spline)
        value = "+".join(variables)
        # Beyond its ends OpenMM's spline is 0, and ours is level. At the very end, rounding in its
        # last knot can abort the process.
        inside = high - 1e-9 * (high - low)
        value = value if is_angle else f"max({low!r},min({inside!r},{value}))"
        energies.append(f"afs_bias{number}({value})")
    force.setEnergyFunction("+".join(energies))
    return force


def _summands(terms: Sequence[Term], atoms: list[int]) -> list[openmm.Force]:
    """Return forces whose energies add up to the coordinate: one for each kind of term."""
    kinds: dict[object, list[Term]] = {}
    forces = []
    for term in terms:
        definition = term.definition
        if isinstance(definition, Distance):
            kinds.setdefault(
                (definition.periodic, term.logarithm, term.most, _is_pair(definition)), []
            ).append(term)
        elif isinstance(definition, Torsion):
            kinds.setdefault(definition.part, []).append(term)
        else:
            forces += _contacts(definition, term.coefficient, atoms)
    for alike in kinds.values():
        if isinstance(first := alike[0].definition, Distance):
            forces.append((_pairs if _is_pair(first) else _distances)(alike, atoms))
        else:
            forces.append(_torsions(alike, atoms))
    return forces


def _is_pair(distance: Distance) -> bool:
    return len(distance.first) == len(distance.second) == 1


def _of_length(term: Term, length: str) -> str:
    length = f"min({length},{term.most!r})" if term.most else length
    return f"coefficient*log({length})" if term.logarithm else f"coefficient*{length}"


def _pairs(terms: list[Term], atoms: list[int]) -> openmm.Force:
    """Distances between single atoms, which cost far less as bonds than between centroids."""
    force = openmm.CustomBondForce(_of_length(terms[0], "r"))
    force.addPerBondParameter("coefficient")
    for term in terms:
        distance = cast(Distance, term.definition)
        force.addBond(atoms[distance.first[0]], atoms[distance.second[0]], [term.coefficient])
        force.setUsesPeriodicBoundaryConditions(distance.periodic)
    return force


def _distances(terms: list[Term], atoms: list[int]) -> openmm.Force:
    force, groups = openmm.CustomCentroidBondForce(2, _of_length(terms[0], "distance(g1,g2)")), {}
    force.addPerBondParameter("coefficient")
    for term in terms:
        distance = cast(Distance, term.definition)
        for group in (distance.first, distance.second):
            if group not in groups:
                groups[group] = force.addGroup([atoms[atom] for atom in group], [1.0] * len(group))
        force.addBond([groups[distance.first], groups[distance.second]], [term.coefficient])
        force.setUsesPeriodicBoundaryConditions(distance.periodic)
    return force


def _torsions(terms: list[Term], atoms: list[int]) -> openmm.Force:
    first = cast(Torsion, terms[0].definition)
    turn = 2 * math.pi
    wrapped = f"(n*theta-{turn!r}*floor(n*theta/{turn!r}+0.5))"
    value = wrapped if first.part == "angle" else f"{first.part}(n*theta)"
    force = openmm.CustomTorsionForce(f"coefficient*{value}")
    force.addPerTorsionParameter("coefficient")
    force.addPerTorsionParameter("n")
    for term in terms:
        torsion = cast(Torsion, term.definition)
        force.addTorsion(*(atoms[a] for a in torsion.atoms), [term.coefficient, torsion.symmetry])
    return force


def _contacts(contacts: Contacts, coefficient: float, atoms: list[int]) -> list[openmm.Force]:
    # The logistic function as a tanh, which cannot overflow for a pair that is far apart.
    scale = coefficient / len(contacts.pairs) / 2
    energy = f"{scale!r}*(1-tanh({contacts.steepness / 2!r}*(r-cutoff)))"
    forces: dict[bool, openmm.CustomBondForce] = {}
    for first, second, cutoff, periodic in contacts.pairs:
        if periodic not in forces:
            forces[periodic] = openmm.CustomBondForce(energy)
            forces[periodic].addPerBondParameter("cutoff")
            forces[periodic].setUsesPeriodicBoundaryConditions(periodic)
        forces[periodic].addBond(atoms[first], atoms[second], [cutoff])
    return list(forces.values())
