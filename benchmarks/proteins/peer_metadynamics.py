"""OpenMM's well-tempered metadynamics on a test model, handed the ideal coordinate.

    python benchmarks/proteins/peer_metadynamics.py TESTBEDS folding|binding OUT.jsonl

One walker starts from the native or bound structure, on the Reference platform. Hills start
0.5 kT high and the bias factor is 10, about the barriers' height in kT.

folding: hills 0.02 wide in Q, every 12.5 ps. The result is F(Q < 0.5) - F(Q >= 0.5).
binding: hills 0.05 nm wide in the distance from the site, every 10 ps, with a wall at 2.5 nm.
    The result is the standard free energy at 1 M. It compares the site with the bulk inside the
    wall, whose volume is counted on a grid, so the receptor and the decoy sites do not bias it.

Method "metadynamics" reweights the frames after the first fifth by exp((V - c(t)) / kT), after
Tiwary and Parrinello. For folding, "metadynamics-bias" reads the same run's `getFreeEnergy()`,
and "metadynamics-averaged" is the mean of those readings after the first fifth.
"""

import numpy as np
import openmm as mm
from openmm import app, unit
from peer_common import append, arguments
from scipy.spatial import KDTree
from scipy.special import logsumexp

BIAS_FACTOR, HEIGHT_KT, WALL_NM, REPORT_NS = 10, 0.5, 2.5, 4


class Folding:
    stride = 500

    def __init__(self, module, model):
        self.model, self.system, self.start = model, model.system(), model.x
        self.topology = model.native.top.to_openmm()
        q = mm.CustomBondForce(f"{0.5 / len(model.contacts)}*(1+tanh(25*(1.2*r0-r)))")
        q.addPerBondParameter("r0")
        for (i, j), length in zip(model.contacts.tolist(), model.lengths, strict=True):
            q.addBond(i, j, [length])
        self.variable = app.BiasVariable(q, 0.0, 1.0, 0.02, gridWidth=400)
        self.offset = 0.0

    def observe(self, xyz):
        """The coordinate, and whether the frame is in each of the two states."""
        q = self.model.q(xyz)
        return q, q < 0.5, q >= 0.5


class Binding:
    stride = 250

    def __init__(self, module, model):
        self.module, self.model, self.system = module, model, model.system()
        self.topology, site = model.topology, model.sites[0]
        self.start = np.vstack([model.beads, model.ligand(site)])
        r = "periodicdistance(x,y,z,{},{},{})".format(*site)
        distance = mm.CustomExternalForce(r)
        wall = mm.CustomExternalForce(f"500*max(0,{r}-{WALL_NM})^2")
        for force in (distance, wall):
            force.addParticle(len(model.beads))
        self.system.addForce(wall)
        self.start[-3:] += 0.01  # The distance has no gradient at zero.
        self.variable = app.BiasVariable(distance, 0.0, WALL_NM + 0.5, 0.05)
        self.receptor = KDTree(model.beads[model.frozen], boxsize=module.BOX)
        axis = np.arange(-WALL_NM, WALL_NM, 0.1) + 0.05
        grid = site + np.stack(np.meshgrid(axis, axis, axis), -1).reshape(-1, 3)
        volume = self.in_bulk(grid).sum() * 0.1**3
        self.offset = -np.log(volume / module.STANDARD_VOLUME)

    def in_bulk(self, points):
        clear = self.receptor.query(points)[0] > self.module.BULK
        return clear & (self.model.from_site(points) < WALL_NM)

    def observe(self, xyz):
        r = self.model.from_site(xyz[-3])
        return r, r < self.module.BOUND, self.in_bulk(xyz[-3])


def difference(log_weights, first, second, offset, kt):
    """The first state's free energy above the second's, once both have been seen."""
    if not (first.any() and second.any()):
        return None
    return kt * (logsumexp(log_weights[second]) - logsumexp(log_weights[first]) + offset)


def run(module, case, ns, seed):
    """The curves by reweighting and, for folding, from the bias alone."""
    kt, variable = module.KT, case.variable
    meta = app.Metadynamics(case.system, [variable], 300, BIAS_FACTOR, HEIGHT_KT * kt, case.stride)
    integrator = mm.LangevinMiddleIntegrator(300, module.FRICTION, module.STEP)
    integrator.setRandomNumberSeed(seed)
    platform = mm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(case.topology, case.system, integrator, platform)
    simulation.context.setPositions(case.start)
    simulation.context.setVelocitiesToTemperature(300, seed)
    grid = np.linspace(variable.minValue, variable.maxValue, variable.gridWidth)
    profile, frames, reweighted, direct = np.zeros(len(grid)), [], [], []
    for time in range(REPORT_NS, ns + 1, REPORT_NS):
        for _ in range(round(1000 * REPORT_NS / module.STEP / case.stride)):
            meta.step(simulation, case.stride)
            positions = simulation.context.getState(getPositions=True).getPositions(asNumpy=True)
            value, *states = case.observe(positions.value_in_unit(unit.nanometer))
            bias = -profile * (1 - 1 / BIAS_FACTOR)  # As it was before this frame's hill.
            c = logsumexp(-profile) - logsumexp(-profile - bias)
            frames.append((np.interp(value, grid, bias) - c, *states))
            profile = meta.getFreeEnergy().value_in_unit(unit.kilojoule_per_mole) / kt
        weights, first, second = np.transpose(frames[len(frames) // 5 :])
        reweighted.append([time, difference(weights, first > 0, second > 0, case.offset, kt), None])
        if isinstance(case, Folding):
            direct.append([time, difference(-profile, grid < 0.5, grid >= 0.5, 0.0, kt), None])
        print(seed, *reweighted[-1][:2], f"coordinate {value:.2f}", flush=True)
    return reweighted, direct


def averaged(curve):
    """The running mean of a curve's free energies, without the first fifth."""
    values = [row[1] for row in curve]
    return [[row[0], np.mean(values[n // 5 : n]), None] for n, row in enumerate(curve, 1)]


def main():
    args, module, model = arguments(__doc__)
    for seed in args.seeds:
        case = {"folding": Folding, "binding": Binding}[args.model](module, model)
        reweighted, direct = run(module, case, args.ns, seed)
        append(args, "metadynamics", seed, reweighted)
        if direct:
            append(args, "metadynamics-bias", seed, direct)
            append(args, "metadynamics-averaged", seed, averaged(direct))


if __name__ == "__main__":
    main()
