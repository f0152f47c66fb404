"""What trajectories say about equilibrium and kinetics, and what they do not say yet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.kinetics import validation
from adaptive_fs.kinetics.analysis import NUMERICAL_FAILURES, Analysis
from adaptive_fs.kinetics.binding import Binding, estimate_binding, has_one_ligand
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.model import Model
from adaptive_fs.kinetics.sentences import describe
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.spectrum import crowding
from adaptive_fs.kinetics.support import Interval, Stays
from adaptive_fs.values import Frame, History

_MOST_GROUPS = 200
_UNKNOWN_TIME = Interval(low=0)


@dataclass(frozen=True)
class MetastableState:
    """``free_energy`` is in kJ/mol above the most populated state, and ``lifetime`` in ps.

    A state is ``connected`` once it has been both entered and left often enough to be weighed.
    ``observed`` is what the trajectories show of it directly.
    """

    population: Interval
    free_energy: Interval
    lifetime: Interval
    representative: Frame
    connected: bool
    n_frames: int
    observed: Stays


class Estimates:
    """Populations and rates, with 95% intervals. What the data do not support is NaN.

    ``states`` has the connected states first, most populated first. ``timescale_intervals`` and
    ``passage_times[a][b]`` are in ps. ``problem`` says why there is no model, if there is none.
    """

    def __init__(self, analysis: Analysis, effort: float = 1.0) -> None:
        self._analysis, self._table = analysis, analysis.table
        self._model: Model | None = None
        self.problem: str | None = None
        self.states: list[MetastableState] = []
        self.passage_times: list[list[Interval]] = []
        count = analysis.settings.timescale_count
        self.timescale_intervals = [_UNKNOWN_TIME] * count
        try:
            if not self._table.n_rows:
                raise TooFewData("there are no frames")
            model = Model(analysis, effort)
            self._trusted = model.trusted()
        except (TooFewData, *NUMERICAL_FAILURES) as error:
            self.problem = str(error)
            return
        self._model, numbers = model, range(len(model.partition.stays))
        # An unconnected or contradicted state may hold any part of the whole, and so may one
        # that was never left and has not been weighed.
        self._is_open = not all(self._is_bounded(model, a) for a in numbers)
        self.states = [self._state(model, a) for a in numbers]
        self.passage_times = [[self._passage(model, a, b) for b in numbers] for a in numbers]
        self.timescale_intervals = (self._timescales(model) + self.timescale_intervals)[:count]

    def _is_bounded(self, model: Model, a: int) -> bool:
        if a >= model.partition.n_connected or not self._trusted[a]:
            return False
        population = model.judge([view.populations[:, a] for view in model.views])
        return population.known or model.partition.stays[a].escapes > 0

    def _state(self, model: Model, a: int) -> MetastableState:
        views, partition, trusted = model.views, model.partition, self._trusted
        seen, connected = partition.stays[a], a < partition.n_connected
        population, energy, lifetime = Interval(low=0, high=1), Interval(), Interval()
        if connected:
            populations = [view.populations for view in views]
            energy = self._free_energy(populations, a, 0, trusted[a] and trusted[0])
            lifetime = model.judge_time([view.lifetimes[:, a] for view in views], trusted[a])
            population = model.judge([logs[:, a] for logs in populations], trusted[a]).exp()
            population = population._replace(high=min(population.high, 1.0))
            if self._is_open:
                population = Interval(low=0, high=population.high)
        if not lifetime.known:
            lifetime = Interval(low=seen.lifetime().low)
        frame = self._table.frame(partition.examples[a])
        n_frames = int((partition.labels == a).sum())
        return MetastableState(population, energy, lifetime, frame, connected, n_frames, seen)

    def _timescales(self, model: Model) -> list[Interval]:
        views, partition = model.views, model.partition
        parts = np.exp(views[0].populations[0])[:, None] * partition.vectors**2
        slow = max(partition.n_connected - 1, 1)
        processes = parts[:, :slow].argmax(axis=1)
        # How slow the process of a contradicted state may be, by the escapes that were seen.
        doubted: dict[int, float] = {}
        for state in np.flatnonzero(~self._trusted):
            k, slowest = int(processes[state]), partition.stays[state].allowed.high
            doubted[k] = max(doubted.get(k, 0), slowest)
        pulls, doubts = crowding(views[0].timescales)
        times = [
            model.judge_time(
                [v.timescales[:, k] + pulls[k] for v in views],
                time >= math.log(model.shortest(k)),
                doubts[k],
            )
            for k, time in enumerate(views[0].timescales[0])
            if k not in doubted
        ]
        # Corrections for recrossing can change the order of processes that are nearly alike.
        ranked = sorted(time for time in times if time.known)
        times = [ranked.pop() if time.known else time for time in times]
        for slowest in doubted.values():
            surely_slower = [time.low > slowest for time in times] + [False]
            times.insert(surely_slower.index(False), _UNKNOWN_TIME)
        # A state that is not connected may be slower than any that is known.
        return [_UNKNOWN_TIME] * (len(partition.stays) - partition.n_connected) + times

    def _free_energy(self, views: list[np.ndarray], a: int, zero: int, sound: bool) -> Interval:
        with np.errstate(invalid="ignore"):
            ratios = [view[:, zero] - view[:, a] for view in views]
        count = int(np.isfinite(views[0][0]).sum()) - 1
        return (
            self._fitted().judge(ratios, sound or a == zero).among(count).times(self._analysis.kt)
        )

    def _passage(self, model: Model, a: int, b: int) -> Interval:
        if a == b:
            return Interval(0.0, 0.0, 0.0)
        at_least = Interval(low=model.partition.stays[a].lifetime().low)
        if max(a, b) >= model.partition.n_connected:
            return at_least
        time = model.judge_time(
            [v.passage[:, a, b] for v in model.views], self._trusted[a] & self._trusted[b]
        )
        return time if time.known else at_least

    @property
    def timescales(self) -> np.ndarray:
        """The relaxation times in ps, slowest first."""
        return np.array([interval.value for interval in self.timescale_intervals])

    @cached_property
    def weights(self) -> list[np.ndarray]:
        """Each frame's equilibrium weight within the connected states, an array per segment.

        Frames that say nothing about equilibrium have none. With no model, all weigh the same.
        """
        if self._model is None:
            return self._table.split(np.full(self._table.n_rows, 1 / max(self._table.n_rows, 1)))
        return self._table.split(self._model.weights())

    @property
    def is_weighed(self) -> bool:
        """Whether there is a model, in which every state's free energy is known."""
        return bool(self.states) and all(state.free_energy.known for state in self.states)

    @property
    def n_twists(self) -> int:
        """The number of twisted frames whose force-field energies helped to weigh the states."""
        twists = self._model.fit.twists if self._model else None
        return twists.count if twists else 0

    def free_energies(self, labels: Sequence[np.ndarray]) -> dict[Any, Interval]:
        """Return the free energies (kJ/mol) of your own states, above the most populated one.

        ``labels`` has an array for each segment, with a label for each frame.
        """
        if [np.shape(array) for array in labels] != [(length,) for length in self._table.lengths]:
            raise InputError(
                "give one array of labels for each segment, with a label for each frame"
            )
        names, groups = np.unique(np.concatenate(list(labels)), return_inverse=True)
        if len(names) > _MOST_GROUPS:
            raise InputError(
                f"there are {len(names)} labels; bin them into {_MOST_GROUPS} or fewer"
            )
        unknown = dict.fromkeys(names.tolist(), Interval())
        if self._model is None:
            return unknown
        try:
            with threadpool_limits(1):
                views, sound = self._model.group_populations(groups)
        except (TooFewData, *NUMERICAL_FAILURES):
            return unknown
        weights, nearest = self._model.balance.weights, self._model.partition.nearest
        sound &= np.bincount(groups, weights * ~self._trusted[nearest]) <= 0.05 * np.bincount(
            groups, weights
        )
        zero = int(views[0][0].argmax())
        return {
            name: self._free_energy(views, a, zero, sound[a] and sound[zero])
            for a, name in enumerate(unknown)
        }

    @cached_property
    def binding(self) -> Binding | None:
        """The ligand's binding, or None unless the features hold exactly one ligand's distances."""
        if not has_one_ligand(list(self._table.history.names)):
            return None
        try:
            with threadpool_limits(1):
                return estimate_binding(self._fitted(), self._trusted)
        except (TooFewData, *NUMERICAL_FAILURES):
            return Binding()

    def describe(self) -> list[str]:
        """Say in plain sentences what is known, and what is not."""
        return describe(self)

    def _fitted(self) -> Model:
        if self._model is None:
            raise TooFewData(f"there is no model yet: {self.problem}")
        return self._model

    @property
    def features(self) -> list[str]:
        """The features of the model. This and all that follow raise TooFewData if there is none."""
        return [self._table.history.names[c] for c in self._fitted().analysis.space.columns]

    @property
    def lag(self) -> float:
        """The time (ps) from which the slow coordinates are nearly Markovian."""
        return self._fitted().balance.anchors.memory * self._table.history.frame_interval

    @property
    def coordinates(self) -> list[np.ndarray]:
        """The slow coordinates, (frames, dim) for each segment."""
        return self._table.split(self._fitted().analysis.space.coordinates)

    @property
    def assignments(self) -> list[np.ndarray]:
        """Each frame's position in ``states``, an array per segment."""
        return self._table.split(self._fitted().partition.labels)

    def implied_timescales(self) -> validation.Curves:
        """Return the implied timescales of the connected states' processes against the lag."""
        return validation.implied_timescales(self._fitted())

    def chapman_kolmogorov(self) -> validation.ChapmanKolmogorov:
        """Return the Chapman-Kolmogorov test on the connected states."""
        return validation.chapman_kolmogorov(self._fitted())

    def markov_model(self) -> tuple[Any, list[np.ndarray]]:
        """Return a deeptime MarkovStateModel, with times in frames, and each frame's state or −1.

        Its timescales lack the correction for recrossing, and the test of support.
        """
        markov, labels = validation.markov_model(self._fitted())
        return markov, self._table.split(labels)

    @property
    def largest_error(self) -> float | None:
        """The reach (kJ/mol) of the widest interval of a state's free energy, if all are known."""
        reaches = [state.free_energy.high - state.free_energy.value for state in self.states]
        return None if not reaches or any(map(math.isnan, reaches)) else max(reaches)


def estimate(
    history: History, features: Sequence[str], model: ModelSettings, rng: np.random.Generator
) -> Estimates:
    """Estimate from any history, however small. ``features`` are those that were selected."""
    # Sums in linear algebra depend on the number of threads, and results must not.
    with threadpool_limits(1):
        return Estimates(Analysis(FrameTable(history), features or history.names, model, rng))
