"""Completes a file's list of atoms: standard names, then elements, then bonds."""

from dataclasses import replace

import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.molecules import openmm_private
from adaptive_fs.molecules.boxes import lengths_of
from adaptive_fs.molecules.elements import BOND_SLACK, METALS, RADII, SYMBOLS, atomic_number
from adaptive_fs.molecules.fit import overlap
from adaptive_fs.molecules.graph import components, covalent_bonds, groups, stretch
from adaptive_fs.molecules.names import (
    END_CAPS,
    RESIDUE_VARIANTS,
    TERMINAL_OXYGENS,
    ion_element,
    letters,
)
from adaptive_fs.molecules.topology import TopologyTable

UNSTATED = -1
"""In ``atom_number``, an element that the file does not give."""
_USUAL_TWO_LETTERS = ("CL", "BR", "SE", "SI", "FE", "ZN", "MG", "MN", "CU")
_TIE = 0.04
"""Heat and rounding change a bond's length by about this share."""
_LONGEST_LINK = 1.75
"""In units of a single bond: 0.26 nm between C and N, where one missing residue leaves 0.31."""
_MOST_STRAIN = 0.15
"""A bond between residues is within this share of a single bond's length; a clash seldom is."""
_LINKS = ({"C", "N"}, {"O3'", "P"}, {"SG"})
_LONGEST_DISULFIDE_NM = 0.3


def perceive(
    atoms: TopologyTable, positions: np.ndarray | None = None, box: np.ndarray | None = None
) -> TopologyTable:
    """Return ``atoms`` with standard names, every element, and the bonds that it does not list.

    ``positions`` (atoms, 3) and ``box`` (3, 3) are in nm, and atoms may be wrapped one by one.
    """
    if positions is not None and overlap(positions):
        positions = None
    atoms = with_elements(with_standard_names(atoms), positions, box)
    return replace(atoms, bonds=_bonds(atoms, positions, box))


def with_standard_names(atoms: TopologyTable) -> TopologyTable:
    """Give residues and atoms the wwPDB's names. Deuterium is named as hydrogen."""
    of_residues, of_atoms = openmm_private.standard_names()
    of_residues = of_residues | RESIDUE_VARIANTS
    written = atoms.residue_name.tolist()
    atoms = replace(atoms, residue_name=np.array([of_residues.get(name, name) for name in written]))
    kinds = np.where(_is_standard(atoms), atoms.residue_name, "")[atoms.atom_residue].tolist()
    is_hydrogen = (atoms.atom_number == 1).tolist()
    names = []
    for name, kind, hydrogen in zip(atoms.atom_name.tolist(), kinds, is_hydrogen, strict=True):
        if kind and hydrogen and letters(name).startswith("D"):
            name = name.replace("D", "H", 1)
        names.append(of_atoms.get(kind, {}).get(name, name))
    return replace(atoms, atom_name=np.array(names))


def _is_standard(atoms: TopologyTable) -> np.ndarray:
    """Mark the residues whose names can be trusted to say how their atoms are bonded."""
    names = atoms.residue_name
    known = np.isin(names, list(openmm_private.standard_names()[1]))
    # UNK is an amino acid to the wwPDB, and any ligand to many programs.
    known &= (names != "UNK") | atoms.residues_with("CA")
    known[atoms.atom_residue[atoms.repeated_names()]] = False
    return known


def with_elements(
    atoms: TopologyTable, positions: np.ndarray | None, box: np.ndarray | None
) -> TopologyTable:
    """Fill in the elements that are ``UNSTATED``, and refuse one that name and geometry deny."""
    numbers, standard = atoms.atom_number.copy(), _is_standard(atoms).tolist()
    names, stated = atoms.atom_name.tolist(), numbers.tolist()
    found: dict[tuple[object, ...], list[int]] = {}
    for residue, (kind, members) in enumerate(
        zip(atoms.residue_name.tolist(), groups(atoms.atom_residue), strict=True)
    ):
        span = slice(members[0], members[-1] + 1)
        key = (kind, *names[span], *stated[span])
        if key not in found:
            found[key] = _from_names(kind, names[span], stated[span], standard[residue])
            if len(members) > 1 and not standard[residue]:
                _choose_readings(atoms, members, found[key], positions, box)
        numbers[span] = found[key]
    return replace(atoms, atom_number=numbers)


def _from_names(residue: str, names: list[str], stated: list[int], standard: bool) -> list[int]:
    if len(names) == 1 and not standard and (ion := ion_element(residue, names[0])):
        # Programs that go by the first letter write calcium down as carbon, or sodium as sulfur.
        return [ion if stated[0] in (UNSTATED, atomic_number(letters(names[0])[0])) else stated[0]]
    return [
        _by_first_letter(residue, name, names) if number == UNSTATED else number
        for name, number in zip(names, stated, strict=True)
    ]


def _by_first_letter(residue: str, name: str, names: list[str]) -> int:
    is_drude = name.startswith("D") and name[1:] in names
    is_site = residue == "HOH" and name == "OM"
    return 0 if is_drude or is_site else atomic_number(letters(name)[:1])


def _choose_readings(
    atoms: TopologyTable,
    members: np.ndarray,
    numbers: list[int],
    positions: np.ndarray | None,
    box: np.ndarray | None,
) -> None:
    """Amend a residue's ``numbers`` where a name such as CL1, NA or BR2 could mean two elements.

    The distance to the nearest atom decides: bromine lies 0.19 nm from carbon, and boron 0.16.
    """
    for place, atom in enumerate(members):
        name = letters(atoms.atom_name[atom])
        short, long = atomic_number(name[:1]), atomic_number(name[:2])
        is_stated, is_usual = atoms.atom_number[atom] != UNSTATED, name[:2] in _USUAL_TWO_LETTERS
        if long in (0, short) or numbers[place] != short or (is_stated and not short):
            continue
        if positions is None:
            numbers[place] = long if is_usual and not is_stated else short
            continue
        lengths = lengths_of(positions[members] - positions[atom], box)
        lengths[place] = np.inf
        nearest = lengths.argmin()
        bonds = RADII[[short, long]] + RADII[numbers[nearest]]
        misfit_short, misfit_long = np.abs(np.log(max(lengths[nearest], 1e-3) / bonds))
        if not short:
            misfit_short = np.inf
        if is_stated:
            if misfit_long < _TIE and misfit_short > 3 * _TIE and is_usual:
                raise InputError(
                    f"{atoms.label(atom)} is given the element {SYMBOLS[short]}, but its name and "
                    f"its bond of {lengths[nearest]:.3f} nm are those of {SYMBOLS[long]}; mend the "
                    "element in the file"
                )
        elif misfit_long < min(misfit_short + (_TIE if is_usual else -_TIE), np.log(BOND_SLACK)):
            numbers[place] = long


def _bonds(
    atoms: TopologyTable, positions: np.ndarray | None, box: np.ndarray | None
) -> np.ndarray:
    standard = _is_standard(atoms)
    named = replace(atoms, residue_name=np.where(standard, atoms.residue_name, ""))
    topology = replace(named, bonds=atoms.bonds[:0]).to_openmm()
    topology.createStandardBonds()
    # A file's record of a metal's hold on a standard residue would spoil that residue's template.
    held = (
        METALS[atoms.atom_number[atoms.bonds]] & standard[atoms.atom_residue[atoms.bonds[:, ::-1]]]
    )
    usual = np.array([(a.index, b.index) for a, b in topology.bonds()], int).reshape(-1, 2)
    bonds = _distinct(np.concatenate([usual, atoms.bonds[~held.any(axis=1)]]))
    if positions is not None and not _is_wrapped(atoms, bonds, positions, box):
        box = None
    bonds = bonds[~_false_links(atoms, bonds, positions, box)]
    if positions is None:
        return bonds
    return _distinct(np.concatenate([bonds, _seen_bonds(atoms, bonds, standard, positions, box)]))


def _is_wrapped(
    atoms: TopologyTable, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> bool:
    """Say whether the box cuts a molecule. If not it may be a false one, whose images clash."""
    following = np.flatnonzero(np.diff(atoms.atom_residue) == 0)
    first, second = np.concatenate([bonds, np.column_stack([following, following + 1])]).T
    apart = positions[first] - positions[second]
    return bool(((lengths_of(apart, box) < 0.5) & (lengths_of(apart, None) > 1)).any())


def _distinct(bonds: np.ndarray) -> np.ndarray:
    return bonds[np.sort(np.unique(np.sort(bonds) @ [2**32, 1], return_index=True)[1])]


def _are_links(atoms: TopologyTable, pairs: np.ndarray) -> np.ndarray:
    """Mark the pairs that are named like a peptide, phosphodiester or disulfide bond."""
    links = np.ptp(atoms.atom_residue[pairs], axis=1) > 0
    links[links] = [set(names) in _LINKS for names in atoms.atom_name[pairs[links]].tolist()]
    return links


def _false_links(
    atoms: TopologyTable, bonds: np.ndarray, positions: np.ndarray | None, box: np.ndarray | None
) -> np.ndarray:
    """Mark links between residues that follow each other in the file, but not in a molecule."""
    residues = atoms.atom_residue[bonds]
    links = _are_links(atoms, bonds) & (np.ptp(residues, axis=1) == 1)
    if positions is not None:
        return links & (stretch(atoms.atom_number, positions, box, bonds) > _LONGEST_LINK)
    ends = atoms.residues_with(*TERMINAL_OXYGENS) | np.isin(atoms.residue_name, list(END_CAPS))
    return links & ends[residues.min(axis=1)]


def _seen_bonds(
    atoms: TopologyTable,
    bonds: np.ndarray,
    standard: np.ndarray,
    positions: np.ndarray,
    box: np.ndarray | None,
) -> np.ndarray:
    """Return the pairs that touch and that nothing else accounts for, but no mere clashes."""
    residue_of = atoms.atom_residue
    inside = bonds[np.ptp(residue_of[bonds], axis=1) == 0]
    pieces = components(inside, len(positions))
    is_loose = pieces != pieces[np.searchsorted(residue_of, residue_of)]
    has_loose = np.bincount(residue_of, is_loose) > 0
    skipped = ((atoms.residue_name == "HOH") & ~has_loose)[residue_of] | atoms.protein_beads()
    pairs = covalent_bonds(np.where(skipped, 0, atoms.atom_number), positions, box)
    residues = residue_of[pairs]
    within = (residues[:, 0] == residues[:, 1]) & (pieces[pairs[:, 0]] != pieces[pairs[:, 1]])
    # A residue that lists no bonds of its own does not list those to its neighbours either.
    between = (residues[:, 0] != residues[:, 1]) & (has_loose & ~standard)[residues].any(axis=1)
    between &= (atoms.atom_number[pairs] > 1).all(axis=1)
    links = _are_links(atoms, pairs) & (atoms.atom_name[pairs[:, 0]] != "SG")
    likely = np.abs(stretch(atoms.atom_number, positions, box, pairs) - 1) < _MOST_STRAIN
    seen = pairs[within | ((between | links) & likely)]
    return np.concatenate([seen, _disulfides(atoms, bonds, positions, box)])


def _disulfides(
    atoms: TopologyTable, bonds: np.ndarray, positions: np.ndarray, box: np.ndarray | None
) -> np.ndarray:
    """Pair the cysteines' free sulfurs that are each other's nearest. Models stretch this bond."""
    is_free = np.bincount(bonds.ravel(), minlength=len(positions)) < 2
    in_cysteine = atoms.residue_name[atoms.atom_residue] == "CYS"
    sulfurs = np.flatnonzero((atoms.atom_name == "SG") & in_cysteine & is_free)
    if len(sulfurs) < 2:
        return bonds[:0]
    lengths = lengths_of(positions[sulfurs, None] - positions[sulfurs], box)
    np.fill_diagonal(lengths, np.inf)
    own, nearest = np.arange(len(sulfurs)), lengths.argmin(axis=1)
    mutual = (nearest[nearest] == own) & (nearest < own)
    paired = mutual & (lengths[own, nearest] < _LONGEST_DISULFIDE_NM)
    return np.column_stack([sulfurs[paired], sulfurs[nearest[paired]]])
