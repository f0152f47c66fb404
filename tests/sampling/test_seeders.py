"""Each built-in seeder does what it is for."""

from dataclasses import replace

import numpy as np
import pytest

from adaptive_fs.errors import InputError
from adaptive_fs.hookspecs import SEEDER
from adaptive_fs.kinetics.question import Question
from adaptive_fs.registry import Registry
from adaptive_fs.seeding.stopping import StopSettings, reason_to_stop
from adaptive_fs.values import Frame, FrameEnergies, SegmentId


def values_at(history, starts, column=0):
    return np.array([history.arrays[s.origin[0].walker - 1][s.origin[1], column] for s in starts])


@pytest.fixture(scope="module")
def lopsided(history_of):
    """Nineteen trajectories about 0, and one about 10."""
    arrays = np.random.default_rng(0).standard_normal((20, 60, 2))
    arrays[-1, :, 0] += 10
    return history_of(arrays)


def test_the_default_finds_hidden_states_without_a_bias(landscape, campaign):
    system = landscape((10, 7), (1, 0.5), (1, 2), 0.005)
    for seed in (1, 2, 3):
        adaptive = campaign(system, seed)
        while len(adaptive.seen) < 4 and adaptive.epochs < 50:
            adaptive.run()
        assert adaptive.seen == {0, 1, 2, 3}
    assert len(campaign(system, 1, {"name": "least-counts"}).run(40).seen) < 4


def test_the_default_seeks_unseen_combinations(landscape, campaign):
    system = landscape((3,) * 8, (0.75,) * 8, (1,) * 8, 0.025, n_features=20)
    adaptive = campaign(system, 1)
    while 8 not in adaptive.seen and adaptive.epochs < 60:
        adaptive.run()
    assert 8 in adaptive.seen
    assert 8 not in campaign(system, 1, {"name": "continue"}).run(2 * adaptive.epochs).seen


def test_an_angle_is_pushed_at_both_ends_across_the_cut(history_of, run_decide):
    angles = np.pi + 0.3 * np.random.default_rng(0).standard_normal((20, 50))
    arrays = np.stack([np.sin(angles), np.cos(angles)], axis=2)
    history = history_of(arrays, names=["sin(phi A1)", "cos(phi A1)"])
    starts = run_decide(history, {"name": "default", "exploring": 1}, n_starts=20).starts
    sines = values_at(history, [s for s in starts if "end of phi A1" in s.reason])
    assert np.abs(sines).min() > 0.6
    assert sines.min() < 0 < sines.max()
    closed = run_decide(history, {"name": "default", "exploring": 1, "max_barrier_kt": 0.5})
    assert not any("end of phi" in start.reason for start in closed.starts)


def test_inverse_counts_favours_the_rare_macrostate(lopsided, run_decide):
    starts = run_decide(lopsided, {"name": "inverse-counts"}, n_starts=400).starts
    assert (values_at(lopsided, starts) > 5).mean() == pytest.approx(0.95, abs=0.04)


def test_least_counts_favours_the_tails(history_of, run_decide):
    history = history_of(np.random.default_rng(0).standard_normal((20, 200, 1)))
    starts = run_decide(history, {"name": "least-counts"}, n_starts=6).starts
    assert np.abs(values_at(history, starts)).min() > 2


def test_continue_extends_each_walker_and_branches_for_more(landscape, campaign, run_decide):
    system = landscape((3,), (0,), (1,), 0.025, n_features=2, walkers=3)
    history = campaign(system, 1, {"name": "continue"}).run(2).history()
    starts = run_decide(history, {"name": "continue"}, n_starts=4).starts
    assert [s.origin for s in starts] == [Frame(SegmentId(2, w), 20) for w in (1, 2, 3, 1)]
    assert [s.velocities for s in starts] == ["kept"] * 3 + ["fresh"]


def test_a_goal_is_climbed_to_and_ends_the_campaign(landscape, campaign):
    system = landscape((10,), (1,), (1,), 0.005, n_features=4)
    table = {"name": "goal", "feature": f"x{system.columns[0]}", "toward": "max", "reached": 0.9}
    steered, reason = campaign(system, 1, table), None
    while not reason and steered.epochs < 15:
        reason = reason_to_stop(StopSettings(), steered.run().summary, 0)
    assert "the goal is reached" in reason
    assert steered.epochs > 2
    assert 1 in steered.seen


@pytest.mark.parametrize(("toward", "low", "high"), [("min", -9, -1), (9.0, 7.5, 10.5)])
def test_a_goal_may_be_a_function_in_a_file(lopsided, run_decide, tmp_path, toward, low, high):
    file = tmp_path / "goal.py"
    file.write_bytes(b"\xef\xbb\xbfdef goal(features):\r\n    return features['x0'] * 1\r\n")
    table = {"name": "goal", "file": str(file), "toward": toward, "exploration": 0}
    values = values_at(lopsided, run_decide(lopsided, table, n_starts=3).starts)
    assert low < values.min() <= values.max() < high


@pytest.mark.parametrize(
    ("options", "source", "complaint"),
    [
        ({"feature": "x00"}, None, "did you mean 'x0'"),
        ({}, None, "either feature or file"),
        ({}, "def gaol(f): pass", "no function 'goal'; did you mean 'gaol'"),
        ({}, "def goal(f): return f['x00']", "did you mean 'x0'"),
        ({}, "def goal(f): return 1.0", "one number for each frame"),
        ({"feature": "x0", "toward": "maxx"}, None, "did you mean 'max'"),
    ],
)
def test_a_wrong_goal_is_refused_before_any_md(tmp_path, options, source, complaint):
    if source:
        (tmp_path / "goal.py").write_text(source)
        options = {"file": str(tmp_path / "goal.py")}
    with pytest.raises(InputError, match=complaint):
        Registry().build(SEEDER, {"name": "goal", "toward": "max"} | options).call("check", ["x0"])


def test_low_energy_goes_to_the_low_basin_and_asks_once(lopsided, run_decide):
    asked = []

    def energies(frames):
        asked.extend(frames)
        values = np.array([lopsided.arrays[f.segment.walker - 1][f.frame] for f in frames])
        energy = np.where(values[:, 0] > 5, 0, np.where(values[:, 1] > 1.5, np.nan, -20))
        return FrameEnergies(energy, 0 * energy, energy > 99, 0 * energy)

    table, state = {"name": "low-energy"}, {}
    for _ in range(3):
        starts, state, _ = run_decide(lopsided, table, energies=energies, state=state)
    assert (values_at(lopsided, starts) < 5).all()
    assert (values_at(lopsided, starts, 1) <= 1.5).all()
    assert len(set(asked)) == len(asked) == 3 * 4 * 8
    fewer = replace(
        lopsided,
        **{k: getattr(lopsided, k)[:5] for k in ("segments", "starts", "arrays", "startable")},
    )
    assert len(run_decide(fewer, table, energies=energies, state=state).starts) == 8
    with pytest.raises(InputError, match=r"energy\.reference"):
        run_decide(lopsided, table)


def test_without_a_bias_most_starts_are_on_the_questions_way(landscape, history_of, run_decide):
    system = landscape((3, 3), (0, 0), (1, 2), 0.025, n_features=6, intervals=200)
    frames = system.run(np.tile(system.first_structure(), (20, 1)), None, np.random.default_rng(0))[
        0
    ]
    history, column = history_of(frames, 0.025), system.columns[0]
    question = Question.of(history.names, {"a": f"x{column} < -0.6", "b": f"x{column} > 0.6"})

    def share(**options):
        starts = run_decide(
            history, selector={"name": "laplacian-ga"}, n_starts=40, **options
        ).starts
        return np.mean(np.abs(values_at(history, starts, column)) < 0.6)

    assert share(question=question) > 0.6 > share() + 0.2
