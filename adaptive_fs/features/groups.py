"""Distances between groups of atoms, and between chains."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product

import mdtraj as md
import numpy as np

from adaptive_fs.biases import Definition, Distance
from adaptive_fs.errors import InputError
from adaptive_fs.features import choosing
from adaptive_fs.features.distances import PairDistances, centre_distances, refuse_too_many
from adaptive_fs.features.naming import distance_name, group_place
from adaptive_fs.features.spacing import evenly_spaced
from adaptive_fs.molecules.residues import Structure, structure_of
from adaptive_fs.values import Features


class GroupDistances:
    """Distances in nm between the unweighted centres of ``pairs`` of named, sorted ``groups``."""

    def __init__(
        self,
        structure: Structure,
        groups: Mapping[str, np.ndarray],
        pairs: Iterable[tuple[str, str]],
    ) -> None:
        self.pairs = list(pairs)
        self.names = [distance_name(*pair) for pair in self.pairs]
        self.atoms = {name: tuple(atoms.tolist()) for name, atoms in groups.items()}
        molecules = {n: structure.molecule[structure.residue_of[a]] for n, a in groups.items()}
        self.home = {name: int(numbers[0]) for name, numbers in molecules.items()}
        self.spread = {name for name, numbers in molecules.items() if np.ptp(numbers)}

    def _distance(self, first: str, second: str, boxed: bool) -> Distance:
        periodic = boxed and self.home[first] != self.home[second]
        return Distance(self.atoms[first], self.atoms[second], periodic)

    def definitions(self, boxed: bool) -> dict[str, Definition]:
        # A force takes a centre from positions as they are, but molecules wrap one by one.
        return {
            name: self._distance(*pair, boxed)
            for name, pair in zip(self.names, self.pairs, strict=True)
            if not boxed or self.spread.isdisjoint(pair)
        }

    def __call__(self, trajectory: md.Trajectory) -> Features:
        distances = [self._distance(*pair, True) for pair in self.pairs]
        return Features(self.names, centre_distances(distances, trajectory))


def between_groups(frame: md.Trajectory, selections: Mapping[str, str]) -> GroupDistances:
    """Return the distances between the centres of each two named selections."""
    # Sorted, since a saved config need not keep a table's order.
    groups = {name: choosing.heavy_atoms(frame, selections[name])[1] for name in sorted(selections)}
    for first, second in combinations(groups, 2):
        if np.array_equal(groups[first], groups[second]):
            raise InputError(f"the groups '{first}' and '{second}' are the same atoms; change one")
    places = {group_place("group", name): atoms for name, atoms in groups.items()}
    return GroupDistances(structure_of(frame.topology), places, combinations(places, 2))


def between_chains(frame: md.Trajectory) -> GroupDistances:
    """Return the distances between the centres of each two chains."""
    structure, chains = _chains(frame, None, "name some groups")
    ids = [(frame.topology.residue(chain[0]).chain.chain_id or "").strip() for chain in chains]
    if not all(ids) or len(set(ids)) < len(ids):
        ids = [str(number) for number in range(len(ids))]
    places = {
        group_place("chain", name): structure.trace(chain)
        for name, chain in zip(ids, chains, strict=True)
    }
    return GroupDistances(structure, places, combinations(places, 2))


def _chains(
    frame: md.Trajectory, selection: str | None, mend: str
) -> tuple[Structure, list[list[int]]]:
    structure, residues = choosing.polymer(frame, selection)
    chains = structure.chains(residues)
    if len(chains) < 2:
        raise InputError(f"there is only one chain; {mend}")
    return structure, chains


def interchain_pairs(
    frame: md.Trajectory, selection: str | None, most: int | None
) -> PairDistances:
    """Give each two chains an equal share of ``most``, so that a short chain is seen as well."""
    structure, chains = _chains(frame, selection, "widen the selection or use ca-distances")
    couples = list(combinations(map(structure.trace, chains), 2))
    if most is None:
        refuse_too_many(sum(len(a) * len(b) for a, b in couples), "the chains")
    else:
        couples = [couples[i] for i in evenly_spaced(len(couples), most)]
        couples = [thinned(a, b, most // len(couples)) for a, b in couples]
    return PairDistances(structure, np.array([pair for a, b in couples for pair in product(a, b)]))


def thinned(first: np.ndarray, second: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Thin two sequences evenly, the longer one first, until they make at most ``most`` pairs."""
    fewer = min(len(first), len(second), int(most**0.5))
    counts = (fewer, most // fewer) if len(first) <= len(second) else (most // fewer, fewer)
    return first[evenly_spaced(len(first), counts[0])], second[
        evenly_spaced(len(second), counts[1])
    ]
