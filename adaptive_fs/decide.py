"""One epoch's analysis: select features, build the model, and choose the next starts."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.kinetics.analysis import NUMERICAL_FAILURES, Analysis
from adaptive_fs.kinetics.estimates import Estimates
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.space import cluster_count, tica_lag
from adaptive_fs.registry import Stage
from adaptive_fs.seeding.counts import least_counts
from adaptive_fs.seeding.offers import make_starts, read_offers
from adaptive_fs.seeding.problem import SeedingProblem
from adaptive_fs.seeding.stopping import StopSettings
from adaptive_fs.selection.problem import SelectionProblem
from adaptive_fs.values import EnergyOracle, History, Start, State

_SELECTION_DIM = 5
_SUMMARY_EFFORT = 0.25
# The summary's estimates are renewed once the data have grown by this share.
_RENEWAL_GROWTH = 0.1


class Decision(NamedTuple):
    """The next starts, the state to hand back next epoch, and a JSON account of the analysis."""

    starts: list[Start]
    state: State
    summary: dict[str, Any]


def decide(
    history: History,
    *,
    selector: Stage,
    seeder: Stage,
    model: ModelSettings,
    stop: StopSettings,
    n_starts: int,
    state: State,
    streams: Callable[[str], np.random.Generator],
    energies: EnergyOracle | None = None,
    threads: int = 1,
) -> Decision:
    """Choose ``n_starts`` starts. Too few data never raise; the epoch is then seeded from counts.

    ``state`` is that of the previous decision, or empty. ``streams`` gives a generator by purpose.
    """
    if not len(history.segments):
        raise InputError("there are no trajectories to choose starts from")
    table = FrameTable(history)
    selector_state, seeder_state = _inherited(state, selector), _inherited(state, seeder)
    selection = _select(table, selector, model, selector_state, streams("select"), threads)

    analysis = Analysis(table, selection["features"], model, streams("model"))
    problem = SeedingProblem(analysis, n_starts, streams("seed"), seeder_state, energies)
    try:
        result = seeder.call("choose", problem)
    except TooFewData as error:
        problem.fall_back(error)
        result = least_counts(problem, n_starts)
    offers = read_offers(result, problem, f"chosen by {seeder}", seeder.nonsense)
    starts = make_starts(offers, energies, analysis.kt, streams("offers"))

    findings = _findings(analysis, stop, state.get("findings", {}))
    summary = {
        **selection,
        **findings,
        "phase": str(problem.phase or seeder.name),
        "goal": str(problem.goal) if problem.goal else None,
        "fallback": problem.fallback,
    }
    new_state = {
        "selector": {"name": selector.name, "state": selector_state},
        "seeder": {"name": seeder.name, "state": problem.state},
        "findings": findings,
    }
    return Decision(starts, new_state, deepcopy(summary))


def _inherited(state: State, stage: Stage) -> State:
    saved = state.get(stage.role.name, {})
    return deepcopy(saved["state"]) if saved.get("name") == stage.name else {}


def _select(
    table: FrameTable,
    selector: Stage,
    model: ModelSettings,
    state: State,
    rng: np.random.Generator,
    threads: int,
) -> dict[str, Any]:
    """Run the selector, and return its part of the summary. ``state`` is updated in place."""
    names = list(table.history.names)
    problem = SelectionProblem(
        names,
        table.history.arrays,
        rng=rng,
        state=state,
        lag=tica_lag(table, model),
        dim=model.dim or _SELECTION_DIM,
        n_clusters=max(cluster_count(table, model), model.timescale_count + 1),
        n_timescales=model.timescale_count,
        families=table.families(max(1, len(table.lengths) // 20)).tolist(),
        threads=threads,
    )
    note = None
    try:
        features = _check_names(selector.call("select", problem), problem, selector)
    except TooFewData as error:
        features, note = names, f"All features were kept: {error}."
    if problem.state is not state:
        state.clear()
        state.update(problem.state)
    scores = [None, None] if note else [_score(problem, chosen) for chosen in (features, names)]
    return {
        "features": features,
        "n_candidates": len(names),
        "gmrq": scores[0],
        "gmrq_all": scores[1],
        "selection_note": note,
    }


def _check_names(result: Any, problem: SelectionProblem, selector: Stage) -> list[str]:
    if isinstance(result, str) or not isinstance(result, Iterable):
        raise selector.nonsense(f"returned {type(result).__name__}, not a list of feature names")
    names = list(result)
    if not names or not all(isinstance(name, str) for name in names):
        raise selector.nonsense(
            f"returned {'something other than' if names else 'no'} feature names"
        )
    try:
        return [problem.names[column] for column in dict.fromkeys(problem.columns(names))]
    except InputError as error:
        raise selector.nonsense(f"returned a wrong name: {error}") from None


def _score(problem: SelectionProblem, names: list[str]) -> float | None:
    try:
        return _finite(problem.score(names))
    except (TooFewData, *NUMERICAL_FAILURES):
        return None


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _findings(analysis: Analysis, stop: StopSettings, earlier: dict[str, Any]) -> dict[str, Any]:
    """Return the summary's estimates, which a test of convergence needs afresh every epoch."""
    n_rows, then = analysis.table.n_rows, earlier.get("estimated_frames", 0)
    has_grown_little = then <= n_rows < then * (1 + _RENEWAL_GROWTH)
    # The same data, analysed again, are no further evidence of convergence.
    if n_rows == then or (stop.converged is None and has_grown_little):
        return earlier
    estimates = Estimates(analysis, _SUMMARY_EFFORT)
    same_states = len(estimates.states) <= earlier.get("n_states", 0)
    errors = earlier.get("free_energy_errors", []) if same_states else []
    # With one state there is no free-energy difference, and so nothing that has converged.
    error = estimates.largest_error if len(estimates.states) > 1 else None
    return {
        "estimated_frames": n_rows,
        "n_states": len(estimates.states),
        "timescales": [_finite(time) for time in estimates.timescales],
        "free_energy_errors": [*errors, error][-stop.patience :],
    }
