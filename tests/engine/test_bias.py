"""A bias as an OpenMM force, and the velocities of a shot."""

import mdtraj as md
import numpy as np
import openmm
import pytest

from adaptive_fs.biases import (
    Contacts,
    Coordinate,
    Distance,
    Potential,
    Term,
    Torsion,
    from_json,
    to_json,
)
from adaptive_fs.engine.bias_force import bias_force
from adaptive_fs.engine.contexts import launch, new_context, place, plain, take_snapshot
from adaptive_fs.kinetics.coordinates import measure_coordinate, potential_energy
from adaptive_fs.molecules.boxes import reach_of_images
from adaptive_fs.values import Shot

PHI, PSI = (4, 6, 8, 10), (6, 8, 10, 16)
PAIRS = ((1, 18, 0.6, False), (5, 17, 0.3, False), (0, 21, 0.7, True))
COORDINATES = {
    "angle": [Term("phi", Torsion(PHI, 1, "angle"))],
    "twofold angle": [Term("psi", Torsion(PSI, 2, "angle"))],
    "contacts": [Term("q", Contacts(PAIRS, 50.0), 2.0)],
    "sum": [
        Term("a", Torsion(PHI, 1, "sin"), 0.3),
        Term("b", Torsion(PSI, 3, "cos"), -0.2),
        Term("c", Distance((1,), (18,), False), 0.7),
        Term("d", Distance((0, 1, 4), (18, 16), True), -0.5, logarithm=True),
    ],
    "beyond the ends": [Term("e", Distance((1,), (18,), False), 30.0)],
}


def potential(name):
    coordinate = Coordinate(name, tuple(COORDINATES[name]))
    energies = 20 + 9 * np.random.default_rng(0).standard_normal(25)
    energies[-1] = energies[0]
    return Potential(coordinate, -np.pi, np.pi, tuple(energies.tolist()))


@pytest.mark.parametrize("names", [[name] for name in COORDINATES] + [["angle", "sum"]])
def test_openmm_applies_the_energy_that_is_recomputed_in_water(in_water, run, names):
    bias = from_json(to_json(tuple(map(potential, names))))
    part, energies = run(in_water, bias=bias, intervals=1), []
    for applied in (bias, ()):
        context, _ = new_context(in_water, "Reference", {}, np.random.default_rng(0), applied)
        place(context, part.end)
        energies.append(plain(context.getState(getEnergy=True).getPotentialEnergy()))
    frame = md.Trajectory(part.solute_xyz[-1:], in_water.solute_topology())
    frame.unitcell_vectors = part.boxes[-1:].astype(np.float32)
    expected = sum(potential_energy(p, measure_coordinate(p.coordinate, frame)) for p in bias)
    assert abs(expected) > 1
    assert energies[0] - energies[1] == pytest.approx(expected[0], abs=0.01)


@pytest.mark.parametrize("first", [(0,), (0, 2)])
def test_openmm_and_the_features_agree_on_distances_in_a_dodecahedron(first):
    box, rng = 5 * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]]), np.random.default_rng(0)
    topology, xyz = md.Topology(), rng.random((200, 3, 3)) @ box
    xyz[:, 2] = xyz[:, 0] + 0.1
    for _ in range(3):
        topology.add_atom("C", md.element.carbon, topology.add_residue("X", topology.add_chain()))
    frames = md.Trajectory(xyz, topology)
    frames.unitcell_vectors = np.array([box] * len(xyz))
    misfits = []
    for most in (None, reach_of_images(box)):
        coordinate = Coordinate("d", (Term("d", Distance(first, (1,), True), 1, True, most),))
        bias = Potential(coordinate, -3, 3, (0.0, 30.0, 60.0))
        system = openmm.System()
        system.setDefaultPeriodicBoxVectors(*box)
        for _ in range(3):
            system.addParticle(12)
        system.addForce(bias_force((bias,), np.arange(3)))
        platform = openmm.Platform.getPlatformByName("Reference")
        context, applied = openmm.Context(system, openmm.VerletIntegrator(1), platform), []
        for positions in xyz:
            context.setPositions(positions)
            applied.append(plain(context.getState(getEnergy=True).getPotentialEnergy()))
        recomputed = potential_energy(bias, measure_coordinate(coordinate, frames))
        misfits.append(np.abs(applied - recomputed).max())
    assert misfits[0] > 1 and misfits[1] < 1e-3


def test_a_walker_may_pass_the_end_of_any_spline(in_vacuum, run):
    rng, level = np.random.default_rng(1), potential("beyond the ends").coordinate
    plain_run = run(in_vacuum, steps=1, intervals=1).solute_xyz
    for low, high in np.sort(rng.random((40, 2))).tolist():
        bias = (Potential(level, low, high, tuple(rng.random(73).tolist())),)
        assert np.allclose(run(in_vacuum, steps=1, intervals=1, bias=bias).solute_xyz, plain_run)


def test_a_bias_leaves_nothing_behind_for_the_next_walker(in_vacuum, run):
    before = run(in_vacuum).solute_xyz
    biased = run(in_vacuum, bias=(potential("angle"),)).solute_xyz
    run(in_vacuum, bias=(potential("sum"),))
    assert np.array_equal(run(in_vacuum, bias=(potential("angle"),)).solute_xyz, biased)
    assert np.array_equal(run(in_vacuum).solute_xyz, before)
    assert not np.allclose(biased, before, atol=1e-4)


def test_the_halves_of_a_shot_make_one_smooth_path(prepare, run):
    """Without friction, the backward half is where the forward half came from."""
    prepared = prepare({"friction": "1e-9/ps", "timestep": "2 fs"}, solvent="vacuum")
    start = run(prepared, steps=100).end._replace(velocities=None)
    context, integrator = new_context(prepared, "Reference", {}, np.random.default_rng(0))
    places = []
    for backward in (False, True):
        place(context, start)
        launch(context, 300, Shot(5, backward, ()))
        integrator.step(1)
        places.append(take_snapshot(context, prepared).positions)
    place(context, start)
    forces = plain(context.getState(getForces=True).getForces(asNumpy=True))
    # The oxygens are in no constraint, so Verlet's equation holds for them as it stands.
    oxygens = np.flatnonzero(prepared.atoms.atom_number == 8)
    bend = (places[0] + places[1] - 2 * start.positions)[oxygens]
    assert bend == pytest.approx(forces[oxygens] / 15.999 * 0.002**2, rel=0.01, abs=1e-6)
    assert np.abs(places[0] - places[1])[oxygens].max() > 5e-4
