"""Run campaigns of one policy on one system, and append each one's results to a file.

    python benchmarks/sampling/run.py barriers default --epochs 100 --seeds 1 10 --out r.jsonl
    python benchmarks/sampling/run.py ala2.pdb least-counts --epochs 32 --discover --out r.jsonl

The system is "barriers", "entropic", or the PDB file of a capped peptide. The policy is a seeder's
name, "selection-off", or "adaptivepy-" and one of knn_as, least_counts, ma_reap and random.
tables.py reads the file.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import peers
from landscapes import BARRIERS, ENTROPIC, Landscape
from threadpoolctl import threadpool_limits

_CHECK_EVERY = 20
_CONVERGED = 0.5


def error_of_weights(campaign, epochs):
    """Return the root-mean-square error (kT) of the states' free energies, −ln(population)."""
    weights = np.concatenate(campaign.estimates(epochs).weights)
    labels = np.concatenate(campaign.labels)[: len(weights)]
    populations = np.bincount(labels, weights, campaign.system.n_states).clip(1e-300)
    errors = -np.log(populations) - campaign.system.exact_free_energies()
    return float(np.sqrt(np.mean(errors**2)))


def converged_from(campaign):
    """Return the first checked epoch from which the error stays low, or None."""
    found = None
    for epochs in range(campaign.epochs, 0, -_CHECK_EVERY):
        if error_of_weights(campaign, epochs) >= _CONVERGED:
            break
        found = epochs
    return found


def judge_landscape(campaign):
    """Return each interval with its exact value, as (value, low, high, exact)."""
    system, estimates = campaign.system, campaign.estimates()
    energies, exact = estimates.free_energies(campaign.labels), system.exact_free_energies()
    zero = next((state for state, f in energies.items() if f.low == f.high), 0)
    unknown = (np.nan, -np.inf, np.inf)
    times = zip(estimates.timescale_intervals[:2], system.exact_timescales(), strict=False)
    return {
        "converged": converged_from(campaign),
        "free_energies": [
            (*energies.get(state, unknown), exact[state] - exact[zero])
            for state in range(system.n_states)
            if state != zero
        ],
        "timescales": [(*interval, time) for interval, time in times],
    }


def judge_dipeptide(campaign):
    """Return the free energy (kJ/mol) of 0° < φ < 120°, and the slowest timescale (ps)."""
    estimates = campaign.estimates()
    phi = campaign.system.torsions(np.array(list(campaign.structures.values())))[0][..., 0]
    rare = (phi > 0) & (phi < 120)
    share = np.concatenate(estimates.weights)[rare.ravel()].sum()
    return {
        "from_weights": -0.00831446 * campaign.system.temperature * np.log(share / (1 - share)),
        "free_energy": estimates.free_energies(list(rare)).get(True),
        "timescale": estimates.timescale_intervals[0],
        "description": estimates.describe(),
    }


def run_one(system, policy, random_seed, epochs, discover):
    began, campaign, coverage = time.process_time(), peers.build(policy, system, random_seed), []
    discovered = None
    while campaign.epochs < epochs and not (discover and discovered):
        campaign.run()
        coverage.append(len(campaign.seen - {-1}))
        discovered = discovered or (campaign.epochs if system.discovered(campaign.seen) else None)
    result = {
        "policy": policy,
        "random_seed": random_seed,
        "epochs": campaign.epochs,
        "epoch_ps": campaign.simulated / campaign.epochs,
        "discovered": discovered,
        "coverage": coverage,
        "seconds": time.process_time() - began,
    }
    if discover:
        return result
    if isinstance(system, Landscape):
        return result | (judge_landscape(campaign) if discovered else {"converged": None})
    return result | (judge_dipeptide(campaign) if system.topology.n_residues == 3 else {})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("system")
    parser.add_argument("policy")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 10), metavar=("FIRST", "LAST"))
    parser.add_argument("--discover", action="store_true", help="stop once every state is seen")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    system = {"barriers": BARRIERS, "entropic": ENTROPIC}.get(args.system)
    if system is None:
        from peptides import Peptide

        system = Peptide(args.system)
    for random_seed in range(args.seeds[0], args.seeds[1] + 1):
        with threadpool_limits(1):
            result = run_one(system, args.policy, random_seed, args.epochs, args.discover)
        with args.out.open("a") as file:
            print(json.dumps({"system": Path(args.system).stem} | result), file=file)


if __name__ == "__main__":
    main()
