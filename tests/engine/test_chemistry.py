"""A system is built as the molecule that its file describes, or the cause is named."""

import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app

from adaptive_fs.engine.contexts import load_system
from adaptive_fs.engine.fragment import Fragment, built_alone
from adaptive_fs.errors import InputError
from adaptive_fs.features import tables
from adaptive_fs.molecules.files import read_topology

AS_GIVEN = {"forcefield": "amber14/protein.ff14SB.xml", "solvent": "vacuum", "minimise": False}


@pytest.fixture(scope="module")
def records(build_peptide, write_pdb, tmp_path_factory):
    """Return the ATOM lines of a peptide, by default without hydrogens."""

    def lines(sequence, hydrogens=False, **options):
        path = tmp_path_factory.mktemp("peptide") / "full.pdb"
        text = write_pdb(path, *build_peptide(sequence, **options)).read_text()
        atoms = [line for line in text.splitlines(True) if line.startswith(("ATOM", "HETATM"))]
        return [line for line in atoms if hydrogens or line[76:78] != " H"]

    return lines


@pytest.fixture
def build(prepare, tmp_path):
    def from_lines(lines, **system):
        (tmp_path / "start.pdb").write_text("".join(lines))
        return prepare(structure=tmp_path / "start.pdb", **AS_GIVEN | system)

    return from_lines


def renamed(lines, names):
    return [f"{s[:17]}{names.get(int(s[22:26]), s[17:21]):<4}{s[21:]}" for s in lines]


def position(line):
    return np.array([float(line[k : k + 8]) for k in (30, 38, 46)])


def moved(line, xyz):
    return f"{line[:30]}{xyz[0]:8.3f}{xyz[1]:8.3f}{xyz[2]:8.3f}{line[54:]}"


def names_in(prepared, residue):
    return {atom.name for atom in prepared.topology().residue(residue).atoms}


def test_names_fix_protonation_whatever_the_ph(records, build):
    lines = records("HHDEKC")
    amber = dict(enumerate(["HIP", "HIE", "ASH", "GLH", "LYN", "CYM"], 2))
    prepared = build(renamed(lines, amber))
    assert round(Fragment(prepared.system_xml).charge) == 0
    assert {"HD1", "HE2"} <= names_in(prepared, 1) and "HD1" not in names_in(prepared, 2)
    assert "HD2" in names_in(prepared, 3) and "HG" not in names_in(prepared, 6)
    others = dict(enumerate(["HSD", "HISE", "ASPP", "GLUH", "LSN"], 2))
    assert round(Fragment(build(renamed(lines, others), ph=3).system_xml).charge) == 0
    with pytest.raises(InputError, match=r"SG of CYS 7 .* disulfide but has no partner"):
        build(renamed(lines, {7: "CYX"}))


def test_an_mmcif_keeps_such_names_too(records, prepare, tmp_path):
    (tmp_path / "a.pdb").write_text("".join(records("H")))
    pdb = app.PDBFile(str(tmp_path / "a.pdb"))
    with (tmp_path / "a.cif").open("w") as file:
        app.PDBxFile.writeFile(pdb.topology, pdb.positions, file)
    (tmp_path / "a.cif").write_text((tmp_path / "a.cif").read_text().replace("HIS", "HIP"))
    assert round(Fragment(prepare(structure=tmp_path / "a.cif", **AS_GIVEN).system_xml).charge) == 1


def test_hydrogens_that_deny_a_name_are_refused(records, build):
    with pytest.raises(InputError, match=r"NZ of LYS 2: the file has 3 hydrogens .* LYN, has 2"):
        build(renamed(records("K", hydrogens=True), {2: "LYN"}))


@pytest.mark.parametrize(
    ("sequence", "donor", "length", "absent", "present", "wrong_name"),
    [
        ("C", "SG", 2.33, "HG", "HA", "CYSH"),
        ("H", "ND1", 2.05, "HD1", "HE2", "HID"),
        ("H", "NE2", 2.05, "HE2", "HD1", "HIP"),
    ],
)
def test_a_metals_ligand_is_left_free_to_hold_it(
    records, build, sequence, donor, length, absent, present, wrong_name
):
    lines = records(sequence)
    [line] = [s for s in lines if s[12:16].strip() == donor]
    arms = np.array([position(line) - position(other) for other in lines])
    outward = arms[np.linalg.norm(arms, axis=1) < 1.9].sum(axis=0)
    zinc = f"HETATM   99 ZN    ZN A  99{'':50}ZN\n"
    lines.append(moved(zinc, position(line) + length * outward / np.linalg.norm(outward)))
    system = {"forcefield": [AS_GIVEN["forcefield"], "amber14/tip3p.xml"], "ph": 5}
    names = names_in(build(lines, **system), 1)
    assert present in names and absent not in names
    with pytest.raises(InputError, match=f"{donor} of .* holds ZN of ZN 99"):
        build(renamed(lines, {2: wrong_name}), **system)


def test_d_residues_have_the_energy_of_their_mirror_image(records, build, tmp_path):
    lines, ff19sb = records("AV", hydrogens=True), "amber19/protein.ff19SB.xml"
    mirrored = renamed([moved(s, position(s) * [-1, 1, 1]) for s in lines], {3: "DVA"})
    left, right = (build(one, forcefield=ff19sb) for one in (lines, mirrored))
    assert "ALA 2, DVA 3" in " ".join(right.notes) and "D-amino" not in " ".join(left.notes)
    file = read_topology(tmp_path / "start.pdb")
    alone = built_alone(file.atoms, file.positions, [ff19sb])
    xyz = left.structures[0].positions + np.random.default_rng(0).normal(
        0, 0.01, (5, len(lines), 3)
    )
    expected = Fragment(left.system_xml).energies(xyz)
    assert Fragment(right.system_xml).energies(xyz * [-1, 1, 1]) == pytest.approx(expected)
    unconstrained = Fragment(built_alone(left.atoms, xyz[0], [ff19sb])).energies(xyz)
    assert Fragment(alone).energies(xyz * [-1, 1, 1]) == pytest.approx(unconstrained)


def test_chains_need_no_ter_and_deuterium_is_hydrogen(records, build):
    lines = records("AS", hydrogens=True, caps=False)
    second = [moved(f"{s[:22]}{int(s[22:26]) + 2:4}{s[26:]}", position(s) + 12) for s in lines]
    one = build(lines)
    two = build([line for line in lines + second if line[76:78] != " H"])
    assert two.n_atoms == 2 * one.n_atoms and two.topology().n_chains == 2
    heavy = build([f"{s[:12]} D  {s[16:76]} D\n" if s[12:16] == " H  " else s for s in lines])
    assert heavy.system_xml == one.system_xml and "Deuterium" in " ".join(heavy.notes)


def test_a_wet_crystal_is_no_box_of_solvent(records, build):
    cell = "CRYST1   40.000   40.000   40.000  90.00  90.00  90.00 P 21 21 21    4\n"
    waters = [
        moved(f"HETATM    1  O   HOH A{10 + n:4}{'':54}\n", 10 + 3 * np.array(place))
        for n, place in enumerate(np.ndindex(4, 4, 4))
    ]
    prepared = build([cell, *records("A"), *waters], solvent=None)
    assert (prepared.n_atoms, prepared.solvent) == (22, "implicit")


def test_a_cyclic_peptide_has_no_ends(build):
    angles = np.arange(18) * 2 * np.pi / 18
    ring = np.column_stack([3.45 * np.cos(angles), 3.45 * np.sin(angles), np.arange(18) % 2 * 0.8])
    lines = [
        moved(f"ATOM      1  {name:<3} GLY A{number:4}{'':54}\n", xyz)
        for number, (n, ca, c) in enumerate(ring.reshape(6, 3, 3), 1)
        for name, xyz in [
            ("N", n),
            ("CA", ca),
            ("C", c),
            ("O", c + np.array([0, 0, 3.075 * c[2] - 1.23])),
        ]
    ]
    prepared = build(lines)
    assert [residue.n_atoms for residue in prepared.topology().residues] == [7] * 6
    frame = mdtraj.Trajectory(prepared.solute_positions, prepared.topology())
    names = tables.backbone(frame, None, ["phi", "psi"]).names
    assert len(names) == 24 and {"sin(phi GLY1)", "sin(psi GLY6)"} <= set(names)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s * (s[12:16] == " CA "), "HIS 2 .* no backbone but its CA"),
        (lambda s: s * (1 + (s[12:16] == " CB ")), "HIS 2 repeats the atom name CB"),
        (lambda s: moved(s, position(s) / 10), "0.09. times their usual length; check the unit"),
        (lambda s: moved(s, position(s) * 10), "times their usual length; check the unit"),
    ],
)
def test_a_refusal_names_what_is_really_wrong(records, build, edit, message):
    with pytest.raises(InputError, match=message):
        build([edit(line) for line in records("HA")])


TOP = """[ defaults ]
1 2 yes 1.0 {fudge}
[ atomtypes ]
C 12.01 0 A 0.34 0.45
[ angletypes ]
C C C 5 110 400 0.25 9000
[ moleculetype ]
LIG 3
[ atoms ]
1 C 1 LIG C1 1 0 12.01
2 C 1 LIG C2 1 0 12.01
[ bonds ]
1 2 1 0.153 200000
[ system ]
test
[ molecules ]
LIG 1
"""
PRMTOP = {
    "POINTERS": [2, 1, 0, 1, *[0] * 6, 2, 1, 1, 0, 0, 1, *[0] * 15],
    "ATOM_NAME": ["C1", "C2"],
    "AMBER_ATOM_TYPE": ["C", "C"],
    "CHARGE": [0, 0],
    "MASS": [12.01, 12.01],
    "ATOM_TYPE_INDEX": [1, 1],
    "NUMBER_EXCLUDED_ATOMS": [1, 1],
    "EXCLUDED_ATOMS_LIST": [2, 0],
    "NONBONDED_PARM_INDEX": [1],
    "RESIDUE_LABEL": ["LIG"],
    "RESIDUE_POINTER": [1],
    "BOND_FORCE_CONSTANT": [200],
    "BOND_EQUIL_VALUE": [1.53],
    "BONDS_WITHOUT_HYDROGEN": [0, 3, 1],
    **{f"LENNARD_JONES_{n}ACOEF": [1e6] for n in ("", "14_")},
    **{f"LENNARD_JONES_{n}BCOEF": [600] for n in ("", "14_")},
    **{f"{kind}S_INC_HYDROGEN": [] for kind in ("BOND", "ANGLE", "DIHEDRAL")},
    **{f"{kind}S_WITHOUT_HYDROGEN": [] for kind in ("ANGLE", "DIHEDRAL")},
    **{f"{kind}_FORCE_CONSTANT": [] for kind in ("ANGLE", "DIHEDRAL")},
    **{flag: [] for flag in ("ANGLE_EQUIL_VALUE", "DIHEDRAL_PHASE", "DIHEDRAL_PERIODICITY")},
    **{flag: [] for flag in ("HBOND_ACOEF", "HBOND_BCOEF")},
}


@pytest.mark.parametrize("is_charmm", [True, False])
@pytest.mark.parametrize("suffix", ["top", "prmtop"])
def test_charmm_keeps_its_cutoffs_in_any_programs_file(prepare, tmp_path, suffix, is_charmm):
    text = TOP.format(fudge=1.0 if is_charmm else 0.8333)
    if suffix == "prmtop":
        flags = {"CTITLE" if is_charmm else "TITLE": ["two"]} | PRMTOP
        text = "%VERSION V0001\n" + "".join(
            f"%FLAG {flag}\n%FORMAT(40a10)\n{''.join(f'{value:<10}' for value in values)}\n"
            for flag, values in flags.items()
        )
    (tmp_path / f"a.{suffix}").write_text(text)
    (tmp_path / "a.crd").write_text("two\n2\n" + "".join(f"{x:12.7f}" for x in [1.53, *[0] * 5]))
    files = {"structure": tmp_path / "a.crd", "topology": tmp_path / f"a.{suffix}"}
    prepared = prepare(**files, solvent="vacuum", box=["3 nm"] * 3)
    forces = load_system(prepared.system_xml).system.getForces()
    [force] = [f for f in forces if isinstance(f, openmm.NonbondedForce)]
    assert force.getCutoffDistance()._value == (1.2 if is_charmm else 1.0)
    assert force.getUseSwitchingFunction() == is_charmm != force.getUseDispersionCorrection()
