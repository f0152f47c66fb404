"""The genetic search under the committor score, ending in the one-standard-error rule."""

import numpy as np

from adaptive_fs.selection.committor import SHRINKAGES, Verdict
from adaptive_fs.selection.committor_scorer import CommittorScorer
from adaptive_fs.selection.genes import Genes, Subset
from adaptive_fs.selection.search import Search

# A gene must raise the score by this share. With much data the standard error alone would admit
# any number of them. Tests halve and double it.
PRICE = 0.05
_TINY = 1e-12


class CommittorGuide:
    """Judges a scorer's candidates, given as ``rows``, by the score without cross-validation."""

    def __init__(self, scorer: CommittorScorer, without: int | None = None) -> None:
        self.matrix, self.gaps = scorer.model(without)
        self.count = len(self.gaps) - 1
        self.diagonal = self.matrix.diagonal() + _TINY
        self.alone = self.gains(np.zeros(0, int))

    def _solve(self, rows: np.ndarray, ridge: float, right: np.ndarray) -> np.ndarray:
        block = self.matrix[rows[:, None], rows]
        return np.linalg.solve(block + np.diag(ridge * self.diagonal[rows]), right)

    def gains(self, rows: np.ndarray, ridge: float = SHRINKAGES[-1]) -> np.ndarray:
        """Return what each feature would add to ``rows``: the score of the part they leave."""
        slopes = self._solve(rows, ridge, self.matrix[rows])
        motion = (1 + ridge) * self.diagonal - (slopes * self.matrix[rows]).sum(axis=0)
        return ((self.gaps - self.gaps[:, rows] @ slopes) ** 2).sum(axis=0) / motion.clip(_TINY)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Return how much each of ``rows`` moves the committors, were it to move alone."""
        slopes = self._solve(rows, SHRINKAGES[0], self.gaps[:, rows].T)
        return (slopes**2).sum(axis=1) * self.diagonal[rows]


class CommittorSearch(Search):
    """The Laplacian ranking here is by each feature's own score.

    That is the inverse of its Laplacian score on a graph that joins frames a lag apart, and frames
    in the same state.
    """

    def __init__(self, scorer: CommittorScorer, genes: Genes, rng: np.random.Generator) -> None:
        self.scorer, guide = scorer, CommittorGuide(scorer)
        super().__init__(genes, guide, genes.best_first(guide.alone), rng)

    def _verdict(self, subset: Subset) -> Verdict:
        return self.scorer.verdict(self.genes.columns_of(subset))

    def _fitness(self, subsets: list[Subset], repeats: int = 1) -> np.ndarray:
        return np.array([_priced(self._verdict(each).score, len(each)) for each in subsets])

    def settled(self, best: Subset, former: Subset | None) -> Subset:
        """Cut ``best`` down to what is clearly supported, unless the ``former`` choice will do."""
        fewest, most = self._supported_sizes()
        choice = self._cut(best, fewest)
        if former is None:
            return choice
        former, verdict = self._cut(former, most), self._verdict(choice)
        enough = _priced(verdict.score - verdict.error, len(choice))
        return former if self._fitness([former])[0] >= enough else choice

    def _supported_sizes(self) -> tuple[int, int]:
        """Return the fewest and the most genes that do within a standard error of the best number.

        Among hundreds of features some fit every fold by chance, so the search's own scores cannot
        say where to stop. Here each fold tests genes that were chosen without it (Ambroise and
        McLachlan 2002, PNAS 99, 6562).
        """
        genes, scorer = self.genes, self.scorer
        paths = [self._forward(fold) for fold in range(scorer.sample.n_folds)]
        verdicts = {}
        for size in range(0 if len(genes.pinned) else 1, min(map(len, paths)) + 1):
            losses = [
                scorer.losses(genes.columns_of(path[:size]))[:, fold]
                for fold, path in enumerate(paths)
            ]
            verdicts[size] = max(scorer.moments.verdicts(np.stack(losses, axis=1)))
        fitness = {size: _priced(verdict.score, size) for size, verdict in verdicts.items()}
        best = max(fitness, key=fitness.__getitem__)
        enough = _priced(verdicts[best].score - verdicts[best].error, best)
        sizes = [size for size in fitness if fitness[size] >= enough]
        return min(sizes), max(sizes)

    def _forward(self, without: int) -> list[int]:
        """Add the gene of greatest gain, again and again, ``without`` looking at one fold."""
        genes, guide, path = self.genes, CommittorGuide(self.scorer, without), list[int]()
        while len(path) < len(genes) and genes.width(path) < genes.most:
            wishes = genes.best_first(guide.gains(genes.rows_of(path)))
            path.append(next(gene for gene in wishes if gene not in path))
        return path

    def _cut(self, subset: Subset, size: int) -> Subset:
        """Drop the least useful gene until ``size`` are left, and each of them pays its price."""
        while len(subset) > (0 if len(self.genes.pinned) else 1):
            fewer = [subset[:i] + subset[i + 1 :] for i in range(len(subset))]
            fitness = self._fitness(fewer)
            if len(subset) <= size and fitness.max() < self._fitness([subset])[0]:
                break
            subset = fewer[fitness.argmax()]
        return subset


def _priced(score: float, n_genes: int) -> float:
    return min(score, score / (1 + PRICE) ** n_genes)
