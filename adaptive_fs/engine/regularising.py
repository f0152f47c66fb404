"""Gives rebuilt atoms ideal bonds, angles and handedness, as crystallographers regularise a model.

PDBFixer's soft forces often leave a D residue or a cis peptide, or so much strain that minimising
makes one, and dynamics never undoes either.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import openmm
from scipy.spatial import KDTree

from adaptive_fs.engine.draft import Draft
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.conformers import dihedrals
from adaptive_fs.molecules.graph import groups, neighbours
from adaptive_fs.molecules.parameters import plain

Templates = Mapping[str, Mapping[str, np.ndarray]]

# Distances (nm) from one residue's atoms to the next one's, across a flat trans peptide bond.
_PEPTIDE = {
    ("C", "N"): 0.133,
    ("O", "N"): 0.225,
    ("CA", "N"): 0.243,
    ("C", "CA"): 0.244,
    ("O", "CA"): 0.277,
    ("CA", "CA"): 0.381,
}
_BEFORE_PROLINE = {("C", "CD"): 0.249, ("O", "CD"): 0.358}
_SPRING, _CORE, _TWIST, _HAND = 4e4, 4e3, 100, 4e7
"""In kJ/mol and nm. Turning a centre inside out costs ten times as much as any other fault."""
_CONTACT_NM, _NEAR_NM = 0.31, 0.8
_SOUND_NM, _BEARABLE_NM = 0.015, 0.04
_NM_PER_RADIAN = 0.035
"""A peptide bond is then sound within 25° of trans."""
_ROUNDS, _SHAKE_NM = 40, 0.15


class _Restraints:
    """Ideal distances for ``pairs`` of atoms, and signed volumes (nm³) for atoms round ``centres``.

    ``peptides`` has the atoms of each ω. All of these involve a new atom.
    """

    def __init__(self, draft: Draft, is_new: np.ndarray, templates: Templates) -> None:
        atoms, members = draft.atoms, groups(draft.atoms.atom_residue)
        graph = neighbours(atoms.bonds, np.flatnonzero(atoms.atom_number > 1))
        names = atoms.atom_name.tolist()
        self.pairs: dict[tuple[int, int], float] = {}
        self.centres: dict[tuple[int, ...], float] = {}
        self.peptides: list[list[int]] = []
        for residue in np.unique(atoms.atom_residue[is_new]).tolist():
            template = templates[str(atoms.residue_name[residue])]
            ideal = {
                a: template[names[a]] for a in members[residue].tolist() if names[a] in template
            }
            for atom in ideal:
                near = sorted(graph[atom] & ideal.keys())
                for pair in combinations(sorted([atom, *near]), 2):
                    self.pairs[pair] = float(np.linalg.norm(ideal[pair[0]] - ideal[pair[1]]))
                if len(near) == 3:
                    edges = [ideal[other] - ideal[atom] for other in near]
                    self.centres[atom, *near] = float(np.linalg.det(edges))
        for link in draft.links[atoms.atom_name[draft.links[:, 0]] == "C"]:
            first, second = atoms.atom_residue[link]
            before, after = ({names[a]: a for a in members[r].tolist()} for r in (first, second))
            table = _PEPTIDE | (_BEFORE_PROLINE if atoms.residue_name[second] == "PRO" else {})
            if is_new[link].any() and "CA" in before and "CA" in after:
                self.peptides.append([before["CA"], *link.tolist(), after["CA"]])
            else:  # a bond that the file has may be cis
                table = {key: due for key, due in table.items() if key[0] == "C" or key[1] == "N"}
            for (a, b), length in table.items():
                if a in before and b in after:
                    self.pairs[before[a], after[b]] = length
        self.pairs = {key: due for key, due in self.pairs.items() if is_new[[*key]].any()}
        self.centres = {key: due for key, due in self.centres.items() if is_new[[*key]].any()}
        bonded = (combinations(sorted([atom, *near]), 2) for atom, near in graph.items())
        self.excluded = {pair for pairs in bonded for pair in pairs} | self.pairs.keys()

    def worst(self, positions: np.ndarray) -> tuple[float, int, float]:
        """Return the largest fault in nm, an atom of it, and the sum of the faults' squares."""
        faults = [
            (abs(float(np.linalg.norm(positions[a] - positions[b])) - due), b)
            for (a, b), due in self.pairs.items()
        ]
        omegas = dihedrals(positions[None], np.array(self.peptides, int).reshape(-1, 4))[0]
        twists = _NM_PER_RADIAN * (np.pi - np.abs(omegas))
        faults += zip(twists.tolist(), (atoms[2] for atoms in self.peptides), strict=True)
        for (centre, *near), due in self.centres.items():
            # A flat centre's volume is a tenth of a tetrahedral one's, or less.
            if abs(due) > 1e-3 and np.linalg.det(positions[near] - positions[centre]) / due < 0.5:
                faults.append((2 * _BEARABLE_NM, centre))
        return *max(faults), sum(fault**2 for fault, _ in faults)

    def forces(self) -> list[openmm.Force]:
        springs = openmm.HarmonicBondForce()
        for (first, second), due in self.pairs.items():
            springs.addBond(first, second, due, _SPRING)
        edges = "".join(f";{x}{x}{n}={x}{n}-{x}1" for x in "xyz" for n in (2, 3, 4))
        volume = "xx2*(yy3*zz4-zz3*yy4)+yy2*(zz3*xx4-xx3*zz4)+zz2*(xx3*yy4-yy3*xx4)"
        hands = openmm.CustomCompoundBondForce(4, f"{_HAND}*({volume}-due)^2{edges}")
        hands.addPerBondParameter("due")
        for centre, due in self.centres.items():
            hands.addBond(centre, [due])
        twists = openmm.PeriodicTorsionForce()
        for atoms in self.peptides:
            twists.addTorsion(*atoms, 1, 0, _TWIST)
        return [springs, hands, twists]


def regularised(
    draft: Draft, is_new: np.ndarray, templates: Templates, rng: np.random.Generator
) -> Draft:
    """Move the atoms that ``is_new`` marks, and no others, to their ``templates``' geometry."""
    restraints, positions = _Restraints(draft, is_new, templates), draft.positions
    atoms, heavy = draft.atoms, np.flatnonzero(draft.atoms.atom_number > 1)
    is_moved = is_new & np.isin(np.arange(len(is_new)), [*restraints.pairs])
    if not is_moved.any():
        return draft
    positions = _relaxed(positions, is_moved, heavy, restraints)
    # Basin hopping: shake the residues round the worst fault, and keep what lessens the strain.
    for _ in range(_ROUNDS):
        fault, atom, strain = restraints.worst(positions)
        if fault < _SOUND_NM:
            break
        is_near = is_moved & (
            np.abs(atoms.atom_residue - atoms.atom_residue[atom]) <= rng.integers(1, 4)
        )
        shaken = positions + is_near[:, None] * rng.normal(0, _SHAKE_NM, positions.shape)
        trial = _relaxed(shaken, is_moved, heavy, restraints)
        positions = trial if restraints.worst(trial)[2] < strain else positions
    fault, atom, _ = restraints.worst(positions)
    if fault > _BEARABLE_NM:
        raise InputError(
            f"{draft.label(draft.atoms.atom_residue[atom])} of '{draft.path.name}' could not be "
            "built without strain; cut a residue more from each side of it, or model it with "
            "another program"
        )
    return replace(draft, positions=positions)


def _relaxed(
    positions: np.ndarray, is_moved: np.ndarray, heavy: np.ndarray, restraints: _Restraints
) -> np.ndarray:
    system, cores = openmm.System(), openmm.CustomBondForce(f"{_CORE}*max(0,{_CONTACT_NM}-r)^2")
    for moved in is_moved.tolist():
        system.addParticle(100 * moved)
    pairs = heavy[KDTree(positions[heavy]).query_pairs(_NEAR_NM, output_type="ndarray")]
    for pair in sorted(
        set(map(tuple, pairs[is_moved[pairs].any(axis=1)].tolist())) - restraints.excluded
    ):
        cores.addBond(*pair)
    for force in (cores, *restraints.forces()):
        system.addForce(force)
    integrator = openmm.VerletIntegrator(0.001)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(positions)
    openmm.LocalEnergyMinimizer.minimize(context, 1, 500)
    return np.array(plain(context.getState(getPositions=True).getPositions(asNumpy=True)))
