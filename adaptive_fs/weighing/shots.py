"""Launches two-way shots from the barriers, and sees each half through to a state."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from adaptive_fs.biases import Bias, Potential
from adaptive_fs.kinetics.coordinates import potential_energy
from adaptive_fs.kinetics.landscape import Profile
from adaptive_fs.kinetics.problem import EstimationProblem
from adaptive_fs.kinetics.shooting import Halves
from adaptive_fs.values import Probe, Shot, Start
from adaptive_fs.weighing.flattening import with_window
from adaptive_fs.weighing.routes import Route

# Each segment has a cost of its own, so one walker's time is cut no finer than this.
_MOST_SPLIT, _LEAST_LENGTH = 10, 5
_MOST_PROBES = 100
_REASON = "timing: shot from the barrier"


def gates(problem: EstimationProblem, routes: list[Route], bias: Bias) -> tuple[list[Bias], int]:
    """Return each barrier's ensemble to draw shots from: a window on its top, in all basins.

    The number is how often a path must be sampled in a frame interval, to be seen in each window.
    """
    found, umbrella, wanted = [], problem.umbrella, 1.0
    assert umbrella
    rows = umbrella.paths.rows[problem.table.remaining[umbrella.paths.rows] > 0]
    others = list(map(_between_basins, bias, problem.profiles))
    for place, (route, profile) in enumerate(zip(routes, problem.profiles, strict=True)):
        values = problem.values[route.coordinate]
        for top in problem.partition.tops[place]:
            width = profile.width(top)
            window = with_window(route, bias[place], top, width, problem.kt)
            found.append((*others[:place], window, *others[place + 1 :]))
            near = rows[np.argsort(np.abs(profile.apart(values[rows], top)))[: len(rows) // 20 + 1]]
            step = np.sqrt(np.mean(profile.apart(values[near + 1], values[near]) ** 2))
            # A diffusing walker's step shrinks only as the root of the time.
            wanted = max(wanted, (step / width) ** 2)
    return found, round(wanted)


def _between_basins(flat: Potential, profile: Profile) -> Potential:
    """Level the basins, but not the barriers: a path over two at once carries next to no flux."""
    floor = potential_energy(flat, profile.minima()).min()
    return replace(flat, energies=tuple(np.maximum(flat.energies, floor).round(4).tolist()))


def _probe(problem: EstimationProblem, wanted: int) -> Probe | None:
    """Sample at least as often as ``wanted``, in whole steps of the integrator."""
    steps = problem.history.steps_per_frame
    counts = [n for n in range(1, min(steps, _MOST_PROBES) + 1) if steps % n == 0]
    count = next((n for n in counts if n >= wanted), counts[-1])
    assert problem.umbrella
    return Probe(problem.umbrella.coordinates, count) if count > 1 else None


def time_barriers(
    problem: EstimationProblem,
    ensembles: list[Bias],
    samples: int,
    claimed: Container[str | None],
    count: int,
    rng: np.random.Generator,
) -> list[Start]:
    """Fill the time of ``count`` walkers: with the halves that are undecided or lacking first.

    Segments are as short as lets three halves in four reach a state in one.
    ``claimed`` names the work that earlier plans have taken on; see ``claim_of``.
    """
    table, history, halves = problem.table, problem.history, Halves(problem.table)
    ends, ages = halves.first_hits(problem.partition.cores[halves.rows])
    assert problem.umbrella
    full = int(table.lengths[problem.umbrella.paths.tips.max()]) - 1
    needed = np.quantile(np.where(ends < 0, full, ages), 0.75) if len(ages) else full / samples
    split = int(np.clip(full // max(needed, _LEAST_LENGTH), 1, _MOST_SPLIT))
    count, length = count * split, full // split if split > 1 else None
    starts, probe = [], _probe(problem, samples)
    for (origin, seed, backward), path in halves.launched.items():
        if ends[path] < 0:
            end = table.frame(table.offsets[halves.tips[path] + 1] - 1)
            starts.append(Start(end, "timing: a shot goes on to a state", "kept", purpose="time"))
        if not backward and (origin, seed, True) not in halves.launched:
            starts.append(_backward(history.starts[halves.firsts[path]]))
    starts = [start for start in starts if claim_of(start) not in claimed]

    rows = problem.umbrella.paths.rows
    rows, weights = rows[table.can_start[rows]], problem.umbrella.weights[table.can_start[rows]]
    turn = int(rng.integers(len(ensembles)))
    odds = [weights * np.exp(-problem.values.energy(one, rows) / problem.kt) for one in ensembles]
    while len(starts) < count:
        turn = (turn + 1) % len(ensembles)
        frame = table.frame(rng.choice(rows, p=odds[turn] / odds[turn].sum()))
        shot = Shot(int(rng.integers(1, 2**31)), False, ensembles[turn])
        forward = Start(frame, f"{_REASON}, forward", purpose="time", shot=shot)
        starts += [forward, _backward(forward)]
    return [replace(start, length=length, probe=probe) for start in starts[:count]]


def _backward(forward: Start) -> Start:
    assert forward.shot
    return replace(
        forward, reason=f"{_REASON}, backward", shot=replace(forward.shot, backward=True)
    )


def claim_of(start: Start) -> str | None:
    """Name a start that must be made only once: a continuation, or a shot's second half.

    With lookahead a plan cannot see the latest segments, and would otherwise make it again.
    """
    if start.shot and start.shot.backward:
        return f"{start.origin} back {start.shot.seed}"
    return str(start.origin) if start.velocities == "kept" else None
