"""Whether a campaign has converged, and what to do next."""

from collections.abc import Sequence

import numpy as np

from adaptive_fs.kinetics.estimates import Estimates
from adaptive_fs.store.status import format_time

_CONVERGED_WITHIN = 2.0  # kJ/mol: a factor of about two in a population at 300 K


def discovery_times(labels: Sequence[np.ndarray], frame_interval: float) -> dict[int, float]:
    """Return the simulated time (ps) at the end of the segment that first held each label."""
    times: dict[int, float] = {}
    elapsed = 0.0
    for segment in labels:
        elapsed += (len(segment) - 1) * frame_interval
        for label in np.unique(segment).tolist():
            times.setdefault(label, elapsed)
    return times


def _states(numbers: Sequence[int]) -> str:
    return f"state{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def verdict(
    estimates: Estimates, frame_interval: float, phase: str | None
) -> tuple[list[str], list[str]]:
    """Return sentences on convergence, and sentences of advice. ``phase`` is the latest."""
    if estimates.problem:
        return ["No. There is no model yet."], ["Run more epochs, or longer segments."]
    states = list(enumerate(estimates.states))
    total = sum(len(labels) - 1 for labels in estimates.assignments) * frame_interval
    found = discovery_times(estimates.assignments, frame_interval)
    if len(states) == 1:
        return (
            [f"It cannot be told: in {format_time(total)} only one state has been seen."],
            ["Run on if you expect others; the goal seeder helps if you can name a feature."],
        )

    doubts, advice = [], []
    if vague := [n for n, state in states if not state.free_energy.known]:
        doubts.append(f"The free energy of {_states(vague)} is not yet known.")
    if slow := [n for n, state in states if not state.lifetime.known]:
        doubts.append(f"The lifetime of {_states(slow)} is not yet known.")
    elif not estimates.timescale_intervals[0].known:
        doubts.append("The slowest timescale is not yet known.")
    if recent := sorted(n for n, time in found.items() if time > total / 2):
        doubts.append(f"New states were still turning up in the second half: {_states(recent)}.")
    if estimates.binding and not estimates.binding.free_energy.known:
        doubts.append("The binding free energy is not yet known.")
    if (error := estimates.largest_error or 0) > _CONVERGED_WITHIN:
        doubts.append(f"The free energies are known only to within {error:.1f} kJ/mol.")
    if phase in ("exploring", "pulling"):
        doubts.append(f"The campaign is still {phase}.")
    if doubts:
        advice.append(
            f"Extend the campaign to about {format_time(2 * total)}: raise sampling.epochs and "
            "run the same command again. Quote only what is given as a number above."
        )
        return ["Not yet.", *doubts], advice
    latest = format_time(max(found.values()))
    converged = (
        f"Yes, for the states found: their free energies are known to within "
        f"{error:.1f} kJ/mol, and none is new since {latest} "
        f"of {format_time(total)}. No campaign can rule out a state that it has not seen."
    )
    return [converged], [
        "Confirm the result with a replica that has another random_seed. "
        "Halving the intervals takes about four times the simulation."
    ]
