"""Take the papers' molecules through init, check and two short epochs, with no file by hand.

    python benchmarks/ligands.py DATA WORK [NAME ...]

It needs the packages of environment.yml. Any lines that a refusal shows are added to the config.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import mdtraj as md
import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from adaptive_fs import Campaign

TRIAL = ["sampling={epochs=2, walkers=2, length='20 fs'}", "system.equilibrate=20 fs"]


def thrombin(data, folder):
    return [data / "thrombin/protein.pdb", "--ligand", "C1CC[NH2+]CC1"]


def archazolid(data, folder):
    return [data / "archazolid-a.smi"]


def trypsin(data, folder):
    """Heavy atoms alone, as in a PDB entry, and an SDF of another conformer."""
    frame = md.load(data / "gromacs-trypsin-benzamidine/3ptb_AMBER99SB_ben.gro")
    frame = frame.atom_slice(frame.top.select("not (water or resname CL NA or element H)"))
    md.Trajectory(frame.xyz, frame.top).save(folder / "complex.pdb")
    mol = Chem.AddHs(Chem.MolFromSmiles("NC(=[NH2+])c1ccccc1"))
    rdDistGeom.EmbedMolecule(mol, randomSeed=1)
    Chem.MolToMolFile(mol, str(folder / "benzamidine.sdf"))
    return ["complex.pdb", "--ligand", "benzamidine.sdf"]


def cut_thrombin(data, folder):
    """Without a loop of three residues, and the side chains of every twentieth."""
    lines = (data / "thrombin/protein.pdb").read_text().splitlines()
    places = list(dict.fromkeys(line[17:27] for line in lines if line.startswith("ATOM")))
    kept = [
        line
        for line in lines
        if line[17:27] not in places[60:63]
        and (line[17:27] not in places[10::20] or line[12:16].strip() in ("N", "CA", "C", "O"))
    ]
    (folder / "cut.pdb").write_text("\n".join(kept))
    return ["cut.pdb"]


def call(folder, *arguments):
    begun = time.perf_counter()
    command = [sys.executable, "-m", "adaptive_fs", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(
        f"$ {arguments[0]} ({time.perf_counter() - begun:.0f} s)\n{done.stdout}{done.stderr}",
        flush=True,
    )
    return done


def configuration(frames):
    """Return each frame's hand at every tetrahedral carbon, and side of every C=C or amide."""
    bonds = [(a.index, b.index) for a, b in frames.top.bonds]
    near = {a: [] for a in range(frames.n_atoms)}
    for a, b in bonds:
        near[a].append(b)
        near[b].append(a)
    symbols = [atom.element.symbol for atom in frames.top.atoms]
    centres = [[a, *near[a][:3]] for a in near if symbols[a] == "C" and len(near[a]) == 4]
    heavy = {a: {b for b in near[a] if symbols[b] != "H"} for a in near}
    flat = [
        [min(heavy[a] - {b}), a, b, min(heavy[b] - {a})]
        for a, b in bonds
        if len(near[a]) == len(near[b]) == 3
        and min(len(heavy[a]), len(heavy[b])) > 1
        and md.compute_distances(frames, [[a, b]]).mean() < 0.14
    ]
    hands, sides = (md.compute_dihedrals(frames, quadruples) for quadruples in (centres, flat))
    return np.hstack([hands > 0, np.cos(sides) > 0])


def main(data, work, *names):
    systems = {make.__name__: make for make in (archazolid, thrombin, trypsin, cut_thrombin)}
    for name in names or systems:
        (folder := Path(work, name)).mkdir(parents=True)
        done = call(folder, "init", *systems[name](Path(data).absolute() / "systems", folder))
        config = folder / "campaign.toml"
        header, rest = config.read_text().split("\n", 1)
        config.write_text("\n".join([header, *re.findall("`(.*? = .*?)`", done.stderr), rest]))
        trial = [TRIAL[0].replace("20 fs", "2 ps")] if name == "archazolid" else TRIAL
        trial = [word for setting in trial for word in ("--set", setting)]
        call(folder, "check", config.name, *trial).check_returncode()
        call(folder, "run", config.name, "--out", "out", *trial).check_returncode()
        campaign = Campaign.open(folder / "out", biased=True)
        found = configuration(md.join(list(campaign.trajectories()), check_topology=False))
        print(f"{name}: {(found != found[0]).any(axis=0).sum()} of {found.shape[1]} changed\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
