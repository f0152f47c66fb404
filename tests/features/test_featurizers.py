import json
from importlib.resources import files

import mdtraj as md
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from adaptive_fs.biases import Contacts, Distance, Torsion, from_json, to_json
from adaptive_fs.builtin.featurizers import default_feature_tables
from adaptive_fs.errors import InputError
from adaptive_fs.features.combine import combine
from adaptive_fs.features.ligands import binding_ligand
from adaptive_fs.features.measure import measure
from adaptive_fs.features.naming import ligand_distances, residues_of, torsion_of
from adaptive_fs.hookspecs import FEATURIZER
from adaptive_fs.offline.trajectories import load_topology
from adaptive_fs.registry import Registry

REGISTRY = Registry()
ALANINE = str(files("adaptive_fs") / "demo" / "alanine-dipeptide.pdb")


def featurize(trajectory, name, **options):
    return REGISTRY.build(FEATURIZER, {"name": name, **options}).call("featurize", trajectory)


def definitions(trajectory, name, **options):
    return REGISTRY.build(FEATURIZER, {"name": name, **options}).call("definitions", trajectory)


def by_default(trajectory, start=None):
    tables = default_feature_tables(trajectory.topology, start)
    return combine([featurize(trajectory, **table) for table in tables])


def torsions(features):
    return [torsion_of(name)[0] for name in features.names[::2]]


def strands(*chains, extras=()):
    """Build extended backbones, a row of residue names each; None leaves a residue out."""
    topology, xyz = md.Topology(), []
    for row, names in enumerate(chains):
        chain = topology.add_chain("AB"[row])
        for place, name in enumerate(names):
            if name:
                residue = topology.add_residue(name, chain, place + 1)
                for step, atom in enumerate(("N", "CA", "C"), 3 * place):
                    topology.add_atom(atom, md.element.get_by_symbol(atom[0]), residue)
                    xyz.append([0.12 * step, 0.08 * (step % 2) + 0.7 * row, 0])
    for name, atoms in extras:
        residue = topology.add_residue(name, chain, 900)
        for atom, position in atoms.items():
            topology.add_atom(atom, md.element.get_by_symbol(atom[0]), residue)
            xyz.append(position)
    topology.create_standard_bonds()
    noise = np.random.default_rng(0).normal(0, 0.008, (3, len(xyz), 3))
    return md.Trajectory(xyz + noise, topology)


LIGAND = ("LIG", {"N": [0.5, 0, 0.5], "CA": [0.62, 0.08, 0.5], "C": [0.74, 0, 0.5]})
CALCIUM = ("CA", {"CA": [0.3, 0.3, -0.4]})


def wrapped(trajectory, lengths, angles, shift):
    """Put each atom, on its own, into the cell."""
    result = md.Trajectory(trajectory.xyz, trajectory.topology, None, [lengths] * 3, [angles] * 3)
    box = result.unitcell_vectors[0]
    result.xyz = ((trajectory.xyz + shift) @ np.linalg.inv(box)) % 1 @ box
    return result


def test_backbone_torsions_match_mdtraj_and_use_caps():
    molecule = md.load(ALANINE)
    molecule.xyz += np.random.default_rng(0).normal(0, 0.01, molecule.xyz.shape)
    names, values = featurize(molecule, "backbone-torsions")
    phi, psi = md.compute_phi(molecule)[1][0, 0], md.compute_psi(molecule)[1][0, 0]
    assert names == ["sin(phi ALA2)", "cos(phi ALA2)", "sin(psi ALA2)", "cos(psi ALA2)"]
    assert values[0] == pytest.approx([np.sin(phi), np.cos(phi), np.sin(psi), np.cos(psi)])
    assert by_default(molecule).names[:4] == names


def test_no_torsion_crosses_a_gap_or_joins_chains():
    dimer = strands(["HIE", "CYX", None, "ASH", "XYZ", "GLY"], ["ALA", "ALA"])
    assert torsions(featurize(dimer, "backbone-torsions")) == [
        *["psi A:HIE1", "phi A:CYX2", "psi A:ASH4", "phi A:XYZ5", "psi A:XYZ5", "phi A:GLY6"],
        *["psi B:ALA1", "phi B:ALA2"],
    ]


def test_ca_distances_span_chains_and_skip_ions_and_ligands():
    dimer = strands(["ALA"] * 4, ["GLY"] * 2, extras=[CALCIUM, LIGAND])
    names, values = featurize(dimer, "ca-distances")
    assert len(names) == 1 + 4 * 2
    column = names.index("distance(A:ALA2 CA, B:GLY1 CA)")
    assert values[:, column] == pytest.approx(md.compute_distances(dimer, [[4, 13]])[:, 0])
    assert residues_of(names[column]) == ["A:ALA2", "B:GLY1"]


def test_ligand_distances_go_to_the_centre_or_the_nearest_atom():
    system = strands(["ALA"] * 5, extras=[CALCIUM, LIGAND])
    ligand, cas = system.xyz[:, -3:], system.xyz[:, 1:15:3]
    names, values = featurize(system, "ligand-ca-distances")
    assert values == pytest.approx(np.linalg.norm(cas - ligand.mean(1)[:, None], axis=2), abs=1e-6)
    assert ligand_distances(["sin(phi ALA2)", *names]) == [1, 2, 3, 4, 5]
    assert residues_of(names[0]) == ["LIG900", "ALA1"]
    nearest = np.linalg.norm(cas[:, :, None] - ligand[:, None], axis=3).min(axis=2)
    assert featurize(system, "ligand-ca-distances", point="nearest")[1] == pytest.approx(nearest)


@given(st.tuples(*[st.floats(-9, 9)] * 3), st.sampled_from([(90, 90, 90), (60, 60, 90)]))
def test_features_do_not_depend_on_wrapping(shift, angles):
    system = strands(["ALA"] * 5, ["GLY"] * 4, extras=[LIGAND])
    found = by_default(wrapped(system, [5, 5, 5], angles, shift)).values
    assert found == pytest.approx(by_default(system).values, abs=2e-3)


def test_a_chain_longer_than_half_the_box_keeps_its_length():
    chain = strands(["ALA"] * 9)
    ends = {"name": "distances", "atoms": [["ALA1 CA", "resSeq 9 and name CA"]]}
    found = featurize(wrapped(chain, [4, 4, 4], [90] * 3, 2.0), **ends).values
    assert found == pytest.approx(md.compute_distances(chain, [[1, 25]]), abs=1e-5)
    assert found.min() > 2.8


def test_rmsd_matches_mdtraj_however_the_frames_are_turned_or_wrapped(tmp_path):
    dimer = strands(["ALA"] * 5, ["GLY"] * 4)
    dimer.xyz += np.random.default_rng(1).normal(0, 0.03, dimer.xyz.shape).astype(np.float32)
    dimer[0].save(tmp_path / "native.pdb")
    cas = dimer.topology.select("name CA")
    truth = md.rmsd(dimer[:], md.load(tmp_path / "native.pdb"), atom_indices=cas)
    dimer.xyz = dimer.xyz @ Rotation.random(random_state=0).as_matrix()
    names, values = featurize(
        wrapped(dimer, [4, 4, 4], [90] * 3, 3.5), "rmsd", reference=str(tmp_path / "native.pdb")
    )
    assert names == ["rmsd(native)"]
    assert values[:, 0] == pytest.approx(truth, abs=1e-3)
    with pytest.raises(InputError, match="no match for A:SER1 CA"):
        featurize(strands(["SER"] * 5, ["GLY"] * 4), "rmsd", reference=str(tmp_path / "native.pdb"))


def test_insertion_codes_tell_residues_apart(tmp_path):
    chain = strands(["GLY"] * 3)
    chain[0].save(tmp_path / "chain.pdb")
    text = (tmp_path / "chain.pdb").read_text().replace("GLY A   3 ", "GLY A   2A")
    (tmp_path / "chain.pdb").write_text(text)
    chain.topology = load_topology(tmp_path / "chain.pdb")
    assert torsions(featurize(chain, "backbone-torsions"))[-2:] == ["psi GLY2", "phi GLY2A"]


def test_a_lone_ligand_without_bonds_gets_its_rotatable_torsions():
    ring = {
        f"C{i + 1}": [0.14 * np.cos(a), 0.14 * np.sin(a), 0]
        for i, a in enumerate(np.arange(6) * np.pi / 3)
    }
    tail = {"C7": [0.29, 0, 0], "C8": [0.36, 0, 0.135], "O9": [0.5, 0.03, 0.14]}
    molecule = strands([], extras=[("PEL", ring | tail)])
    features = by_default(molecule)
    assert [torsion_of(name)[0] for name in features.names[:4:2]] == [
        "2*torsion PEL900 C2, PEL900 C1, PEL900 C7, PEL900 C8",
        "torsion PEL900 C1, PEL900 C7, PEL900 C8, PEL900 O9",
    ]
    assert len(features.names) == 4 + 36 - 9 - 10
    assert residues_of(features.names[0]) == ["PEL900"]


@pytest.mark.parametrize("length", [1, 3, 4, 30, 160, 300, 1000])
def test_defaults_are_bounded_at_any_size(length):
    names, values = by_default(strands(["ALA"] * length, extras=[LIGAND]))
    assert 0 < len(names) <= 1_300
    assert values.dtype == np.float32
    assert bool(ligand_distances(names)) == (length >= 4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "distances", "atoms": [["ALA2 CX", "ALA2 N"]]}, "no atom 'CX'"),
        ({"name": "distances", "atoms": [["ALA3 CA", "ALA2 N"]]}, "did you mean 'ALA2'"),
        ({"name": "distances", "atoms": [["name C", "ALA2 N"]]}, "matches 3 atoms"),
        ({"name": "torsions", "atoms": [["ala2 n", "ALA2 CA", "ALA2 C", "ALA2 N"]]}, "twice"),
        ({"name": "backbone-torsions", "selection": "resname ALB"}, "matches no atom"),
        ({"name": "backbone-torsions", "selection": "resname =="}, "cannot read the selection"),
        ({"name": "ligand-ca-distances"}, "no residues look like a ligand"),
        ({"name": "ca-distances"}, "3 residues apart"),
    ],
)
def test_wrong_options_are_named(table, message):
    with pytest.raises(InputError, match=message):
        featurize(md.load(ALANINE), **table)


def test_side_chains_of_a_real_protein_match_mdtraj(public_data):
    protein = md.load(public_data / "systems" / "pdb" / "villin-in-water.pdb")
    for angle in ("chi1", "chi2", "chi3", "chi4"):
        names, values = featurize(protein, "side-chain-torsions", angles=[angle])
        turns = np.array([2 if "2*" in name else 1 for name in names[::2]])
        truth = getattr(md, f"compute_{angle}")(protein)[1][0]
        assert values[0, ::2] == pytest.approx(np.sin(turns * truth), abs=1e-5)


VILLIN = files("openmm.app") / "data" / "test.pdb"
BOXES = [None, (90, 90, 90), (60, 60, 90), (109.47, 109.47, 109.47)]


def shaken(frame, size):
    noise = np.random.default_rng(2).normal(0, size, (3, frame.n_atoms, 3))
    noise[0] = 0
    return md.Trajectory(frame.xyz[0] + noise, frame.topology)


def saved(frame, file):
    frame[0].save(file)
    return str(file)


@pytest.fixture(scope="module")
def villin():
    system = md.load(str(VILLIN))
    return shaken(system.atom_slice(system.topology.select("protein")), 0.12)


@pytest.mark.parametrize("angles", BOXES)
def test_definitions_measure_what_the_features_do(angles, tmp_path):
    system = strands(["ALA"] * 6, ["GLY"] * 5, extras=[LIGAND])
    reference = saved(system, tmp_path / "native.pdb")
    if angles:
        system = wrapped(system, [5, 5, 5], angles, 4.1)
    tables = default_feature_tables(system.topology)
    tables += [
        {"name": "native-contacts", "reference": reference},
        {"name": "heavy-atom-distances"},
    ]
    known = {name: d for table in tables for name, d in definitions(system, **table).items()}
    names, values = combine([featurize(system, **table) for table in tables])
    assert list(known) == names
    order = np.random.default_rng(0).permutation(len(names))
    stored = from_json(json.loads(json.dumps(to_json(tuple(known[names[i]] for i in order)))))
    assert measure(stored, system) == pytest.approx(values[:, order], abs=1e-5)
    assert known["distance(A:ALA1 CA, A:ALA5 CA)"] == Distance((1,), (13,), False)
    assert known["distance(A:ALA1 CA, B:GLY1 CA)"] == Distance((1,), (19,), bool(angles))
    ligand = known["distance(ligand B:LIG900, A:ALA1 CA)"]
    assert ligand == Distance((33, 34, 35), (1,), bool(angles))
    for first, second, _, periodic in known["q(native)"].pairs:
        assert periodic == (bool(angles) and first < 18 <= second)


def test_features_that_cannot_be_forces_have_no_definition(tmp_path):
    system = strands(["ALA"] * 5, extras=[LIGAND])
    assert definitions(system, "rmsd", reference=saved(system, tmp_path / "a.pdb")) == {}
    assert definitions(system, "ligand-ca-distances", point="nearest") == {}


def test_only_a_periodic_distance_takes_the_nearest_image():
    chain = strands(["ALA"] * 9)
    direct = chain.xyz[:, 25] - chain.xyz[:, 1]
    both = [Distance((1,), (25,), False), Distance((1,), (25,), True)]
    truth = np.linalg.norm([direct, direct - [4, 0, 0]], axis=2).T
    assert measure(both, wrapped(chain, [4] * 3, [90] * 3, 2.0)) == pytest.approx(truth, abs=1e-5)


def test_an_angle_is_the_dihedral_times_its_symmetry_wrapped(villin):
    rows, phi = md.compute_phi(villin)
    found = measure([Torsion(tuple(row), 3, "angle") for row in rows.tolist()], villin)
    assert found == pytest.approx((3 * phi + np.pi) % (2 * np.pi) - np.pi, abs=1e-5)


def best_hummer_q(trajectory, native, selection, cutoff, beta, slack):
    atoms = native.topology.select(selection)
    residues = np.array([native.topology.atom(atom).residue.index for atom in atoms])
    pairs = atoms[np.argwhere(residues - residues[:, None] > 3)]
    lengths = md.compute_distances(native, pairs)[0]
    now = md.compute_distances(trajectory, pairs[lengths < cutoff]).astype(float)
    return (1 / (1 + np.exp(beta * (now - slack * lengths[lengths < cutoff])))).mean(axis=1)


@pytest.mark.parametrize(
    ("kept", "options", "recipe"),
    [
        ("all", {}, ("not element H", 0.45, 50, 1.8)),
        ("name CA", {}, ("name CA", 1.0, 50, 1.2)),
        ("backbone", {}, ("name CA", 1.0, 50, 1.2)),
        (
            "all",
            {"cutoff": "6 A", "beta": "2/A", "lambda_constant": 1.4, "selection": "resid 3 to 20"},
            ("not element H and resid 3 to 20", 0.6, 20, 1.4),
        ),
    ],
)
def test_q_follows_best_hummer_and_eaton(villin, tmp_path, monkeypatch, kept, options, recipe):
    monkeypatch.setattr("adaptive_fs.features.distances._MOST_VALUES_AT_ONCE", 1)
    protein = villin.atom_slice(villin.topology.select(kept))
    reference = saved(protein, tmp_path / "native.pdb")
    truth = best_hummer_q(protein, md.load(reference), *recipe)
    boxed = wrapped(protein, [6] * 3, (60, 60, 90), 3.0)
    names, values = featurize(boxed, "native-contacts", reference=reference, **options)
    assert names == ["q(native)"]
    assert values[:, 0] == pytest.approx(truth, abs=1e-4)
    assert truth[0] > 0.95 > truth[1]


def test_a_reference_for_q_may_lack_atoms_but_not_residues(villin, tmp_path):
    kept = villin.atom_slice(villin.topology.select("not element H and not name OXT NZ"))
    reference = saved(kept, tmp_path / "crystal.pdb")
    (contacts,) = definitions(villin, "native-contacts", reference=reference).values()
    assert isinstance(contacts, Contacts)
    truth = best_hummer_q(kept, md.load(reference), "all", 0.45, 50, 1.8)
    assert measure([contacts], villin)[:, 0] == pytest.approx(truth, abs=1e-4)
    short = saved(villin.atom_slice(villin.topology.select("resid < 34")), tmp_path / "short.pdb")
    with pytest.raises(InputError, match="no match for PHE35 N"):
        featurize(villin, "native-contacts", reference=short)


def test_only_a_folded_start_gets_q_by_default(villin, tmp_path):
    beads = villin.atom_slice(villin.topology.select("name CA"))
    for folded in (villin, beads):
        saved(folded, tmp_path / "folded.pdb")
        assert by_default(folded, tmp_path / "folded.pdb").names[-1] == "q(start)"
    chain = strands(["ALA"] * 20)
    reference = saved(chain, tmp_path / "extended.pdb")
    assert "q(start)" not in by_default(chain, tmp_path / "extended.pdb").names
    with pytest.raises(InputError, match=r"no contacts.*within 1 nm"):
        featurize(chain, "native-contacts", reference=reference)


@pytest.mark.parametrize(
    ("length", "others", "label"),
    [
        (5, ["BEN"], "BEN900"),
        (5, ["HEM", "GOL", "BEN", "SO4", "NAG"], "BEN900"),
        (5, ["ATP", "EDO"], None),
        (5, ["BEN", "LIG"], None),
        (1, ["BEN"], None),
    ],
)
def test_the_ligand_is_the_one_that_is_no_cofactor_or_additive(length, others, label):
    atoms = {"C1": [0, 0, 1], "C2": [0.15, 0, 1], "O3": [0.2, 0.1, 1]}
    system = strands(["ALA"] * length, extras=[CALCIUM, *((name, atoms) for name in others)])
    assert binding_ligand(system.topology) == label


def test_a_ligand_bonded_to_the_protein_does_not_bind():
    topology = strands(["ALA"] * 5, extras=[CALCIUM, LIGAND]).topology
    topology.add_bond(topology.atom(15), topology.atom(16))
    assert binding_ligand(topology) == "LIG900"
    topology.add_bond(topology.atom(4), topology.atom(16))
    assert binding_ligand(topology) is None
