"""Run unbiased campaigns of one policy until every state is seen, and append each to a file.

    python benchmarks/sampling/run.py barriers default --epochs 100 --seeds 1 10 --out r.jsonl
    python benchmarks/sampling/run.py ala2.pdb least-counts --epochs 32 --out r.jsonl

The system is "barriers", "entropic", or the PDB file of a capped peptide. The policy is a seeder's
name, "selection-off", or "adaptivepy-" and one of knn_as, least_counts, ma_reap and random.
tables.py reads the file.
"""

import argparse
import json
from pathlib import Path

import peers
from landscapes import BARRIERS, ENTROPIC
from threadpoolctl import threadpool_limits


def run_one(system, policy, random_seed, epochs):
    campaign, discovered = peers.build(policy, system, random_seed), None
    while campaign.epochs < epochs and not discovered:
        campaign.run()
        discovered = campaign.epochs if system.discovered(campaign.seen) else None
    return {
        "policy": policy,
        "random_seed": random_seed,
        "epochs": campaign.epochs,
        "epoch_ps": campaign.simulated / campaign.epochs,
        "discovered": discovered,
        "states": len(campaign.seen - {-1}),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("system")
    parser.add_argument("policy")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 10), metavar=("FIRST", "LAST"))
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    system = {"barriers": BARRIERS, "entropic": ENTROPIC}.get(args.system)
    if system is None:
        from peptides import Peptide

        system = Peptide(args.system)
    for random_seed in range(args.seeds[0], args.seeds[1] + 1):
        with threadpool_limits(1):
            result = run_one(system, args.policy, random_seed, args.epochs)
        with args.out.open("a") as file:
            print(json.dumps({"system": Path(args.system).stem} | result), file=file)


if __name__ == "__main__":
    main()
