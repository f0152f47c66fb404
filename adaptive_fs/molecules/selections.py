"""Turns what users type into atoms: MDTraj selections, and labels such as ``ALA2 CA``."""

import re
from collections.abc import Iterator
from typing import Any

import mdtraj as md
import numpy as np
from mdtraj.core.selection import parse_selection

from adaptive_fs.errors import InputError, suggest
from adaptive_fs.molecules.residues import structure_of

_KEYWORDS = {
    *("all", "none", "protein", "backbone", "sidechain", "nucleic", "water"),
    *("and", "or", "not", "to", "name", "index", "element", "symbol", "mass", "chainid", "segname"),
    *("resname", "resn", "resSeq", "residue", "resid"),
}
_BACKBONE = ("N", "CA", "C", "O")


def select_atoms(topology: md.Topology, selection: str) -> np.ndarray:
    """Return the sorted atoms of an MDTraj selection, or refuse one that is wrong or empty.

    ``protein``, ``backbone``, ``sidechain``, ``nucleic`` and ``water`` go by our residue kinds.
    """
    try:
        wanted = parse_selection(selection).expr
        atoms = np.sort([atom.index for atom in _with_our_kinds(topology) if wanted(atom)])
    except Exception:
        problem = f"cannot read the selection '{selection}'"
    else:
        if len(atoms):
            return atoms
        problem = f"the selection '{selection}' matches no atom"
    raise InputError(f"{problem}; {_mend_of(topology, selection)}")


class _Amended:
    """An MDTraj atom or residue, with some of its attributes replaced."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        vars(self).update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _with_our_kinds(topology: md.Topology) -> Iterator[_Amended]:
    structure = structure_of(topology)
    nucleotides = set(structure.nucleotides)
    for residue in topology.residues:
        is_protein = residue.index in structure.peptide or residue.is_protein
        elements = sorted(structure.elements[atom.index] for atom in residue.atoms)
        ours = _Amended(
            residue,
            is_protein=is_protein,
            is_nucleic=residue.index in nucleotides,
            is_water=residue.is_water or [e for e in elements if e != "VS"] == ["H", "H", "O"],
        )
        for atom in residue.atoms:
            yield _Amended(
                atom,
                residue=ours,
                is_backbone=is_protein and atom.name in _BACKBONE,
                is_sidechain=is_protein and atom.name not in (*_BACKBONE, "H", "HA"),
            )


def _mend_of(topology: md.Topology, selection: str) -> str:
    """Name the nearest choice for the first word that is neither a keyword nor in the topology."""
    residues = {residue.name for residue in topology.residues}
    names = {"resname": residues, "resn": residues, "name": {atom.name for atom in topology.atoms}}
    choices = _KEYWORDS
    for word in re.findall(r"\w+", selection):
        if word in _KEYWORDS:
            choices = names.get(word, _KEYWORDS)
        elif word not in choices and not word.isdecimal():
            return f"'{word}' is unknown; {suggest(word, choices)}"
    return 'write it like "resname BEN" or "resSeq 10 to 40 and name CA"'


def find_atom(topology: md.Topology, text: str) -> int:
    """Return the atom that a label such as ``ALA2 CA``, or a selection of one atom, stands for."""
    structure, words = structure_of(topology), text.split()
    if len(words) == 2:
        label, name = (word.upper() for word in words)
        labels = [known.upper() for known in structure.labels]
        if label in labels:
            atoms = np.flatnonzero(structure.residue_of == labels.index(label))
            names = {structure.atom_names[atom].upper(): int(atom) for atom in atoms}
            if name not in names:
                raise InputError(f"{words[0]} has no atom '{words[1]}'; {suggest(name, names)}")
            return names[name]
        if any(character.isdigit() for character in label):
            hint = suggest(label, structure.labels)
            raise InputError(f"there is no residue '{words[0]}'; {hint}")
    atoms = select_atoms(topology, text)
    if len(atoms) > 1:
        example = structure.atom_label(atoms[0])
        raise InputError(f"'{text}' matches {len(atoms)} atoms; name one, like \"{example}\"")
    return int(atoms[0])
