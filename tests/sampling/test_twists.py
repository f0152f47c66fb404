"""Twists against quadrature, and against the known free energy of alanine dipeptide."""

from dataclasses import replace
from pathlib import Path

import mdtraj as md
import numpy as np
import openmm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from peptides import Peptide
from scipy.special import expit

import adaptive_fs
from adaptive_fs import Campaign
from adaptive_fs.engine.twists import TorsionTwister
from adaptive_fs.kinetics.estimates import estimate
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.values import BOLTZMANN, Twist

DIPEPTIDE = Path(adaptive_fs.__file__).parent / "demo" / "alanine-dipeptide.pdb"


def chain_of_four(energy, *, ring=False, mass=12):
    """Return a serialised System and a topology. ``energy`` may use the torsion and an angle."""
    system, topology = openmm.System(), md.Topology()
    residue = topology.add_residue("BUT", topology.add_chain())
    atoms = [topology.add_atom(f"C{n}", md.element.carbon, residue) for n in range(4)]
    for n in range(4):
        system.addParticle(mass)
        if n < 3 or ring:
            topology.add_bond(atoms[n], atoms[(n + 1) % 4])
    force = openmm.CustomCompoundBondForce(
        4, f"{energy}; turn = dihedral(p1, p2, p3, p4); bend = angle(p2, p3, p4)"
    )
    force.addBond(range(4))
    system.addForce(force)
    return openmm.XmlSerializer.serialize(system), topology


def built(turn, bend):
    arm = np.column_stack([np.sin(bend) * np.cos(turn), np.sin(bend) * np.sin(turn), -np.cos(bend)])
    fixed = np.tile([[1, 0, -0.5], [0, 0, 0], [0, 0, 1]], (len(turn), 1, 1))
    return 0.15 * np.concatenate([fixed, fixed[:, 2:] + arm[:, None]], axis=1)


def test_the_work_of_a_twist_gives_the_exact_ratio_of_two_basins():
    # One basin's bond angle is 150° and the other's 90°, so the Jacobian alone is a factor of 2.
    energy = "8 * sin(turn)^2 + cos(turn) + 60 * (bend - 2.1 - 0.52 * cos(turn))^2"
    turn, bend = (grid.ravel() for grid in np.mgrid[-np.pi : np.pi : 500j, 0.01:3.13:500j])
    exponent = 8 * np.sin(turn) ** 2 + np.cos(turn) + 60 * (bend - 2.1 - 0.52 * np.cos(turn)) ** 2
    odds, rng = np.sin(bend) * np.exp(-exponent), np.random.default_rng(0)
    basins = [odds * (np.cos(turn) > 0), odds * (np.cos(turn) < 0)]
    points = np.concatenate([rng.choice(len(odds), 1500, p=p / p.sum()) for p in basins])
    xyz = built(turn[points], bend[points])
    twister = TorsionTwister(*chain_of_four(energy), {"t": (0, 1, 2, 3)}, lambda rows: xyz[rows])
    [(there, back)] = twister([Twist(range(1500), range(1500, 3000), {"t": np.pi})], 1.0)
    there, back = np.nan_to_num([there, back], nan=np.inf)
    ratio = expit(-there).mean() / expit(-back).mean()
    assert ratio == pytest.approx(basins[1].sum() / basins[0].sum(), rel=0.05)


@given(st.floats(-6, 6), st.floats(-3, 3), st.floats(1, 2.5), st.floats(1, 2.5))
def test_a_twist_turns_and_bends_by_what_it_should(turn, begun, first, second):
    xyz = built(np.array([begun, begun + turn]), np.array([first, second]))
    system = chain_of_four("sin(turn) + 3 * bend")
    twister = TorsionTwister(*system, {"t": (0, 1, 2, 3)}, lambda rows: xyz[rows])
    [(there, back)] = twister([Twist([0], [1], {"t": turn})], 2.0)
    change = np.sin(begun + turn) - np.sin(begun) + 3 * (second - first)
    expected = change / 2 - np.log(np.sin(second) / np.sin(first))
    assert [there[0], back[0]] == pytest.approx([expected, -expected], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "torsions"), [({}, ["t"]), ({"ring": True}, []), ({"mass": 0}, [])]
)
def test_rings_and_frozen_atoms_are_not_twisted(options, torsions):
    twister = TorsionTwister(*chain_of_four("turn", **options), {"t": (0, 1, 2, 3)}, None)
    assert twister.torsions == torsions


class Tripwire:
    """A force's function that makes a file when it is unpickled."""

    def __init__(self, file):
        self.file = file

    def __call__(self, state):
        raise AssertionError

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.mark.skipif(not hasattr(openmm, "PythonForce"), reason="this OpenMM stores no code")
@pytest.mark.parametrize("is_nested", [False, True])
def test_code_in_a_stored_system_is_not_run(tmp_path, is_nested):
    xml, topology = chain_of_four("turn")
    system = openmm.XmlSerializer.deserialize(xml)
    force = openmm.PythonForce(Tripwire(tmp_path / "ran"))
    if is_nested:
        inner, force = force, openmm.CustomCVForce("inner")
        force.addCollectiveVariable("inner", inner)
    system.addForce(force)
    xml = openmm.XmlSerializer.serialize(system)
    assert TorsionTwister(xml, topology, {"t": (0, 1, 2, 3)}, None).torsions == []
    assert not (tmp_path / "ran").exists()


def test_a_short_campaign_weighs_the_rare_basin_of_alanine(campaign):
    system = Peptide(DIPEPTIDE)
    adaptive = campaign(system, 1)
    while 2 not in adaptive.seen:
        assert adaptive.run().epochs < 60
    history = adaptive.run(30).history()
    phi = system.torsions(np.array(list(adaptive.structures.values())))[0][..., 0]
    rare = (phi > 0) & (phi < 120)
    estimates = adaptive.estimates()
    share = np.concatenate(estimates.weights)[rare.ravel()].sum()
    # Umbrella sampling gives 9.3 ± 0.5 kJ/mol.
    assert -BOLTZMANN * 300 * np.log(share / (1 - share)) == pytest.approx(9.3, abs=2)
    assert f"{estimates.n_twists:,} twisted frames" in estimates.describe()[-1]

    def without(history, **settings):
        return estimate(history, [], ModelSettings(**settings), np.random.default_rng(0))

    plain = without(history, twists=False)
    assert plain.n_twists == 0
    unaided = without(replace(history, twister=None))
    assert np.array_equal(np.concatenate(plain.weights), np.concatenate(unaided.weights))


def test_a_campaign_on_disk_twists_its_own_frames(tmp_path):
    config = {
        "system": {
            "structure": str(DIPEPTIDE),
            "forcefield": ["amber99sbildn.xml"],
            "solvent": "vacuum",
        },
        "sampling": {"epochs": 3, "walkers": 12, "length": "20 ps", "frame_interval": "0.2 ps"},
        "execution": {"workers": 1},
    }
    campaign = Campaign.create(config, tmp_path / "out").run()
    estimates, reopened = campaign.estimates(), Campaign.open(campaign.path).estimates()
    assert estimates.n_twists == reopened.n_twists > 0
    names, arrays = campaign.features()
    extended = [array[:, names.index("cos(psi ALA2)")] < -0.5 for array in arrays]
    # Plain MD finds these two basins about equally populated.
    assert max(energy.value for energy in reopened.free_energies(extended).values()) < 2


class Rotor:
    """The exact twister of a rotor with the energy 2 cos 2θ, but for a false ``tilt``."""

    budget, torsions = 6000, ("phi A1",)

    def __init__(self, angles, tilt):
        self.angles, self.tilt = angles, tilt

    def __call__(self, twists, kt):
        def work(frames, turn):
            before = np.array([self.angles[f.segment.walker - 1, f.frame] for f in frames])
            ends = np.array([before, before + turn])
            return np.diff(2 * np.cos(2 * ends) + self.tilt * np.sin(ends), axis=0)[0]

        return [
            (work(there, turns["phi A1"]), work(back, -turns["phi A1"]))
            for there, back, turns in twists
        ]


def test_twists_that_the_dynamics_contradict_give_no_number(history_of):
    rng = np.random.default_rng(0)
    steps = [rng.choice([-1.57, 1.57], 60)]
    for _ in range(4000):
        steps.append(steps[-1] + 0.02 * np.sin(2 * steps[-1]) + 0.1 * rng.standard_normal(60))
    angles = np.array(steps[::10]).T
    frames = np.stack([np.sin(angles), np.cos(angles)], axis=2)
    history = history_of(frames, names=["sin(phi A1)", "cos(phi A1)"])
    exact, false = (
        estimate(replace(history, twister=Rotor(angles, tilt)), [], ModelSettings(), rng)
        for tilt in (0, 1.5)
    )
    assert exact.n_twists
    assert exact.states[1].free_energy == pytest.approx((0, -0.25, 0.25), abs=0.1)
    assert not false.states[1].free_energy.known
