"""A whole campaign's ns/day beside bare OpenMM's, on the same cores in the same run.

    python benchmarks/throughput.py DATA [--system peptide|chignolin|fs|trypsin]

The campaign is timed from the command line, with start-up, preparation, files and analysis. Bare
OpenMM steps the same System with no output, in its fastest arrangement on this machine, and is
timed without its start-up. Run it on an idle machine. fs and trypsin are meant for one GPU.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import adaptive_fs
from adaptive_fs.cores import available_cores
from adaptive_fs.driver.walker import load_system
from adaptive_fs.store.directory import CampaignDirectory

SEGMENT_SECONDS = 10
TARGET = 0.9


def system_tables(data):
    systems = data.absolute() / "systems"
    charmm, gromacs = systems / "charmm-chignolin", systems / "gromacs-trypsin-benzamidine"
    return {
        "peptide": {
            "structure": Path(adaptive_fs.__file__).parent / "demo" / "alanine-dipeptide.pdb",
            "forcefield": ["amber99sbildn.xml"],
            "solvent": "vacuum",
            "hydrogen_mass": "3 amu",
        },
        "chignolin": {
            "structure": charmm / "init.crd",
            "topology": charmm / "init.psf",
            "parameters": sorted((charmm / "toppar").iterdir()),
            "box": ["39 A"] * 3,
        },
        "fs": {"structure": systems / "pdb" / "fs-peptide.pdb", "solvent": "implicit"},
        "villin": {"structure": systems / "pdb" / "villin-in-water.pdb", "solvent": "implicit"},
        "trypsin": {
            "structure": gromacs / "3ptb_AMBER99SB_ben.gro",
            "topology": gromacs / "3ptb_AMBER99SB_ben.top",
        },
    }


def write_config(file, **tables):
    lines = []
    for heading, table in tables.items():
        lines += [
            f"[{heading}]",
            *(f"{k} = {json.dumps(v, default=str)}" for k, v in table.items()),
        ]
    file.write_text("\n".join(lines))


def run_campaign(folder, name, system, **sampling):
    config = folder / f"{name}.toml"
    write_config(config, system=system | {"equilibrate": "0 ps"}, sampling=sampling)
    command = [sys.executable, "-m", "adaptive_fs", "run", config, "--out", folder / name]
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def bare_steps_per_second(prepared, platform, threads, seconds, cores, properties):
    os.sched_setaffinity(0, cores)  # as the campaign's workers are
    os.environ["OPENMM_CPU_THREADS"] = str(threads)
    import openmm

    integrator = openmm.XmlSerializer.deserialize(prepared.integrator_xml)
    context = openmm.Context(
        openmm.XmlSerializer.deserialize(prepared.system_xml),
        integrator,
        openmm.Platform.getPlatformByName(platform),
        properties,
    )
    start = prepared.structures[0]
    if start.box is not None:
        context.setPeriodicBoxVectors(*start.box)
    context.setPositions(start.positions)
    context.setVelocitiesToTemperature(prepared.temperature)
    # A GPU compiles some kernels late.
    integrator.step(1 if platform in ("CPU", "Reference") else 300)
    context.getState(getPositions=True)
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        integrator.step(chunk := max(steps // 10, 1))
        steps += chunk
    context.getState(getPositions=True)  # waits for the steps that a GPU has queued
    return steps / (time.perf_counter() - began)


def bare(prepared, platform, processes, threads, seconds, properties=()):
    """Return the steps a second of all processes together."""
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        cores = sorted(os.sched_getaffinity(0))
        jobs = [
            (prepared, platform, threads, seconds, cores[i::processes], dict(properties))
            for i in range(processes)
        ]
        return sum(pool.starmap(bare_steps_per_second, jobs, chunksize=1))


def measure(name, data, epochs, folder):
    system, cores = system_tables(data)[name], available_cores()
    run_campaign(folder, "trial", system, epochs=1, walkers=2, length="0.04 ps")
    trial = CampaignDirectory(folder / "trial")
    prepared, choice = load_system(trial)[0], trial.read_last_run()["platform"]["choice"]
    platform, properties = choice["name"], choice["properties"] if choice["devices"] else {}
    arrangements = [("Reference", cores, 1), ("CPU", cores, 1), ("CPU", 1, cores)]
    if platform not in ("Reference", "CPU"):
        arrangements, cores = [(platform, 1, 1)], 1  # one walker on one GPU
    trials = {how: bare(prepared, *how, 3, properties) for how in arrangements}
    best = max(trials, key=trials.get)

    before = bare(prepared, *best, SEGMENT_SECONDS, properties)
    steps = 100 * max(round(before / cores * SEGMENT_SECONDS / 100), 1)
    length, walkers = f"{steps * prepared.timestep:.10g} ps", 2 * cores
    seconds = run_campaign(folder, "timed", system, epochs=epochs, walkers=walkers, length=length)
    peer = (before + bare(prepared, *best, SEGMENT_SECONDS, properties)) / 2

    ours, to_ns_per_day = epochs * walkers * steps / seconds, prepared.timestep * 86.4
    print(
        f"{name}: {epochs} epochs × {walkers} walkers of {length} in {seconds:.0f} s, "
        f"{ours * to_ns_per_day:.1f} ns/day; bare {best[0]} ({best[1]} × {best[2]} threads) "
        f"{peer * to_ns_per_day:.1f} ns/day; ratio {ours / peer:.1%} (target {TARGET:.0%})",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--system", choices=["peptide", "chignolin", "fs", "trypsin"], action="append"
    )
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    for name in args.system or ["peptide", "chignolin"]:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, args.data, args.epochs, Path(folder))


if __name__ == "__main__":
    main()
