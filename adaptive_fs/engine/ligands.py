"""Puts ligands into a structure, and their parameters into its force field."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from openmm import app

from adaptive_fs.engine.contexts import draw_seed
from adaptive_fs.engine.draft import Draft
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError, suggest
from adaptive_fs.molecules.files import StructureFile, explained, suffix_of
from adaptive_fs.molecules.names import SMALL_MOLECULE_SUFFIXES
from adaptive_fs.molecules.topology import TopologyTable

if TYPE_CHECKING:
    from adaptive_fs.engine.small_molecules import SmallMolecule

DEFAULT_LIGAND_FORCE_FIELD = "openff-2.3.0"
INSTALL_LINE = "conda env create -f environment.yml && conda activate adaptive-fs"


class FreeLigand(NamedTuple):
    """A ligand that is to be placed in the solvent: its atoms, and (atoms, 3) positions in nm."""

    atoms: TopologyTable
    positions: np.ndarray


def is_small_molecule(path: Path) -> bool:
    return suffix_of(path) in SMALL_MOLECULE_SUFFIXES


def read_small(given: Path | str, rng: np.random.Generator) -> "SmallMolecule":
    """Read a small molecule, or say how to install what that needs."""
    for package in ("rdkit", "openmmforcefields", "openff", "openff.toolkit"):
        if not find_spec(package):
            raise InputError(
                f"a small molecule's parameters need the package {package}, from conda-forge; in "
                f"the folder of adaptive-fs, run `{INSTALL_LINE}`"
            )
    from adaptive_fs.engine.small_molecules import read_molecule

    return read_molecule(given, draw_seed(rng))


def as_structure(path: Path, molecule: "SmallMolecule") -> StructureFile:
    """Return a small molecule as the whole of a structure."""
    return StructureFile(path, molecule.positions, None, molecule.table("LIG"), lists_bonds=True)


@dataclass
class Ligands:
    """The molecules of ``system.ligands``, and any that are the structure itself."""

    listed: list["SmallMolecule"]
    structures: list["SmallMolecule"]

    def match(self, draft: Draft, dropped: list[str]) -> tuple[Draft, list[FreeLigand], list[str]]:
        """Replace the residues that have a ligand's graph. Return the other ligands, and notes."""
        free, notes, done = list[FreeLigand](), [], 0
        for molecule in self.listed:
            atoms, found = draft.atoms, {}
            is_heavy = atoms.atom_number > 1
            size = np.count_nonzero(molecule.table("").atom_number > 1)
            is_alike = np.bincount(atoms.atom_residue, is_heavy) == size
            is_alike[atoms.atom_residue[draft.links[is_heavy[draft.links].all(axis=1)]]] = False
            is_alike[len(is_alike) - done :] = False
            for residue in np.flatnonzero(
                is_alike & ~np.isin(np.char.upper(atoms.residue_name), ["HOH", *dropped])
            ).tolist():
                own = np.flatnonzero((atoms.atom_residue == residue) & is_heavy)
                if posed := molecule.posed_as(atoms.subset(own), draft.positions[own]):
                    found[residue] = posed
                    notes.append(
                        f"{draft.label(residue)} has the bond orders and hydrogens of "
                        f"{molecule.source}, and the pose in '{draft.path.name}'."
                    )
            for residue, posed in found.items():
                table = posed.table(
                    atoms.residue_name[residue],
                    atoms.residue_number[residue],
                    atoms.residue_code[residue],
                    atoms.chain_name[atoms.residue_chain[residue]],
                )
                draft = draft.joined(table, posed.positions)
            draft, done = (
                draft.without(np.isin(draft.atoms.atom_residue, list(found))),
                done + len(found),
            )
            if not found:
                name = f"LG{len(free) + 1}" if free else "LIG"
                free.append(FreeLigand(molecule.table(name, len(free) + 1), molecule.positions))
                notes.append(
                    f"No residue of '{draft.path.name}' matches {molecule.source}, so it is placed "
                    f"in the solvent as {name}."
                )
        return draft, free, notes

    def parameterise(
        self, forcefield: app.ForceField, settings: SystemSettings, is_charmm: bool
    ) -> list[str]:
        """Give ``forcefield`` a template for each molecule, and return a note on each."""
        name = settings.ligand_forcefield or DEFAULT_LIGAND_FORCE_FIELD
        if not (self.listed or self.structures):
            if settings.ligand_forcefield:
                raise InputError("system.ligand_forcefield needs system.ligands; add or remove one")
            return []
        if is_charmm:
            raise InputError(
                f"{name} is made for Amber's force fields, not CHARMM's; remove system.forcefield, "
                "or bring the ligand's CGenFF parameters in a psf"
            )
        return list(_load_templates(forcefield, name, [*self.listed, *self.structures]))


def _load_templates(
    forcefield: app.ForceField, name: str, molecules: Sequence["SmallMolecule"]
) -> Iterator[str]:
    with _quiet():
        from openff.toolkit import Molecule
        from openmmforcefields.generators import GAFFTemplateGenerator, SMIRNOFFTemplateGenerator

        kind = GAFFTemplateGenerator if name.startswith("gaff") else SMIRNOFFTemplateGenerator
        known = [
            *GAFFTemplateGenerator.INSTALLED_FORCEFIELDS,
            *SMIRNOFFTemplateGenerator.INSTALLED_FORCEFIELDS,
        ]
        if name not in known:
            raise InputError(
                f"system.ligand_forcefield: '{name}' is not installed; {suggest(name, known)}"
            )
        generator, seen = kind(forcefield=name), set()
        for small in molecules:
            with explained(
                f"{name} cannot parameterise {small.source}",
                "choose another system.ligand_forcefield",
            ):
                molecule = Molecule.from_rdkit(
                    small.mol, allow_undefined_stereo=True, hydrogens_are_explicit=True
                )
                # The library would take any charges in the file over the force field's own.
                molecule.partial_charges = None
                if (smiles := molecule.to_smiles(isomeric=False)) not in seen:
                    seen.add(smiles)
                    forcefield.loadFile(io.StringIO(generator.generate_residue_template(molecule)))
                    charge = round(molecule.total_charge.m)
                    yield f"Parameterised {small.source} with {name}; its charge is {charge:+d}."


@contextmanager
def _quiet() -> Iterator[None]:
    """These libraries warn of optional toolkits, and of much else that is no news."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
