import pickle

import mdtraj
import numpy as np
import pytest
from openmm import app, unit

from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.store.files import Committed, new_folder
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Snapshot


def add_molecule(topology, name, symbols, number=None, code=""):
    chain = next(topology.chains(), None) or topology.addChain("PROA")
    residue = topology.addResidue(name, chain, number, code)
    atoms = [
        topology.addAtom(f"{symbol}{i}", app.Element.getBySymbol(symbol), residue)
        for i, symbol in enumerate(symbols)
    ]
    for atom in atoms[1:]:
        topology.addBond(atoms[0], atom)


def test_a_large_and_awkward_topology_survives_the_disk(tmp_path):
    topology = app.Topology()
    for number, code in [("-1", ""), ("37", ""), ("37", "A"), ("37B", ""), ("37", ""), ("37", "")]:
        add_molecule(topology, "LIGAND", "CN", number, code)
    for i in range(34_000):
        add_molecule(topology, "HOH", "OHH", str(12_001 + i))
    TopologyTable.from_openmm(topology).save(tmp_path / "topology.npz")
    table = TopologyTable.load(tmp_path / "topology.npz")
    loaded = table.to_mdtraj()

    assert (loaded.n_atoms, loaded.n_bonds) == (102_012, 68_006)
    residues = [(r.resSeq, r.insertion_code) for r in loaded.residues]
    assert residues[:7] == [
        (-1, ""),
        (37, ""),
        (37, "A"),
        (37, "B"),
        (37, ""),
        (37, ""),
        (12001, ""),
    ]
    assert residues[-1] == (46_000, "")
    assert (loaded.residue(0).name, loaded.chain(0).chain_id) == ("LIGAND", "PROA")
    table.subset(np.arange(12)).write_pdb(tmp_path / "solute.pdb", np.zeros((12, 3)))
    assert mdtraj.load(tmp_path / "solute.pdb").n_atoms == 12


@pytest.mark.parametrize("system", ["in_vacuum", "in_water"])
def test_a_prepared_system_survives_the_disk(system, request, tmp_path, run):
    prepared = request.getfixturevalue(system)
    with new_folder(tmp_path / "system") as folder:
        prepared.save(folder)
    loaded = pickle.loads(pickle.dumps(PreparedSystem.load(Committed(tmp_path / "system"))))
    assert np.array_equal(run(loaded).end.positions, run(prepared).end.positions)
    assert loaded.topology() == prepared.topology()
    assert (loaded.notes, loaded.pressure) == (prepared.notes, prepared.pressure)
    assert mdtraj.load(tmp_path / "system" / "solute.pdb").n_atoms == 22


def test_bound_ions_and_ligands_are_solute_but_salt_and_lipids_are_not():
    topology, rng = app.Topology(), np.random.default_rng(0)
    add_molecule(topology, "HST", "COOOO")
    for ion in ("Zn", "Na", "Cl", "Ca"):
        add_molecule(topology, ion.upper(), [ion])
    add_molecule(topology, "LIG", "CC")
    host = [[0, 0, 0], [0.2, 0, 0], [0, 0.2, 0], [-0.2, 0, 0], [0, -0.2, 0]]
    # Zinc (through the box) and sodium each touch two oxygens; calcium is far away.
    others = [[5.2, 0.2, 0], [-0.2, -0.2, 0], [0, 0, 0.1], [2, 2, 2], [1, 1, 1], [1, 1, 1.1]]
    for _ in range(20):
        add_molecule(topology, "POPC", "C" * 40)
    molecules, box = Molecules(TopologyTable.from_openmm(topology)), np.eye(3) * 5
    layer = np.concatenate([host, others, rng.uniform(0, [5, 5, 3], (800, 3))])

    assert np.flatnonzero(~molecules.solvent(layer, box)).tolist() == [0, 1, 2, 3, 4, 5, 9, 10]
    assert molecules.has_membrane(Snapshot(layer, box))
    assert not molecules.has_membrane(Snapshot(layer / 2, box))


def _chirality(trajectory):
    """Map (residue, atom) to the handedness of each centre, counting prochiral ones."""
    centres = {
        "CA": [(None, "N C CB")],
        "CB": [("ILE", "CA CG1 CG2"), ("THR", "CA OG1 CG2"), ("VAL", "CA CG1 CG2")],
        "CG": [("LEU", "CB CD1 CD2")],
    }
    signs = {}
    for residue in trajectory.topology.residues:
        xyz = {atom.name: trajectory.xyz[0, atom.index] for atom in residue.atoms}
        for centre, rules in centres.items():
            for name, arms in rules:
                if name in (None, residue.name) and {centre, *arms.split()} <= set(xyz):
                    volume = np.linalg.det([xyz[arm] - xyz[centre] for arm in arms.split()])
                    signs.setdefault((residue.name, centre), []).append(np.sign(volume))
    return {key: np.median(values) for key, values in signs.items()}


@pytest.fixture(scope="module")
def all_twenty(build_peptide):
    topology, positions = build_peptide("ACDEFGHIKLMNPQRSTVWY")
    xyz = np.array(positions.value_in_unit(unit.nanometer))
    return mdtraj.Trajectory(xyz, mdtraj.Topology.from_openmm(topology))


def test_built_peptides_are_trans_and_made_of_l_amino_acids(all_twenty):
    assert np.cos(mdtraj.compute_omega(all_twenty)[1]).max() < -0.9
    alphas = [sign for (_, centre), sign in _chirality(all_twenty).items() if centre == "CA"]
    assert alphas == [1] * 19
    bonds = [(a.index, b.index) for a, b in all_twenty.topology.bonds]
    assert mdtraj.compute_distances(all_twenty, bonds).max() < 0.19


def test_built_side_chains_have_the_handedness_of_a_crystal(all_twenty, public_data):
    crystal = mdtraj.load(public_data / "systems/thrombin/protein.pdb")
    assert _chirality(all_twenty) == _chirality(crystal)
