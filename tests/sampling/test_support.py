"""The rule of support, and the correction for lineage."""

from dataclasses import replace

import numpy as np
import pytest
from adaptive_fs.kinetics.basis import Basis
from adaptive_fs.kinetics.lineage import lineage_weights
from adaptive_fs.kinetics.spectrum import crowding
from scipy.sparse import csr_array
from scipy.stats import chi2

from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.support import Interval, Stays, judge, observe_stays
from adaptive_fs.values import Frame, Start

NOISE = np.append(0, np.random.default_rng(0).standard_normal(2000))


def test_a_narrow_interval_is_given_and_a_wide_one_is_not():
    assert judge([3 + 0.2 * NOISE]) == pytest.approx((3, 2.6, 3.4), abs=0.04)
    assert not judge([3 + NOISE]).known
    assert not judge([3 + 0.2 * NOISE], trusted=False).known


def test_disagreement_widens_the_interval_and_then_withholds_it():
    main = 0.2 * NOISE
    assert judge([main, main + 0.3]).high == pytest.approx(judge([main]).high + 0.6)
    assert not judge([main, main + 1]).known
    assert judge([main, main + 0.3 + 0.3 * NOISE]) == judge([main])


def test_long_stays_contradict_a_short_lifetime():
    stays = Stays(time=20_000, escapes=0)
    assert stays.contradict(1_000)
    assert not stays.contradict(38_000)
    assert Stays(time=20_000, escapes=100).contradict(38_000)
    assert Stays(time=300, escapes=2).contradict(150, refined=False)
    assert not Stays(time=300, escapes=2).contradict(150, refined=True)
    _, low, high = Stays(50, 7).lifetime()
    assert (low, high) == pytest.approx((100 / chi2.ppf(0.975, 16), 100 / chi2.ppf(0.025, 14)))


def test_stays_begin_at_fair_frames_and_end_with_their_segment():
    cores = np.array([0, -1, 1, 1, 0, 0, -1, -1, 1, 1])
    fair = np.array([1, 0, 0, 0, 1, 1, 1, 1, 1, 1], bool)
    age = np.array([0, 1, 2, 3, 4, 5, 6, 0, 1, 2])
    assert observe_stays(cores == 0, cores == 1, fair, age, 0.5) == Stays(2.0, 1)
    assert observe_stays(cores == 1, cores == 0, fair, age, 0.5) == Stays(0.5, 0)


def test_lineage_weights_restore_the_equilibrium_step(history_of):
    rng, n = np.random.default_rng(1), 20_000
    # A frame's hidden push shows in the step into it and in each step out of it.
    push = rng.standard_normal(4 * n)
    back, onward = -3 + push + 1.5 * rng.standard_normal((2, 4 * n))
    lingering = np.argsort(-back)[:n]
    parents = np.column_stack([back[lingering], np.zeros(n)])
    children = np.column_stack([np.zeros(n), onward[lingering]])
    history = history_of(np.concatenate([parents, children])[..., None])
    starts = [Start(Frame(segment, 1), "drawn") for segment in history.segments[:n]]
    table = FrameTable(replace(history, starts=[*history.starts[:n], *starts]))
    basis = Basis(csr_array(np.ones((4 * n, 1))), 1e-6 * np.eye(1), 1)
    places = np.concatenate(history.arrays)
    weights = lineage_weights(table, basis, table.offsets[n:-1], places)
    assert children[:, 1].mean() > -2.4
    assert np.average(children[:, 1], weights=weights) == pytest.approx(-3, abs=0.12)


def test_stretched_intervals_hold_together():
    errors = np.random.default_rng(1).standard_normal((4000, 8))
    _, low, high = Interval(0.0, -1.96, 1.96).among(8)
    assert ((low < errors) & (errors < high)).all(axis=1).mean() == pytest.approx(0.95, abs=0.015)


def test_equal_timescales_are_drawn_together_and_distinct_ones_are_not():
    rng = np.random.default_rng(2)
    noise = 0.1 * rng.standard_normal((201, 8, 8))
    noise[1:] += noise[0]
    equal = np.linalg.eigvalsh(noise + noise.transpose(0, 2, 1))[:, ::-1] / 2
    logs = np.column_stack([5 + 0.2 * NOISE[:201], equal])
    pulls, doubts = crowding(logs)
    assert (pulls[0], doubts[0]) == (0, 0)
    assert np.ptp(logs[0, 1:] + pulls[1:]) < np.ptp(logs[0, 1:]) / 2
