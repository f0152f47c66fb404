"""Ligands from SDF, MOL2 and SMILES. Most need the packages of environment.yml."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import mdtraj as md
import numpy as np
import openmm
import pytest
from openmm import app

from adaptive_fs import Campaign
from adaptive_fs.engine.ligands import INSTALL_LINE
from adaptive_fs.engine.prepare import prepare_system
from adaptive_fs.engine.settings import DynamicsSettings, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.options import validate

HAS_OPENFF = bool(find_spec("openmmforcefields"))
needs_openff = pytest.mark.skipif(not HAS_OPENFF, reason="OpenFF is not installed")
if HAS_OPENFF:
    from rdkit import Chem
    from rdkit.Chem import rdDistGeom

# Its skeleton is symmetric, but its bond orders and its stereocentre are not.
CHIRAL = "C[C@H](O)/C=C/C(C)=O"
MACROCYCLE = "O=C1CC/C=C/CC[C@@H](C)CCN1C"


def conformer(smiles, shift=0):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(mol, randomSeed=3)
    mol.GetConformer().SetPositions(mol.GetConformer().GetPositions() + shift)
    return mol


def smiles_of(topology, template, xyz):
    """Read the stereochemistry off ``xyz``, with the bond orders of ``template``."""
    mol, atoms = Chem.RWMol(), topology.select("resname LIG or resname XYZ")
    own = TopologyTable.from_mdtraj(topology).subset(atoms)
    for number in own.atom_number.tolist():
        mol.AddAtom(Chem.Atom(number))
    for first, second in own.bonds.tolist():
        mol.AddBond(first, second, Chem.BondType.SINGLE)
    from rdkit.Chem.AllChem import AssignBondOrdersFromTemplate

    mol = AssignBondOrdersFromTemplate(Chem.AddHs(Chem.MolFromSmiles(template)), mol)
    place = Chem.Conformer(len(atoms))
    place.SetPositions(10 * xyz[atoms].astype(float))
    mol.AddConformer(place)
    Chem.AssignStereochemistryFrom3D(mol)
    return Chem.MolToSmiles(Chem.RemoveHs(mol))


@pytest.fixture(scope="module")
def receptor(build_peptide, write_pdb, tmp_path_factory):
    file = tmp_path_factory.mktemp("receptor") / "receptor.pdb"
    return write_pdb(file, *build_peptide("AAAA", phi=-57, psi=-47))


def complex_of(receptor, smiles, file):
    """The receptor, and the ligand's heavy atoms in another order, with no bonds listed."""
    heavy = Chem.RemoveHs(conformer(smiles, [0, 0, 14]))
    xyz, order = heavy.GetConformer().GetPositions(), np.roll(range(heavy.GetNumAtoms()), 3)
    lines = [line for line in receptor.read_text().splitlines() if line[:4] in ("ATOM", "HETA")]
    for place, atom in enumerate(order.tolist()):
        symbol, (x, y, z) = heavy.GetAtomWithIdx(atom).GetSymbol(), xyz[atom]
        name = f"{symbol}X{place}"
        lines.append(
            f"HETATM{900 + place:5} {name:^4} XYZ B 301    {x:8.3f}{y:8.3f}{z:8.3f}{symbol:>24}"
        )
    file.write_text("\n".join(lines) + "\nEND\n")
    return file, xyz[order] / 10


@pytest.mark.skipif(HAS_OPENFF, reason="OpenFF is installed")
def test_without_the_packages_the_readmes_line_is_named(prepare):
    with pytest.raises(InputError) as refusal:
        prepare(ligands=["CCO"])
    assert INSTALL_LINE in str(refusal.value)
    assert INSTALL_LINE in (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def test_a_mistyped_file_is_no_smiles(prepare):
    with pytest.raises(InputError, match=r"there is no file.*benzamidine\.SDF"):
        prepare(ligands="benzamidine.SDF")


@needs_openff
@pytest.mark.parametrize("name", ["openff-2.3.0", "gaff-2.11"])
def test_a_matched_ligand_keeps_its_pose_and_has_the_libraries_energy(
    prepare, run, receptor, tmp_path, name
):
    from openff.toolkit import Molecule
    from openmmforcefields import generators

    structure, pose = complex_of(receptor, CHIRAL, tmp_path / "complex.pdb")
    Chem.MolToMolFile(conformer(CHIRAL), str(tmp_path / "ligand.sdf"))
    keys = {"ligands": tmp_path / "ligand.sdf", "ligand_forcefield": name, "solvent": "vacuum"}
    prepared = prepare(structure=structure, minimise=False, **keys)
    xyz, topology = prepared.structures[0].positions, prepared.topology()
    found = {
        atom.name[2:]: xyz[atom.index] for atom in topology.residue(-1).atoms if "X" in atom.name
    }
    assert np.array([found[str(place)] for place in range(len(pose))]) == pytest.approx(
        pose, abs=1e-4
    )

    kind = (
        generators.GAFFTemplateGenerator if "gaff" in name else generators.SMIRNOFFTemplateGenerator
    )
    forcefield = app.ForceField("amber14-all.xml", "amber14/tip3p.xml")
    forcefield.registerTemplateGenerator(
        kind(Molecule.from_smiles(CHIRAL), forcefield=name).generator
    )
    direct = forcefield.createSystem(prepared.atoms.to_openmm(), constraints=app.HBonds)
    energies = []
    for system in (direct, openmm.XmlSerializer.deserialize(prepared.system_xml)):
        platform = openmm.Platform.getPlatformByName("Reference")
        context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
        context.setPositions(xyz)
        energies.append(context.getState(getEnergy=True).getPotentialEnergy()._value)
    # AM1-BCC charges depend a little on the conformer that the library happens to make.
    assert energies[1] == pytest.approx(energies[0], abs=2 if "gaff" in name else 1e-3)
    assert smiles_of(topology, CHIRAL, xyz) == Chem.CanonSmiles(CHIRAL)


@needs_openff
@pytest.mark.parametrize(
    ("ligand", "complaint"),
    [
        ("CC(O)/C=C/C(C)=O", r"stereochemistry of C2 \(between C1, O1, C3\)"),
        ("C[C@H](O)C=CC(C)=O", "stereochemistry of C3=C4"),
        ("C[C@@H](O)/C=C/C(C)=O", "CX4 of XYZ 301 is S in the structure, but R in the SMILES"),
        (r"C[C@H](O)/C=C\C(C)=O", "is E in the structure, but Z"),
        ("CCO", r'no template for XYZ B:301.*`drop = \["XYZ"\]`'),
        ("CC[NH3+].[Cl-]", "a salt or a mixture"),
        ("C[CH2]", "radical"),
        ("benzamidine", "cannot read the SMILES"),
    ],
)
def test_a_wrong_ligand_is_refused_by_name(prepare, receptor, tmp_path, ligand, complaint):
    structure, _ = complex_of(receptor, CHIRAL, tmp_path / "complex.pdb")
    with pytest.raises(InputError, match=complaint):
        prepare(structure=structure, ligands=[ligand], solvent="vacuum")


@needs_openff
def test_a_ligand_that_holds_a_metal_is_matched_and_a_dropped_one_is_set_free(
    prepare, receptor, tmp_path
):
    structure, pose = complex_of(receptor, CHIRAL, tmp_path / "complex.pdb")
    x, y, z = 10 * pose[0] + [0, 0, 4]
    zinc = f"HETATM  950 ZN    ZN B 302    {x:8.3f}{y:8.3f}{z:8.3f}{'ZN':>24}\nCONECT  950  900\n"
    structure.write_text(structure.read_text().replace("END\n", zinc))
    keys = {"structure": structure, "ligands": CHIRAL, "solvent": "vacuum", "minimise": False}
    for drop, name in ((None, "XYZ"), ("xyz", "LIG")):
        assert prepare(**keys, drop=drop).atoms.residue_name[-2:].tolist() == ["ZN", name]


@needs_openff
def test_every_format_gives_the_same_molecule(tmp_path):
    from adaptive_fs.engine.small_molecules import read_molecule

    flat = Chem.MolToMolBlock(Chem.MolFromSmiles("C[C@H](O)C(=O)[O-]"))
    atoms = [("C.3", 0, 0, 0), ("O.3", 1.42, 0, 0), ("H", 1.74, 0.9, 0), ("H", -0.36, -1.03, 0)]
    atoms += [("H", -0.36, 0.51, 0.89), ("H", -0.36, 0.51, -0.89)]
    mol2 = "@<TRIPOS>MOLECULE\nmethanol\n6 5\nSMALL\nNO_CHARGES\n\n@<TRIPOS>ATOM\n"
    mol2 += "".join(f"{i} {t[0]}{i} {x} {y} {z} {t}\n" for i, (t, x, y, z) in enumerate(atoms, 1))
    mol2 += "@<TRIPOS>BOND\n1 1 2 1\n2 2 3 1\n3 1 4 1\n4 1 5 1\n5 1 6 1\n"
    for name, text, smiles in [
        ("flat.sdf", flat + "$$$$\n\n", "C[C@H](O)C(=O)[O-]"),
        ("poses.SDF", (Chem.MolToMolBlock(conformer(CHIRAL)) + "$$$$\n") * 2, CHIRAL),
        ("named.smi", f"SMILES name\n\n {CHIRAL}\tenone\n", CHIRAL),
        ("methanol.mol2", mol2, "CO"),
    ]:
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            (tmp_path / name).write_bytes(saved.encode())
            mol = read_molecule(tmp_path / name, 1).mol
            Chem.AssignStereochemistryFrom3D(mol)
            assert Chem.MolToSmiles(Chem.RemoveHs(mol)) == Chem.CanonSmiles(smiles)


@needs_openff
def test_a_free_ligand_starts_in_the_bulk_of_water_in_another_place_each_time(receptor, run):
    table = {"structure": receptor, "ligands": "C1CC[NH2+]CC1", "restraints": [{"kind": "wall"}]}
    prepared = prepare_system(validate(SystemSettings, table), DynamicsSettings(), 1, n_starts=3)
    topology, box = prepared.topology(), prepared.structures[0].box
    own, protein = topology.select("resname LIG"), topology.select("protein")
    assert prepared.solvent == "explicit"
    assert len(topology.select("resname CL")) == len(topology.select("resname NA")) + 1
    assert (
        ligand_of(prepared.solute_frame(prepared.solute_topology())).bulk_volume
        > np.linalg.det(box) / 3.3
    )
    frames = md.Trajectory([s.positions for s in prepared.structures], topology)
    frames.unitcell_vectors = np.array([box] * 3)
    others = np.setdiff1d(range(topology.n_atoms), own)
    assert md.compute_distances(frames, topology.select_pairs(own, protein)).min() > 1
    assert md.compute_distances(frames, topology.select_pairs(own, others)).min() > 0.15
    centres = frames.xyz[:, own].mean(axis=1)
    assert np.linalg.norm(centres - np.roll(centres, 1, axis=0), axis=1).min() > 0.1
    ligand = ligand_of(prepared.solute_frame(prepared.solute_topology()), prepared.restraints)
    assert ligand.walls and not ligand.is_cut_off
    middle = frames.xyz[0, topology.select("name CA")].mean(axis=0)
    assert np.linalg.norm(centres - middle, axis=1).max() < ligand.walls[0].high + 0.1
    run(prepared, prepared.structures[2])


@needs_openff
def test_a_macrocycle_is_biased_round_its_ring_and_resumes_without_the_packages(tmp_path):
    (tmp_path / "ring.smi").write_text(MACROCYCLE)
    sampling = {"epochs": 2, "walkers": 6, "length": "2 ps"}
    config = {"system": {"structure": str(tmp_path / "ring.smi"), "solvent": "vacuum"}}
    campaign = Campaign.create(config | {"sampling": sampling, "random_seed": 1}, tmp_path / "out")
    campaign = campaign.run().with_biased()
    names = [name for name in campaign.features()[0] if name.startswith("sin(")]
    # Of the ring's 11 bonds, one is double and one an amide.
    assert len(names) == 9

    blocked = tmp_path / "blocked"
    for package in ("rdkit", "openff", "openmmforcefields"):
        (blocked / package).mkdir(parents=True)
        (blocked / package / "__init__.py").write_text("raise ImportError('not installed')")
    path = os.pathsep.join([str(blocked), *filter(None, [os.environ.get("PYTHONPATH")])])
    ring = names[4].removeprefix("sin(").removesuffix(")")
    states = f"states={{near='{names[4]} > 0.7', far='{names[4]} < -0.7'}}"
    command = [
        "-m",
        "adaptive_fs",
        "run",
        "--out",
        tmp_path / "out",
        "--set",
        "sampling.epochs=5",
        "--set",
        states,
    ]
    subprocess.run([sys.executable, *command], env=os.environ | {"PYTHONPATH": path}, check=True)
    campaign = Campaign.open(tmp_path / "out", biased=True)
    assert campaign.status()["analysis"]["biased_along"] == [ring]

    ends = md.join([run[-1] for run in campaign.trajectories()], check_topology=False)
    assert {smiles_of(ends.topology, MACROCYCLE, xyz) for xyz in ends.xyz} == {
        Chem.CanonSmiles(MACROCYCLE)
    }
    amide = Chem.MolFromSmiles(MACROCYCLE).GetSubstructMatch(Chem.MolFromSmarts("O=CN[CH3]"))
    sides = np.cos(md.compute_dihedrals(ends, [amide])) > 0
    assert len(np.unique(sides)) == 1
