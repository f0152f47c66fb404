"""Conditions as users type them, the question that is assumed, and the ligand's site."""

import numpy as np
import pytest

from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.question import Question
from adaptive_fs.kinetics.sites import BULK_DISTANCE, bulk_volume
from adaptive_fs.values import Ligand

NAMES = ["q(native)", "sin(phi A1)", "cos(phi A1)", "rmsd(a: name CA and resid 1)"]
TO_LIGAND = ["distance(ligand BEN1, ASP2 CA)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("q(native) > 0.8", [1, 0, 0]),
        (" Q( Native )>=.8 ", [1, 0, 0]),
        ("0.8 < q(native)", [1, 0, 0]),
        ("0.6 > q(native) > 4e-1", [0, 1, 0]),
        ("0 < phi A1 < 120", [1, 0, 0]),
        ("150° < PHI a1 < 210 deg", [0, 0, 1]),
        ("phi A1 < −10 AND q(native) > 0.3", [0, 1, 0]),
        ("q(native) > 0.8 or rmsd(a: name CA and resid 1) > 5 A", [1, 0, 1]),
    ],
)
def test_a_condition_picks_its_frames(history_of, text, expected):
    phi = np.radians([60, -70, -170])
    frames = np.transpose([[0.9, 0.5, 0.1], np.sin(phi), np.cos(phi), [0.1, 0.3, 0.9]])
    question = Question.of(NAMES, {"mine": text, "never": "q(native) > 9"})
    cores = question.regions(FrameTable(history_of([frames], names=NAMES))).cores
    assert (cores == 0).tolist() == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("q(nativ) > 0.8", "did you mean 'q.native.'"),
        ("q(native) = 0.8", "cannot read"),
        ("q(native) >", "cannot read"),
        ("", "cannot read"),
        ("q(native) > 0,8", "cannot read"),
        ("0.8 < q(native) < 0.3", "can never hold"),
        ("0.3 < q(native) > 0.8", "can never hold"),
        ("120 < phi A1 < -150", "pass 180°"),
        ("phi A1 < 1 rad", "in degrees"),
        ("__import__('os') > 1", "no feature"),
    ],
)
def test_a_wrong_condition_names_its_state_and_the_mend(text, complaint):
    with pytest.raises(InputError, match=f"states.mine: .*{complaint}"):
        Question.of(NAMES, {"mine": text})


def test_binding_is_assumed_only_where_it_can_be_answered_and_nothing_else_is_asked():
    ligand, declared = Ligand("BEN1", 100.0), {"near": f"{TO_LIGAND[0]} < 1"}
    assert Question.of(TO_LIGAND, ligand=ligand).states == ["bound", "unbound"]
    assert Question.of(TO_LIGAND, declared, ligand).states == ["near"]
    assert not Question.of(TO_LIGAND, ligand=ligand, kind="states").states
    assert not Question.of(TO_LIGAND, ligand=Ligand("BEN1", 0.0)).states
    with pytest.raises(InputError, match="ligand-ca-distances among the features"):
        Question.of(NAMES, ligand=ligand, kind="binding")


def test_the_site_is_the_inputs_pose_until_that_is_left(history_of):
    names = [f"distance(ligand BEN1, ALA{n} CA)" for n in range(2, 22)]
    first, second = np.repeat([[0.7, 3], [3, 0.7]], 10, axis=1)
    question = Question.of(names, ligand=Ligand("BEN1", 100.0))

    def site(*runs):
        arrays = [np.repeat(poses, 20, axis=0) for poses in runs]
        return question.regions(FrameTable(history_of(arrays, names=names))).site.columns.max()

    assert site([first] * 2, [second] * 9) < 10
    assert site([first, first + 2], [second] * 9) >= 10


def test_the_bulk_is_the_box_less_a_sphere_even_across_its_faces():
    expected = 4**3 - 4 / 3 * np.pi * BULK_DISTANCE**3
    assert bulk_volume(np.array([[0.1, 7.9, -2]]), 4 * np.eye(3)) == pytest.approx(expected, 0.01)
