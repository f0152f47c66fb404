import json
import pickle
from dataclasses import replace

import numpy as np
import openmm
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptive_fs.engine import dynamics
from adaptive_fs.engine.blowup import BlowUp, Watchdog
from adaptive_fs.engine.contexts import load_system, new_context
from adaptive_fs.molecules.boxes import box_from_cell, reduce_box
from adaptive_fs.molecules.whole import Gatherer, Unwrapper
from adaptive_fs.values import BOLTZMANN, Snapshot

CELLS = st.sampled_from([[90, 90, 90], [60, 60, 90], [109.4712206] * 3, [80, 95, 105]])


def test_a_part_is_plain_openmm_dynamics(in_vacuum, run):
    part = run(in_vacuum, seed=5, steps=7, intervals=1200, whole_frames=[0, 1000, 1200])
    seeds = np.random.default_rng(5).integers(1, 2**31, size=2).tolist()
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    integrator.setRandomNumberSeed(seeds[0])
    system = openmm.XmlSerializer.deserialize(in_vacuum.system_xml)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(in_vacuum.structures[0].positions)
    context.applyConstraints(1e-6)
    context.setVelocitiesToTemperature(300, seeds[1])
    integrator.step(7000)
    expected = context.getState(getPositions=True).getPositions(asNumpy=True)._value

    assert np.array_equal(part.solute_xyz[1000], expected.astype(np.float32))
    assert np.array_equal(part.whole_xyz, part.solute_xyz[[0, 1000, 1200]])
    assert np.array_equal(part.solute_xyz[0], np.float32(in_vacuum.structures[0].positions))
    assert np.array_equal(part.solute_xyz[-1], np.float32(part.end.positions))
    assert part.boxes is None and part.end.box is None


def test_the_thermostat_reaches_its_temperature(prepare, run):
    hot = prepare({"temperature": "450 K", "friction": "20/ps"}, solvent="vacuum")
    loaded = load_system(hot.system_xml)
    freedoms = 3 * hot.n_atoms - loaded.system.getNumConstraints() - 3
    ends = [run(hot, seed=seed, steps=250, intervals=1).end for seed in range(100)]
    twice_kinetic = np.mean([loaded.masses @ (end.velocities**2).sum(axis=1) for end in ends])
    assert twice_kinetic / freedoms / BOLTZMANN == pytest.approx(450, rel=0.08)


def test_a_seed_repeats_exactly_and_another_differs(in_water, run):
    first, other, again = (run(in_water, seed=seed, steps=25) for seed in (1, 2, 1))
    assert np.array_equal(first.end.positions, again.end.positions)
    assert np.array_equal(first.boxes, again.boxes)
    assert not np.allclose(first.end.positions, other.end.positions, atol=1e-3)


def test_walkers_with_equal_velocities_part_ways(in_vacuum, run):
    start = run(in_vacuum).end
    first, second = (run(in_vacuum, start, seed, steps=1, intervals=1) for seed in (1, 2))
    assert np.corrcoef(first.end.velocities.ravel(), second.end.velocities.ravel())[0, 1] > 0.95
    assert not np.array_equal(first.end.positions, second.end.positions)


def test_the_barostat_has_a_stream_of_its_own(in_water, run):
    # With a Verlet integrator and kept velocities, only the barostat is random.
    verlet = openmm.XmlSerializer.serialize(openmm.VerletIntegrator(0.002))
    prepared, start = replace(in_water, integrator_xml=verlet), run(in_water).end
    boxes = [run(prepared, start, seed, steps=50, intervals=4).boxes for seed in (1, 2, 1)]
    assert np.array_equal(boxes[0], boxes[2])
    assert not np.array_equal(boxes[0], boxes[1])


def test_a_start_from_a_file_restores_its_own_box(in_water, run):
    positions, box, _ = in_water.structures[0]
    start = Snapshot(np.float32(positions.round(3)), np.float32(box * 1.02))
    part = run(in_water, start, steps=2, intervals=1)
    assert np.allclose(part.boxes, box * 1.02)
    assert part.solute_xyz.shape == (2, 22, 3)
    assert part.whole_xyz.shape == (2, in_water.n_atoms, 3)


@pytest.mark.parametrize("platform", ["Reference", "CPU"])
@pytest.mark.parametrize("timestep", [0.012, 0.05])
def test_an_explosion_is_reported_on_every_platform(in_vacuum, run, platform, timestep):
    with pytest.raises(BlowUp) as caught:
        run(replace(in_vacuum, timestep=timestep), steps=5, intervals=400, platform=platform)
    diagnostic = pickle.loads(pickle.dumps(caught.value)).diagnostic
    assert json.loads(json.dumps(diagnostic, allow_nan=False))["timestep_ps"] == timestep


def test_an_explosion_that_stays_finite_is_caught(in_vacuum, run):
    start = run(in_vacuum).end
    start.velocities[8] = [12, 0, 0]
    with pytest.raises(BlowUp, match=r"kinetic energy|hotter"):
        run(in_vacuum, start, steps=1, intervals=5000)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s: s._replace(positions=s.positions + 1e8), "nm away"),
        (lambda s: s._replace(positions=s.positions * np.nan), "not a number"),
        (lambda s: s._replace(velocities=s.velocities * 3.5), "hotter"),
        (lambda s: s._replace(box=s.box * 2), "swollen"),
    ],
)
def test_the_watchdog_names_the_first_bad_frame(in_water, run, spoil, cause):
    sound = run(in_water).end
    masses = load_system(in_water.system_xml).masses
    watchdog = Watchdog(in_water.atoms, masses, 300, sound.box, inertial=True)
    index, message = watchdog.first_fault([sound, spoil(sound), spoil(sound)])
    assert index == 1 and cause in message


def test_a_long_interval_beats_without_changing_the_result(in_vacuum, run, monkeypatch):
    plain, beats = run(in_vacuum, steps=200, intervals=1), []
    monkeypatch.setattr(dynamics, "_SECONDS_BETWEEN_BEATS", -1)
    beating = run(in_vacuum, steps=200, intervals=1, heartbeat=lambda: beats.append(1))
    assert len(beats) > 10
    assert np.array_equal(plain.end.positions, beating.end.positions)


@given(CELLS, st.integers(0, 1000))
def test_a_complex_is_gathered_by_contact(angles, seed):
    # The rod's end is nearer the centre of its image than its own. The ion touches only the ligand.
    rng, box = np.random.default_rng(seed), box_from_cell([7.0] * 3, angles)
    rod = np.linspace([0, 0, 0], [1, 0, 0], 900) ** 4 * 5.5
    ligand = np.linspace([5.7, 0, 0], [5.7, 1.5, 0], 12)
    together = np.concatenate([[[5.7, 1.8, 0]], rod, ligand])
    molecules = np.split(np.arange(len(together)), [1, 901])
    scattered = together.copy()
    for molecule in (molecules[0], molecules[2]):
        scattered[molecule] += rng.integers(-3, 4, 3) @ box
    Gatherer(molecules)(scattered[None], box[None])
    assert np.allclose(scattered, together)


@given(CELLS, st.integers(0, 1000))
def test_wrapped_atoms_are_made_whole(in_vacuum, angles, seed):
    box, whole = box_from_cell([2.0] * 3, angles), in_vacuum.structures[0].positions
    wrapped = whole + np.random.default_rng(seed).integers(-2, 3, whole.shape) @ box
    mended = Unwrapper(in_vacuum.atoms)(wrapped[None], box[None])[0]
    assert np.allclose(mended - mended[0], whole - whole[0])


@given(CELLS, st.floats(2, 20))
def test_a_box_rounded_by_a_file_keeps_its_shape_and_suits_openmm(angles, length):
    box = box_from_cell([length] * 3, angles)
    noise = np.tril(np.random.default_rng(1).normal(size=(3, 3))) * length * 2e-7
    mended = reduce_box(np.float32(box + noise))
    openmm.System().setDefaultPeriodicBoxVectors(*mended)
    assert np.allclose(mended, box, atol=1e-4)


def test_a_thermostat_shares_its_integrators_seed(in_water):
    """They draw on one generator, and OpenMM's GPU platforms raise if given two seeds for it."""
    system = openmm.XmlSerializer.deserialize(in_water.system_xml)
    system.addForce(openmm.AndersenThermostat(300, 1))
    both = replace(in_water, system_xml=openmm.XmlSerializer.serialize(system))
    _, integrator = new_context(both, "CPU", {}, np.random.default_rng(0))
    barostat, thermostat = (
        f.getRandomNumberSeed() for f in load_system(both.system_xml).stochastic_forces
    )
    assert 0 != thermostat == integrator.getRandomNumberSeed() != barostat != 0
