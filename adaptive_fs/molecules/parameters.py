"""What a force field says of the atoms: elements from masses, and bonds from bonded terms."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.molecules.elements import atomic_number
from adaptive_fs.molecules.graph import components
from adaptive_fs.molecules.names import letters
from adaptive_fs.molecules.perception import with_standard_names
from adaptive_fs.molecules.topology import TopologyTable

_MASS_TOLERANCE, _HEAVIEST_WITH_HYDROGENS = 0.012, 35
_LIGHTEST_OF_THIRD_ROW = 20
_LONGEST_BOND_NM, _LONGEST_HYDROGEN_BOND_NM = 0.22, 0.15


def plain(quantity: Any) -> Any:
    """Strip the unit from a quantity, giving nm, ps, amu, K and kJ/mol."""
    return quantity.value_in_unit_system(unit.md_unit_system)


def masses_of(system: openmm.System) -> np.ndarray:
    """Return the (particles,) masses in amu."""
    masses = map(system.getParticleMass, range(system.getNumParticles()))
    return np.array([mass.value_in_unit(unit.dalton) for mass in masses])


class RestLengths(NamedTuple):
    """The (pairs, 2) atoms of constraints and harmonic bonds, and their lengths in nm."""

    pairs: np.ndarray
    lengths: np.ndarray


def rest_lengths(system: openmm.System) -> RestLengths:
    """List the constraints, and then the harmonic bonds."""
    terms = [system.getConstraintParameters(i) for i in range(system.getNumConstraints())]
    for force in system.getForces():
        if isinstance(force, openmm.HarmonicBondForce):
            terms += [force.getBondParameters(i) for i in range(force.getNumBonds())]
    pairs = np.array([term[:2] for term in terms], dtype=np.int64).reshape(-1, 2)
    return RestLengths(pairs, np.array([term[2].value_in_unit(unit.nanometer) for term in terms]))


def with_masses(atoms: TopologyTable, masses: np.ndarray) -> TopologyTable:
    """Correct elements guessed from names, which take calcium for carbon, by masses in amu."""
    numbers = atoms.atom_number.copy()
    # CL1 may be a carbon, and NA a nitrogen.
    for atom in np.flatnonzero((numbers > 10) & (masses > 0) & (masses < _LIGHTEST_OF_THIRD_ROW)):
        numbers[atom] = atomic_number(letters(atoms.atom_name[atom])[:1]) or numbers[atom]
    # An atom that has given mass to hydrogens, or absorbed them, may weigh like another element.
    trusted = numbers > 0
    if (masses[numbers == 1] > 1.1).any() or not (numbers == 1).any():
        trusted[atoms.bonds.ravel()] = False
    trusted |= (numbers > 0) & (masses > _HEAVIEST_WITH_HYDROGENS)
    trusted &= ~atoms.protein_beads()
    for mass in np.unique(masses[trusted & (masses > 0)]).tolist():
        element = app.Element.getByMass(mass)
        if abs(plain(element.mass) - mass) < _MASS_TOLERANCE:
            numbers[trusted & (masses == mass)] = element.atomic_number
    return replace(atoms, atom_number=numbers)


def with_system(atoms: TopologyTable, system: openmm.System) -> TopologyTable:
    """Return ``atoms`` with standard names, and the elements and missing bonds of ``system``."""
    masses, numbers = masses_of(system), atoms.atom_number.copy()
    numbers[[i for i in np.flatnonzero(masses == 0).tolist() if system.isVirtualSite(i)]] = 0
    pairs, lengths = rest_lengths(system)
    # The limits leave out Urey-Bradley terms and constrained angles.
    hydrogens = (numbers[pairs] == 1).sum(axis=1)
    longest = np.choose(hydrogens, [_LONGEST_BOND_NM, _LONGEST_HYDROGEN_BOND_NM, 0])
    pieces = components(atoms.bonds, len(numbers))[pairs]
    missing = (pieces[:, 0] != pieces[:, 1]) & (lengths < longest) & numbers[pairs].all(axis=1)
    bonds = np.concatenate([atoms.bonds, np.unique(np.sort(pairs[missing], axis=1), axis=0)])
    atoms = replace(atoms, atom_number=numbers, bonds=bonds)
    return with_masses(with_standard_names(atoms), masses)
