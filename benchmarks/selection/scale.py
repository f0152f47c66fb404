"""Time and peak memory of ``adaptive-fs select`` on planted features in npy files.

python benchmarks/selection/scale.py FRAMES FEATURES

The files take 4 × FRAMES × FEATURES bytes of temporary space.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from synthetic import planted

n_frames, n_features = map(int, sys.argv[1:])
LENGTH = 500
rng = np.random.default_rng(0)
slow = sorted(rng.choice(n_features, 4, replace=False).tolist())
with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder, f"{i}.npy") for i in range(n_frames // LENGTH)]
    for file in files:
        np.save(file, planted(n_features, 1, LENGTH, rng, columns=slow)[0][0])
    out = Path(folder, "selection.json")
    command = [
        sys.executable,
        "-m",
        "adaptive_fs",
        "select",
        "--resamples",
        "0",
        *files,
        "--lag",
        "5",
        "--out",
        out,
    ]
    start = perf_counter()
    process = subprocess.Popen([*command, "--threads", "1"], stdout=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    seconds, chosen = perf_counter() - start, json.loads(out.read_text())["columns"]
print(
    f"| {n_frames:,} | {n_features:,} | {usage.ru_utime + usage.ru_stime:.0f} s "
    f"| {usage.ru_maxrss / 1e6:.2f} GB | {len({*slow} & {*chosen})} of 4, in {len(chosen)} |"
    f" wall {seconds:.0f} s"
)
