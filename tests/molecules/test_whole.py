import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptive_fs.molecules.boxes import box_from_cell, close_pairs
from adaptive_fs.molecules.fit import BondCheck
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.molecules.whole import Gatherer, Unwrapper

CELLS = st.sampled_from([[90, 90, 90], [60, 60, 90], [109.4712] * 3, [80, 100, 70]])
SEEDS = st.integers(0, 1000)


@given(CELLS, SEEDS)
def test_close_pairs_are_those_found_by_trying_every_image(angles, seed):
    box, rng = box_from_cell([2.0, 2.0, 2.0], angles), np.random.default_rng(seed)
    inside = rng.random((60, 3)) @ box
    images = np.array(list(itertools.product(range(-2, 3), repeat=3))) @ box
    lengths = np.linalg.norm(inside[:, None, None] - inside[:, None] - images, axis=3).min(axis=2)
    scattered = inside + rng.integers(-3, 4, inside.shape) @ box
    assert np.array_equal(close_pairs(scattered, box, 0.6), np.argwhere(np.triu(lengths < 0.6, 1)))


@given(CELLS, SEEDS)
def test_a_stack_of_wrapped_chains_is_restored_in_each_frames_own_box(peptide, angles, seed):
    chain, rng = peptide("AGA"), np.random.default_rng(seed)
    stack = chain
    # The stack is longer than half the box, so the last chain's nearest image is the wrong one.
    for place in rng.permutation(6) + 1:
        stack = stack.stack(type(chain)(chain.xyz + np.array([0, 0, 0.6 * place]), chain.topology))
    boxes = np.array([box_from_cell([side] * 3, angles) for side in (6.5, 7.0)])
    wrapped = stack.xyz + rng.integers(-2, 3, (2, stack.n_atoms, 3)) @ boxes
    mended = Unwrapper(TopologyTable.from_mdtraj(stack.topology))(wrapped, boxes)
    assert np.allclose(mended - mended[:, :1], stack.xyz - stack.xyz[:, :1], atol=1e-5)
    assert np.array_equal(mended[:, 0], wrapped[:, 0])


@given(CELLS, SEEDS)
def test_a_ligand_takes_its_nearest_image_in_every_frame(angles, seed):
    box, rng = box_from_cell([7.0] * 3, angles), np.random.default_rng(seed)
    rod = np.linspace([0, 0, 0], [5.5, 0, 0], 400)
    ligands = rod[rng.integers(0, 400, (30, 1))] + rng.uniform(-0.3, 0.3, (30, 5, 3))
    together = np.concatenate([ligands, np.broadcast_to(rod, (30, 400, 3))], axis=1)
    scattered = together.copy()
    scattered[:, :5] += rng.integers(-2, 3, (30, 1, 3)) @ box
    Gatherer(np.split(np.arange(405), [5]))(scattered, np.array([box] * 30))
    assert np.allclose(scattered, together)


@pytest.mark.parametrize("spacing", [0.5, 1.5])
def test_gathering_is_linear_in_the_molecules(spacing):
    def seconds(side):
        grid = np.array(list(itertools.product(range(side), repeat=3))) * spacing
        rng, box = np.random.default_rng(0), np.eye(3) * (side + 0.4) * spacing
        xyz = (grid[:, None] + rng.normal(0, 0.05, (len(grid), 8, 3))).reshape(1, -1, 3)
        gather = Gatherer(list(np.arange(xyz.shape[1]).reshape(-1, 8)))
        start = time.process_time()
        gather(xyz.repeat(3, axis=0), np.array([box] * 3))
        return time.process_time() - start

    # Eight times the molecules, which would take 64 times as long pair by pair.
    assert seconds(14) < 25 * seconds(7)


def test_frames_that_do_not_fit_the_topology_are_found_and_named(peptide):
    frame, rng = peptide("AGA"), np.random.default_rng(0)
    atoms, sound = TopologyTable.from_mdtraj(frame.topology), frame.xyz[0]
    check, box = BondCheck(atoms), np.eye(3) * 3
    warm = sound + rng.normal(0, 0.004, (20, *sound.shape))
    assert not check.torn(warm).any() and not check.torn(warm % 3, np.array([box] * 20)).any()
    swapped = warm.copy()
    nitrogen, carbon = (frame.topology.select(f"resname GLY and name {n}")[0] for n in "NC")
    swapped[:, [nitrogen, carbon]] = warm[:, [carbon, nitrogen]]
    assert check.torn(swapped).all() and "of GLY 3" in check.describe(swapped[0])
    warm[7, 20:] += 1
    assert np.flatnonzero(check.torn(warm)).tolist() == [7]
    assert "unit" in check.describe(sound * 10)
