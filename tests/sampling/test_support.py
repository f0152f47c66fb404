"""Intervals, and the building blocks of the tests of support."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from adaptive_fs.kinetics import network
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.hidden import count_stuck, is_disordered, is_tilted
from adaptive_fs.kinetics.paths import Paths, between_paths
from adaptive_fs.kinetics.support import Stays, bootstrap, judge, reach, standard_error
from adaptive_fs.values import Frame, Start


def test_a_narrow_interval_is_given_and_a_wide_one_says_what_it_lacks():
    assert judge(3, 0.4) == pytest.approx((3, 2.6, 3.4))
    assert judge(3, 0.4).reason is None
    wide = judge(3, 2 * np.log(5)).exp().times(2).inverse()
    assert not wide.known
    assert "4.0 times as long" in wide.reason


@pytest.mark.parametrize("n_units", [5, 11, 60])
def test_the_bootstrap_holds_a_mean_as_often_as_it_says(n_units):
    rng, hits = np.random.default_rng(n_units), 0
    for _ in range(1000):
        means = bootstrap(n_units, rng) @ rng.standard_normal(n_units) / n_units
        hits += abs(means[0]) < reach(standard_error(means, n_units), n_units)
    assert hits / 1000 == pytest.approx(0.95, abs=0.02)


def test_the_bounds_on_a_lifetime_are_poissons():
    _, low, high = Stays(50, 7).lifetime()
    assert (low, high) == pytest.approx((100 / chi2.ppf(0.975, 16), 100 / chi2.ppf(0.025, 14)))


def test_a_passage_spans_a_kept_joint_but_not_a_fresh_one(history_of):
    history = history_of([[[0], [-1]], [[-1], [-1], [1]], [[-1], [1]]])
    end = Frame(history.segments[0], 1)
    history.starts[1:] = [Start(end, "", "kept"), Start(end, "")]
    table = FrameTable(history)
    paths = Paths(table, np.ones(3, bool))
    found = paths.passages(table.feature("x0").astype(int)[paths.rows])
    assert paths.lengths.tolist() == [4, 2]
    assert found.counts(2).tolist() == [[0, 1], [0, 0]]
    assert found.duration.tolist() == [3]


@given(st.lists(st.floats(0.01, 100), min_size=4, max_size=4))
def test_a_ladder_of_three_states_has_the_textbook_times(steps):
    a, b, c, d = steps
    rates = np.array([[[0, a, 0], [b, 0, c], [0, d, 0]]])
    time = network.passage_times(rates, np.array([0]), np.array([2]))
    assert time.item() == pytest.approx(1 / a + 1 / c + b / (a * c))
    odds = np.array([1, a / b, a * c / (b * d)])
    assert network.stationary(rates)[0] == pytest.approx(odds / odds.sum(), rel=1e-4)
    assert (1 / network.relaxation_times(rates)).sum() == pytest.approx(sum(steps))


def test_a_possible_trap_makes_a_passage_endless_and_the_thinnest_cut_counts():
    counts = np.array([[0, 9, 0, 1], [9, 0, 2, 0], [0, 7, 0, 0], [0, 0, 0, 0]])
    first, third = np.array([0]), np.array([2])
    assert network.crossings(counts, first, third) == 2
    assert network.passage_times(counts[None] * 1.0, first, third).item() == np.inf


def test_walkers_that_cease_to_leave_are_told_from_chance():
    rng, is_open = np.random.default_rng(0), np.arange(50) < 10
    alarms = [count_stuck(rng.exponential(100, 50), is_open) for _ in range(500)]
    assert np.count_nonzero(alarms) <= 5
    assert count_stuck(np.append([1500, 1200], rng.exponential(100, 48)), is_open) == 2


def test_walkers_with_laws_of_their_own_are_told_from_stays_that_merely_differ():
    rng, walkers = np.random.default_rng(1), np.arange(44) % 11
    stays = np.repeat(np.arange(44), 50)

    def alarms(shift):
        means = 0.4 * rng.standard_normal((20, 44)) + shift * (walkers < 3)
        values = means[:, stays] + rng.standard_normal((20, len(stays)))
        return sum(is_disordered(row, stays, walkers, rng) for row in values)

    assert alarms(0) <= 1
    assert alarms(1) >= 18


@pytest.mark.parametrize(("hidden", "biased"), [(0, 0), (3, 0), (0, 3)])
def test_a_force_that_one_walker_feels_is_noticed_unless_it_is_its_bias(hidden, biased):
    rng, x, frames = np.random.default_rng(3), np.zeros(10), []
    is_first = np.arange(10) == 0
    for _ in range(3000):
        x = x - 0.005 * (12 * x + (hidden + biased) * is_first) + 0.1 * rng.standard_normal(10)
        frames.append(x)
    paths = np.transpose(frames)
    walkers = np.repeat(np.arange(10), 2999)
    found = is_tilted(
        paths[:, :-1].ravel(), np.diff(paths).ravel(), biased * (walkers == 0), walkers
    )
    assert found == bool(hidden)


def test_a_label_that_mirrors_the_starts_is_objected_to():
    rng, paths = np.random.default_rng(2), np.repeat(np.arange(20), 100)
    weights, one_group = np.ones(2000), np.zeros(2000, int)
    assert between_paths(rng.random(2000) < 0.3, weights, one_group, paths) is None
    assert "few walkers" in between_paths(paths < 6, weights, one_group, paths)
    assert between_paths(paths < 6, weights, (paths < 6) * 1, paths) is None
