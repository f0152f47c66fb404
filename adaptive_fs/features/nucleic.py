"""The torsions of nucleic acids, and distances between their bases."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, pairwise

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.features import choosing
from adaptive_fs.features.distances import spaced_pairs
from adaptive_fs.features.groups import GroupDistances
from adaptive_fs.features.naming import group_place
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.features.torsions import Torsion, TorsionFeatures, find_atoms
from adaptive_fs.molecules.names import BASE_LETTERS
from adaptive_fs.molecules.residues import Structure

# Each backbone torsion is four atoms in a row of these, as (offset of the residue, name).
_BACKBONE = [(-1, "O3'"), *((0, name) for name in ("P", "O5'", "C5'", "C4'", "C3'", "O3'"))]
_BACKBONE += [(1, "P"), (1, "O5'")]
_ANGLES = ("alpha", "beta", "gamma", "delta", "epsilon", "zeta")
_RINGS = ("N1", "C2", "N3", "C4", "C5", "C6", "N7", "C8", "N9")
_COMPLEMENTS = {"AT", "TA", "AU", "UA", "GC", "CG"}
_SHORTEST_LOOP = 3


def _patterns(structure: Structure, residue: int, angle: str) -> list[list[tuple[int, str]]]:
    if angle != "chi":
        return [_BACKBONE[_ANGLES.index(angle) :][:4]]
    # Pseudouridine hangs from C5; only the pattern that follows real bonds survives.
    ends = [("N9", "C4")] if "N9" in structure.atoms[residue] else [("N1", "C2"), ("C5", "C4")]
    return [[(0, name) for name in ("O4'", "C1'", *end)] for end in ends]


def torsions(frame: md.Trajectory, selection: str | None, angles: Sequence[str]) -> TorsionFeatures:
    """Return the IUPAC torsions α to ζ and χ, but none across a gap or between strands."""
    structure, residues = choosing.nucleotides(frame, selection)
    candidates = [
        Torsion(f"{angle} {structure.labels[residue]}", atoms)
        for residue in residues
        for angle in angles
        for pattern in _patterns(structure, residue, angle)
        if (atoms := find_atoms(frame, structure, residue, pattern))
    ]
    found = {torsion.name: torsion for torsion in candidates}
    if not found:
        raise InputError(f"there are no {' or '.join(angles)} torsions; widen the selection")
    return TorsionFeatures(list(found.values()))


def rings(structure: Structure, residue: int) -> list[int]:
    """Return the ring atoms of a nucleotide's base; none at an abasic site."""
    return sorted(atom for name, atom in structure.atoms[residue].items() if name in _RINGS)


def base_distances(frame: md.Trajectory, selection: str | None, most: int | None) -> GroupDistances:
    """Under a limit, likely base pairs come first, then stacked neighbours, then an even spread."""
    structure, residues = choosing.nucleotides(frame, selection)
    residues = [residue for residue in residues if rings(structure, residue)]
    if len(residues) < 2:
        raise InputError("there are fewer than two bases; widen the selection")
    pairs: list[tuple[int, int]] = []
    if most is not None and len(residues) * (len(residues) - 1) // 2 > most:
        strands = structure.chains(residues)
        stacked = [pair for strand in strands for pair in pairwise(strand)]
        for wanted in (list(_likely_base_pairs(structure, strands)), stacked):
            # Half of what is left, so that a long molecule's shape is still seen.
            pairs += [wanted[i] for i in evenly_spaced(len(wanted), (most - len(pairs)) // 2)]
    room = most and most - len(pairs)
    spread = spaced_pairs(np.array(residues), lambda found: np.ones(len(found), bool), room)
    places = {residue: group_place("base", structure.labels[residue]) for residue in residues}
    return GroupDistances(
        structure,
        {place: np.array(rings(structure, residue)) for residue, place in places.items()},
        [(places[a], places[b]) for a, b in sorted({*pairs, *map(tuple, spread.tolist())})],
    )


def _likely_base_pairs(structure: Structure, strands: list[list[int]]) -> Iterator[tuple[int, int]]:
    """Pair off the strands, each in the antiparallel register with the most complementary bases.

    A strand may pair with itself, as a hairpin. Sequence alone decides, so that any frame gives
    the same features.
    """
    letters = {r: BASE_LETTERS.get(structure.kinds[r], "?") for strand in strands for r in strand}
    helices = []
    for first, second in combinations_with_replacement(strands, 2):
        registers: dict[int, list[tuple[int, int]]] = {}
        for a in first:
            for b in second:
                reaches = first is not second or b - a > _SHORTEST_LOOP
                if reaches and letters[a] + letters[b] in _COMPLEMENTS:
                    registers.setdefault(a + b, []).append((a, b))
        helices.append((max(registers.values(), key=len, default=[]), {first[0], second[0]}))
    taken: set[int] = set()
    for pairs, owners in sorted(helices, key=lambda helix: -len(helix[0])):
        if taken.isdisjoint(owners):
            taken |= owners
            yield from pairs
