"""Double bonds and amides are not rotatable, whatever the frame."""

import mdtraj as md
import numpy as np
import pytest

from adaptive_fs.builtin.featurizers import RotatableTorsions

# Pent-2-ene in Å: the carbons, then the hydrogens of each.
CARBONS = [(-1.42, 0.48, 0), (0, 0, 0), (1.05, 0.83, 0), (2.48, 0.37, 0), (3.25, 0.85, 1.24)]
HYDROGENS = [(-1.47, 1.57, 0), (-1.95, 0.11, 0.88), (-1.95, 0.11, -0.88), (0.16, -1.08, 0)]
HYDROGENS += [(0.88, 1.91, 0), (2.52, -0.72, -0.05), (2.99, 0.75, -0.9)]
HYDROGENS += [(4.29, 0.5, 1.21), (2.79, 0.46, 2.15), (3.26, 1.94, 1.29)]


@pytest.mark.parametrize(("metal", "count"), [([], 1), ([(0.5, 0.4, -2.0)], 2)])
def test_only_the_single_bond_turns_unless_a_metal_leaves_that_open(metal, count):
    xyz, rng = np.array([*CARBONS, *HYDROGENS, *metal]) / 10, np.random.default_rng(0)
    for _ in range(5):
        topology = md.Topology()
        residue = topology.add_residue("LIG", topology.add_chain(), 1)
        for number, symbol in enumerate(["C"] * 5 + ["H"] * 10 + ["Fe"] * len(metal)):
            topology.add_atom(f"{symbol}{number}", md.element.get_by_symbol(symbol), residue)
        frame = md.Trajectory(xyz + rng.normal(0, 0.003, xyz.shape), topology)
        assert len(RotatableTorsions().featurize(frame).names) == 2 * count
