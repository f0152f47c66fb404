"""Proposes subsets: founders from several rankings, and children of fit parents."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Protocol

import numpy as np

from adaptive_fs.selection.genes import Genes, Subset
from adaptive_fs.selection.linear import RIDGE

_MOST_GREEDY = 40
_RIDGES = (RIDGE, 0.02, 0.5)


class Guide(Protocol):
    """Cheap advice on candidates, which ``rows`` index. ``count`` processes are to be carried."""

    count: int
    alone: np.ndarray
    """Each candidate's merit by itself."""

    def gains(self, rows: np.ndarray, ridge: float = ...) -> np.ndarray:
        """Estimate what each candidate would add to ``rows``."""

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Return how much each of ``rows`` weighs among them."""


class Breeder:
    """``ranked`` lists the genes by Laplacian score, best first."""

    def __init__(
        self, genes: Genes, guide: Guide, ranked: list[int], rng: np.random.Generator
    ) -> None:
        self.genes, self.guide, self.ranked, self.rng = genes, guide, ranked, rng
        self.best_alone = genes.best_first(guide.alone)

    def founders(self) -> Iterator[Subset]:
        """Yield subsets without end, the plainest guesses first. No one recipe suits all data."""
        genes, rng = self.genes, self.rng
        greedy = self._greedy(genes.most, _RIDGES[0], 1)
        usual = 2 * self.guide.count
        for wishes in (greedy, self.ranked, self.best_alone):
            yield genes.take(wishes, usual)
        for width in (usual // 2, 2 * usual, usual // 4, 3 * usual // 4, 4 * usual):
            yield genes.take(greedy, width)
        for turn in count():
            width = round(np.exp(rng.uniform(0, np.log(max(1, genes.most)))))
            width = min(max(width, usual // 2, genes.least), genes.most)
            recipes = [
                self._greedy(width, _RIDGES[turn % len(_RIDGES)], rng.uniform(0.2, 0.7)),
                self._shaken(self.ranked, width),
                self._shaken(self.best_alone, width),
                self._similar_to(int(rng.integers(len(genes)))),
                rng.permutation(len(genes)).tolist(),
            ]
            for wishes in recipes:
                yield genes.take(wishes, width)

    def _greedy(self, width: int, ridge: float, share: float) -> list[int]:
        """Add the gene of greatest linear gain, again and again, from a random ``share``."""
        chosen: list[int] = []
        width = min(width, _MOST_GREEDY)
        while self.genes.width(chosen) < width and len(chosen) < len(self.genes):
            wishes = [gene for gene in self.helpful(chosen, ridge) if gene not in chosen]
            chosen.append(wishes[min(self.rng.geometric(share), len(wishes)) - 1])
        return [*chosen, *self.best_alone]

    def helpful(self, subset: Sequence[int], ridge: float = _RIDGES[0]) -> list[int]:
        return self.genes.best_first(self.guide.gains(self.genes.rows_of(subset), ridge))

    def _similar_to(self, gene: int) -> list[int]:
        return self.genes.best_first(self.genes.similarity[self.genes.rows[gene]].max(axis=0))

    def _shaken(self, order: list[int], depth: float) -> list[int]:
        """Shuffle so that the chance to come first falls by 1/e every ``depth`` places."""
        keys = np.arange(len(order)) - max(depth, 1) * self.rng.gumbel(size=len(order))
        return [order[place] for place in np.argsort(keys).tolist()]

    def child(self, mother: Subset, father: Subset) -> Subset:
        """Keep the genes that the parents share, draw from the others, and mutate."""
        genes, rng = self.genes, self.rng
        differing = rng.permutation(sorted({*mother} ^ {*father})).tolist()
        width = genes.width(mother)
        kept = list(genes.take(chain(sorted({*mother} & {*father}), differing), width))
        drop, add = [(1, 1), (1, 1), (2, 2), (1, 0), (2, 0), (0, 1), (0, 2)][rng.integers(7)]
        if genes.least >= genes.most:
            drop = add = max(drop, add)
        lost = [kept.pop(self._victim(kept)) for _ in range(min(drop, len(kept)))]
        wishes = [gene for gene in self._newcomers(kept, lost) if gene not in kept + lost]
        return genes.take(chain(kept, wishes, lost), genes.width(kept + wishes[:add]))

    def by_share(self, subset: Sequence[int]) -> list[int]:
        """Order a subset's genes by their weight in it, heaviest first."""
        rows = self.genes.rows_of(subset)
        shares = np.zeros(len(self.guide.alone))
        if len(rows):
            shares[rows] = self.guide.shares(rows)
        return sorted(subset, key=lambda gene: -shares[self.genes.rows[gene]].sum())

    def _victim(self, subset: list[int]) -> int:
        if self.rng.random() < 0.5:
            return int(self.rng.integers(len(subset)))
        return subset.index(self.by_share(subset)[-1])

    def _newcomers(self, kept: list[int], lost: list[int]) -> list[int]:
        kind = self.rng.integers(4)
        if kind == 0:
            return self._shaken(self.helpful(kept), 3)
        if kind == 1:
            return self._shaken(self.ranked, len(self.genes) / 10)
        if kind == 2 and (kept or lost):
            return self._shaken(self._similar_to(self.rng.choice(kept + lost)), 3)
        return self.rng.permutation(len(self.genes)).tolist()
