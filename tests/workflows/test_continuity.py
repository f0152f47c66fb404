"""Which frames follow each other, and which occur twice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptive_fs.analysis.continuity import repeats, stated_interval, unbroken


def walk(seed, length=100, width=24):
    return np.random.default_rng(seed).normal(0, 0.02, (length, width))


def joined(pieces, marks, times, interval=1.0):
    firsts = np.cumsum([0, *map(len, pieces[:-1])]).tolist()
    rows = np.concatenate(pieces)
    found = unbroken(times[rows], marks[rows], firsts, interval)
    return [rows[stretch].tolist() for stretch in found.rows]


@given(st.integers(10, 90), st.integers(0, 8), st.booleans(), st.booleans())
def test_a_restart_gives_each_frame_once(killed, lost, is_timed, is_one_file):
    pieces = [np.arange(killed), np.arange(killed - lost, 100)]
    pieces = [np.concatenate(pieces)] if is_one_file and is_timed else pieces
    assert joined(pieces, walk(0), np.arange(100.0), is_timed or None) == [list(range(100))]


def test_a_restart_that_takes_another_path_replaces_the_first():
    times = np.r_[np.arange(60.0), np.arange(40.0, 100)]
    found = joined([np.arange(60), np.arange(60, 120)], walk(0, 120), times)
    assert found == [[*range(40), *range(60, 120)]]


def test_a_gap_splits_and_a_new_clock_splits_only_within_a_file():
    halves = [np.arange(50), np.arange(50, 100)]
    apart, clocks = [list(range(50)), list(range(50, 100))], np.arange(100.0) % 50
    assert joined(halves, walk(0), np.r_[0:50, 70:120].astype(float)) == apart
    assert joined([np.arange(100)], walk(0), clocks) == apart
    assert joined(halves, walk(0), clocks) == [list(range(100))]


def test_replicas_in_one_file_are_not_taken_for_a_restart():
    marks = walk(0)
    marks[50] = marks[0]
    assert list(map(len, joined([np.arange(100)], marks, np.arange(100.0) % 50))) == [50, 50]


def test_late_times_in_single_precision():
    times = (1e6 + 2.3 * np.arange(500)).astype(np.float32).astype(float)
    assert stated_interval(times) == pytest.approx(2.3, rel=1e-3)
    assert stated_interval((1e8 + np.arange(500)).astype(np.float32).astype(float)) is None
    assert stated_interval(np.zeros(9)) is None


def test_copies_are_found_whatever_was_done_to_them():
    run, other = walk(0), walk(1)
    twin = np.vstack([run[:30], walk(2, 40)])
    shared_start = np.vstack([run[:1], walk(3)])[:90]
    copies = [run.round(3), run[5::7], run[40:70], run[::99], np.vstack([other[:1], run[:50]])]
    found = repeats([run, other, shared_start, twin, *copies])
    assert found.pop(3) == (0, 30, False)
    assert {number: repeat.is_whole for number, repeat in found.items()} == dict.fromkeys(
        range(4, 9), True
    )


def test_chance_makes_no_repeats_of_a_particle_or_of_still_frames():
    line = [np.cumsum(walk(seed, 300, 1), axis=0).round(3) for seed in range(40)]
    assert not repeats(line)
    assert not repeats([np.ones((20, 24))] * 3)
    for first, second in zip(line[::2], line[1::2], strict=True):
        marks = np.vstack([first, second])
        (rows,) = joined([np.arange(300), np.arange(300, 600)], marks, np.zeros(600), None)
        assert len(rows) >= 599
