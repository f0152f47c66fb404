"""Moves a campaign from exploring to pulling, and then to weighing and timing.

Windows spread along a new route until they span it. Then they are let go, and each walker roams the
whole route under the bias that levels it. These walkers are independent, so their travels and their
scatter show how well the weights are known. Shots from the barriers give the rates.

Pulling goes along what the structure or the question suggests. Weighing goes along the selected
features: if they are others, a committor fitted on them takes over.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from adaptive_fs.biases import Bias, Coordinate, Potential, from_json, to_json
from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.coordinates import CoordinateValues
from adaptive_fs.kinetics.landscape import Profile
from adaptive_fs.kinetics.paths import Paths
from adaptive_fs.kinetics.problem import MOST_COORDINATES, EstimationProblem
from adaptive_fs.kinetics.states import of_basins
from adaptive_fs.kinetics.umbrella import coordinates_of, segments_along
from adaptive_fs.values import Purpose, Start, State
from adaptive_fs.weighing import routes as proposals
from adaptive_fs.weighing.fitting import fit_route, forceable, score_of
from adaptive_fs.weighing.flattening import Sample, flatten
from adaptive_fs.weighing.routes import Route
from adaptive_fs.weighing.shots import claim_of, gates, time_barriers
from adaptive_fs.weighing.windows import place_windows, reach_of, window_rows

# Windows are let go after this many epochs in which they have spread no further. The first shots
# wait as long again for frames to draw from, and barriers are first explored for longer.
_STEADY_EPOCHS = 4
_LEAST_SPREAD, _MOST_LOOKAHEAD = 0.05, 10
# The bias is renewed once the weighing walkers have run longer by this share.
_RENEWAL_GROWTH = 0.2
# A time may be off by a factor of 3 where a weight may be off by e, and it needs the weight too.
_TIMING_SHARE = 0.27
# Weighing begins afresh along a new coordinate. In a campaign that goes on for as long again, that
# pays only if the new one is this many times as good. So one is tried whenever the data have grown
# by the same factor.
_CLEARLY_BETTER = 2


@dataclass
class Work:
    """What is remembered between epochs. The last of ``routes`` may still be ``pulling``.

    ``bias`` levels the others, and was fitted to ``fitted`` weighing segments. ``reach`` is how far
    the windows have spread, and has been for ``steady`` epochs. ``tried`` names the coordinates
    that led nowhere. ``gates`` are the ensembles of the shots, whose paths need ``samples`` in a
    frame interval. ``claimed`` has the epoch of each claim; see ``shots.claim_of``.

    ``selected`` was the selection of the last ``unchanged`` epochs. A new coordinate was last tried
    on ``reviewed`` segments. ``basins`` are the outermost minima along a fold's contacts.
    """

    routes: list[Route] = field(default_factory=list)
    pulling: bool = False
    reach: float = 0.0
    steady: int = 0
    bias: Bias = ()
    fitted: int = 0
    gates: list[Bias] = field(default_factory=list)
    samples: int = 1
    claimed: dict[str, int] = field(default_factory=dict)
    tried: list[str] = field(default_factory=list)
    question: str = ""
    selected: list[str] = field(default_factory=list)
    unchanged: int = 0
    reviewed: int = 0
    basins: list[float] = field(default_factory=list)

    def saved(self) -> State:
        shared: list[Coordinate] = []
        routes = tuple(tuple(vars(route).values()) for route in self.routes)
        data = to_json((routes, self.bias, tuple(self.gates)), shared)
        plain = {k: v for k, v in vars(self).items() if k not in ("routes", "bias", "gates")}
        return plain | {"data": data, "coordinates": to_json(tuple(shared))}

    @classmethod
    def restore(cls, saved: State) -> "Work":
        if not saved:
            return cls()
        routes, bias, ensembles = from_json(saved["data"], from_json(saved["coordinates"]))
        plain: dict[str, Any] = {f.name: saved[f.name] for f in fields(cls) if f.name in saved}
        return cls([Route(*route) for route in routes], bias=bias, gates=list(ensembles), **plain)

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for route in self.routes for name in route.features))

    @property
    def is_directed(self) -> bool:
        """Whether a route comes from the question or the structure, and not from exploring."""
        return not all(route.is_explored for route in self.routes)

    def fold_cores(self, values: CoordinateValues) -> np.ndarray | None:
        """Return 0 for a folded frame, 1 for an unfolded one and else −1, if a fold is pulled open.

        Each state is the outer half of its basin. Until two are known, all frames are folded.
        """
        route = next(proposals.contact_routes(values.history), None)
        if not (route and self.is_directed):
            return None
        contacts = values[route.coordinate]
        low, high = self.basins or (-math.inf, -math.inf)
        return np.where(contacts >= high, 0, np.where(contacts <= low, 1, -1))


class WorkPlanner:
    """Plans one epoch's biased and timing walkers, and updates ``work``.

    Without a question, no barrier is filled beyond ``highest`` kT.
    """

    def __init__(
        self, problem: EstimationProblem, work: Work, highest: float, rng: np.random.Generator
    ) -> None:
        self._problem, self._work, self._rng = problem, work, rng
        self._highest = math.inf if problem.question.states else highest
        self._epoch = problem.history.segments[-1].epoch
        # A claim lapses once its segment is seen, or must have been lost.
        seen, oldest = set(map(claim_of, problem.history.starts)), self._epoch - _MOST_LOOKAHEAD
        work.claimed = {c: e for c, e in work.claimed.items() if c not in seen and e >= oldest}
        self._levelled: Potential | None = None

    def review_routes(self) -> None:
        """Let the windows go if they are done, and take up a new route if there is one."""
        problem, work = self._problem, self._work
        asked = problem.question.key
        if work.question != asked or self._has_site_moved():
            self._drop(work.routes)
            work.question, work.tried, work.basins = asked, [], []
        selected = forceable(problem)
        work.unchanged = work.unchanged + 1 if selected == work.selected else 1
        work.selected = selected
        if work.pulling:
            self._review_windows()
        elif self._is_fruitless():
            self._drop(work.routes[-1:])
        elif work.routes:
            self._review_coordinate()
        if work.pulling or len(work.routes) >= MOST_COORDINATES:
            return
        known = [*work.tried, *(route.coordinate.name for route in work.routes)]
        with suppress(TooFewData):  # for a drift, or for a committor
            for route in self._proposals():
                if route.coordinate.name not in known:
                    self._take_up(route)
                    return

    def _take_up(self, route: Route) -> None:
        work = self._work
        work.routes.append(route)
        work.pulling, work.reach, work.steady, self._levelled = True, 0.0, 0, None

    def _drop(self, routes: list[Route]) -> None:
        """Give up the last ``routes``."""
        work = self._work
        work.tried += [route.coordinate.name for route in routes]
        work.routes = work.routes[: len(work.routes) - len(routes)]
        work.pulling, work.bias, work.gates = False, work.bias[: len(work.routes)], []

    def _has_site_moved(self) -> bool:
        regions, routes = self._problem.regions, self._work.routes
        if not (regions and regions.site and routes):
            return False
        # A pose that has held the ligand for longer lies far along the route from the old one.
        here = np.median(self._problem.values[routes[0].coordinate][regions.cores == 0])
        return bool(here - routes[0].low > (routes[0].high - routes[0].low) / 4)

    def _is_fruitless(self) -> bool:
        """Whether walkers have long roamed the last route, and have shown one basin along it."""
        problem = self._problem
        if problem.regions or not self._is_weighed() or self._work.routes[-1].coordinate.is_angle:
            return False
        patience = 3 * len(self._pulled())
        return 0 < patience < len(self._segments("weigh")) and not len(problem.partition.tops[-1])

    def _proposals(self) -> Iterator[Route]:
        problem, work, regions = self._problem, self._work, self._problem.regions
        if problem.question.ligand:
            if regions and regions.site and not work.routes:
                yield from filter(None, [proposals.site_route(problem.history, regions.site)])
            return
        if regions and (declared := list(proposals.declared_routes(problem))):
            yield from declared
            return
        if not work.routes:
            if regions and (fit := fit_route(problem, regions.cores)):
                yield fit.route
            yield from proposals.contact_routes(problem.history)
        if not work.is_directed and self._epoch > _STEADY_EPOCHS:
            yield from proposals.torsion_routes(problem.history)
            if not work.routes or self._is_weighed():
                yield from proposals.barrier_routes(problem, is_first=not work.routes)

    def _review_windows(self) -> None:
        problem, work, route = self._problem, self._work, self._work.routes[-1]
        if not len(segments := self._segments("pull")):
            return
        sample = Sample.of(problem, window_rows(problem, segments, _STEADY_EPOCHS - 1))
        last = flatten(problem, work.routes, sample, self._highest, whole_last=True)[-1]
        self._levelled = last.potential
        if self._is_fold() and len(last.bottoms) > 1:
            work.basins = last.bottoms[[0, -1]].tolist()
        low, high = reach_of(route, problem.values[route.coordinate][sample.rows])
        if (reach := (high - low) / (route.high - route.low)) > work.reach + _LEAST_SPREAD:
            work.reach, work.steady = reach, 0
        work.steady += 1
        is_too_high = last.profile(np.array([low, high])).max() > self._highest
        if is_too_high and len(last.bottoms) < 2 and not route.coordinate.is_angle:
            self._drop([route])
        elif work.steady >= _STEADY_EPOCHS:
            self._release(route, sample, last.profile)

    def _release(self, route: Route, sample: Sample, profile: Profile) -> None:
        """Let the windows go, to weigh along the selected features."""
        problem, work = self._problem, self._work
        values = [problem.values[one.coordinate] for one in work.routes]
        basins = of_basins(values, [one.coordinate.is_angle for one in work.routes], *sample)
        tops = np.searchsorted(profile.grid, basins.tops[-1]).clip(max=len(profile.grid) - 1)
        is_low = profile.energy[tops] <= self._highest
        is_passable = is_low & profile.sampled[tops]
        if route.is_explored and route.coordinate.is_angle and not is_passable.any():
            # The windows may only have yet to meet on the barrier's top.
            if not is_low.any() or work.steady >= 3 * _STEADY_EPOCHS:
                self._drop([route])
            return
        if self._is_fold() and not work.basins:  # windows may hide a shallow one
            work.basins = np.quantile(values[-1][sample.rows], [0.1, 0.9]).tolist()
        cores = self._question_cores()
        is_wider = self._has_one_passage() and set(work.selected) != set(route.features)
        if (is_wider or self._is_forsaken()) and (
            fit := fit_route(problem, basins.cores if cores is None else cores)
        ):
            self._hand_over(fit.route)
        self._begin_weighing(sample)

    def _review_coordinate(self) -> None:
        """Fit anew if selection has settled on other features, or if those are clearly better."""
        problem, work, route = self._problem, self._work, self._work.routes[-1]
        is_forced = self._is_forsaken() and work.unchanged == _STEADY_EPOCHS
        is_due = len(problem.history.segments) >= _CLEARLY_BETTER * work.reviewed
        if not (is_forced or (is_due and self._has_one_passage())):
            return
        work.reviewed, cores = len(problem.history.segments), self._question_cores()
        cores = problem.partition.cores if cores is None else cores
        if not (fit := fit_route(problem, cores)):
            return
        least = fit.verdict.score - fit.verdict.error
        if is_forced or least > _CLEARLY_BETTER * max(score_of(problem, route, cores), 0):
            sample = self._sample()
            self._hand_over(fit.route)
            self._begin_weighing(sample)

    def _is_fold(self) -> bool:
        return not (self._problem.regions or self._work.routes[-1].is_explored)

    def _question_cores(self) -> np.ndarray | None:
        regions = self._problem.regions
        return regions.cores if regions else self._work.fold_cores(self._problem.values)

    def _has_one_passage(self) -> bool:
        """Whether one coordinate is to serve, between the two states of a question or a fold."""
        problem, work = self._problem, self._work
        if len(problem.question.states) > 2 or len(list(proposals.declared_routes(problem))) > 1:
            return False
        return work.is_directed and len(work.routes) == 1

    def _is_forsaken(self) -> bool:
        """Whether the last route has a feature that is not selected."""
        return not set(self._work.selected).issuperset(self._work.routes[-1].features)

    def _hand_over(self, fitted: Route) -> None:
        """Put ``fitted`` in the last route's place. MBAR levels it from the frames at hand."""
        work, former = self._work, self._work.routes[-1]
        work.tried.append(former.coordinate.name)
        work.routes[-1] = replace(
            fitted, is_explored=former.is_explored, forerunner=former.coordinate
        )

    def _begin_weighing(self, sample: Sample) -> None:
        work = self._work
        self._level(sample)
        work.pulling, work.fitted, work.gates = False, 0, []
        work.reviewed = len(self._problem.history.segments)

    def _sample(self) -> Sample:
        """Return the frames to level the routes from: of weighing, and of the last windows."""
        weighed = np.append(self._segments("weigh"), self._inherited("weigh"))
        rows = np.flatnonzero(np.isin(self._problem.table.segment_of, weighed))
        windows = window_rows(self._problem, self._pulled(), _STEADY_EPOCHS - 1)
        return Sample.of(self._problem, np.union1d(rows, windows))

    def _level(self, sample: Sample) -> None:
        found = flatten(self._problem, self._work.routes, sample, self._highest)
        self._work.bias = tuple(one.potential for one in found)

    def _segments(self, purpose: Purpose) -> np.ndarray:
        """Return the numbers of the segments that have pulled, or weighed, along the routes."""
        coordinates = tuple(route.coordinate for route in self._work.routes)
        return segments_along(self._problem.history, purpose, coordinates)

    def _inherited(self, purpose: Purpose) -> np.ndarray:
        """Like ``_segments``, along the last route's forerunner."""
        *others, last = self._work.routes
        if last.forerunner is None:
            return np.zeros(0, int)
        coordinates = (*(route.coordinate for route in others), last.forerunner)
        return segments_along(self._problem.history, purpose, coordinates)

    def _pulled(self) -> np.ndarray:
        return np.append(self._inherited("pull"), self._segments("pull"))

    def _is_weighed(self) -> bool:
        umbrella, work = self._problem.umbrella, self._work
        return bool(work.routes and umbrella and umbrella.coordinates == coordinates_of(work.bias))

    def starts(self, count: int) -> list[Start]:
        """Return ``count`` starts. There must be a route."""
        starts = self._pull(count) if self._work.pulling else self._weigh_and_time(count)
        self._work.claimed |= dict.fromkeys(filter(None, map(claim_of, starts)), self._epoch)
        return starts

    def _ends(self, chosen: np.ndarray) -> list[int]:
        """Return the ``chosen`` segments that nothing continues, the newest first."""
        table, segments = self._problem.table, self._problem.history.segments
        is_biased = np.array([bool(start.bias) for start in self._problem.history.starts])
        tips = np.intersect1d(Paths(table, is_biased).tips, chosen).tolist()
        claimed = self._work.claimed
        tips = [tip for tip in tips if str(table.frame(table.offsets[tip + 1] - 1)) not in claimed]
        return sorted(tips, key=lambda tip: (-segments[tip].epoch, segments[tip].walker))

    def _pull(self, count: int) -> list[Start]:
        problem, work, route = self._problem, self._work, self._work.routes[-1]
        segments, values = self._segments("pull"), problem.values[route.coordinate]
        if len(segments):
            values = values[window_rows(problem, segments, 1)]
        reach, tips = reach_of(route, values), self._ends(segments)
        return place_windows(
            problem, route, work.bias, self._levelled, reach, tips, count, self._rng
        )

    def _weigh_and_time(self, count: int) -> list[Start]:
        problem, work, table = self._problem, self._work, self._problem.table
        weighed = self._segments("weigh")
        earlier = np.append(self._pulled(), self._inherited("weigh"))
        n_epochs = len({problem.history.segments[segment].epoch for segment in weighed})
        is_stale = len(weighed) > work.fitted * (1 + _RENEWAL_GROWTH)
        if is_stale:
            self._level(self._sample())
            work.fitted = len(weighed)
        if n_epochs >= _STEADY_EPOCHS and self._is_weighed() and (is_stale or not work.gates):
            work.gates, work.samples = gates(problem, work.routes, work.bias)
        n_timing = round(_TIMING_SHARE * count) or int(self._rng.random() < _TIMING_SHARE)
        n_timing *= bool(work.gates)

        # Which walkers pause must not depend on where they are, and windows leave them in order.
        released = self._ends(earlier)[:count]
        tips = [*self._ends(weighed), *self._rng.permutation(released).astype(int).tolist()]
        spares = self._rng.choice(np.append(earlier, weighed)[-count:], count).tolist()
        reason = f"weighing: along {', '.join(route.coordinate.name for route in work.routes)}"
        starts = [
            Start(
                table.frame(table.offsets[segment + 1] - 1),
                reason,
                "kept" if walker < len(tips) else "fresh",
                purpose="weigh",
                bias=work.bias,
            )
            for walker, segment in enumerate([*tips, *spares][: count - n_timing])
        ]
        if not n_timing:
            return starts
        return starts + time_barriers(
            problem, work.gates, work.samples, work.claimed, n_timing, self._rng
        )
