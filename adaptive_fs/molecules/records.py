"""The atoms of PDB, gro and psf files exactly as written, before anything is inferred.

OpenMM's and MDTraj's readers drop atoms whose names repeat, forget names such as HIP, and do not
say which elements they guessed.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from adaptive_fs.molecules.elements import atomic_number
from adaptive_fs.molecules.names import AMINO_ACIDS
from adaptive_fs.molecules.perception import UNSTATED
from adaptive_fs.molecules.topology import TopologyTable, split_residue_id

_WATERS = ("HOH", "WAT", "SOL", "TIP3")


class Row(NamedTuple):
    """An atom. ``chain`` is a name, and a count that changes wherever the file ends a chain."""

    name: str
    residue: str
    residue_id: str
    chain: tuple[str, int] = ("", 0)
    element: int = UNSTATED


def table_of(
    rows: Sequence[Row], bonds: Sequence[Sequence[int]] | np.ndarray = ()
) -> TopologyTable:
    """Group atoms into residues and chains. ``bonds`` are pairs of indices into ``rows``."""
    firsts: list[int] = []
    for index, row in enumerate(rows):
        first = rows[firsts[-1]] if firsts else None
        # Neighbours share a number where insertion codes were lost, or in a large box of water.
        again = first and row.name == first.name and _starts_again(rows, firsts[-1], index)
        if not first or row[1:4] != first[1:4] or again:
            firsts.append(index)
    leaders = [rows[index] for index in firsts]
    ids = [split_residue_id(row.residue_id, place) for place, row in enumerate(leaders)]
    starts = [
        place == 0 or row.chain != leaders[place - 1].chain for place, row in enumerate(leaders)
    ]
    return TopologyTable(
        atom_name=np.array([row.name for row in rows], str),
        atom_number=np.array([row.element for row in rows], int),
        atom_residue=np.repeat(np.arange(len(firsts)), np.diff([*firsts, len(rows)])),
        residue_name=np.array([row.residue for row in leaders], str),
        residue_number=np.array([number for number, _ in ids], int),
        residue_code=np.array([code for _, code in ids], str),
        residue_chain=np.cumsum(starts, dtype=int) - 1,
        chain_name=np.array([row.chain[0] for row in leaders], str)[np.flatnonzero(starts)],
        bonds=np.array(bonds, dtype=np.int64).reshape(-1, 2),
    )


def _starts_again(rows: Sequence[Row], first: int, index: int) -> bool:
    """Say whether a water, an ion or an amino acid lies between two atoms of one name."""
    residue, between = rows[first].residue, (rows[i].name for i in range(first, index))
    if residue in AMINO_ACIDS:
        return "CA" in between
    if residue in _WATERS:
        return rows[index].name.startswith("O") or index - first > 2
    return index - first == 1 and rows[index].name == residue


class PdbModel(NamedTuple):
    """The first model of a PDB file. Lengths are in nm.

    ``ambiguous`` lists the residues that have other locations too.
    ``cell`` is three lengths and three angles in degrees.
    """

    atoms: TopologyTable
    positions: np.ndarray
    models: int
    cell: list[float] | None
    space_group: str
    has_deuterium: bool
    ambiguous: list[int]


def read_pdb(text: str) -> PdbModel:
    """Read the first model, which ends at ENDMDL, END or the next MODEL."""
    lines, chains, connections = [], [], []
    cell, space_group, chain_ends, models, is_open = None, "", 0, 0, False
    for line in text.splitlines():
        kind = line[:6].rstrip().upper()
        if kind.startswith("ATOM") or kind == "HETATM":
            models, is_open = models + (not is_open), True
            if models == 1:
                lines.append(line.ljust(80))
                chains.append((lines[-1][21].strip(), chain_ends))
        elif kind in ("END", "ENDMDL", "MODEL"):
            is_open = False
        elif kind.startswith("TER"):
            chain_ends += 1
        elif kind == "CONECT":
            connections.append([line[k : k + 5].strip() for k in range(6, 31, 5)])
        elif kind == "CRYST1" and cell is None:
            cell = [float(line[k : k + 9]) / 10 for k in (6, 15, 24)]
            cell += [float(line[k : k + 7]) for k in (33, 40, 47)]
            space_group = line[55:66].strip()
    if not lines:
        raise ValueError("it holds no atoms")
    records = _first_locations(lines, chains)
    lines = [lines[record] for record in records]
    symbols = [line[76:78].strip().upper() for line in lines]
    rows = [
        Row(
            line[12:16].strip(),
            line[17:21].strip(),
            _pdb_residue_id(line),
            chains[record],
            0 if symbol in ("EP", "VS") else atomic_number(symbol) or UNSTATED,
        )
        for record, line, symbol in zip(records, lines, symbols, strict=True)
    ]
    serials = {line[6:11].strip(): index for index, line in enumerate(lines)}
    serials.pop("", None)
    bonds = [
        (serials[first], serials[other])
        for first, *others in connections
        for other in others
        if first in serials and other in serials and other != first
    ]
    xyz = np.array([[float(line[k : k + 8]) for k in (30, 38, 46)] for line in lines]) * 0.1
    atoms = table_of(rows, bonds)
    ambiguous = np.unique(atoms.atom_residue[[line[16] != " " for line in lines]]).tolist()
    return PdbModel(atoms, xyz, models, cell, space_group, "D" in symbols, ambiguous)


def _first_locations(lines: list[str], chains: list[tuple[str, int]]) -> list[int]:
    """Keep the first location of each atom, and the first residue of those that share a place."""
    kept, locations, residues = [], dict[object, str](), dict[object, str]()
    for index, (line, chain) in enumerate(zip(lines, chains, strict=True)):
        place, location = (chain, line[22:27]), line[16]
        same_residue = residues.setdefault(place, line[17:21]) == line[17:21]
        same_location = locations.setdefault((place, line[12:16]), location) == location
        if location == " " or (same_residue and same_location):
            kept.append(index)
    return kept


def _pdb_residue_id(line: str) -> str:
    number, code = line[22:26].strip(), line[26].strip()
    # Past 9999, OpenMM counts on in hexadecimal from A000, and Amber takes the next column.
    if len(number) == 4 and number[0] in "ABCDEF" and set(number) <= set("0123456789ABCDEF"):
        number = str(int(number, 16) - 0xA000 + 10_000)
    return number + code


def read_psf(text: str) -> tuple[TopologyTable, np.ndarray]:
    """Return a psf's atoms and bonds, with a chain for each segment, and the masses in amu."""
    lines = iter(line for line in text.splitlines() if line.strip())

    def count(section: str) -> int:
        header = next((line for line in lines if f"!{section}" in line.upper()), None)
        if header is None:
            raise ValueError(f"it has no {section} section")
        return int(header.split()[0])

    fields = [line.split() for line in islice(lines, count("NATOM"))]
    ends: list[int] = []
    n_bonds = count("NBOND")
    while len(ends) < 2 * n_bonds:
        ends += [int(word) - 1 for word in next(lines).split()]
    atoms = table_of([Row(w[4], w[3], w[2], (w[1], 0)) for w in fields], np.reshape(ends, (-1, 2)))
    return atoms, np.array([float(w[7]) for w in fields])
