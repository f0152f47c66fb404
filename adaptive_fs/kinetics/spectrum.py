"""The slow processes: their eigenfunctions, and their timescales corrected for recrossing.

For a function ψ let D(t) = ½⟨(ψ_t − ψ_0)²⟩, and Δ = ψ_1 − ψ_0. Stationarity gives

    D(t) = t D(1) + ⟨Δ Σ_{s≤t} (ψ_s − ψ_1)⟩.

Both terms vanish unless a path is on the barrier at its very beginning, which is where starts are
put, so no path need cross from basin to basin unaided. The correlation is C(t) = var ψ − D(t), and
the timescale comes from its decay between two times, after recrossings have died down.
"""

import numpy as np

from adaptive_fs.errors import TooFewData
from adaptive_fs.kinetics.balance import Balance, to_ends
from adaptive_fs.kinetics.replicates import Resampling, averages
from adaptive_fs.kinetics.tica import slowest_directions

_LEAST_GAP = 2.0
_IMAGINED_STEPS = 5.0
_LONGEST_CLIMB = 3.0


def _lag_shares(balance: Balance) -> np.ndarray:
    """Weigh the lags, summing to 1. The long ones serve only to join up what the short miss."""
    shares = balance.anchors.lags**-2.0
    return shares / shares.sum()


def slow_functions(balance: Balance, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to ``count`` eigenfunctions, (rows, count), and rough timescales in steps."""
    basis, anchors, shares = balance.basis, balance.anchors, _lag_shares(balance)
    first, second, halves = balance.pair_weights()
    halves = halves * np.tile(shares, len(anchors.rows))
    halves /= 2 * halves.sum()
    friction = basis.step_gram(first, second, halves)
    weights = to_ends(first, second, halves, halves, len(balance.bias))
    rows = np.flatnonzero(weights)
    mean, mass = basis.matrix.T @ weights, basis.gram(rows, weights[rows])
    # Of many cells, some will have been left rarely by chance. A few imagined steps out of
    # each keep the eigenfunctions from fitting that.
    touches = basis.matrix.T @ to_ends(first, second, halves**2, halves**2, len(weights))
    cells = np.arange(basis.n_cells)
    friction[cells, cells] += _IMAGINED_STEPS * (touches / mean.clip(1e-300))[cells]
    scale = np.divide(1, np.sqrt(mass.diagonal()), np.zeros_like(mean), where=mass.diagonal() > 0)
    both = np.outer(scale, scale)
    mass = (mass - np.outer(mean, mean)) * both
    values, vectors = slowest_directions(mass, mass - friction * both, count)
    if not len(values):
        raise TooFewData("no feature varies")
    vectors = vectors * scale[:, None]
    times = -(shares @ anchors.lags) / anchors.step / np.log(values.clip(1e-9, 1 - 1e-15))
    return basis.matrix @ vectors - mean @ vectors, times


def count_states(times: np.ndarray, shortest: float) -> int:
    """Cut at the last clear gap among the timescales above ``shortest``, or else the widest."""
    if len(times) == 1:
        return 1 + int(times[0] >= shortest)
    gaps = (times[:-1] / times[1:])[times[:-1] >= shortest]
    if not len(gaps):
        return 1
    clear = np.flatnonzero(gaps >= _LEAST_GAP)
    return int(clear[-1] if len(clear) else gaps.argmax()) + 2


def crowding(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a correction and its doubt for each of (replicates, processes) ln(timescale).

    Noise spreads nearly equal timescales apart, so that the first is too slow. The replicates hold
    the noise twice, and so their excess of variance is that of the noise. Each run of timescales
    with no clear gap is drawn toward its mean until that much is gone. The doubt is the run's
    largest correction.
    """
    logs = np.where(np.isfinite(logs), logs, np.nan)
    pulls, doubts = np.zeros((2, logs.shape[1]))
    apart = ~(np.abs(np.diff(logs[0])) < np.log(_LEAST_GAP))
    for run in np.split(np.arange(len(pulls)), np.flatnonzero(apart) + 1):
        variances = logs[:, run].var(axis=1)
        if variances[0] > 0:
            noise = np.median(np.nan_to_num(variances[1:], nan=np.inf)) - variances[0]
            kept = np.sqrt(np.clip(1 - noise / variances[0], 0, 1))
            pulls[run] = (1 - kept) * (logs[0, run].mean() - logs[0, run])
            doubts[run] = np.abs(pulls[run]).max()
    return pulls, doubts


def memberships(points: np.ndarray) -> np.ndarray:
    """Return the matrix that turns (1, eigenfunctions) into memberships of the states.

    ``points`` holds the eigenfunctions of the clusters. They fill a simplex, whose corners are
    the states (the inner simplex algorithm of PCCA+).
    """
    corners = [int(np.linalg.norm(points, axis=1).argmax())]
    rest = points - points[corners[0]]
    for _ in range(points.shape[1]):
        lengths = np.linalg.norm(rest, axis=1)
        corners.append(int(lengths.argmax()))
        direction = rest[corners[-1]] / max(lengths.max(), 1e-300)
        rest = rest - np.outer(rest @ direction, direction)
    return np.linalg.pinv(np.column_stack([np.ones(len(corners)), points[corners]]))


def path_sums(balance: Balance, functions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return Σ_{s≤t} (ψ_s − ψ_1) for each anchor and function, with t from ``steps``."""
    rows, step = balance.anchors.rows, balance.anchors.step
    begun = functions[rows + step]
    sums = np.zeros_like(begun)
    for s in range(2, int(steps.max(initial=0)) + 1):
        sums += (functions[rows + s * step] - begun) * (s <= steps)
    return sums


def path_tempering(balance: Balance) -> np.ndarray:
    """Return a factor for each anchor that keeps a lone climb from outweighing all other paths.

    A path weighs 1 / b at its anchor, which is vast for the rare one that rises from a basin.
    """
    anchors = balance.anchors
    peak = np.max([balance.bias[anchors.rows + lag] for lag in anchors.lags], axis=0)
    return np.exp((balance.bias[anchors.rows] + _LONGEST_CLIMB - peak).clip(max=0))


def measure(
    balance: Balance,
    resampling: Resampling,
    functions: np.ndarray,
    states: np.ndarray,
    ends: np.ndarray,
    is_brisk: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return replicates of the states' populations and of the timescales, in steps.

    The decay of each function is read between half of its entry in ``ends`` and all of it. Where
    it ``is_brisk``, and pairs span both times, D(t) is taken from them, which is far less noisy.
    """
    anchors, n_states, size = balance.anchors, int(states.max()) + 1, functions.shape[1]
    first, second, _ = anchors.pairs()
    i, j = np.triu_indices(size)
    x, y = functions[first].astype("f4"), functions[second].astype("f4")
    middle, step = (x + y) / 2, y - x
    shares = np.tile(_lag_shares(balance).astype("f4"), len(anchors.rows))
    lags = anchors.lags // anchors.step
    pair_lags = np.tile(lags, len(anchors.rows))[:, None]
    soon, then = (lags[np.abs(lags[:, None] - t).argmin(axis=0)] for t in (ends // 2, ends))
    # This table is the largest array of an estimate, so it is filled a column at a time.
    edges = np.cumsum([n_states, size, len(i), len(i), size, size])
    table = np.empty((len(first), edges[-1] + size), np.float32)
    in_states, middles, products, rubbing, *squares = np.split(table, edges, axis=1)
    in_states[:], middles[:] = state_shares(states[first], states[second], n_states), middle
    for column, (a, b) in enumerate(zip(i, j, strict=True)):
        steps = step[:, a] * step[:, b]
        products[:, column] = middle[:, a] * middle[:, b] + steps / 4
        rubbing[:, column] = steps * shares / 2
    for square, t in zip(squares, (1, soon, then), strict=True):
        square[:] = step**2 * (pair_lags == t) * (len(lags) / 2)
    jump = functions[anchors.rows + anchors.step] - functions[anchors.rows]
    jump *= path_tempering(balance)[:, None]
    paths = np.hstack([jump * path_sums(balance, functions, t) for t in (ends // 2, ends)])
    of_pairs, of_paths = averages(balance, resampling, table, paths.astype("f4"))
    populations, mean, products, rubbing, first_step, *watched = np.split(of_pairs, edges, axis=1)

    mass, friction = np.zeros((2, len(mean), size, size))
    mass[:, i, j] = mass[:, j, i] = products - mean[:, i] * mean[:, j]
    friction[:, i, j] = friction[:, j, i] = rubbing
    variance = mass.diagonal(axis1=1, axis2=2)
    early = (ends // 2) * first_step + of_paths[:, :size]
    late = ends * first_step + of_paths[:, size:]
    direct = is_brisk & (soon < then)
    early, late = np.where(direct, watched, [early, late])
    between = np.where(direct, then - soon, ends - ends // 2)
    with np.errstate(all="ignore"):
        rates = -np.log1p(-(late - early) / (variance - early)) / between
        # The eigenfunctions shift with the populations, which matters when there are several.
        rates *= _eigenvalues(friction, mass) * variance / friction.diagonal(axis1=1, axis2=2)
        return populations, np.where(rates > 0, 1 / rates, np.nan)


def state_shares(first: np.ndarray, second: np.ndarray, n_states: int) -> np.ndarray:
    """Return (pairs, states): the share of each pair's two frames that is in each state."""
    half = np.eye(n_states, dtype=np.float32) / 2
    return half[first] + half[second]


def _eigenvalues(friction: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Solve stacks of friction·v = λ mass·v for λ, rising."""
    values, vectors = np.linalg.eigh(mass)
    white = vectors / np.sqrt(values.clip(1e-12 * values.max(axis=1, keepdims=True)))[:, None]
    return np.linalg.eigvalsh(white.transpose(0, 2, 1) @ friction @ white)


def passage_times(
    populations: np.ndarray, vectors: np.ndarray, timescales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return replicates of the mean first-passage times (from, to), and of the lifetimes.

    ``vectors`` is (states, states − 1): each eigenfunction's mean in each state. They are made
    orthonormal under each replicate's populations, and so define a reversible rate matrix.
    """
    root = np.sqrt(populations.clip(1e-300))
    columns = np.column_stack([np.ones(len(vectors)), vectors])
    psi = (np.linalg.qr(root[:, :, None] * columns)[0] / root[:, :, None])[:, :, 1:]
    weighted = (psi * timescales[:, None]) @ psi.transpose(0, 2, 1)
    passage = weighted.diagonal(axis1=1, axis2=2)[:, None] - weighted
    return passage, 1 / (populations * (psi**2 / timescales[:, None]).sum(axis=2))
