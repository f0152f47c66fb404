"""Summarise the results of run.py and of the peers.

python benchmarks/proteins/tables.py results.jsonl [peers.jsonl]
"""

import json
import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from systems import KT, SYSTEMS

TOLERANCE = {"alanine": 1.5}  # kJ/mol; otherwise 1 kT
FACTOR = 3


def is_right(system, quantity, value, truth):
    if value is None or truth is None or math.isnan(value):
        return False
    if quantity == "lifetime":
        return truth / FACTOR <= value <= truth * FACTOR
    return abs(value - truth) <= TOLERANCE.get(system, KT)


def right_from(system, quantity, curve, truth):
    """Return the time from which every (ns, value) of a curve is right, or infinity."""
    since = math.inf
    for time, value in reversed(curve):
        if not is_right(system, quantity, value, truth):
            break
        since = round(time)
    return since


def summarise(system, runs):
    for quantity in ("free_energy", "lifetime"):
        if (truth := runs[0]["truth"][quantity]) is None:
            continue
        given = [run[quantity] for run in runs if not math.isnan(run[quantity][0])]
        right = [is_right(system, quantity, value, truth) for value, _, _ in given]
        holds = [low <= truth <= high for _, low, high in given]
        wrong = sum(not (a or b) for a, b in zip(right, holds, strict=True))
        print(
            f"  {quantity} (truth {truth:.3g}): given {len(given)} of {len(runs)}, right "
            f"{sum(right)}, intervals hold {sum(holds)}, neither {wrong};",
            *(f"{value:.3g}" for value, _, _ in given),
        )
        if curves := [[*run["curve"], run] for run in runs if run["curve"]]:
            points = [[(at["simulated_ns"], at[quantity][0]) for at in curve] for curve in curves]
            print("    right from (ns):", *(right_from(system, quantity, p, truth) for p in points))
    found = [run["discovery_ns"] or math.inf for run in runs]
    print(f"  other state reached: median {np.median(found):.3g} ns")
    print("  states:", *(len(run["states"]) for run in runs))
    print("  features:", *(run["features"] for run in runs))
    print(f"  analysis: {np.median([run['analysis_seconds'] for run in runs]):.0f} s")


def main():
    ours, peers = defaultdict(dict), defaultdict(list)
    for file in sys.argv[1:]:
        for run in map(json.loads, Path(file).read_text().splitlines()):
            if "method" in run:
                peers[run["model"], run["method"]].append(run["curve"])
            else:  # a later score of a campaign replaces an earlier one
                ours[run["system"], *run["settings"]][run["random_seed"]] = run
    for key, runs in sorted(ours.items()):
        print(*key)
        summarise(key[0], list(runs.values()))
    for (system, method), curves in sorted(peers.items()):
        column, quantity = (2, "lifetime") if method == "westpa" else (1, "free_energy")
        truth = getattr(SYSTEMS[system], quantity)
        points = [[(row[0], row[column]) for row in curve] for curve in curves]
        times = (right_from(system, quantity, curve, truth) for curve in points)
        print(system, method, quantity, "right from (ns):", *times)


if __name__ == "__main__":
    main()
