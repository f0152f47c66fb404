"""Print the tables of docs/benchmarks/sampling.md from the file that run.py appends to."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binom

OURS = ("default", "selection-off")


def median_time(runs, key):
    """Give the median and its order-statistic interval (95% from six runs on, else the range)."""
    limit, size = max(run["epochs"] for run in runs), runs[0]["epoch_ps"]
    times = np.sort([run.get(key) or np.inf for run in runs]) * size
    cut = max(int(binom.ppf(0.025, len(times), 0.5)) - 1, 0)
    median, low, high = (
        f"{time:.4g}" if np.isfinite(time) else f"> {limit * size:.4g}"
        for time in (np.median(times), times[cut], times[-1 - cut])
    )
    spread = f" ({low} to {high})" if np.isfinite(times[cut]) else ""
    return f"{median}{spread} | {np.isfinite(times).sum()} of {len(times)}"


def coverage(runs, key):
    """Count the intervals given, those that hold the truth, campaigns with no miss, and the
    most campaigns in which any one quantity is missed."""
    rows = [np.array(run.get(key, []), float).reshape(-1, 4) for run in runs]
    given = [row[np.isfinite(row[:, 0])] for row in rows]
    holds = [(row[:, 1] <= row[:, 3]) & (row[:, 3] <= row[:, 2]) for row in given]
    asked, count = sum(map(len, rows)), sum(map(len, given))
    clean = sum(hold.all() for hold in holds)
    misses = np.zeros(max(map(len, rows)), int)
    for row in rows:
        misses[: len(row)] += (row[:, 3] < row[:, 1]) | (row[:, 3] > row[:, 2])
    held = sum(map(sum, holds))
    return f"{count} of {asked} | {held} of {count} | {clean} of {len(runs)} | {misses.max()}"


def time_to_cover(runs, count):
    """Give the median time until ``count`` states had been seen."""
    reached = [
        run | {"covered": next((e for e, n in enumerate(run["coverage"], 1) if n >= count), None)}
        for run in runs
    ]
    return median_time(reached, "covered")


def print_coverage(groups):
    """Where no policy finds every state, the goal is as many as the best peer finds in all."""
    for system in sorted({system for system, _ in groups}):
        policies = {policy: runs for (name, policy), runs in groups.items() if name == system}
        if any(run["discovered"] for runs in policies.values() for run in runs):
            continue
        peers = [runs for policy, runs in policies.items() if policy not in OURS]
        goal = max((np.median([run["coverage"][-1] for run in runs]) for runs in peers), default=0)
        print(f"\n{system}: Policy | Time to {goal:g} states (ps) | Runs")
        for policy, runs in sorted(policies.items()):
            print(f"{policy} | {time_to_cover(runs, goal)}")


def main(file):
    groups = defaultdict(list)
    for run in map(json.loads, Path(file).read_text().splitlines()):
        groups[run["system"], run["policy"]].append(run)
    print("System | Policy | Discovered (ps) | Runs | Converged (ps) | Runs | States seen")
    for (system, policy), runs in sorted(groups.items()):
        converged = median_time(runs, "converged") if "converged" in runs[0] else " | "
        seen = sorted(run["coverage"][-1] for run in runs)
        print(f"{system} | {policy} | {median_time(runs, 'discovered')} | {converged} | {seen}")

    print_coverage(groups)

    print(
        "\nSystem | Policy | Quantity | Given | Hold | Campaigns with no miss | Most misses of one"
    )
    for (system, policy), runs in sorted(groups.items()):
        if policy in OURS and "converged" in runs[0]:
            for key in ("free_energies", "timescales"):
                print(f"{system} | {policy} | {key} | {coverage(runs, key)}")

    print("\nRandom seed | Discovered (ps) | From the weights | Free energy | Slowest timescale")
    for run in (run for runs in groups.values() for run in runs if "from_weights" in run):
        found = (run["discovered"] or np.nan) * run["epoch_ps"]
        figures = [np.round(run[key], 1) for key in ("from_weights", "free_energy", "timescale")]
        print(run["random_seed"], found, *figures, sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
