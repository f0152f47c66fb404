"""The built-in featurizers. Distances are in nm, and a torsion gives its sine and its cosine."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from pydantic import BeforeValidator, Field, PlainSerializer, PositiveFloat, PositiveInt

from adaptive_fs.errors import InputError
from adaptive_fs.hookspecs import Provider, hookimpl
from adaptive_fs.options import Dimension, InputFile, Length, Options
from adaptive_fs.values import Features

if TYPE_CHECKING:
    import mdtraj as md

    from adaptive_fs.biases import Definition

    class Table(Protocol):
        def definitions(self, boxed: bool) -> dict[str, Definition]: ...
        def __call__(self, trajectory: md.Trajectory) -> Features: ...


_PER_LENGTH = Dimension("an inverse length", "50/nm", {"/nm": 1, "/A": 10})
_PerLength = Annotated[
    float, Field(gt=0), BeforeValidator(_PER_LENGTH.parse), PlainSerializer(_PER_LENGTH.format)
]

_MOST_DEFAULT_TORSIONS = 320
_MOST_DEFAULT_DISTANCES = 300
_RESIDUES = "An MDTraj selection of the amino acids to use; by default all."
_HEAVY_ATOMS = "An MDTraj selection of the atoms to use; by default peptides and ligands."
_THINNING = "Thin the atoms evenly until there are at most this many features."


def _tables() -> ModuleType:
    from adaptive_fs.features import tables

    return tables


class _Featurizer(Options):
    def featurize(self, trajectory: md.Trajectory) -> Features:
        return self._table_for(trajectory)(trajectory)

    def definitions(self, trajectory: md.Trajectory) -> dict[str, Definition]:
        """Return what each feature that can be made a force is, in terms of atoms, by its name."""
        return self._table_for(trajectory).definitions(trajectory.unitcell_lengths is not None)

    def _table_for(self, trajectory: md.Trajectory) -> Table:
        from adaptive_fs.features.structure import structure_of

        tables = structure_of(trajectory.topology).tables
        if self not in tables:
            frame = trajectory.slice(0, copy=False)
            tables[self] = self._table(frame)
        return tables[self]

    def _table(self, frame: md.Trajectory) -> Table:
        raise NotImplementedError


class BackboneTorsions(_Featurizer):
    """Backbone torsions of amino acids, never across a gap in the chain."""

    selection: str | None = Field(default=None, description=_RESIDUES)
    angles: tuple[Literal["phi", "psi", "omega"], ...] = Field(
        ("phi", "psi"), min_length=1, description="The torsions of each residue."
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().backbone(frame, self.selection, self.angles)


class SideChainTorsions(_Featurizer):
    """Side-chain torsions, blind to flips that only swap identical atoms."""

    selection: str | None = Field(default=None, description=_RESIDUES)
    angles: tuple[Literal["chi1", "chi2", "chi3", "chi4"], ...] = Field(
        ("chi1", "chi2"), min_length=1, description="The torsions of each residue that has them."
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().side_chains(frame, self.selection, self.angles)


class RotatableTorsions(_Featurizer):
    """A torsion about each rotatable bond of a small molecule."""

    selection: str | None = Field(default=None, description=_HEAVY_ATOMS)
    required: bool = Field(
        default=True, description="Refuse a molecule that has no rotatable bond."
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().rotatable(frame, self.selection, self.required)


class AlphaCarbonDistances(_Featurizer):
    """Distances between CA atoms, within and between chains."""

    selection: str | None = Field(default=None, description=_RESIDUES)
    min_separation: PositiveInt = Field(
        default=3,
        description="Within a chain, use only pairs at least this many residues apart.",
    )
    max_features: PositiveInt | None = Field(default=None, description=_THINNING)

    def _table(self, frame: md.Trajectory) -> Table:
        options = self.selection, self.min_separation, self.max_features
        return _tables().alpha_carbon_pairs(frame, *options)


class LigandDistances(_Featurizer):
    """Distances from each ligand to the CA atoms."""

    ligand: str | None = Field(
        default=None,
        description="An MDTraj selection of the ligands. By default those that are found, of "
        "which there must be 1 to 4.",
    )
    selection: str | None = Field(default=None, description=_RESIDUES)
    point: Literal["centre", "nearest"] = Field(
        default="centre",
        description="Measure from the centre of the ligand's heavy atoms, or from the nearest of "
        "them.",
    )
    max_features: PositiveInt | None = Field(
        default=None,
        description="Thin the CA atoms evenly until there are at most this many features, but one "
        "at least for each ligand.",
    )

    def _table(self, frame: md.Trajectory) -> Table:
        options = self.ligand, self.selection, self.point == "nearest", self.max_features
        return _tables().ligand_to_alpha_carbons(frame, *options)


class HeavyAtomDistances(_Featurizer):
    """Distances between heavy atoms that are at least three bonds apart."""

    selection: str | None = Field(default=None, description=_HEAVY_ATOMS)
    max_features: PositiveInt | None = Field(default=None, description=_THINNING)

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().heavy_atom_pairs(frame, self.selection, self.max_features)


class ListedDistances(_Featurizer):
    """Distances between atoms that you list."""

    atoms: tuple[Annotated[tuple[str, ...], Field(min_length=2, max_length=2)], ...] = Field(
        min_length=1,
        description='Pairs of atoms. Each atom is a residue label and an atom name, like "ALA2 '
        'CA", or an MDTraj selection of one atom.',
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().listed_distances(frame, self.atoms)


class ListedTorsions(_Featurizer):
    """Torsions of atoms that you list."""

    atoms: tuple[Annotated[tuple[str, ...], Field(min_length=4, max_length=4)], ...] = Field(
        min_length=1, description="Lists of four atoms, each written as for `distances`."
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().listed_torsions(frame, self.atoms)


class Rmsd(_Featurizer):
    """RMSD from a reference structure, after the best fit."""

    reference: InputFile = Field(description="A structure file. Its first frame is used.")
    selection: str | None = Field(
        default=None,
        description="An MDTraj selection, made in both structures, whose heavy atoms are "
        "compared. By default the CA atoms, or heavy atoms below 4 amino acids.",
    )
    label: str | None = Field(
        default=None,
        description="Names the feature `rmsd(label)`. By default the file's stem, with any "
        "selection. Set it if two references have one stem.",
    )

    def _table(self, frame: md.Trajectory) -> Table:
        return _tables().rmsd(frame, self.reference, self.selection, self.label)


class NativeContacts(_Featurizer):
    """The fraction of a reference structure's contacts that are formed."""

    reference: InputFile = Field(description="A structure file. Its first frame is used.")
    selection: str | None = Field(
        default=None,
        description="An MDTraj selection, made in both structures, whose heavy atoms are used. By "
        "default the amino acids.",
    )
    label: str | None = Field(
        default=None, description="Names the feature `q(label)`. By default the file's stem."
    )
    cutoff: Annotated[Length, Field(gt=0)] | None = Field(
        default=None,
        description="Atoms this close in the reference are in contact. By default 0.45 nm, or "
        "1 nm between CA atoms where there are no side chains.",
    )
    beta: _PerLength = Field(default=50.0, description="How sharply a contact breaks.")
    lambda_constant: PositiveFloat | None = Field(
        default=None,
        description="A contact is half formed at this many times its length in the reference. By "
        "default 1.8, or 1.2 where there are no side chains.",
    )

    def _table(self, frame: md.Trajectory) -> Table:
        options = self.selection, self.label, self.cutoff, self.beta, self.lambda_constant
        return _tables().native_contacts(frame, self.reference, *options)


def default_feature_tables(
    topology: md.Topology, start_structure: Path | None = None
) -> list[dict[str, Any]]:
    """Return the [[features]] tables that suit a topology: at most about 1,300 features.

    ``start_structure`` is a file of the same molecules. If they are folded in it, Q is added.
    """
    from adaptive_fs.features.structure import structure_of

    structure = structure_of(topology)
    n_residues, n_ligands = len(structure.amino_acids), len(structure.ligands)
    n_heavy = len(structure.heavy_atoms(sorted(structure.solute)))
    bounded = {"max_features": _MOST_DEFAULT_DISTANCES}
    if n_heavy < 2:
        raise InputError("no molecule here has default features; list some under [[features]]")
    if n_residues < 4:
        tables: list[dict[str, Any]] = [{"name": "heavy-atom-distances", **bounded}]
        if n_heavy <= _MOST_DEFAULT_TORSIONS:
            tables.insert(0, {"name": "rotatable-torsions", "required": False})
        return tables
    tables = []
    if {"N", "C"} <= structure.atoms[structure.amino_acids[1]].keys():
        if 2 * n_residues <= _MOST_DEFAULT_TORSIONS:
            tables.append({"name": "backbone-torsions"})
        elif n_residues <= _MOST_DEFAULT_TORSIONS:
            # ψ tells helix from strand and follows peptide flips; φ mostly stays in one basin.
            tables.append({"name": "backbone-torsions", "angles": ["psi"]})
    tables.append({"name": "ca-distances", **bounded})
    if 0 < n_ligands <= _tables().MOST_LIGANDS:
        tables.append({"name": "ligand-ca-distances", **bounded})
        names = sorted({structure.kinds[residue] for residue in structure.ligands})
        ligands = " or ".join(f"resname '{name}'" for name in names)
        tables.append({"name": "rotatable-torsions", "selection": ligands, "required": False})
    if start_structure and _tables().holds_a_fold(start_structure):
        reference = str(start_structure.absolute())
        tables.append({"name": "native-contacts", "reference": reference, "label": "start"})
    return tables


@hookimpl
def afs_featurizers() -> Iterator[Provider]:
    yield Provider("backbone-torsions", BackboneTorsions)
    yield Provider("side-chain-torsions", SideChainTorsions)
    yield Provider("rotatable-torsions", RotatableTorsions)
    yield Provider("ca-distances", AlphaCarbonDistances)
    yield Provider("ligand-ca-distances", LigandDistances)
    yield Provider("heavy-atom-distances", HeavyAtomDistances)
    yield Provider("distances", ListedDistances)
    yield Provider("torsions", ListedTorsions)
    yield Provider("rmsd", Rmsd)
    yield Provider("native-contacts", NativeContacts)
