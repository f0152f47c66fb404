"""Campaigns on one GPU beside bare OpenMM, unbiased and biased, each with a kill and a resume.

    python benchmarks/gpu.py DATA [--system villin|trypsin] [--quick] [--no-mps]

It is sized to take under eight minutes on a GPU, and runs on the cores where there is none. If
NVIDIA's MPS is installed but not running, a private one is started for the duration.

"Walkers" counts from the start of an epoch's first part to the saving of its last, with the making
of Contexts. "With analysis" counts on to the next plan. Both overheads weigh more here than in a
real campaign, whose epochs are far longer. Bare OpenMM steps the same System with no output: one
simulation on a GPU, or one for each worker on cores.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from throughput import bare, system_tables, write_config

from adaptive_fs.driver.walker import load_system
from adaptive_fs.engine import gpus
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.files import checksum
from adaptive_fs.store.plans import read_plan
from adaptive_fs.store.segments import read_segment

TIMESTEP = 0.002
WALKERS = {"villin": 8, "trypsin": 2}
STATES = {"villin": {"folded": "q(start) > 0.8", "unfolded": "q(start) < 0.3"}, "trypsin": {}}
TARGETS = {("villin", False): 2.0, ("trypsin", False): 0.95, ("trypsin", True): 0.9}


@contextmanager
def one_gpu(folder, with_mps):
    """Leave the first GPU visible, and yield whether there is one."""
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        os.environ[name] = os.environ.get(name, "0").split(",")[0]
    with LocalPool(1) as pool:
        gpu = pool.submit(gpus.find).result()
    control = shutil.which("nvidia-cuda-mps-control")
    if not (gpu and gpu.platform == "CUDA" and with_mps and control) or gpus.mps_is_running():
        yield gpu is not None
        return
    os.environ.update(CUDA_MPS_PIPE_DIRECTORY=str(folder), CUDA_MPS_LOG_DIRECTORY=str(folder))
    if subprocess.run([control, "-d"]).returncode == 0:
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"  # its clients count among the daemon's GPUs
    try:
        yield True
    finally:
        subprocess.run([control], input=b"quit\n")


class Trial:
    """One campaign, which each step takes an epoch further."""

    def __init__(self, name, data, folder, steps_per_frame, walkers):
        self.name, self.steps_per_frame, self.walkers = name, steps_per_frame, walkers
        self.config, self.directory = folder / f"{name}.toml", CampaignDirectory(folder / name)
        self.system = system_tables(data)[name] | {"equilibrate": "0 ps"}
        self.epoch = 0

    def time(self, frames):
        return f"{frames * self.steps_per_frame * TIMESTEP:.10g} ps"

    def start(self, bias, frames, **more):
        sampling = {"epochs": self.epoch, "walkers": self.walkers, "bias": bias}
        sampling |= {"length": self.time(frames), "frame_interval": self.time(1)} | more
        write_config(
            self.config,
            system=self.system,
            dynamics={"timestep": f"{TIMESTEP} ps"},
            sampling=sampling,
            states=STATES[self.name],
        )
        command = [sys.executable, "-m", "adaptive_fs", "run", self.config]
        return subprocess.Popen([*command, "--out", self.directory.root], stdout=subprocess.DEVNULL)

    def run(self, *arguments, **more):
        if self.start(*arguments, **more).wait():
            sys.exit(f"the {self.name} campaign failed")

    def saved(self):
        return list(self.directory.epoch(self.epoch).glob("walker-*/part-*/*"))

    def kill_and_resume(self, bias):
        """Run a short epoch, which also compiles what the timed one needs."""
        self.epoch += 1
        short = {"bias": bias, "frames": 6, "checkpoint_interval": self.time(2)}
        driver = self.start(**short)
        while not self.saved() and driver.poll() is None:
            time.sleep(0.01)
        driver.kill()
        if driver.wait() >= 0:
            sys.exit(f"the {self.name} campaign ended before it could be killed")
        before = {file: checksum(file) for file in self.saved()}
        self.run(**short)
        segments = read_plan(self.directory, self.epoch).segments
        assert all(checksum(file) == digest for file, digest in before.items()), "a part changed"
        assert all(read_segment(self.directory, s).parts[-1].is_last for s in segments)
        return len({file.parent for file in before})

    def timed_epoch(self, bias, frames):
        """Return steps a second, without and with the analysis."""
        self.epoch += 1
        self.run(bias, frames)
        plan = read_plan(self.directory, self.epoch)
        steps, busy, spans = Counter(), Counter(), []
        for segment, start in zip(plan.segments, plan.starts, strict=True):
            found = read_segment(self.directory, segment)
            steps[bool(start.bias)] += (found.n_frames - 1) * self.steps_per_frame
            for part in found.parts:
                busy[bool(start.bias)] += part.seconds
                ended = (part.files.path / "checksums.json").stat().st_mtime
                spans += [ended - part.seconds, ended]
        planned = (self.directory.plan(self.epoch + 1) / "plan.json").stat().st_mtime
        seconds = max(spans) - min(spans)
        if bias and not steps[True]:
            sys.exit(f"no walker of the {self.name} campaign was biased")
        # The epoch may hold both kinds of walker, so each is charged its share of the time.
        walkers = steps[bias] / (seconds * busy[bias] / busy.total())
        return walkers, walkers * seconds / (planned - min(spans))


def say(text):
    print(text, flush=True)


def measure(trial, seconds):
    kept = trial.kill_and_resume(bias=False)
    prepared = load_system(trial.directory)[0]
    choice = PlatformChoice(**trial.directory.read_last_run()["platform"]["choice"])
    mps = ", under MPS" * (choice.name == "CUDA" and gpus.mps_is_running())
    say(f"{trial.name}, {prepared.n_atoms:,} atoms, on {choice}{mps}")

    def bare_rate(**properties):
        how = choice.name, 1 if choice.on_gpu else choice.workers, choice.threads
        return bare(prepared, *how, seconds / 6, choice.properties | properties)

    peer, ns_per_day = bare_rate(), TIMESTEP * 86.4
    say(f"  bare OpenMM: {peer * ns_per_day:,.1f} ns/day")
    if choice.name in ("CUDA", "HIP", "CPU"):
        is_on = choice.properties.get("DeterministicForces") == "true"
        other = bare_rate(DeterministicForces=str(not is_on).lower())
        say(f"  DeterministicForces costs {1 - (peer / other if is_on else other / peer):.1%}")

    steps = seconds * choice.workers / choice.seconds_per_step / trial.walkers
    frames = max(round(steps / trial.steps_per_frame), 5)
    for bias in (False, True):
        kept = trial.kill_and_resume(bias) if bias else kept
        walkers, whole = trial.timed_epoch(bias, frames)
        target = TARGETS.get((trial.name, bias)) if choice.on_gpu else None
        say(
            f"  {'biased' if bias else 'unbiased'}: walkers {walkers * ns_per_day:,.1f} ns/day, "
            f"{walkers / peer:.0%} of bare{f' (target {target:.0%})' if target else ''}; "
            f"with analysis {whole / peer:.0%}; killed after {kept} parts, and none was lost"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--system", choices=list(WALKERS), action="append")
    parser.add_argument("--quick", action="store_true", help="tries every step; times little")
    parser.add_argument("--no-mps", action="store_true", help="do not start MPS")
    args = parser.parse_args()
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as name, one_gpu(Path(name), not args.no_mps) as on_gpu:
        for system in args.system or WALKERS:
            walkers = 2 if args.quick else WALKERS[system]
            trial = Trial(system, args.data, Path(name), 1000 if on_gpu else 5, walkers)
            measure(trial, seconds=3 if args.quick else 30)
    say(f"This took {(time.perf_counter() - began) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
