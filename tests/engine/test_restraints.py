"""Restraints from the config, and what a wall leaves of the bulk."""

import mdtraj as md
import numpy as np
import openmm
import pytest
from scipy.integrate import quad

from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.sites import BULK_DISTANCE, ligand_of
from adaptive_fs.values import BOLTZMANN, Restraint

ENDS = {"kind": "Distance", "atoms": "resname ACE and element O", "to": "resname NME and name N"}


def energy(prepared, positions):
    system = openmm.XmlSerializer.deserialize(prepared.system_xml)
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(positions)
    return context.getState(getEnergy=True).getPotentialEnergy()._value


@pytest.mark.parametrize(
    ("keys", "low", "high"),
    [
        ({"distance": "6 A"}, 0.6, 0.6),
        ({"most": "0.2 nm"}, 0, 0.2),
        ({"least": "0.7 nm"}, 0.7, 9),
        ({"least": "0.1 nm", "most": "2 nm"}, 0.1, 2),
    ],
)
def test_a_distance_costs_half_k_times_its_excess_squared(prepare, in_vacuum, keys, low, high):
    restraint = ENDS | keys | {"stiffness": "2 kcal/mol/Å²"}
    held = prepare(solvent="vacuum", restraints=[restraint], minimise=False)
    xyz, topology = in_vacuum.structures[0].positions, in_vacuum.topology()
    first, second = (xyz[topology.select(ENDS[key])[0]] for key in ("atoms", "to"))
    length = np.linalg.norm(first - second)
    expected = 836.8 / 2 * (length - np.clip(length, low, high)) ** 2
    assert energy(held, xyz) - energy(in_vacuum, xyz) == pytest.approx(expected, abs=1e-6)


def test_held_atoms_stay_within_their_thermal_reach_while_the_rest_move(prepare, run):
    restraint = {"kind": "positions", "atoms": "name CA", "stiffness": "5000 kJ/mol/nm^2"}
    held = prepare({"friction": "20/ps"}, solvent="vacuum", restraints=[restraint])
    moves = run(held, steps=100, intervals=200).solute_xyz - held.solute_positions
    squares = (moves**2).sum(axis=2).mean(axis=0)
    alpha = held.topology().select("name CA")[0]
    assert squares[alpha] == pytest.approx(3 * BOLTZMANN * 300 / 5000, rel=0.3)
    assert squares.mean() > 10 * squares[alpha]


@pytest.mark.parametrize(
    ("restraint", "complaint"),
    [
        ({"kind": "positions"}, "needs `atoms`"),
        ({"kind": "positions", "atoms": "name XX"}, "number 1: the selection 'name XX' matches no"),
        (ENDS, "either `distance`"),
        (ENDS | {"least": "2 nm", "most": "1 nm"}, "swap them"),
        ({"kind": "wall", "least": "1 nm"}, "no effect"),
        ({"kind": "wall"}, "not just one ligand"),
        ({"kind": "wall", "stifness": "1"}, "stiffness"),
    ],
)
def test_a_wrong_restraint_is_refused_with_its_mend(prepare, restraint, complaint):
    with pytest.raises(InputError, match=complaint):
        prepare(solvent="vacuum", restraints=[restraint])


def test_a_restraint_must_fit_a_skewed_box(prepare):
    skewed = {"solvent": "vacuum", "box": ["4 nm"] * 3, "box_angles": [60, 60, 90]}
    assert prepare(**skewed, restraints=[ENDS | {"most": "1 nm"}]).restraints[0].high == 1
    with pytest.raises(InputError, match=r"nearest image only up to 1\.3"):
        prepare(**skewed, restraints=[ENDS | {"most": "1.2 nm"}])


def test_a_wall_leaves_the_bulk_that_quadrature_gives():
    topology = md.Topology()
    chain = topology.add_chain()
    for number in range(4):
        topology.add_atom("CA", md.element.carbon, topology.add_residue("ALA", chain, number))
    residue = topology.add_residue("LIG", topology.add_chain(), 1)
    for name in ("C1", "C2", "C3"):
        topology.add_atom(name, md.element.carbon, residue)
    frame = md.Trajectory(np.full((7, 3), 0.1), topology, None, [[6] * 3], [[90] * 3])
    ligand, receptor = (4, 5, 6), (0, 1, 2, 3)

    def open_share(r):
        return 4 * np.pi * r**2 * np.exp(-50 * max(r - 2, 0) ** 2 / (BOLTZMANN * 300))

    for groups in ((ligand, receptor), (receptor, ligand)):
        found = ligand_of(frame, [Restraint(*groups, 0, 2, 100)])
        assert found.bulk_volume == pytest.approx(quad(open_share, BULK_DISTANCE, 3)[0], rel=0.01)
        assert not (found.is_cut_off or found.is_held)
    assert ligand_of(frame, [Restraint(ligand, receptor, 0, 1, 100)]).is_cut_off
    for restraint, holds in [
        (Restraint(ligand, receptor, 1, 2, 100), True),
        (Restraint(ligand, (), 0, 0, 100), True),
        (Restraint((0, 4), (), 0, 0, 100), True),
        (Restraint(receptor, (), 0, 0, 100), False),
        (Restraint((4,), (5,), 0.2, 0.2, 100), False),
    ]:
        assert ligand_of(frame, [restraint]).is_held == holds
