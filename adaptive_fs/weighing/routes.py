"""Which coordinates to bias along: those of the question, of the structure, or with a barrier."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adaptive_fs.biases import Contacts, Coordinate, Distance, Term, Torsion
from adaptive_fs.features.naming import torsion_of
from adaptive_fs.kinetics.conditions import Range
from adaptive_fs.kinetics.landscape import LEAST_BARRIER
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.sites import BULK_DISTANCE, Site
from adaptive_fs.values import History

# An unfolded chain keeps about this share of its native contacts.
_UNFOLDED = 0.15
# Windows go this share of the way beyond a declared limit, to come to rest inside the state.
_OVERSHOOT = 0.1
# A barrier is one that the states already have, if they explain this share of its variance.
_EXPLAINED = 0.5
# Each takes several epochs. Among more, unbiased walkers point out the few that matter.
_MOST_SCANNED = 8


@dataclass(frozen=True)
class Route:
    """Windows are to take ``coordinate`` from ``low`` to ``high``.

    It is made of ``features``, and ``is_explored`` if neither the question nor a fold gave it. A
    fitted coordinate takes over the walkers and the frames of its ``forerunner``.
    """

    coordinate: Coordinate
    low: float
    high: float
    features: tuple[str, ...]
    is_explored: bool = False
    forerunner: Coordinate | None = None


def linear_route(name: str, terms: Sequence[Term], low: float, high: float) -> Route:
    features = tuple(term.name for term in terms)
    return Route(Coordinate(name, tuple(terms)), float(low), float(high), features)


def term_of(history: History, name: str, coefficient: float = 1.0, logarithm: bool = False) -> Term:
    definition = history.definitions[name]
    is_periodic = isinstance(definition, Distance) and definition.periodic
    return Term(name, definition, coefficient, logarithm, history.reach if is_periodic else None)


def _route_of(history: History, columns: Sequence[int], low: float, high: float) -> Route | None:
    """Return the route along a feature, or round a torsion; None if it cannot be a force."""
    name = history.names[columns[0]]
    if (definition := history.definitions.get(name)) is None or not low < high:
        return None
    if not (isinstance(definition, Torsion) and (torsion := torsion_of(name))):
        return linear_route(name, [term_of(history, name)], low, high)
    angle = Coordinate(torsion[0], (Term(torsion[0], replace(definition, part="angle")),))
    return Route(angle, -math.pi, math.pi, (f"sin({torsion[0]})", f"cos({torsion[0]})"))


def site_route(history: History, site: Site) -> Route | None:
    """The mean logarithm of the distances to the site, which keeps a gradient far out."""
    names = [history.names[column] for column in site.columns]
    if not all(isinstance(history.definitions.get(name), Distance) for name in names):
        return None
    terms = [term_of(history, name, 1 / len(names), True) for name in names]
    bulk = math.log(min(site.pose.max() + 2 * BULK_DISTANCE, history.reach or math.inf))
    return linear_route("the distance from the site", terms, np.log(site.pose).mean(), bulk)


def declared_routes(problem: EstimationProblem) -> Iterator[Route]:
    """Yield a route along each feature of the conditions, from the input into every state."""
    ranges: dict[tuple[int, ...], list[Range]] = {}
    for condition in problem.question.conditions.values():
        for one in (one for alternative in condition for one in alternative):
            ranges.setdefault(one.columns, []).append(one)
    for columns, own in ranges.items():
        limits = [np.mean([end for end in one[1:] if math.isfinite(end)]) for one in own]
        at_input = problem.history.arrays[0][0, columns[0]]
        low, high = min(at_input, *limits), max(at_input, *limits)
        margin = _OVERSHOOT * (high - low)
        if route := _route_of(problem.history, columns, low - margin, high + margin):
            yield route


def contact_routes(history: History) -> Iterator[Route]:
    """Yield the fraction of native contacts, the usual coordinate of folding (Best et al. 2013)."""
    for column, name in enumerate(history.names):
        if isinstance(history.definitions.get(name), Contacts):
            yield from filter(None, [_route_of(history, [column], _UNFOLDED, 1)])
            return


def torsion_routes(history: History) -> Iterator[Route]:
    """Yield each torsion of a molecule that has few, to be turned once all the way round."""
    sines = [c for c, name in enumerate(history.names) if name.startswith("sin(")]
    for column in sines if len(sines) <= _MOST_SCANNED else ():
        if route := _route_of(history, [column], -math.pi, math.pi):
            yield replace(route, is_explored=True)


def barrier_routes(problem: EstimationProblem, is_first: bool) -> Iterator[Route]:
    """Yield the variables in whose drift exploring has found a barrier that is new."""
    analysis, history = problem.analysis, problem.history
    variables, profiles, cells = analysis.variables, analysis.profiles, analysis.cells
    # Other distances follow from the torsions, so one route along them is enough.
    angles_only = bool(variables.n_angles) and not is_first
    for place in np.argsort(~variables.is_angle[cells.switches], kind="stable"):
        switch = cells.switches[place]
        heights, low, high = profiles.barriers[switch], profiles.low[switch], profiles.high[switch]
        if heights.max() < LEAST_BARRIER or (angles_only and not variables.is_angle[switch]):
            continue
        beyond = cells.places[:, place] > heights.argmax()
        if problem.umbrella and _is_explained(
            beyond, problem.partition.labels[problem.is_unbiased]
        ):
            continue
        if not variables.is_collective[switch]:
            route = _route_of(history, variables.sources[switch], low, high)
        else:
            slopes = analysis.tica.projection[:, switch - len(variables.sources)]
            offset = analysis.tica.mean @ slopes
            terms = terms_of(history, analysis.selected, slopes, [False] * len(slopes))
            is_force = len(terms) == len(slopes)
            name = variables.names[switch]
            route = linear_route(name, terms, low + offset, high + offset) if is_force else None
        if route:
            yield replace(route, is_explored=True)


def _is_explained(sides: np.ndarray, labels: np.ndarray) -> bool:
    means = np.bincount(labels, sides) / np.bincount(labels).clip(1)
    return bool(means[labels].var() > _EXPLAINED * sides.var())


def terms_of(
    history: History, columns: Iterable[int], slopes: np.ndarray, logarithms: Sequence[bool]
) -> list[Term]:
    """Return a term for each of ``columns`` that can be a force."""
    names = [history.names[column] for column in columns]
    return [
        term_of(history, name, float(slope), logarithm)
        for name, slope, logarithm in zip(names, slopes, logarithms, strict=True)
        if name in history.definitions
    ]
