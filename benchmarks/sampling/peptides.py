"""Capped peptides in vacuum, run in this process by OpenMM's Reference platform."""

import mdtraj as md
import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.builtin.featurizers import default_feature_tables
from adaptive_fs.features.combine import combine
from adaptive_fs.hookspecs import FEATURIZER
from adaptive_fs.registry import Registry

STEPS_PER_FRAME = 25


class Peptide:
    """amber99sbildn, H-bond constraints, 3 amu hydrogens, 4 fs, 1/ps, the default features.

    Each residue is in one of three basins: extended (ψ above 120° or below −150°), any other with
    negative φ, or left-handed (45° < φ < 100°). A frame's state is the combination, or −1 while
    some φ lies on a barrier.
    """

    walkers, intervals, frame_interval, temperature = 64, 20, 0.1, 300.0

    def __init__(self, path):
        pdb = app.PDBFile(str(path))
        system = app.ForceField("amber99sbildn.xml").createSystem(
            pdb.topology, constraints=app.HBonds, hydrogenMass=3 * unit.amu
        )
        self.integrator = openmm.LangevinMiddleIntegrator(self.temperature, 1.0, 0.004)
        platform = openmm.Platform.getPlatformByName("Reference")
        self.context = openmm.Context(system, self.integrator, platform)
        self.context.setPositions(pdb.positions)
        openmm.LocalEnergyMinimizer.minimize(self.context)
        self._first, self._velocities = self._positions(), {}
        self.topology = md.load(str(path)).topology
        tables = default_feature_tables(self.topology)
        self.featurizers = [Registry().build(FEATURIZER, table).provider for table in tables]
        self.names = list(self.featurize(self._first[None]).names)

    def _positions(self):
        state = self.context.getState(getPositions=True)
        return state.getPositions(asNumpy=True).value_in_unit(unit.nanometer)

    def first_structure(self):
        return self._first

    def featurize(self, xyz):
        trajectory = md.Trajectory(xyz, self.topology)
        return combine([featurizer.featurize(trajectory) for featurizer in self.featurizers])

    def simulate(self, starts, kept, rng):
        frames = np.empty((len(starts), self.intervals + 1, *self._first.shape), np.float32)
        self.integrator.setRandomNumberSeed(int(rng.integers(1, 2**31)))
        self.context.reinitialize()
        for walker, start in enumerate(starts):
            self.context.setPositions(np.asarray(start, float))
            if kept[walker]:
                self.context.setVelocities(self._velocities[walker])
            else:
                self.context.setVelocitiesToTemperature(self.temperature, int(rng.integers(2**31)))
            frames[walker, 0] = start
            for frame in range(1, self.intervals + 1):
                self.integrator.step(STEPS_PER_FRAME)
                frames[walker, frame] = self._positions()
            self._velocities[walker] = self.context.getState(getVelocities=True).getVelocities(True)
        return frames

    def run(self, starts, kept, rng):
        """Return walkers' structures (walkers, frames, atoms, 3), and their features."""
        frames = self.simulate(starts, kept, rng)
        features = self.featurize(frames.reshape(-1, *self._first.shape)).values
        return frames, features.reshape(*frames.shape[:2], -1)

    def torsions(self, frames):
        """Return φ and ψ in degrees, each (..., residues)."""
        trajectory = md.Trajectory(frames.reshape(-1, *self._first.shape), self.topology)
        angles = md.compute_phi(trajectory)[1], md.compute_psi(trajectory)[1]
        return [np.degrees(angle).reshape(*frames.shape[:-2], -1) for angle in angles]

    def states(self, frames):
        phi, psi = self.torsions(frames)
        left, right = (phi > 45) & (phi < 100), (phi < -30) | (phi > 160)
        basins = np.where(left, 2, (psi < 120) & (psi > -150))
        return np.where((left | right).all(axis=-1), basins @ 3 ** np.arange(phi.shape[-1]), -1)

    def discovered(self, seen):
        return len(seen - {-1}) == 3 ** (self.topology.n_residues - 2)
