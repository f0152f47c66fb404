import tomllib

import mdtraj
import numpy as np
import pytest

from adaptive_fs.engine import charmm
from adaptive_fs.engine.contexts import load_system
from adaptive_fs.engine.discover import draft_table
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.boxes import box_from_cell
from adaptive_fs.molecules.files import read_structure, read_topology

FORCE_FIELD = """[ defaults ]
1 2 yes 0.5 0.8333
[ atomtypes ]
c3 12.01 0 A 0.34 0.45
br 79.90 0 A 0.39 1.33
"""
TOP = """; A force field from elsewhere, and a ligand beside this file (Ångström)
#include "tiny.ff/forcefield.itp"
#include "ligand.itp"
[ system ]
test
[ molecules ]
LIG 1
"""
LIGAND = """[ moleculetype ]
LIG 3
[ atoms ]
1 c3 1 LIG C1 1 0 12.01
2 br 1 LIG BR1 1 0 79.90
[ bonds ]
1 2 1 0.19 STIFFNESS
#ifdef POSRES
[ position_restraints ]
1 1 1000 1000 1000
#endif
"""
GRO = """cut in two by the box
2
  301LIG     C1    1   2.950   1.000   1.000
  301LIG    BR1    2   0.140   1.000   1.000
   3.00000   3.00000   3.00000

"""


@pytest.mark.parametrize("index", range(10))
def test_each_format_gives_the_energy_that_openmm_does(real_systems, public_data, tmp_path, index):
    assert len(real_systems["CASES"]) == 10
    case = real_systems["CASES"][index]
    if case.__name__ == "gromacs" and not real_systems["gromacs_share"]():
        pytest.skip("GROMACS's force fields are absent; set GMXLIB to their folder")
    ours, theirs = real_systems["both_energies"](case, public_data / "systems", tmp_path)
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_bound_ion_and_a_ligand_are_solute(real_systems, public_data, prepare):
    if not real_systems["gromacs_share"]():
        pytest.skip("GROMACS's force fields are absent; set GMXLIB to their folder")
    stem = public_data / "systems" / real_systems["TRYPSIN"]
    prepared = prepare(structure=f"{stem}.gro", topology=f"{stem}.top", minimise=False)
    *protein, calcium, ligand = prepared.solute_topology().residues
    assert all(residue.is_protein for residue in protein) and str(protein[0]) == "ILE16"
    assert (calcium.atom(0).element.symbol, ligand.name) == ("Ca", "BEN")
    xyz = prepared.solute_positions
    assert np.linalg.norm(xyz[-1] - xyz[: calcium.atom(0).index], axis=1).min() < 0.4


def test_coordinates_of_another_system_are_refused(public_data, prepare):
    folder = public_data / "systems/amber-alanine"
    with pytest.raises(InputError, match=r"has 22 atoms but 'water\.prmtop' has 2269"):
        prepare(structure=folder / "implicit.crd", topology=folder / "water.prmtop")
    with pytest.raises(InputError, match="holds no box of solvent"):
        prepare(
            structure=folder / "implicit.crd",
            topology=folder / "implicit.prmtop",
            solvent="explicit",
        )


@pytest.mark.parametrize(
    "name", ["amber-alanine/implicit.prmtop", "amber-octahedron/tz2.truncoct.parm7"]
)
def test_a_prmtop_is_numbered_from_one_outside_campaigns_too(public_data, name):
    topology = read_topology(public_data / "systems" / name).atoms.to_mdtraj()
    assert [r.resSeq for r in topology.residues] == list(range(1, topology.n_residues + 1))


def test_gromacs_includes_defines_and_restraints(prepare, tmp_path, monkeypatch):
    files = {"share/tiny.ff/forcefield.itp": FORCE_FIELD, "a.top": TOP, "ligand.itp": LIGAND}
    for name, text in (files | {"a.gro": GRO}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    table = draft_table(tmp_path / "a.gro") | {"solvent": "vacuum", "defines": ["STIFFNESS=2e5"]}
    with pytest.raises(InputError, match=r"includes 'tiny\.ff/forcefield\.itp'.*GMXLIB"):
        prepare(**table)

    monkeypatch.setenv("GMXLIB", f"{tmp_path / 'absent'}:{tmp_path / 'share'}")
    prepared = prepare(**table)
    assert 'k="200000"' in prepared.system_xml
    assert np.allclose(np.diff(prepared.structures[0].positions, axis=0), [0.19, 0, 0])
    assert [atom.element.symbol for atom in prepared.topology().atoms] == ["C", "Br"]
    assert str(prepared.topology().residue(0)) == "LIG301"
    assert np.allclose(load_system(prepared.system_xml).masses, [12.01, 79.9])
    with pytest.raises(InputError, match="position_restraints"):
        prepare(**table | {"defines": ["STIFFNESS=2e5", "-DPOSRES"]})


def test_charmm_gui_side_files(tmp_path):
    (tmp_path / "toppar").mkdir()
    names = ["toppar/top.rtf", "toppar/par.prm", "toppar/water.str"]
    for name in names:
        (tmp_path / name).write_text("MASS -1 HT 1.008\n")
    script = "* title\nopen read card unit 10 name {}\nread rtf card unit 10\n! stream old.str\n"
    for text in ("{}\n{}\n\n{}\n", script + "open read card unit 20 name {}\nstream {}\n"):
        (tmp_path / "toppar.str").write_text(text.format(*names))
        assert charmm.listed_files(tmp_path / "toppar.str") == [tmp_path / name for name in names]
    cells = {
        '{"dimensions": [50, 50, 60, 90, 90, 120]}': ([50, 50, 60], [90, 90, 120]),
        " SET A = 50\n SET B = 50\n SET C = 60\n SET GAMMA = 120.0\n": (
            [50, 50, 60],
            [90, 90, 120],
        ),
        "* nothing\n": None,
    }
    for text, cell in cells.items():
        (tmp_path / "box.str").write_text(text)
        assert charmm.stated_box(tmp_path / "box.str") == cell


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("amber-alanine/water.crd", {"topology": "water.prmtop"}),
        ("amber-octahedron/tz2.truncoct.parm7", {"structure": "tz2.truncoct.rst7"}),
        ("charmm-chignolin/init.psf", {"structure": "init.crd", "box": ["3.9 nm"] * 3}),
        ("openmm-xml-alanine/system.xml", {"structure": "state0.xml", "topology": "0.pdb"}),
    ],
)
def test_init_finds_the_files_that_belong_together(public_data, prepare, given, expected):
    table = draft_table(public_data / "systems" / given)
    assert {key: getattr(table[key], "name", table[key]) for key in expected} == expected
    assert prepare(minimise=False, **table).solvent == "explicit"


def test_init_writes_a_config_that_checks_and_never_overwrites(cli, dipeptide, tmp_path):
    (tmp_path / 'my "ala".pdb').write_bytes(dipeptide.read_bytes())
    cli("init", 'my "ala".pdb', cwd=tmp_path)
    config = tmp_path / "campaign.toml"
    assert tomllib.loads(config.read_text())["system"]["solvent"] == "implicit"
    config.write_text(text := config.read_text().replace("\n# ", "\n").replace("100 ps", "1 ps"))
    cli("check", config)
    again = cli("init", dipeptide, cwd=tmp_path, check=False)
    assert again.returncode == 1 and "exists already" in again.stderr
    assert config.read_text() == text


@pytest.mark.parametrize("suffix", [".rst7", ".ncrst", ".gro"])
def test_coordinates_and_box_as_another_library_writes_them(in_water, tmp_path, suffix):
    positions, box = in_water.structures[0].positions, box_from_cell([2.5] * 3, [70, 80, 100])
    trajectory = mdtraj.Trajectory(positions, in_water.topology())
    trajectory.unitcell_vectors = box[None]
    trajectory.save(str(tmp_path / f"start{suffix}"))
    structure = read_structure(tmp_path / f"start{suffix}")
    assert np.allclose(structure.positions, positions, atol=6e-4)
    assert np.allclose(structure.box, box, atol=1e-4)
    assert np.allclose(trajectory.unitcell_angles, [70, 80, 100])
