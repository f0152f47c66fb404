"""WESTPA's weighted ensemble on a test model, handed the ideal coordinate.

    pip install westpa numba openmm mdtraj
    python benchmarks/proteins/peer_westpa.py TESTBEDS folding|binding OUT.jsonl

WESTPA's `WEDriver` and `RectilinearBinMapper` run in this process, on the models' numba
integrators, with 5 walkers in each bin. Walkers start from the native or bound structure and are
recycled to it from the target. The lifetime is the inverse of the mean flux into the target over
the later half of the iterations. A steady state in one direction gives no free energy.

folding: 5 ps iterations; bins 0.04 wide in Q, about 1 kT each. The target is Q < 0.3.
binding: 0.4 ps iterations, since a walker slides back down the well in about 1 ps; bins 0.04 nm
    wide in the distance from the site on the well's slope, and wider outside it. The target is
    the bulk.

WESTPA keeps walkers in sets, so a random seed does not repeat a run exactly.
"""

import numba
import numpy as np
from peer_common import append, arguments
from scipy.spatial import KDTree
from westpa.core.binning import RectilinearBinMapper
from westpa.core.states import InitialState, TargetState
from westpa.core.systems import WESTSystem
from westpa.core.we_driver import WEDriver

WALKERS_PER_BIN, REPORT_NS = 5, 4


class Folding:
    steps, target = 200, 0.0
    edges = (-np.inf, *np.linspace(0.3, 0.94, 17), np.inf)

    def __init__(self, module, model):
        self.model, self.start = model, (model.x, None)

    def advance(self, state, seed):
        xyz, _, velocities = self.model.run(state[0], 1, self.steps, seed, v=state[1])
        return xyz[-1], velocities

    def coordinate(self, state):
        return self.model.q(state[0])


class Binding:
    steps, target = 10, 100.0  # The coordinate takes this value anywhere in the bulk.
    edges = (0, *np.linspace(0.12, 0.6, 13), 0.7, 0.8, 0.95, 1.1, 1.3, 1.6, 2.0, target, np.inf)

    def __init__(self, module, model):
        self.module, self.model, self.start = module, model, (model.ligand(model.sites[0]), None)
        self.receptor = KDTree(model.beads[model.frozen], boxsize=module.BOX)
        self.integrate = ligand_integrator(module)

    def advance(self, state, seed):
        x, v = state
        if v is None:
            spread = np.sqrt(self.module.KT / self.module.MASS)
            v = np.random.default_rng(seed).normal(0, spread, x.shape)
        return self.integrate(x, v, self.steps, seed, self.model.terms)

    def coordinate(self, state):
        first = state[0][0]
        r = self.model.from_site(first)
        in_bulk = r > self.module.BOUND and self.receptor.query(first)[0] > self.module.BULK
        return self.target if in_bulk else r


def ligand_integrator(module):
    """The dynamics of `Binding.follow`, which cannot carry velocities between iterations."""
    field, bond, side = module._field, module.BOND, module.SIDE
    step, mass, keep = module.STEP, module.MASS, np.exp(-module.FRICTION * module.STEP)
    kick = np.sqrt(module.KT / mass * (1 - keep**2))

    @numba.njit
    def integrate(x, v, steps, seed, terms):
        np.random.seed(seed)
        for _ in range(steps):
            force = np.zeros((3, 3))
            field(x[0], terms, force[0])
            for i, j in ((0, 1), (0, 2), (1, 2)):
                between = x[j] - x[i]
                pull = bond * (1 - side / np.sqrt(np.sum(between**2))) * between
                force[i] += pull
                force[j] -= pull
            before = v + step * force / mass
            v = keep * before + kick * np.random.standard_normal((3, 3))
            x = x + step * (before + v) / 2
        return x, v

    return integrate


def run(module, case, ns, seed):
    """The lifetime as the simulated time, summed over all walkers, grows."""
    system = WESTSystem()
    system.bin_mapper = RectilinearBinMapper([case.edges])
    system.bin_target_counts = [WALKERS_PER_BIN] * system.bin_mapper.nbins
    driver = WEDriver(system=system)
    driver.rng, rng = np.random.default_rng(seed).spawn(2)
    origin, target = case.coordinate(case.start), TargetState("target", case.target, 0)

    def starts(count):
        return [InitialState(i, 0, 0, pcoord=origin) for i in range(count)]

    driver.populate_initial(starts(1), [1.0], system)
    tau, spent, states, fluxes, curve = case.steps * module.STEP, 0.0, [], [], []
    while spent < 1000 * ns:
        segments, parents, states = list(driver.next_iter_segments), states, []
        for index, segment in enumerate(segments):
            before = case.start if segment.parent_id < 0 else parents[segment.parent_id]
            states.append(case.advance(before, rng.integers(2**31)))
            segment.seg_id, segment.pcoord[-1] = index, case.coordinate(states[-1])
        driver.new_iteration(target_states=[target])
        driver.add_initial_states(starts(driver.assign(segments)))
        fluxes.append(sum(segment.weight for segment in driver.recycling_segments) / tau)
        driver.construct_next()
        spent += tau * len(segments)
        if spent >= 1000 * REPORT_NS * (len(curve) + 1):
            flux = np.mean(fluxes[len(fluxes) // 2 :])
            curve.append([round(spent / 1000, 1), None, 1 / flux if flux else None])
            print(seed, curve[-1][0], curve[-1][2], f"{len(fluxes)} iterations", flush=True)
    return curve


def main():
    args, module, model = arguments(__doc__)
    case = {"folding": Folding, "binding": Binding}[args.model](module, model)
    for seed in args.seeds:
        append(args, "westpa", seed, run(module, case, args.ns, seed))


if __name__ == "__main__":
    main()
