import json
import re
from functools import reduce
from importlib.resources import files
from itertools import pairwise

import mdtraj as md
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.special import expit

from adaptive_fs.biases import Contacts, Distance, Torsion, from_json, to_json
from adaptive_fs.builtin.featurizers import default_feature_tables
from adaptive_fs.errors import InputError
from adaptive_fs.features.combine import combine
from adaptive_fs.features.measure import measure
from adaptive_fs.features.naming import ligand_distances, residues_of, torsion_of
from adaptive_fs.hookspecs import FEATURIZER
from adaptive_fs.molecules.files import read_topology
from adaptive_fs.molecules.graph import symmetries
from adaptive_fs.molecules.ligands import binding_ligand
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
    chain.topology = read_topology(tmp_path / "chain.pdb").atoms.to_mdtraj()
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


def test_a_start_saved_without_its_insertion_codes_still_matches(villin, tmp_path):
    protein = md.Trajectory(villin.xyz, villin.topology.copy())
    plain = featurize(villin, "native-contacts", reference=saved(villin, tmp_path / "plain.pdb"))
    first, second = next(
        pair for pair in pairwise(protein.topology.residues) if len({r.name for r in pair}) == 1
    )
    second.resSeq = first.resSeq
    reference = saved(protein, tmp_path / "start.pdb")
    assert md.load(reference).n_residues == protein.n_residues - 1
    found = featurize(protein, "native-contacts", reference=reference)
    assert found.values == pytest.approx(plain.values)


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


def joined(*parts):
    """Put molecules side by side, each as (trajectory, shift), as chains A, B and so on."""
    topology = reduce(md.Topology.join, [part.topology for part, _ in parts])
    for chain, name in zip(topology.chains, "ABCDEF", strict=False):
        chain.chain_id = name
    return md.Trajectory(np.hstack([part.xyz + shift for part, shift in parts]), topology)


def reloaded(trajectory, file):
    return md.Trajectory(trajectory.xyz, md.load(saved(trajectory, file)).topology)


def centre(trajectory, selection):
    return trajectory.xyz[:, trajectory.topology.select(selection)].mean(axis=1)


def gap(trajectory, first, second):
    return np.linalg.norm(centre(trajectory, first) - centre(trajectory, second), axis=1)


def column(features, name):
    return features.values[:, features.names.index(name)]


def check_definitions(trajectory, **table):
    names, values = featurize(trajectory, **table)
    known = definitions(trajectory, **table)
    assert list(known) == names
    assert measure(list(known.values()), trajectory) == pytest.approx(values, abs=1e-5)
    return known


@pytest.fixture(scope="module")
def complex_(villin):
    """Villin with a short peptide lying against it."""
    peptide = villin.atom_slice(villin.topology.select("resid 4 to 11"))
    top = villin.xyz[0, villin.xyz[0, :, 0].argmax()]
    bottom = peptide.xyz[0, peptide.xyz[0, :, 0].argmin()]
    return joined((villin, 0), (peptide, top - bottom + [0.05, 0, 0]))


@pytest.mark.parametrize(("scheme", "cutoff"), [("closest-heavy", 0.45), ("ca", 0.8)])
def test_residue_contacts_match_mdtraj(villin, tmp_path, scheme, cutoff):
    distances, pairs = md.compute_contacts(villin, scheme=scheme)
    boxed = wrapped(villin, [6] * 3, (60, 60, 90), 3.0)
    names, values = featurize(boxed, "residue-contacts", scheme=scheme)
    labels = [[str(villin.topology.residue(i)) for i in pair] for pair in pairs]
    assert [residues_of(name) for name in names] == labels
    assert values == pytest.approx(expit(50 * (cutoff - distances)), abs=1e-3)
    reference = saved(villin, tmp_path / "native.pdb")
    native = md.compute_contacts(md.load(reference), scheme=scheme)[0][0] < cutoff
    found = featurize(villin, "residue-contacts", scheme=scheme, reference=reference).names
    assert found == [names[i] for i in np.flatnonzero(native)]
    assert 30 < len(featurize(villin, "residue-contacts", max_features=50).names) <= 50


def test_residue_contacts_with_a_partner_and_between_beads():
    system = strands(["ALA"] * 5, ["GLY"] * 4, extras=[LIGAND])
    options = {"partner": "resname LIG", "scheme": "closest-heavy", "cutoff": "6 A"}
    names, values = featurize(system, "residue-contacts", **options)
    distances = md.compute_contacts(system, [[i, 9] for i in range(9)], ignore_nonprotein=False)[0]
    assert names[0] == "contact(A:ALA1, B:LIG900)"
    assert values == pytest.approx(expit(50 * (0.6 - distances)), abs=1e-4)
    assert definitions(system, "residue-contacts", **options) == {}
    known = check_definitions(wrapped(system, [4] * 3, (60, 60, 90), 3.7), name="residue-contacts")
    assert known["contact(A:ALA1, B:GLY1)"] == Contacts(((1, 16, 0.8, True),), 50)


def ring_atoms(origin):
    angles = np.arange(6) * np.pi / 3
    return origin + 0.14 * np.column_stack([-np.cos(angles), np.sin(angles), np.zeros(6)])


@pytest.mark.parametrize("angles", BOXES)
def test_ligand_rmsd_fits_the_receptor_and_ignores_a_ring_flip(villin, tmp_path, angles):
    phenol = {f"C{i}": xyz for i, xyz in enumerate(ring_atoms(0), 1)} | {"O7": [0.28, 0, 0]}
    ligand = strands([], extras=[("IPH", phenol)])
    system = joined((villin, 0), (ligand, villin.xyz[0].mean(axis=0) + np.array([1.5, 0, 0])))
    system.xyz[2, -7:] += [0.3, 1.2, -0.5]
    reference = saved(system, tmp_path / "bound.pdb")
    fitted = system[:].superpose(md.load(reference), atom_indices=villin.topology.select("name CA"))
    truth = np.sqrt(((fitted.xyz - md.load(reference).xyz)[:, -7:] ** 2).sum(axis=2).mean(axis=1))
    system.xyz[1:, -7:] = system.xyz[1:, -7:][:, [0, 5, 4, 3, 2, 1, 6]]
    system.xyz = system.xyz @ Rotation.random(random_state=0).as_matrix()
    if angles:
        system = wrapped(system, [6] * 3, angles, 2.0)
    names, values = featurize(system, "ligand-rmsd", reference=reference)
    assert names == ["rmsd(ligand IPH900, bound)"]
    assert residues_of(names[0]) == ["IPH900"]
    assert values[:, 0] == pytest.approx(truth, abs=1e-3)
    assert truth[1] < 0.15 < 1 < truth[2]


@pytest.mark.parametrize(
    ("bonds", "count"),
    [("01 12 23 34 45 50", 12), ("01 12 13 14", 24), ("01 12 23 24", 2), ("01 12 20 34 45 53", 72)],
)
def test_symmetries_are_all_the_renumberings_that_keep_the_bonds(bonds, count):
    bonds = {frozenset(map(int, bond)) for bond in bonds.split()}
    atoms = sorted(set().union(*bonds))
    graph = {a: {b for b in atoms if {a, b} in bonds} for a in atoms}
    orders = symmetries(graph, ["C"] * len(atoms)).tolist()
    assert orders[0] == atoms
    assert len(set(map(tuple, orders))) == count
    assert all({frozenset(order[a] for a in bond) for bond in bonds} == bonds for order in orders)


@pytest.mark.parametrize("angles", BOXES)
def test_groups_and_chains_are_measured_between_centres(complex_, angles):
    system = wrapped(complex_, [8] * 3, angles, 3.0) if angles else complex_
    groups = {"tail": "resid 25 to 34", "head": "resid 0 to 9", "guest": "chainid 1"}
    features = featurize(system, "group-distances", groups=groups)
    known = check_definitions(system, name="group-distances", groups=groups)
    for first, second in (("guest", "head"), ("guest", "tail"), ("head", "tail")):
        name = f"distance(group {first}, group {second})"
        truth = gap(complex_, *(f"not element H and {groups[g]}" for g in (first, second)))
        assert column(features, name) == pytest.approx(truth, abs=1e-4)
        assert known[name].periodic == (bool(angles) and first == "guest")
        assert residues_of(name) == []
    names, values = featurize(system, "group-distances")
    assert names == ["distance(chain A, chain B)"]
    truth = gap(complex_, "chainid 0 and name CA", "chainid 1 and name CA")
    assert values[:, 0] == pytest.approx(truth, abs=1e-4)
    across = {"name": "group-distances", "groups": {"a": "name CA", "b": "resid 0 and name N"}}
    truth = gap(complex_, *across["groups"].values())
    assert featurize(system, **across).values[:, 0] == pytest.approx(truth, abs=1e-4)
    assert bool(definitions(system, **across)) == (angles is None)


def test_a_short_chain_is_not_crowded_out_of_the_defaults():
    system = strands(["ALA"] * 300, ["GLY"] * 8)
    features = by_default(system)
    across = [residues_of(name) for name in features.names if re.search("A:.*, B:", name)]
    assert len({pair[1] for pair in across}) == 8
    assert 280 < len(across) < 330
    assert "distance(chain A, chain B)" in features.names
    truth = md.compute_distances(system, [[1, 904]])[:, 0]
    assert column(features, "distance(A:ALA1 CA, B:GLY2 CA)") == pytest.approx(truth, abs=1e-4)


def test_the_interface_has_a_q_of_its_own(complex_, tmp_path):
    saved(complex_, tmp_path / "start.pdb")
    parted = md.Trajectory(complex_.xyz[[0, 0]], complex_.topology)
    parted.xyz[1, complex_.topology.select("chainid 1")] += [2, 0, 0]
    features = by_default(parted, tmp_path / "start.pdb")
    assert column(features, "q(interface)") == pytest.approx([1, 0], abs=0.01)
    assert column(features, "q(start)").min() > 0.8


def test_a_crystal_cell_does_not_move_a_chain_of_the_reference(complex_, tmp_path):
    crystal = md.Trajectory(complex_.xyz[:1], complex_.topology, None, [2.9, 9, 9], [90] * 3)
    system, table = wrapped(complex_, [8] * 3, [90] * 3, 3.0), {"interface": True, "label": "x"}
    found, truth = (
        definitions(system, "native-contacts", reference=saved(frame, tmp_path / name), **table)
        for frame, name in ((crystal, "crystal.pdb"), (complex_, "plain.pdb"))
    )
    assert found == truth


def ladder(*sequences):
    """Build flat strands of DNA. The second runs back along the first, with its bases facing."""
    topology, xyz = md.Topology(), []
    for row, sequence in enumerate(sequences):
        chain = topology.add_chain("AB"[row])
        for place, letter in enumerate(sequence):
            residue = topology.add_residue(f"D{letter}", chain, topology.n_residues + 1)
            backbone = enumerate(("P", "O5'", "C5'", "C4'", "C3'", "O3'"), -3)
            atoms = {name: [0.12 * i, -0.08 * (i % 2), 0] for i, name in backbone}
            atoms |= {"O4'": [0, 0.1, 0.1], "C1'": [0.05, 0.22, 0.05]}
            ring = "N9 C4 C5 N7 C8" if letter in "AG" else "N1 C2 N3 C4 C5 C6"
            ring_xyz = ring_atoms([0.5, 0, 0])[:, [1, 0, 2]]
            atoms |= dict(zip(ring.split(), ring_xyz, strict=False))
            for name, (x, y, z) in list(atoms.items())[place == 0 :]:
                topology.add_atom(name, md.element.get_by_symbol(name[0]), residue)
                x += 0.72 * place
                xyz.append([0.72 * (len(sequences[0]) - 1) - x, 1.6 - y, z] if row else [x, y, z])
    return md.Trajectory(
        xyz + np.random.default_rng(0).normal(0, 0.008, (3, len(xyz), 3)), topology
    )


def complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


@pytest.mark.parametrize("file", ["duplex.pdb", "duplex.gro"])
def test_nucleic_torsions_have_their_iupac_atoms(tmp_path, file):
    duplex = reloaded(ladder("CAT", "ATG"), tmp_path / file)
    features = featurize(duplex, "nucleic-torsions")
    assert len(features.names) == 2 * 2 * (3 * 7 - 4)
    for name, atoms in {
        "alpha DA2": "1 O3', 2 P, 2 O5', 2 C5'",
        "beta DA2": "2 P, 2 O5', 2 C5', 2 C4'",
        "gamma DA2": "2 O5', 2 C5', 2 C4', 2 C3'",
        "delta DA2": "2 C5', 2 C4', 2 C3', 2 O3'",
        "epsilon DA2": "2 C4', 2 C3', 2 O3', 3 P",
        "zeta DA2": "2 C3', 2 O3', 3 P, 3 O5'",
        "chi DA2": "2 O4', 2 C1', 2 N9, 2 C4",
        "chi DT5": "5 O4', 5 C1', 5 N1, 5 C2",
    }.items():
        index = {f"{a.residue.resSeq} {a.name}": a.index for a in duplex.topology.atoms}
        angle = md.compute_dihedrals(duplex, [[index[atom] for atom in atoms.split(", ")]])[:, 0]
        assert column(features, f"sin({name})") == pytest.approx(np.sin(angle), abs=1e-5)
    known = check_definitions(wrapped(duplex, [5] * 3, [90] * 3, 4), name="base-distances")
    assert not known["distance(base DC1, base DT3)"].periodic
    assert known["distance(base DT3, base DA4)"].periodic


def test_a_duplex_gets_its_base_pairs_by_default(tmp_path):
    sequence = "".join(np.random.default_rng(0).choice(list("ACGT"), 30))
    duplex = reloaded(ladder(sequence, complement(sequence[:-2])), tmp_path / "duplex.pdb")
    features = by_default(wrapped(duplex, [30, 5, 5], [90] * 3, 20))
    assert {"cos(chi DT1)", "distance(chain A, chain B)"} <= set(features.names)
    assert sum("base" in name for name in features.names) <= 300
    assert not ligand_distances(features.names)
    labels, ring = (
        list(map(str, duplex.topology.residues)),
        "name N1 C2 N3 C4 C5 C6 N7 C8 N9 and resid",
    )
    for first, second in [(i, 57 - i) for i in range(28)] + [(10, 11)]:
        name = f"distance(base {labels[first]}, base {labels[second]})"
        truth = gap(duplex, f"{ring} {first}", f"{ring} {second}")
        assert column(features, name) == pytest.approx(truth, abs=1e-4)
        assert residues_of(name) == [labels[first], labels[second]]
    blunt = ladder("CGCGAATTCGCG", "CGCGAATTCGCG")
    saved(blunt, tmp_path / "blunt.pdb")
    assert by_default(blunt, tmp_path / "blunt.pdb").names[-1] == "q(start)"


def test_nucleotides_are_ligands_only_outside_a_strand(tmp_path):
    protein, strand = strands(["ALA"] * 5, extras=[LIGAND]), ladder("ACGT")
    strand.topology.residue(1).name = "5CM"
    system = reloaded(joined((protein, 0), (strand, [0, 0, 2])), tmp_path / "complex.pdb")
    assert binding_ligand(system.topology) == "LIG900"
    names = by_default(system).names
    assert {"sin(alpha 5CM2)", "distance(ALA1 CA, 5CM2 C1')"} <= set(names)
    assert {residues_of(names[i])[0] for i in ligand_distances(names)} == {"LIG900"}
    lone = joined((strands(["ALA"] * 5), 0), (ladder("G"), [0, 0, 2]))
    assert binding_ligand(lone.topology) == "DG1"
    aptamer = joined((strand, [0, 0, 2]), (strands([], extras=[LIGAND]), 0))
    assert "distance(ligand LIG900, DA1 C1')" in by_default(aptamer).names


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "nucleic-torsions"}, "has no nucleotides"),
        ({"name": "group-distances"}, "only one chain; name some groups"),
        ({"name": "interchain-distances"}, "only one chain"),
        ({"name": "group-distances", "groups": {"a": "all"}}, "name two or more"),
        ({"name": "group-distances", "groups": {"a, b": "all", "c": "all"}}, "cannot name a group"),
        ({"name": "group-distances", "groups": {"a": "all", "b": "protein"}}, "the same atoms"),
        ({"name": "residue-contacts"}, "no two residues are 3 apart"),
        ({"name": "residue-contacts", "reference": ALANINE}, "within 0.45 nm in"),
        ({"name": "residue-contacts", "selection": "name CB", "scheme": "ca"}, "no CA"),
        ({"name": "ligand-rmsd", "reference": ALANINE}, "no residues look like a ligand"),
        ({"name": "ligand-rmsd", "reference": ALANINE, "ligand": "resname NME"}, "needs 3 atoms"),
        ({"name": "native-contacts", "reference": ALANINE, "beta": 50}, 'like "50/nm"'),
        ({"name": "native-contacts", "reference": ALANINE, "cutoff": "-1 nm"}, "greater than 0"),
    ],
)
def test_options_that_do_not_suit_the_molecule_are_named(table, message):
    with pytest.raises(InputError, match=message):
        featurize(md.load(ALANINE), **table)
