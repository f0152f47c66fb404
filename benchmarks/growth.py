"""How a real campaign's costs grow: analysis with frames, and `status` with segments.

    python benchmarks/growth.py frames      up to 1,000,000 frames of 1,000 features; 5 GB of disk
    python benchmarks/growth.py segments    10,000 segments, and the fixed cost of one

Both run alanine dipeptide with default analysis. The 1,000 features are random projections of its
interatomic distances, passed through a cosine.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import adaptive_fs
from adaptive_fs import Campaign

SYSTEM = {
    "structure": Path(adaptive_fs.__file__).parent / "demo" / "alanine-dipeptide.pdb",
    "forcefield": ["amber99sbildn.xml"],
    "solvent": "vacuum",
    "hydrogen_mass": "3 amu",
}
PLUGIN = """
import mdtraj as md
import numpy as np
from pydantic import BaseModel
from adaptive_fs import Provider, hookimpl

class Projections(BaseModel):
    def featurize(self, trajectory):
        distances = md.compute_distances(trajectory, np.transpose(np.triu_indices(22, 1)))
        rng = np.random.default_rng(0)
        weights = rng.normal(0, 5, (231, 1000)) * (rng.random((231, 1000)) < 0.02)
        return [f"p{i}" for i in range(1000)], np.cos(distances @ weights.astype(np.float32))

@hookimpl
def afs_featurizers():
    yield Provider("projections", Projections)
"""


def frames(folder):
    (folder / "projections.py").write_text(PLUGIN)
    sampling = {"epochs": 10, "walkers": 100, "length": "19.98 ps", "frame_interval": "20 fs"}
    config = {
        "plugins": [folder / "projections.py"],
        "system": SYSTEM,
        "sampling": sampling,
        "features": [{"name": "projections"}],
    }
    campaign = Campaign.create(config, folder / "out").run()
    for plan in campaign.plans()[1:]:
        note = plan.summary["fallback"] or ""
        print(f"{plan.summary['n_frames']:9,d} frames: {plan.seconds:5.1f} s of analysis {note}")
    print(f"Peak memory of the driver: {peak_gigabytes():.2f} GB (targets: 60 s, 4 GB)")
    began = time.perf_counter()
    campaign.weights(provisional=True)
    print(f"Final estimates: {time.perf_counter() - began:.0f} s, peak {peak_gigabytes():.2f} GB")


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def segments(folder):
    sampling = {"epochs": 10, "walkers": 1000, "length": "0.08 ps", "frame_interval": "4 fs"}
    config = {"system": SYSTEM, "sampling": sampling, "execution": {"workers": 1}}
    ends = {}

    def clock(progress):
        if not progress.analysing:
            ends.setdefault(progress.epochs_done, []).append(time.perf_counter())

    Campaign.create(config, folder / "out").run(progress=clock)
    cost = np.concatenate([np.diff(times) for times in ends.values()]).mean()
    print(f"A segment of 21 frames and 20 steps, all told: {cost * 1e3:.1f} ms (target 20 ms)")
    began = time.perf_counter()
    command = [sys.executable, "-m", "adaptive_fs", "status", folder / "out"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"`status` at 10,000 segments: {time.perf_counter() - began:.2f} s (target 1 s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["frames", "segments"])
    measure = {"frames": frames, "segments": segments}[parser.parse_args().what]
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))


if __name__ == "__main__":
    main()
