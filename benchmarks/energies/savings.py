"""Replay labelled conformers through EnergySurrogate, and count every call of the reference.

    python benchmarks/energies/savings.py DATA [--macrolide FILE] [--only WORD] [--orderings N]

DATA is the public data folder, and FILE the result of macrolide.py. It prints Markdown rows.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist, squareform

from adaptive_fs import EnergySurrogate
from adaptive_fs.builtin.energies import XTB
from adaptive_fs.workflows.energies.conformers import read_conformers

TOLERANCE = 3.46


@dataclass(frozen=True)
class Case:
    """``at_once`` conformers go into each call, after all of ``warm_up``, which is not scored."""

    name: str
    file: Path
    baseline: str | None = None
    order: str = "shuffled"
    at_once: int | None = None
    warm_up: Path | None = None


@cache
def load(file, baseline):
    conformers = read_conformers([file])
    numbers, xyz = conformers.atomic_numbers, conformers.xyz
    values = np.zeros(len(xyz))
    if baseline:
        values = (
            XTB().energies(numbers, xyz)
            if baseline == "xTB"
            else conformers.energies(baseline, "eV")
        )
    return numbers, xyz, conformers.energies("energy", "eV"), values


def ordering(order, numbers, xyz, rng):
    if order == "shuffled":
        return rng.permutation(len(xyz))
    if order == "file order":
        return np.arange(len(xyz))
    # The worst of trajectories: always on to the nearest conformer not yet seen.
    distances = squareform(pdist([1 / pdist(conformer[numbers > 1]) for conformer in xyz]))
    path = [rng.integers(len(xyz))]
    while len(path) < len(xyz):
        distances[:, path[-1]] = np.inf
        path.append(distances[path[-1]].argmin())
    return np.array(path)


def replay(case, preset, seed):
    """Return the share of calls saved, and the absolute errors of the accepted predictions."""
    rng = np.random.default_rng(seed)
    numbers, *scored = load(case.file, case.baseline)
    rows = ordering(case.order, numbers, scored[0], rng)
    earlier = load(case.warm_up, case.baseline)[1:] if case.warm_up else [a[:0] for a in scored]
    # Some of the mixed-temperature frames are among those at 300 K, and would be free.
    rows = [
        row for row in rows if not (abs(earlier[0] - scored[0][row]) < 1e-6).all(axis=(1, 2)).any()
    ]
    xyz, energies, baseline = (
        np.concatenate([a, b[rows]]) for a, b in zip(earlier, scored, strict=True)
    )
    index = {conformer.tobytes(): row for row, conformer in enumerate(xyz)}
    calls = []

    def reference(batch):
        calls.extend(index[conformer.tobytes()] for conformer in batch)
        return energies[calls[-len(batch) :]]

    def cheap(batch):
        return baseline[[index[conformer.tobytes()] for conformer in batch]]

    use_baseline = case.baseline and preset == "default"
    surrogate = EnergySurrogate(
        numbers,
        reference,
        cheap if use_baseline else None,
        TOLERANCE,
        preset=preset,
        random_state=rng,
    )
    first = len(earlier[0])
    surrogate.evaluate(xyz[rng.permutation(first)])
    calls.clear()
    errors = []
    step = case.at_once or len(xyz)
    for start in range(first, len(xyz), step):
        result = surrogate.evaluate(xyz[start : start + step])
        errors.extend(abs(result.energies - energies[start : start + step])[result.predicted])
    return 1 - len(calls) / len(rows), errors


def cells(case, preset, orderings):
    saved, errors = zip(*(replay(case, preset, seed) for seed in range(orderings)), strict=True)
    means = [np.mean(sample) for sample in errors if len(sample)]
    error = f"{np.mean(means):.2f} ({max(means):.2f})" if means else "none accepted"
    return f"{np.mean(saved):.0%} ({min(saved):.0%}) | {error}"


def cases(data, macrolide):
    folder = data / "conformers"
    arginine = Case("arginine dipeptide", folder / "arginine-dipeptide.xyz")
    yield from (arginine, replace(arginine, order="path", at_once=25))
    for baseline in ("xTB", None):
        cold = Case("3BPA, 300 K", folder / "3bpa-300K.xyz", baseline)
        yield from (cold, replace(cold, order="path", at_once=10))
        yield replace(cold, order="file order", at_once=1)
        mixed = Case("3BPA, mixed after 300 K", folder / "3bpa-mixed-temperature.xyz", baseline)
        mixed = replace(mixed, warm_up=cold.file)
        yield from (mixed, replace(mixed, at_once=10))
    for baseline in (None, "MMFF") if macrolide else ():
        whole = Case("erythromycin A", macrolide, baseline)
        yield from (whole, replace(whole, order="file order", at_once=25))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--macrolide", type=Path)
    parser.add_argument("--only", default="", help="run the cases with this in their name")
    parser.add_argument("--orderings", type=int, default=5)
    arguments = parser.parse_args()
    print("| Conformers | Baseline | Order | At once | Saved | MAE | Paper: saved | Paper: MAE |")
    print("| --- " * 8 + "|")
    # The paper's recipe takes no baseline and one conformer at a time, so cases share its figures.
    paper = cache(cells)
    for case in cases(arguments.data, arguments.macrolide):
        if arguments.only in case.name:
            row = case.name, case.baseline or "none", case.order, case.at_once or "all"
            ours = cells(case, "default", arguments.orderings)
            theirs = paper(replace(case, baseline=None, at_once=None), "paper", arguments.orderings)
            print("|", " | ".join(map(str, (*row, ours, theirs))), "|", flush=True)
