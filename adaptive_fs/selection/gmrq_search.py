"""The genetic search under cross-validated GMRQ."""

from collections.abc import Iterator

import numpy as np

from adaptive_fs.selection.genes import Genes, Subset
from adaptive_fs.selection.linear import LinearGuide
from adaptive_fs.selection.scorer import GMRQScorer
from adaptive_fs.selection.search import Search

# Fitness is the GMRQ, plus the linear score, less a price for each feature. The GMRQ alone is
# noisy, and prefers the overtones of one slow feature to a second that is nearly as slow.
_LINEAR_WEIGHT = 1.0
_PRICE = 0.005
_CLEAR_GAIN = 0.15


class GMRQSearch(Search):
    def __init__(
        self, scorer: GMRQScorer, genes: Genes, ranked: list[int], rng: np.random.Generator
    ) -> None:
        self.scorer, self.guide = scorer, LinearGuide(scorer)
        super().__init__(genes, self.guide, ranked, rng)

    def _fitness(self, subsets: list[Subset], repeats: int) -> np.ndarray:
        genes = self.genes
        scores = self.scorer.score_many([genes.columns_of(subset) for subset in subsets], repeats)
        return scores.mean(axis=1) + [
            _LINEAR_WEIGHT * self.guide.score(genes.rows_of(subset)) - _PRICE * genes.width(subset)
            for subset in subsets
        ]

    def with_overlooked(self, subset: Subset) -> Subset:
        """Add genes for processes much slower than those in ``subset``, making room if need be.

        The GMRQ can prefer to drop a slow feature, to resolve the others with more clusters. The
        linear score must confirm each addition, except in a campaign: there a process that only
        one fold has seen is the latest discovery, and the model must hold it.
        """
        genes, guide, added = self.genes, self.guide, list[int]()
        for _ in range(guide.count):
            slowness = guide.overlooked(genes.rows_of(subset))
            gene = genes.best_first(slowness)[0]
            if gene in subset or not slowness[genes.rows[gene]].any():
                break
            added.append(gene)
            wishes = list(dict.fromkeys([*added, *self.breeder.by_share(subset)]))
            wider = genes.take(wishes, genes.width(wishes))
            gain = guide.score(genes.rows_of(wider)) - guide.score(genes.rows_of(subset))
            if gain < _CLEAR_GAIN and not self.scorer.sample.connected:
                break
            subset = wider
        return subset

    def widened(self, subset: Subset) -> Iterator[Subset]:
        """Yield ``subset``, then it with 1, 2, 4, ... more of the most helpful genes that fit."""
        yield subset
        genes, count = self.genes, 1
        others = [gene for gene in self.breeder.helpful(subset) if gene not in subset]
        while count < len(others) and genes.width([*subset, *others[:count]]) <= genes.most:
            yield tuple(sorted([*subset, *others[:count]]))
            count *= 2
