"""Inject faults into running campaigns, and check that no committed segment is lost.

    python benchmarks/soak.py [--faults 200] [--small-disk DIR]

Each round runs a short campaign that pulls, weighs and times, under random faults, and compares
it with the same campaign left in peace. After every fault, each file that was committed before it
must still be there, unchanged. With --small-disk, a folder on a small file system of its own (64 MB
will do), the disk is really filled; otherwise a limit on file size stands in. Needs the dask extra.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from distributed import Client, LocalCluster

import adaptive_fs
from adaptive_fs import Campaign
from adaptive_fs.store.files import checksum

CONFIG = """
plugins = ["faulty.py"]
[system]
structure = "alanine-dipeptide.pdb"
forcefield = ["amber99sbildn.xml"]
solvent = "vacuum"
hydrogen_mass = "3 amu"
equilibrate = "20 ps"
[states]
usual = "-180 < phi ALA2 < -50"
rare = "40 < phi ALA2 < 100"
[sampling]
epochs = 30
walkers = 8
length = "6 ps"
frame_interval = "0.2 ps"
checkpoint_interval = "2 ps"
[execution]
workers = 2
platform = "Reference"
patience = "30 s"
"""

PLUGIN = """
import os
from adaptive_fs import hookimpl

if os.environ.get("SOAK_FAULT") == "plugin fails to import":
    import no_such_module

@hookimpl
def afs_epoch_planned():
    if os.environ.get("SOAK_FAULT") == "plugin raises":
        raise RuntimeError("injected")
"""

# Every process loads this at start-up. The walker's own random stream picks the blow-ups, so the
# calm campaign has the same ones.
BLOW_UPS = """
from adaptive_fs.driver import walker
from adaptive_fs.engine.dynamics import run_part

def sometimes_explode(prepared, platform, start, rng, **shape):
    if rng.random() < 0.01:
        start = start._replace(velocities=1e4 * start.positions)
    return run_part(prepared, platform, start, rng, **shape)

walker.run_part = sometimes_explode
"""

# Faults that a live driver rides out are cheap, so they are drawn more often.
FAULTS = {
    "worker killed": 12,
    "worker hangs": 1,
    "driver killed": 4,
    "Dask worker, then driver killed": 1,
    "wall-time limit": 2,
    "disk full": 2,
    "file truncated": 2,
    "file altered": 2,
    "checksums deleted": 1,
    "plugin raises": 1,
    "plugin fails to import": 1,
    "moved, inputs deleted": 1,
}


class Round:
    def __init__(self, folder, home, seed, really_fill):
        self.folder, self.out, self.really_fill = folder, home / "out", really_fill
        self.rng = random.Random(seed)
        self.seed = seed
        self.committed = {}
        self.driver = None
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self.environment = os.environ | {"PYTHONPATH": path}

    def write_inputs(self):
        demo = Path(adaptive_fs.__file__).parent / "demo"
        shutil.copy(demo / "alanine-dipeptide.pdb", self.folder)
        (self.folder / "campaign.toml").write_text(f"random_seed = {self.seed}\n{CONFIG}")
        (self.folder / "faulty.py").write_text(PLUGIN)
        (self.folder / "sitecustomize.py").write_text(BLOW_UPS)

    def start(self, out=None, fault="", arguments=(), **options):
        command = [sys.executable, "-m", "adaptive_fs", "run", "campaign.toml"]
        self.driver = subprocess.Popen(
            [*command, "--out", out or self.out, *arguments],
            cwd=self.folder,
            env=self.environment | {"SOAK_FAULT": fault},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    def finish(self, complaint=None):
        """Wait for the driver; return False if it ended its campaign before the fault bit."""
        errors = self.driver.communicate(timeout=900)[1]
        code, self.driver = self.driver.returncode, None
        assert "Traceback" not in errors, errors
        assert code == 0 or (complaint is not None and complaint in errors), errors
        return code != 0

    def stop(self, number=signal.SIGKILL):
        if self.driver is None:
            return False
        self.driver.send_signal(number)
        self.driver.wait()
        # A worker that was frozen during its start-up notices the driver's death once it thaws.
        with suppress(ProcessLookupError):
            os.killpg(self.driver.pid, signal.SIGCONT)
        return self.finish("")

    def parts(self):
        return list(self.out.glob("epochs/*/*/part-*"))

    def part_files(self):
        return [file for part in self.parts() for file in part.iterdir()]

    def make_progress(self):
        """Run until a few more parts are committed; return False once the campaign has ended."""
        if self.driver is None:
            self.start()
        enough = len(self.parts()) + self.rng.randint(1, 8)
        while len(self.parts()) < enough and self.driver.poll() is None:
            time.sleep(0.05)
        time.sleep(self.rng.uniform(0, 0.05))
        return self.driver.poll() is None

    def signal_a_worker(self, number):
        tasks = Path(f"/proc/{self.driver.pid}/task").glob("*/children")
        with suppress(OSError, IndexError):
            workers = [int(pid) for task in tasks for pid in task.read_text().split()]
            os.kill(self.rng.choice(list(filter(is_at_work, workers))), number)
            return True
        return False

    def fill_the_disk(self):
        if not self.really_fill:
            self.stop()
            self.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
            return self.finish("disk is full")
        if not self.make_progress():
            return False
        filler = self.out.with_name("filler")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        bit = self.finish("disk is full")
        filler.unlink()
        return bit

    def kill_on_dask(self):
        """The workers outlive this driver, and finish their tasks with nobody to tell."""
        self.stop()
        private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        private["worker_dashboard_address"] = "127.0.0.1:0"
        private["preload"] = [str(self.folder / "sitecustomize.py")]
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **private) as cluster,
            Client(cluster) as client,
        ):
            self.start(arguments=["--set", f"execution.scheduler={cluster.scheduler_address}"])
            if not self.make_progress():
                return self.finish()
            victim = self.rng.choice(list(client.run(os.getpid).values()))
            os.kill(victim, signal.SIGKILL)
            self.make_progress()
            return self.stop()

    def damage(self, fault):
        self.stop()
        kinds = ("checksums.json",) if fault == "checksums deleted" else (".trr", ".npz", ".npy")
        names = [name for name in self.committed if name.endswith(kinds)]
        if not names:
            return False
        file = self.out / self.rng.choice(names)
        content = bytearray(file.read_bytes())
        place = self.rng.randrange(len(content))
        content[place] ^= 0xFF
        file.write_bytes(content[:place] if fault == "file truncated" else content)
        if fault == "checksums deleted":
            file.unlink()
        self.start()
        assert self.finish(str(file)), f"{file} went unnoticed"
        command = [sys.executable, "-m", "adaptive_fs", "repair", self.out]
        subprocess.run(command, env=self.environment, check=True, stdout=subprocess.DEVNULL)
        return True

    def inject(self, fault):
        """Return whether the fault took effect."""
        if fault.startswith("worker"):
            number = signal.SIGKILL if fault == "worker killed" else signal.SIGSTOP
            return self.make_progress() and self.signal_a_worker(number)
        if fault in ("driver killed", "wall-time limit"):
            number = signal.SIGKILL if fault == "driver killed" else signal.SIGTERM
            return self.make_progress() and self.stop(number)
        if fault == "disk full":
            return self.fill_the_disk()
        if fault.startswith("Dask"):
            return self.kill_on_dask()
        if fault.startswith(("file", "checksums")):
            return self.damage(fault)
        self.stop()
        if fault.startswith("plugin"):
            self.start(fault=fault)
            return self.finish("faulty.py")
        if not self.committed:
            return False
        self.out = self.out.rename(self.out.with_name(f"{self.out.name}x"))
        for name in ("alanine-dipeptide.pdb", "faulty.py"):
            (self.folder / name).unlink(missing_ok=True)
        return True

    def check_nothing_is_lost(self):
        now = {str(file.relative_to(self.out)): checksum(file) for file in self.part_files()}
        lost = [name for name, digest in self.committed.items() if now.get(name) != digest]
        assert not lost, f"lost or changed: {lost}"
        self.committed = now

    def run(self, tally, wanted):
        self.write_inputs()
        self.start(self.folder / "calm")
        self.finish()
        calm = Campaign.open(self.folder / "calm", biased=True)
        last_plan = max(calm.path.glob("epochs/*/plan")).relative_to(calm.path)
        while not (self.out / last_plan).exists() and tally.total() < wanted:
            fault = self.rng.choices(list(FAULTS), list(FAULTS.values()))[0]
            tally[fault] += self.inject(fault)
            epoch = max((part.parts[-3] for part in self.parts()), default=0)
            print(f"{tally.total()}: {fault}, in epoch {int(epoch)}", file=sys.stderr, flush=True)
            self.check_nothing_is_lost()
        self.stop()
        self.start()
        self.finish()
        self.check_nothing_is_lost()
        ours = Campaign.open(self.out, biased=True)
        assert ours.plans() == calm.plans(), "the decisions differ"
        for first, second in zip(ours.trajectories(), calm.trajectories(), strict=True):
            assert (first.xyz == second.xyz).all(), "the coordinates differ"
        purposes = Counter(start.purpose for start in ours.starts())
        return purposes, len(list(self.out.glob("epochs/*/*/failure-*")))


def is_at_work(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "RSD"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200, help="not counting blow-ups")
    parser.add_argument("--small-disk", type=Path)
    parser.add_argument("--random-seed", type=int, default=0)
    args = parser.parse_args()
    tally, segments, blow_ups, seed = Counter(), Counter(), 0, args.random_seed
    while tally.total() < args.faults:
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryDirectory(dir=args.small_disk) as home,
        ):
            one = Round(Path(folder), Path(home), seed, really_fill=bool(args.small_disk))
            try:
                purposes, n_blow_ups = one.run(tally, args.faults)
            finally:
                one.stop()
        segments, blow_ups, seed = segments + purposes, blow_ups + n_blow_ups, seed + 1
        print(f"{tally.total()} faults so far", flush=True)
    for fault, count in [*tally.most_common(), ("walker blows up", blow_ups)]:
        print(f"{count:5d}  {fault}")
    campaigns = seed - args.random_seed
    print(
        f"None of {segments.total()} segments was lost ({dict(segments)}); "
        f"all {campaigns} campaigns equal their calm twins."
    )


if __name__ == "__main__":
    main()
