"""Run whole campaigns through OpenMM, and append each one's answers to a file.

    python benchmarks/proteins/run.py TESTBEDS folding --seeds 1 10 --work runs --out r.jsonl
    python benchmarks/proteins/run.py TESTBEDS binding --set seeder.name=least-counts ...

Campaigns stay in the work folder, so running again resumes them or only scores them. With --every,
the answers are also taken after every so many epochs. tables.py reads the file.
"""

import argparse
import json
from pathlib import Path

from systems import SYSTEMS

from adaptive_fs import Campaign
from adaptive_fs.config import parse_assignments

RIVALS = Path(__file__).absolute().with_name("rivals.py")


def finished(system, folder, random_seed, overrides):
    out = folder / "out"
    if out.exists() and (status := Campaign.open(out).status())["epochs_done"] == status["epochs"]:
        return Campaign.open(out)
    folder.mkdir(parents=True, exist_ok=True)
    system.write(folder, random_seed)
    return Campaign.create(folder / "campaign.toml", out, overrides).run()


def discovery(system, campaign):
    """Return the simulated time to the end of the epoch that first reached the other state."""
    for segment, trajectory in zip(campaign.segments(), campaign.trajectories(), strict=True):
        if system.is_across(trajectory).any():
            return campaign.plans()[segment.epoch].summary["simulated_ps"] / 1000
    return None


def as_it_stood(path, epochs):
    """Open a campaign as it was after ``epochs``, without the copying that a fork does."""
    campaign = Campaign.open(path)
    plans, segments = campaign._record
    campaign._record = plans[: epochs + 1], [s for s in segments if s.id.epoch <= epochs]
    return campaign


def answers(system, campaign):
    estimates = campaign.estimates()
    scores = system.score(estimates)
    return scores | {
        "simulated_ns": campaign.plans()[-1].summary["simulated_ps"] / 1000,
        "reasons": {name: found.reason for name, found in scores.items() if found.reason},
        "states": [(state.free_energy, state.lifetime) for state in estimates.states],
        "features": len(campaign.selected_features()),
        "biased_along": campaign.plans()[-1].summary["biased_along"],
        "doubt_on_weights": estimates.doubt_on_weights,
        "description": estimates.describe(),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("testbeds", type=Path)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1, 10), metavar=("FIRST", "LAST"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--every", type=int, metavar="EPOCHS")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    system = SYSTEMS[args.system](args.testbeds)
    overrides = {"execution.workers": 1, "plugins": [str(RIVALS)]} | parse_assignments(args.set)
    for random_seed in range(args.seeds[0], args.seeds[1] + 1):
        folder = args.work / "-".join([args.system, *args.set, str(random_seed)])
        campaign = finished(system, folder, random_seed, overrides)
        plans = campaign.plans()
        result = {
            "system": args.system,
            "settings": args.set,
            "random_seed": random_seed,
            "truth": {"free_energy": system.free_energy, "lifetime": system.lifetime},
            "discovery_ns": discovery(system, campaign.with_biased()),
            "analysis_seconds": sum(plan.seconds for plan in plans),
            "features_by_epoch": [len(plan.summary["features"]) for plan in plans[1:]],
        } | answers(system, campaign)
        earlier = range(args.every, len(plans) - 1, args.every) if args.every else ()
        earlier = [n for n in earlier if plans[n].summary["phase"] != "pulling"]
        result["curve"] = [answers(system, as_it_stood(campaign.path, n)) for n in earlier]
        with args.out.open("a") as file:
            print(json.dumps(result), file=file)


if __name__ == "__main__":
    main()
