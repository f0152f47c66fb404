"""Times `select`, `suggest` and `import` on the trypsin runs, and on several times as many.

python benchmarks/suggest_timing.py DATA [--times 1 10] [--keep FOLDER]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Enough that no run is taken for a copy of another, and too little to change its states.
NOISE_NM = 0.003


def make_runs(source: Path, folder: Path, times: int) -> None:
    """Save the runs, and ``times - 1`` noisy twins of each."""
    import mdtraj as md
    import numpy as np

    folder.mkdir(parents=True)
    rng, topology = np.random.default_rng(0), md.load_topology(source / "topology.pdb")
    shutil.copy(source / "topology.pdb", folder)
    for file in sorted(source.glob("*.xtc")):
        shutil.copy(file, folder)
        run = md.load(file, top=topology)
        original = run.xyz.copy()
        for twin in range(1, times):
            run.xyz = original + rng.normal(0, NOISE_NM, original.shape)
            run.save(folder / f"{file.stem}-{twin}.xtc")


def measure(*words: object, cwd: Path) -> str:
    """Return the CPU time of a command with its workers, and the largest process's peak memory."""
    command = [sys.executable, "-m", "adaptive_fs", *map(str, words)]
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(command, stdout=said, stderr=said, cwd=cwd)
        _, status, usage = os.wait4(process.pid, 0)
        said.seek(0)
        assert not status, said.read().decode()
    return f"{usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in, for another call")
    arguments = parser.parse_args()
    print("| Runs | Command | CPU time, s | Peak memory, MiB |\n| --- | --- | --- | --- |")
    for times in arguments.times:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            runs = (arguments.keep or scratch).absolute() / f"runs-{times}"
            if not runs.exists():
                make_runs(arguments.data / "trajectories" / "trypsin-benzamidine", runs, times)
            files = sorted(runs.glob("*.xtc"))
            select = ["select", *files, "--top", runs / "topology.pdb"]
            suggest = ["suggest", runs, "--count", 10, "--work", "work"]
            commands = {
                "`select`": select,
                "`select --question states`": [*select, "--question", "states"],
                "`suggest`, first call": suggest,
                "`suggest`, with nothing new": suggest,
                "`import`": ["import", runs, "--out", "out", "--frame-interval", "1 ns"],
            }
            for label, words in commands.items():
                print(f"| {len(files)} | {label} | {measure(*words, cwd=scratch)} |", flush=True)


if __name__ == "__main__":
    main()
