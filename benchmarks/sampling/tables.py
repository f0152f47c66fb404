"""Print the tables of docs/benchmarks/sampling.md from the file that run.py appends to."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binom


def median_time(runs):
    """Give the median and its order-statistic interval (95% from six runs on, else the range)."""
    limit, size = max(run["epochs"] for run in runs), runs[0]["epoch_ps"]
    times = np.sort([run["discovered"] or np.inf for run in runs]) * size
    cut = max(int(binom.ppf(0.025, len(times), 0.5)) - 1, 0)
    median, low, high = (
        f"{time:.4g}" if np.isfinite(time) else f"> {limit * size:.4g}"
        for time in (np.median(times), times[cut], times[-1 - cut])
    )
    spread = f" ({low} to {high})" if np.isfinite(times[cut]) else ""
    return f"{median}{spread} | {np.isfinite(times).sum()} of {len(times)}"


def main(file):
    groups = defaultdict(list)
    for run in map(json.loads, Path(file).read_text().splitlines()):
        groups[run["system"], run["policy"]].append(run)
    print("System | Policy | Discovered (ps) | Runs | States seen")
    for (system, policy), runs in sorted(groups.items()):
        print(system, policy, median_time(runs), sorted(run["states"] for run in runs), sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
