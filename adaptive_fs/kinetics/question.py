"""What a campaign is asked: about declared states, about binding, or which states there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.conditions import Condition, excess, read_condition
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.sites import Site, distance_columns, find_site, in_bulk
from adaptive_fs.values import Ligand

Kind = Literal["binding", "states"]
_ENOUGH_RESIDUES = 150
BOUND, UNBOUND = "bound", "unbound"


class Regions(NamedTuple):
    """Where the frames lie among a question's states.

    ``cores`` has each row's state, or −1 between states, and ``nearest`` the state that it is
    closest to. ``found`` names the features that the states are defined by.
    """

    cores: np.ndarray
    nearest: np.ndarray
    found: list[str]
    site: Site | None = None


@dataclass(frozen=True)
class Question:
    """With neither ``conditions`` nor a ``ligand``, it asks which metastable states there are."""

    conditions: Mapping[str, Condition] = field(default_factory=dict)
    ligand: Ligand | None = None

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        states: Mapping[str, str] | None = None,
        ligand: Ligand | None = None,
        kind: Kind | None = None,
    ) -> "Question":
        """Read ``[states]`` on the features ``names``; else assume binding, if it can be asked."""
        conditions = {}
        for name, text in (states or {}).items():
            try:
                conditions[name] = read_condition(text, names)
            except InputError as error:
                raise InputError(f"states.{name}: {error}") from None
        # Distances to a part of the protein cannot tell the bulk from the rest of its surface.
        can_bind = bool(
            ligand
            and ligand.bulk_volume
            and len(distance_columns(names, ligand.label))
            >= min(ligand.n_residues, _ENOUGH_RESIDUES)
        )
        if kind == "binding" and (conditions or not can_bind):
            raise InputError(
                'question = "binding" needs a protein with one ligand, a periodic box with bulk, '
                "its whole ligand-ca-distances among the features, and no [states]"
            )
        return cls(conditions, ligand if can_bind and not conditions and kind != "states" else None)

    @property
    def states(self) -> list[str]:
        """The names of the states that are asked about; none if they are to be found."""
        return [BOUND, UNBOUND] if self.ligand else list(self.conditions)

    @property
    def key(self) -> str:
        """Text that changes when the question does."""
        limits = [[[r[1:] for r in ranges] for ranges in one] for one in self.conditions.values()]
        return f"{self} {limits}"

    def __str__(self) -> str:
        if self.ligand:
            return f"the binding of {self.ligand.label}"
        if self.conditions:
            return f"the states {', '.join(self.conditions)}"
        return "the metastable states, whatever they are"

    def regions(self, table: FrameTable) -> Regions:
        """Place the frames. Only a question that has ``states`` can."""
        names = table.history.names
        if self.ligand:
            columns = distance_columns(names, self.ligand.label)
            cores, nearest = np.where(in_bulk(table, columns), 1, -1), np.ones(table.n_rows, int)
            if (site := find_site(table, columns)) is None:
                return Regions(cores, nearest, [])
            in_core, is_bound = site.holds(table)
            cores[in_core], nearest[is_bound] = 0, 0
            return Regions(cores, nearest, [names[column] for column in site.columns], site)
        excesses = np.array([excess(condition, table) for condition in self.conditions.values()])
        # A frame that meets two conditions has arrived in neither.
        cores = np.where((excesses < 0).sum(axis=0) == 1, excesses.argmin(axis=0), -1)
        ranges = [r for condition in self.conditions.values() for rs in condition for r in rs]
        found = dict.fromkeys(names[column] for r in ranges for column in r.columns)
        return Regions(cores, excesses.argmin(axis=0), list(found))
