"""Chooses features by Laplacian score and genetic search, for campaigns and for LaplacianGA."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.selection import laplacian, paper, search
from adaptive_fs.selection.committor_scorer import CommittorScorer
from adaptive_fs.selection.committor_search import CommittorGuide, CommittorSearch
from adaptive_fs.selection.genes import Genes, Subset
from adaptive_fs.selection.gmrq_search import GMRQSearch
from adaptive_fs.selection.linear import LinearGuide
from adaptive_fs.selection.pins import check_preset, pinned_columns
from adaptive_fs.selection.scorer import GMRQScorer
from adaptive_fs.selection.screen import MOST_CANDIDATES
from adaptive_fs.selection.threads import single_threaded_blas

MOST_SEARCHED_FEATURES = 40
# Walkers are pushed along the features chosen for a question, and each makes a step dearer.
MOST_SEARCHED_FOR_STATES = 10
_LEAST_NOISE = 0.02


@dataclass(frozen=True)
class Choice:
    """The chosen ``columns``, sorted, and the cross-validated score of them and of all features.

    ``score`` is optimistic, being the best of a search. ``population`` holds the columns of the
    fittest subsets, to start a later search from.
    """

    columns: np.ndarray
    score: float
    score_all: float
    population: list[np.ndarray] = field(default_factory=list)


def choose(
    scorer: GMRQScorer,
    rng: np.random.Generator,
    *,
    preset: str = "default",
    n_features: int | None = None,
    groups: Sequence[int] | None = None,
    pinned: Sequence[int] = (),
    population: int | None = None,
    generations: int | None = None,
    fall_back: bool = True,
    inherited: Sequence[Sequence[int]] = (),
) -> Choice:
    """Search for the best subset. Columns that share a number in ``groups`` stay together."""
    check_preset(preset, pinned)
    if preset == "paper":
        return _as_published(scorer, rng, n_features, population, generations)
    effort = _effort(bool(inherited), population, generations)
    with single_threaded_blas():
        genes = _genes(scorer, groups, pinned, n_features)
        subsets: list[Subset] = [()]
        contenders: Iterable[Subset] = subsets
        if len(genes) and genes.most > 0:
            ranked = _by_laplacian_score(scorer, genes)
            algorithm = GMRQSearch(scorer, genes, ranked, rng)
            subsets = algorithm.run(effort, _elders(genes, ranked, inherited[: effort.population]))
            contenders = algorithm.widened(algorithm.with_overlooked(subsets[0]))
        fittest = [genes.columns_of(subset) for subset in subsets]
        of_all = scorer.fold_scores(scorer.candidates)
        score_all = float(of_all.mean())
        for columns in map(genes.columns_of, contenders):
            lead = scorer.fold_scores(columns) - of_all
            if not fall_back or lead.mean() > 0 or (n_features and _ties(scorer, columns, lead)):
                return Choice(columns, scorer(columns), score_all, fittest)
    return Choice(np.union1d(scorer.candidates, genes.pinned), score_all, score_all, fittest)


def choose_for_states(
    scorer: CommittorScorer,
    rng: np.random.Generator,
    *,
    n_features: int | None = None,
    groups: Sequence[int] | None = None,
    pinned: Sequence[int] = (),
    population: int | None = None,
    generations: int | None = None,
    inherited: Sequence[Sequence[int]] = (),
) -> list[np.ndarray]:
    """Search for what the ``pinned`` columns lack, and keep what cross-validation clearly supports.

    Returns the columns of the fittest subsets, the choice first, to start a later search from.
    """
    effort = _effort(bool(inherited), population, generations)
    with single_threaded_blas():
        genes = _genes(scorer, groups, pinned, n_features)
        # A passage that one family alone has made cannot tell its causes from coincidences.
        unsupported = scorer.moments.n_validated < 2 and genes.least <= 0
        if not len(genes) or genes.most <= 0 or unsupported:
            return [genes.columns_of(())]
        algorithm = CommittorSearch(scorer, genes, rng)
        elders = _elders(genes, algorithm.breeder.ranked, inherited[: effort.population])
        subsets = algorithm.run(effort, elders)
        choice = (
            subsets[0] if n_features else algorithm.settled(subsets[0], next(iter(elders), None))
        )
    return [genes.columns_of(subset) for subset in dict.fromkeys([choice, *subsets])]


def _effort(warm: bool, population: int | None, generations: int | None) -> search.Effort:
    usual = search.WARM if warm else search.COLD
    return replace(
        usual,
        population=population or usual.population,
        generations=usual.generations if generations is None else generations,
    )


def _elders(genes: Genes, ranked: list[int], inherited: Sequence[Sequence[int]]) -> list[Subset]:
    held = [genes.holding(columns) for columns in inherited]
    return [genes.take([*own, *ranked], genes.width(own)) for own in held]


def _ties(scorer: GMRQScorer, columns: np.ndarray, lead: np.ndarray) -> bool:
    """Say whether a subset trails all features only by noise, and misses nothing slow.

    Then a size that the user asked for stands. ``lead`` has a difference for each fold.
    """
    noise = max(2 * lead.std(ddof=1) / np.sqrt(len(lead)), _LEAST_NOISE)
    if lead.mean() < -noise:
        return False
    guide, held = LinearGuide(scorer), np.isin(scorer.candidates, columns)
    return guide.score(np.flatnonzero(held)) > guide.score(np.arange(len(held))) - _LEAST_NOISE


def top_laplacian(
    scorer: GMRQScorer | CommittorScorer,
    n_features: int,
    groups: Sequence[int] | None,
    pinned: Sequence[int],
) -> np.ndarray:
    """Return the columns of lowest Laplacian score, with no search."""
    with single_threaded_blas():
        genes = _genes(scorer, groups, pinned, n_features)
    return genes.columns_of(genes.take(_by_laplacian_score(scorer, genes), genes.most))


def _genes(
    scorer: GMRQScorer | CommittorScorer,
    groups: Sequence[int] | None,
    pinned: Sequence[int],
    n_features: int | None,
) -> Genes:
    if n_features and n_features > MOST_CANDIDATES:
        raise InputError(f"n_features is {n_features:,}; choose at most {MOST_CANDIDATES:,}")
    groups = range(scorer.n_features) if groups is None else groups
    pinned = pinned_columns(groups, pinned, n_features)
    scorer.include(pinned_columns(groups, [*pinned, *scorer.candidates], None))
    if isinstance(scorer, CommittorScorer):
        covariance, searched = scorer.model()[0], MOST_SEARCHED_FOR_STATES
    else:
        covariance, searched = scorer.table.covariances[0], MOST_SEARCHED_FEATURES
    most = n_features or len(pinned) + searched
    return Genes(scorer.candidates, covariance, groups, pinned, n_features or 1, most)


def _by_laplacian_score(scorer: GMRQScorer | CommittorScorer, genes: Genes) -> list[int]:
    if isinstance(scorer, CommittorScorer):
        return genes.best_first(CommittorGuide(scorer).alone)
    return genes.best_first(-np.argsort(laplacian.ranking(scorer)))


def paper_size(lengths: np.ndarray) -> int:
    """A tenth of the frames in a trajectory."""
    return max(1, round(np.median(lengths) / 10))


def _as_published(
    scorer: GMRQScorer,
    rng: np.random.Generator,
    n_features: int | None,
    population: int | None,
    generations: int | None,
) -> Choice:
    best = paper.paper_search(
        scorer.candidates[laplacian.paper_ranking(scorer)].tolist(),
        n_features or paper_size(scorer.sample.survey.lengths),
        lambda chromosomes: scorer.score_many(chromosomes, 1).mean(axis=1),
        rng,
        population or paper.POPULATION,
        paper.GENERATIONS if generations is None else generations,
    )
    return Choice(np.sort(best), scorer(best), scorer(scorer.candidates))
