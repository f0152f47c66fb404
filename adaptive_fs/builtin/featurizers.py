"""The built-in featurizers. Distances are in nm, and a torsion gives its sine and its cosine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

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

_Cutoff = Annotated[Length, Field(gt=0)]

_BETA = "How sharply a contact breaks."
_REFERENCE = "A structure file. Its first frame is used."
_SEPARATION = "Within a chain, use only pairs at least this many residues apart."
_NUCLEOTIDES = "An MDTraj selection of the nucleotides to use; by default all."
_RESIDUES = "An MDTraj selection of the amino acids to use; by default all."
_HEAVY_ATOMS = "An MDTraj selection of the atoms to use; by default chains and ligands."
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
        from adaptive_fs.molecules.residues import structure_of

        tables = structure_of(trajectory.topology).tables
        key = repr(self)  # options that hold a table cannot be hashed
        if key not in tables:
            tables[key] = self._table(trajectory.slice(0, copy=False))
        return tables[key]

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
    min_separation: PositiveInt = Field(default=3, description=_SEPARATION)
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

    reference: InputFile = Field(description=_REFERENCE)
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

    reference: InputFile = Field(description=_REFERENCE)
    selection: str | None = Field(
        default=None,
        description="An MDTraj selection, made in both structures, whose heavy atoms are used. By "
        "default the amino acids and nucleotides.",
    )
    label: str | None = Field(
        default=None, description="Names the feature `q(label)`. By default the file's stem."
    )
    cutoff: _Cutoff | None = Field(
        default=None,
        description="Atoms this close in the reference are in contact. By default 0.45 nm, or "
        "1 nm between CA atoms where there are no side chains.",
    )
    beta: _PerLength = Field(default=50.0, description=_BETA)
    lambda_constant: PositiveFloat | None = Field(
        default=None,
        description="A contact is half formed at this many times its length in the reference. By "
        "default 1.8, or 1.2 where there are no side chains.",
    )
    interface: bool = Field(default=False, description="Use only contacts between molecules.")

    def _table(self, frame: md.Trajectory) -> Table:
        options = self.selection, self.label, self.cutoff, self.beta, self.lambda_constant
        return _tables().native_contacts(frame, self.reference, *options, self.interface)


class ResidueContacts(_Featurizer):
    """Whether two residues touch, from 0 to 1."""

    selection: str | None = Field(
        default=None,
        description="An MDTraj selection whose heavy atoms are used. By default the amino acids "
        "and nucleotides.",
    )
    partner: str | None = Field(
        default=None,
        description="A second selection, such as a ligand. Only contacts between the two are used.",
    )
    reference: InputFile | None = Field(
        default=None, description="A structure file. Only the contacts formed in it are used."
    )
    scheme: Literal["closest-heavy", "ca"] | None = Field(
        default=None,
        description="Measure between the closest heavy atoms, or between CA atoms. By default the "
        "former, if there are side chains.",
    )
    cutoff: _Cutoff | None = Field(
        default=None,
        description="A contact is half formed at this distance. By default 0.45 nm, or 0.8 nm "
        "between CA atoms.",
    )
    beta: _PerLength = Field(default=50.0, description=_BETA)
    min_separation: PositiveInt = Field(default=3, description=_SEPARATION)
    max_features: PositiveInt | None = Field(default=None, description=_THINNING)

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.residue_contacts import residue_contacts

        selections = [self.selection, *filter(None, [self.partner])]
        options = self.scheme, self.cutoff, self.beta, self.min_separation, self.max_features
        return residue_contacts(frame, selections, self.reference, *options)


class LigandRmsd(_Featurizer):
    """A ligand's RMSD from a reference pose, after fitting the receptor."""

    reference: InputFile = Field(description=_REFERENCE)
    ligand: str | None = Field(
        default=None,
        description="An MDTraj selection of the ligand, made in both structures. By default the "
        "only one that is no cofactor or additive.",
    )
    selection: str | None = Field(
        default=None,
        description="An MDTraj selection, made in both structures, whose heavy atoms are fitted. "
        "By default the CA atoms, and C1' of nucleotides.",
    )
    label: str | None = Field(
        default=None,
        description="Names the feature `rmsd(ligand BEN1, label)`. By default the file's stem.",
    )

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.ligand_rmsd import ligand_rmsd

        return ligand_rmsd(frame, self.reference, self.ligand, self.selection, self.label)


class GroupDistances(_Featurizer):
    """Distances between the centres of groups of atoms, or of chains."""

    groups: dict[str, str] | None = Field(
        default=None,
        description="Two or more named MDTraj selections, whose heavy atoms are used. By default "
        "each chain's CA or C1' atoms.",
    )

    @field_validator("groups")
    @classmethod
    def _check_groups(cls, groups: dict[str, str] | None) -> dict[str, str] | None:
        if groups is not None and len(groups) < 2:
            raise InputError('name two or more, like { lid = "resid 0 to 9", core = "resid > 9" }')
        for name, selection in (groups or {}).items():
            if not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"'{name}' cannot name a group; use letters, digits, - and _")
            if not selection.strip():
                raise InputError(f"the group '{name}' is empty; give it a selection")
        return groups

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.groups import between_chains, between_groups

        return between_groups(frame, self.groups) if self.groups else between_chains(frame)


class InterchainDistances(_Featurizer):
    """Distances between the CA or C1' atoms of different chains."""

    selection: str | None = Field(
        default=None,
        description="An MDTraj selection of the residues to use; by default all.",
    )
    max_features: PositiveInt | None = Field(default=None, description=_THINNING)

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.groups import interchain_pairs

        return interchain_pairs(frame, self.selection, self.max_features)


_NucleicAngle = Literal["alpha", "beta", "gamma", "delta", "epsilon", "zeta", "chi"]


class NucleicTorsions(_Featurizer):
    """Backbone and glycosidic torsions of DNA and RNA, never across a gap in the strand."""

    selection: str | None = Field(default=None, description=_NUCLEOTIDES)
    angles: tuple[_NucleicAngle, ...] = Field(
        get_args(_NucleicAngle), min_length=1, description="The torsions of each nucleotide."
    )

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.nucleic import torsions

        return torsions(frame, self.selection, self.angles)


class BaseDistances(_Featurizer):
    """Distances between the centres of the rings of DNA and RNA bases."""

    selection: str | None = Field(default=None, description=_NUCLEOTIDES)
    max_features: PositiveInt | None = Field(
        default=None,
        description="Keep at most this many: likely base pairs, stacked neighbours, and an even "
        "spread of the rest.",
    )

    def _table(self, frame: md.Trajectory) -> Table:
        from adaptive_fs.features.nucleic import base_distances

        return base_distances(frame, self.selection, self.max_features)


def default_feature_tables(
    topology: md.Topology, start_structure: Path | None = None
) -> list[dict[str, Any]]:
    """Return the [[features]] tables that suit a topology and a file of its starting structure."""
    from adaptive_fs.features.defaults import default_tables

    return default_tables(topology, start_structure)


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
    yield Provider("residue-contacts", ResidueContacts)
    yield Provider("ligand-rmsd", LigandRmsd)
    yield Provider("group-distances", GroupDistances)
    yield Provider("interchain-distances", InterchainDistances)
    yield Provider("nucleic-torsions", NucleicTorsions)
    yield Provider("base-distances", BaseDistances)
