"""What the search picks from: genes, each one feature or a few that stay together."""

from collections.abc import Iterable, Sequence

import numpy as np

Subset = tuple[int, ...]
"""Genes, sorted."""

_DUPLICATE = 1 - 1e-6


class Genes:
    """Groups a scorer's candidates, leaving out those whose ``covariance`` shows to be repeats.

    ``rows[g]`` are gene g's places among the candidates, and ``columns[g]`` all its columns. The
    ``pinned`` columns are in every subset and are no genes.
    ``least`` and ``most`` bound a subset's columns, not counting those.
    """

    def __init__(
        self,
        candidates: np.ndarray,
        covariance: np.ndarray,
        groups: Sequence[int],
        pinned: Sequence[int],
        least: int,
        most: int,
    ) -> None:
        group_of, self.pinned = np.asarray(groups), np.array(pinned, int)
        is_pinned = np.isin(candidates, self.pinned)
        self.pinned_rows = np.flatnonzero(is_pinned)
        spread = np.sqrt(covariance.diagonal().clip(1e-12))
        self.similarity = np.abs(covariance) / spread / spread[:, None]
        same = self.similarity > _DUPLICATE
        fresh = ~(np.tril(same, -1).any(axis=1) | same[is_pinned].any(axis=0) | is_pinned)
        candidate_groups = group_of[candidates]
        kept = dict.fromkeys(candidate_groups[fresh].tolist())
        self.rows = [np.flatnonzero(candidate_groups == group) for group in kept]
        self.columns = [np.flatnonzero(group_of == group) for group in kept]
        self.widths = [len(columns) for columns in self.columns]
        self.least, self.most = least - len(self.pinned), most - len(self.pinned)
        self._order = np.concatenate([np.zeros(0, int), *self.rows])
        self._starts = np.cumsum([0, *map(len, self.rows)])[:-1]

    def __len__(self) -> int:
        return len(self.rows)

    def width(self, genes: Iterable[int]) -> int:
        return sum(self.widths[gene] for gene in genes)

    def rows_of(self, genes: Iterable[int]) -> np.ndarray:
        return np.concatenate([self.pinned_rows, *(self.rows[gene] for gene in genes)])

    def columns_of(self, genes: Iterable[int]) -> np.ndarray:
        return np.sort(np.concatenate([self.pinned, *(self.columns[gene] for gene in genes)]))

    def holding(self, columns: Iterable[int]) -> list[int]:
        wanted = set(columns)
        return [g for g, own in enumerate(self.columns) if not wanted.isdisjoint(own.tolist())]

    def best_first(self, merit: np.ndarray) -> list[int]:
        """Order the genes by the highest merit among their candidates."""
        if not self.rows:
            return []
        merit = np.maximum.reduceat(merit[self._order], self._starts)
        return np.argsort(-merit, kind="stable").tolist()

    def take(self, wishes: Iterable[int], width: int) -> Subset:
        """Take genes in order while they fit in ``width`` columns, kept within the bounds.

        A gene is taken whatever its width if there would be no feature otherwise.
        """
        room, taken = min(max(width, self.least), self.most), set[int]()
        for gene in wishes:
            empty = not taken and not len(self.pinned)
            if room <= 0 and not empty:
                break
            if gene not in taken and (self.widths[gene] <= room or empty):
                taken.add(gene)
                room -= self.widths[gene]
        return tuple(sorted(taken))
