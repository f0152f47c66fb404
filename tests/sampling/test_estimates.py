"""Estimates against exact answers, deeptime, and long direct simulation."""

from dataclasses import replace

import mdtraj as md
import numpy as np
import pytest
from adaptive_fs.kinetics.anchors import DRAWN, Anchors
from adaptive_fs.kinetics.balance import fit_balance
from adaptive_fs.kinetics.basis import Basis
from deeptime.markov.msm import MaximumLikelihoodMSM
from scipy.integrate import quad
from scipy.sparse import csr_array

from adaptive_fs.builtin.featurizers import LigandDistances
from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.kinetics.binding import BULK_DISTANCE, bulk_volume
from adaptive_fs.kinetics.estimates import estimate
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.values import Start


def estimates_of(history, **settings):
    return estimate(history, history.names, ModelSettings(**settings), np.random.default_rng(0))


def holds(interval, exact):
    return interval.known and interval.low < exact < interval.high


@pytest.fixture(scope="module")
def plain(easy):
    return estimates_of(easy[1])


def test_balance_on_clusters_is_the_reversible_markov_model():
    rng = np.random.default_rng(0)
    matrix = rng.dirichlet(np.ones(5), 5)
    first = rng.choice(5, 3000, p=[0.6, 0.1, 0.1, 0.1, 0.1])
    labels = np.column_stack([first, [rng.choice(5, p=matrix[i]) for i in first]]).ravel()
    basis = Basis(csr_array(np.eye(5)[labels]), 1e-9 * np.eye(5), 5)
    anchors = Anchors(np.arange(0, 6000, 2), np.ones(3000), np.array([1]), 1, 1, 0)
    counts = np.bincount(labels[::2] * 5 + labels[1::2]).reshape(5, 5).astype(float)
    expected = MaximumLikelihoodMSM().fit_fetch(counts).stationary_distribution
    assert np.bincount(labels, fit_balance(basis, anchors).weights) == pytest.approx(expected, 2e-3)


def test_plain_md_on_an_easy_landscape_gets_the_exact_numbers(easy, plain):
    energies, timescale = easy[0].exact_free_energies(), easy[0].exact_timescales()[0]
    lowest, other = plain.states
    assert holds(other.free_energy, energies[1] - energies[0])
    assert other.free_energy.high - other.free_energy.low < 1
    assert holds(lowest.population, np.exp(-energies[0]))
    assert holds(plain.timescale_intervals[0], timescale)
    assert holds(plain.passage_times[0][1], timescale / np.exp(-energies[1]))
    assert holds(other.lifetime, timescale / np.exp(-energies[0]))
    assert "Found 2 metastable states" in plain.describe()[0]


def test_a_timescale_is_withheld_if_a_slower_one_is_not_in_the_model(easy, plain):
    assert plain.features == [f"x{easy[0].columns[0]}"]
    assert np.isnan(plain.timescales[1:]).all()


def test_weights_add_up_to_the_populations(easy, plain):
    weights = np.concatenate(plain.weights)
    assert [len(w) for w in plain.weights] == [len(a) for a in easy[1].arrays]
    assert weights.min() >= 0
    populations = np.bincount(np.concatenate(plain.assignments), weights)
    assert populations == pytest.approx([s.population.value for s in plain.states], abs=1e-4)
    assert populations.sum() == pytest.approx(1)


def test_what_the_report_draws(easy, plain):
    exact = easy[0].exact_timescales()[0]
    assert plain.implied_timescales().values[-1, 0] == pytest.approx(exact, rel=0.25)
    _, estimated, predicted = plain.chapman_kolmogorov()
    assert estimated.sum(axis=2) == pytest.approx(1)
    assert estimated[-1, 1, 0] > 0.02
    assert estimated == pytest.approx(predicted, abs=0.01)
    markov, labels = plain.markov_model()
    assert markov.timescales(1)[0] * 0.025 == pytest.approx(exact, rel=0.35)
    assert max(map(max, labels)) == markov.n_states - 1


def test_a_given_lag_and_state_count_are_used(easy):
    estimates = estimates_of(easy[1], lag="0.1 ps", n_states=3, n_timescales=2)
    assert (estimates.lag, len(estimates.states), len(estimates.timescales)) == (0.1, 3, 2)
    assert estimates.timescales[0] == pytest.approx(easy[0].exact_timescales()[0], rel=0.3)


def test_starts_piled_on_a_high_barrier_do_not_bias_the_answer(landscape, history_of):
    system = landscape((10,), (1,), (1,), 0.005, n_features=3)
    exact, hits = np.diff(system.exact_free_energies())[0], []
    for rng in map(np.random.default_rng, range(8)):
        starts = np.zeros((2500, 3))
        starts[:, system.columns[0]] = rng.uniform(-0.5, 0.7, 2500)
        frames = system.run(starts, None, rng)[0]
        estimates = estimates_of(history_of(frames, 0.005))
        assert system.states(frames).mean() > 0.5
        hits.append(holds(estimates.free_energies(list(system.states(frames)))[1], exact))
        hits.append(holds(estimates.timescale_intervals[0], system.exact_timescales()[0]))
    assert sum(hits) >= 13


def test_a_state_seen_one_way_gets_bounds_and_no_numbers(landscape, history_of):
    system = landscape((14,), (1,), (1,), 0.005, n_features=3, intervals=100)
    starts = np.zeros((60, 3))
    starts[:, system.columns[0]] = np.repeat([-1, 0.05], [55, 5])
    frames = system.run(starts, None, np.random.default_rng(3))[0]
    estimates, labels = estimates_of(history_of(frames, 0.005)), system.states(frames)
    lowest, new = estimates.states
    assert labels[new.representative.segment.walker - 1, new.representative.frame] == 1
    assert not any(x.known for x in (new.free_energy, new.lifetime, lowest.population))
    assert not estimates.free_energies(list(labels))[1].known
    assert np.isnan(estimates.timescales[0])
    assert 0 < new.lifetime.low < system.exact_timescales()[0]
    assert "not yet connected" in " ".join(estimates.describe())


def inertial(x, steps, rng):
    """Frames every 0.1 of Langevin dynamics at friction 2 in the well 5 (x² − 1)² + x/2."""
    v, frames, keep = rng.standard_normal(len(x)), [x], np.exp(-2 * 0.02)
    for step in range(1, 5 * steps + 1):
        v = v - 0.02 * (20 * x * (x * x - 1) + 0.5) / (2 if step == 1 else 1)
        new = keep * v + np.sqrt(1 - keep**2) * rng.standard_normal(len(x))
        x, v = x + 0.01 * (v + new), new
        frames += [x] if step % 5 == 0 else []
    return np.array(frames).T


def test_drawn_starts_give_the_rate_of_inertial_dynamics(history_of):
    rng, grid = np.random.default_rng(4), np.linspace(-1.5, 1.5, 3000)
    energy = 5 * (grid**2 - 1) ** 2 + grid / 2
    odds = np.exp(-energy) / np.exp(-energy).sum()
    sides = inertial(rng.choice(grid, 4000, p=odds), 500, rng) > 0
    centred = sides - sides.mean()
    early, late = ((centred[:, :-lag] * centred[:, lag:]).mean() for lag in (30, 200))
    direct = 17 / np.log(early / late)

    flat = np.exp(-np.where(np.abs(grid) < 1, grid / 2, energy))
    frames = inertial(rng.choice(grid, 3000, p=flat / flat.sum()), 20, rng)[..., None]
    estimates = estimates_of(history_of(frames, 0.1, notes={DRAWN: True}))
    assert holds(estimates.timescale_intervals[0], direct)
    assert estimates.timescales[0] == pytest.approx(direct, rel=0.4)
    assert holds(estimates.states[1].free_energy, np.log(odds[:1500].sum() / odds[1500:].sum()))


def test_binding_matches_a_ligand_diffusing_in_a_sphere(history_of):
    def energy(r):
        return -7 * np.exp(-(((r - 0.4) / 0.15) ** 2)) - 2 * np.log(r)

    rng = np.random.default_rng(5)
    r, frames = rng.uniform(0.3, 2, 300), []
    for step in range(24_000):
        force = (energy(r - 1e-5) - energy(r + 1e-5)) / 2e-5
        r = r + force * 2e-4 + np.sqrt(4e-4) * rng.standard_normal(300)
        r = 2 - np.abs(2 - (0.1 + np.abs(r - 0.1)))
        frames += [r] if step % 50 == 0 else []
    volume = 4 / 3 * np.pi * (2**3 - BULK_DISTANCE**3)
    names = ["distance(ligand BEN1, ASP2 CA)"]
    arrays = np.array(frames).T[..., None]
    binding = estimates_of(history_of(arrays, 0.01, names, bulk_volume=volume)).binding
    constant = 4 * np.pi * quad(lambda r: np.exp(-energy(r)), 0.1, 0.7)[0] / 1.66054
    assert holds(binding.free_energy, -np.log(constant))
    # Smoluchowski's rate of capture, 4πDR, for a radius near the well's edge, in 1/(M·s).
    assert binding.on_rate.value == pytest.approx(4 * np.pi * 0.6 / 1.66054e-12, rel=0.8)
    ratio = binding.on_rate.value / binding.off_rate.value
    assert ratio == pytest.approx(np.exp(-binding.free_energy.value))
    assert not estimates_of(history_of(arrays, 0.01, names)).binding.free_energy.known


def test_the_bulk_is_the_box_less_a_sphere_even_across_its_faces():
    expected = 4**3 - 4 / 3 * np.pi * BULK_DISTANCE**3
    assert bulk_volume(np.array([[0.1, 7.9, -2]]), 4 * np.eye(3)) == pytest.approx(expected, 0.01)


def test_with_too_few_frames_nothing_is_claimed(history_of):
    estimates = estimates_of(history_of([np.arange(6).reshape(3, 2)]))
    assert np.isnan(estimates.timescales).all()
    assert estimates.weights[0] == pytest.approx([1 / 3] * 3)
    assert "not yet known" in estimates.describe()[0]
    with pytest.raises(TooFewData, match="no model yet"):
        estimates.implied_timescales()
    with pytest.raises(InputError, match="a label for each frame"):
        estimates.free_energies([np.zeros(2)])


@pytest.mark.parametrize("stride", [1, 8, 10])
def test_a_pose_that_trypsin_runs_never_leave_gets_no_rate(public_data, history_of, stride):
    folder = public_data / "trajectories" / "trypsin-benzamidine"
    topology = md.load(next(folder.glob("*.pdb"))).topology
    runs = [md.load(file, top=topology) for file in sorted(folder.glob("*.xtc"))]
    features = [LigandDistances().featurize(run) for run in runs]
    names = list(features[0].names)
    history = history_of([f.values for f in features], 1000.0, names, bulk_volume=440.0)
    estimates = estimate(history, names[::stride], ModelSettings(), np.random.default_rng(0))
    assert np.isnan(estimates.timescales[0])
    assert not estimates.binding.off_rate.known
    assert not estimates.binding.free_energy.known


def test_walkers_that_had_no_time_to_cool_widen_the_interval(history_of):
    rng = np.random.default_rng(6)
    frames = inertial(np.full(500, -1.0), 20, rng)[..., None]
    fresh, labels = history_of(frames, 0.1), list(frames[..., 0] < -1.2)
    kept = replace(fresh, starts=[Start(0, "given", "kept")] * len(frames))
    rough, sound = (estimates_of(history).free_energies(labels)[True] for history in (fresh, kept))
    assert sound.high - sound.value < 0.9 < rough.high - rough.value
