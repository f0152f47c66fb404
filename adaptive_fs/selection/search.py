"""The default search: a genetic algorithm, whatever the score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from adaptive_fs.selection.breeding import Breeder, Guide
from adaptive_fs.selection.genes import Genes, Subset

# Last epoch's choice stays unless another is fitter by this share.
_LOYALTY = 0.01
_TRIES_PER_CHILD = 3


@dataclass(frozen=True)
class Effort:
    """How long to search. The ``finalists`` are scored again, with ``repeats`` clusterings."""

    population: int
    generations: int
    finalists: int
    repeats: int


COLD = Effort(population=24, generations=15, finalists=10, repeats=4)
WARM = Effort(population=8, generations=2, finalists=2, repeats=2)


class Search(ABC):
    """One run of the algorithm. ``fitness`` holds every subset tried."""

    def __init__(
        self, genes: Genes, guide: Guide, ranked: list[int], rng: np.random.Generator
    ) -> None:
        self.genes, self.rng = genes, rng
        self.breeder = Breeder(genes, guide, ranked, rng)
        self.fitness: dict[Subset, float] = {}

    def run(self, effort: Effort, inherited: Sequence[Subset]) -> list[Subset]:
        """Return the last population, the choice first. ``inherited`` is such a list, or empty."""
        n_founders = effort.population // 2 if inherited else 2 * effort.population
        self._admit(inherited, len(inherited))
        self._admit(self.breeder.founders(), n_founders)
        for _ in range(effort.generations):
            self._admit(self._children(self._fittest(effort.population)), effort.population)
        population = self._fittest(effort.population)
        # The best of many noisy scores is mostly the luckiest, so more clusterings decide.
        finalists = list(dict.fromkeys([*inherited[:1], *population[: effort.finalists]]))
        merit = self._fitness(finalists, effort.repeats)
        if inherited:
            merit[0] += _LOYALTY * abs(merit[0])
        winner = finalists[merit.argmax()]
        return list(dict.fromkeys([winner, *population]))[: effort.population]

    def _admit(self, proposals: Iterable[Subset], count: int) -> None:
        fresh: dict[Subset, None] = {}
        for subset in islice(proposals, _TRIES_PER_CHILD * count):
            if subset not in self.fitness:
                fresh[subset] = None
                if len(fresh) == count:
                    break
        if fresh:
            self.fitness.update(zip(fresh, self._fitness(list(fresh), 1).tolist(), strict=True))

    @abstractmethod
    def _fitness(self, subsets: list[Subset], repeats: int) -> np.ndarray:
        """Return each subset's fitness, averaged over ``repeats`` if the score has chance in it."""

    def _fittest(self, count: int) -> list[Subset]:
        return sorted(self.fitness, key=self.fitness.__getitem__, reverse=True)[:count]

    def _children(self, parents: list[Subset]) -> Iterator[Subset]:
        while True:
            mother, father = self.rng.integers(len(parents), size=(2, 2)).min(axis=1)
            yield self.breeder.child(parents[mother], parents[father])
