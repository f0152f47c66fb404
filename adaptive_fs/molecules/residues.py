"""What the residues of a topology are, what to call them, and which form one molecule."""

import weakref
from collections import Counter
from collections.abc import Hashable
from itertools import groupby, pairwise
from typing import Any

import mdtraj as md
import numpy as np

from adaptive_fs.molecules.names import (
    BASE_LETTERS,
    CAPS,
    END_CAPS,
    RESIDUE_VARIANTS,
    TERMINAL_OXYGENS,
)

_SUGAR = {"C1'", "C3'", "C4'"}
_STRAND_END_HYDROGENS = {"HO3'", "H3T"}
_FEWEST_LIGAND_ATOMS = 3


class Structure:
    """A topology, read once. It holds indices only, so it does not keep the topology alive.

    For each residue: ``atoms`` (name to index), ``kinds`` (the standard name), ``labels`` (unique,
    like ``B:GLY7A``) and ``molecule`` (a number that the residues of a chain share).
    ``amino_acids``, ``peptide`` (those and the caps), ``nucleotides``, ``polymer`` (amino acids and
    nucleotides) and ``ligands`` are residue indices. ``tables`` is the featurizers' cache.
    """

    def __init__(self, topology: md.Topology) -> None:
        residues = list(topology.residues)
        # Older files write a sugar's primes as stars.
        self.atoms = [{a.name.replace("*", "'"): a.index for a in r.atoms} for r in residues]
        self.kinds = [RESIDUE_VARIANTS.get(r.name, r.name) for r in residues]
        self.residue_of = np.zeros(topology.n_atoms, int)
        self.atom_names = [""] * topology.n_atoms
        self.elements = [""] * topology.n_atoms
        for residue in residues:
            repeats = Counter(atom.name for atom in residue.atoms)
            for place, atom in enumerate(residue.atoms, 1):
                unique = atom.name if repeats[atom.name] == 1 else f"{atom.name}#{place}"
                self.atom_names[atom.index] = unique.replace(" ", "")
                self.residue_of[atom.index] = residue.index
                self.elements[atom.index] = atom.element.symbol if atom.element else "VS"
        self.heavy = [
            [a.index for a in r.atoms if self.elements[a.index] not in ("H", "D", "VS")]
            for r in residues
        ]
        self.amino_acids = [r.index for r in residues if self._is_amino_acid(r, residues)]
        self.peptide = peptide = {*self.amino_acids, *(r.index for r in residues if r.name in CAPS)}
        links = self._phosphate_links(topology)
        self.nucleotides = sorted({*links, *(index - 1 for index in links)})
        self.polymer = sorted({*self.amino_acids, *self.nucleotides})
        chained = peptide.union(self.nucleotides)
        self.ligands = [
            r.index
            for r in residues
            if r.index not in chained and len(self.heavy[r.index]) >= _FEWEST_LIGAND_ATOMS
        ]
        self.solute = chained.union(self.ligands)
        self.molecule = np.arange(len(residues))
        for before, r in pairwise(residues):
            if r.index in links or (
                {before.index, r.index} <= peptide and self._continues(before, r)
            ):
                self.molecule[r.index] = self.molecule[before.index]
        self.labels = _labels(residues, self.amino_acids, self.solute)
        self.tables: dict[Hashable, Any] = {}

    def _is_amino_acid(self, residue: Any, residues: list[Any]) -> bool:
        atoms, index = self.atoms[residue.index], residue.index
        if "CA" not in atoms or residue.name in CAPS:
            return False
        if _has_protein_name(residue):
            return True
        # An unknown residue needs a backbone and a place in a chain; ions and ligands have neither.
        neighbours = [residues[i] for i in (index - 1, index + 1) if 0 <= i < len(residues)]
        return {"N", "C"} <= atoms.keys() and any(
            (_has_protein_name(other) or {"N", "CA", "C"} <= self.atoms[other.index].keys())
            and abs(other.resSeq - residue.resSeq) <= 1
            and self._continues(*sorted((residue, other), key=lambda r: r.index))
            for other in neighbours
        )

    def _phosphate_links(self, topology: md.Topology) -> set[int]:
        """Return the nucleotides that continue a strand. One that stands alone is a ligand."""
        candidates = [
            (before, after)
            for before, after in pairwise(topology.residues)
            if {"O3'", *_SUGAR} <= self.atoms[before.index].keys()
            and {"P", *_SUGAR} <= self.atoms[after.index].keys()
            and not _STRAND_END_HYDROGENS & self.atoms[before.index].keys()
            and self._continues(before, after)
        ]
        bonds = {frozenset((a.index, b.index)) for a, b in topology.bonds} if candidates else set()
        links = set()
        for before, after in candidates:
            # Cofactors have sugars and phosphates too, so an unknown name needs more evidence.
            known = (before.name in BASE_LETTERS) + (after.name in BASE_LETTERS)
            bond = frozenset((self.atoms[before.index]["O3'"], self.atoms[after.index]["P"]))
            if known == 2 or (known and after.resSeq - before.resSeq <= 1) or bond in bonds:
                links.add(after.index)
        return links

    def _continues(self, before: Any, after: Any) -> bool:
        """Formats without chains mark a chain's end only by its last atoms or by the numbering."""
        return (
            before.chain.index == after.chain.index
            and before.name not in END_CAPS
            and after.name != "ACE"
            and not TERMINAL_OXYGENS & self.atoms[before.index].keys()
            and after.resSeq >= before.resSeq
        )

    @property
    def alpha_carbons(self) -> np.ndarray:
        return np.array([self.atoms[r]["CA"] for r in self.amino_acids], int)

    def trace(self, residues: list[int]) -> np.ndarray:
        """Return one atom for each residue of ``polymer``: its CA, or its C1′."""
        return np.array([self.atoms[r].get("CA", self.atoms[r].get("C1'")) for r in residues], int)

    def chains(self, residues: list[int]) -> list[list[int]]:
        """Split sorted residues by molecule."""
        return [list(chain) for _, chain in groupby(residues, self.molecule.__getitem__)]

    def heavy_atoms(self, residues: list[int]) -> np.ndarray:
        return np.array([atom for residue in residues for atom in self.heavy[residue]], int)

    def apart(self, pairs: np.ndarray) -> np.ndarray:
        """Say which of the (pairs, 2) atoms are in different molecules."""
        first, second = self.molecule[self.residue_of[pairs]].T
        return first != second

    def atom_label(self, atom: int) -> str:
        return f"{self.labels[self.residue_of[atom]]} {self.atom_names[atom]}"


def _has_protein_name(residue: Any) -> bool:
    return residue.is_protein or residue.name in RESIDUE_VARIANTS


def _labels(residues: list[Any], amino_acids: list[int], solute: set[int]) -> list[str]:
    labels = [
        f"{r.name}{r.resSeq}{getattr(r, 'insertion_code', '') or ''}".replace(" ", "")
        for r in residues
    ]
    places = {(labels[i], residues[i].chain.index) for i in solute}
    several = len({residues[i].chain.index for i in amino_acids}) > 1
    if several or len(places) > len({labels[i] for i in solute}):
        chains = [(r.chain.chain_id or "").strip() or r.chain.index for r in residues]
        labels = [f"{chain}:{label}" for chain, label in zip(chains, labels, strict=True)]
    seen: Counter[str] = Counter()
    for i, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[i] = f"{label}#{seen[label]}"
    return labels


_structures: dict[int, Structure] = {}


def structure_of(topology: md.Topology) -> Structure:
    """Return the topology's Structure, which is worked out once."""
    # By identity, since hashing a topology walks every atom and ignores insertion codes.
    key = id(topology)
    if key not in _structures:
        _structures[key] = Structure(topology)
        weakref.finalize(topology, _structures.pop, key)
    return _structures[key]
