"""Elements, bonds and residues come out the same whatever the format, or the atom is named."""

import gzip

import mdtraj as md
import numpy as np
import pytest

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.elements import SYMBOLS, formula
from adaptive_fs.molecules.files import read_topology
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.molecules.solute import Molecules, is_periodic, solute_atoms


def pdb_text(atoms):
    """Take (name, residue, number, position in nm, and optionally element and location)."""
    lines = []
    for serial, (name, residue, number, xyz, *rest) in enumerate(atoms, 1):
        element, location = [*rest, "", ""][:2]
        place = "".join(f"{10 * value:8.3f}" for value in xyz)
        lines.append(
            f"HETATM{serial:5} {name:<4}{location:1}{residue:<4} {number:4}    {place}"
            f"{element:>24}\n"
        )
    return "".join(lines)


def gro_text(atoms, box):
    lines = [
        f"{number:5}{residue:<5}{name:>5}{serial:5}" + "".join(f"{v % box:8.3f}" for v in xyz)
        for serial, (name, residue, number, xyz, *_) in enumerate(atoms, 1)
    ]
    return "\n".join(["title", str(len(atoms)), *lines, f"{box} {box} {box}\n"])


@pytest.fixture(params=["pdb", "gro"])
def read(request, tmp_path):
    """Write atoms without elements or bonds, and read them. The gro wraps them one by one."""

    def through_file(atoms):
        path = tmp_path / f"atoms.{request.param}"
        path.write_text(pdb_text(atoms) if request.param == "pdb" else gro_text(atoms, 9.0))
        return read_topology(path)

    return through_file


def listed(frame, shift=(0, 0, 0), first=1, names=None):
    return [
        (a.name, (names or {}).get(a.residue.name, a.residue.name), a.residue.index + first, xyz)
        for a, xyz in zip(frame.topology.atoms, frame.xyz[0] + shift, strict=True)
    ]


def bonds_of(bonds):
    return {frozenset(getattr(atom, "index", atom) for atom in bond) for bond in bonds}


@pytest.mark.parametrize(
    ("name", "length", "element"),
    [
        ("BR1", 0.194, "Br"),
        ("BR1", 0.157, "B"),
        ("CL2", 0.177, "Cl"),
        ("CL2", 0.153, "C"),
        ("NA", 0.138, "N"),
        ("SE", 0.195, "Se"),
        ("SE1", 0.181, "S"),
        ("SI", 0.187, "Si"),
        ("FE", 0.200, "Fe"),
        ("PB", 0.183, "P"),
        ("HG", 0.109, "H"),
        ("1HO", 0.109, "H"),
        ("CA", 0.152, "C"),
    ],
)
def test_a_bonds_length_says_which_element_a_name_means(read, name, length, element):
    atoms = read([("C1", "LIG", 1, (0, 0, 0)), (name, "LIG", 1, (-length, 0, 0))]).atoms
    assert SYMBOLS[atoms.atom_number[1]] == element


def test_an_element_that_name_and_length_deny_is_refused(tmp_path):
    atoms = [("C1", "LIG", 1, (0, 0, 0), "C"), ("BR1", "LIG", 1, (0.194, 0, 0), "B")]
    (tmp_path / "a.pdb").write_text(pdb_text(atoms))
    with pytest.raises(InputError, match=r"a\.pdb', BR1 of LIG 1 is given the element B, .* Br"):
        _ = read_topology(tmp_path / "a.pdb").atoms


def test_ions_and_virtual_sites_in_every_programs_spelling(read):
    ions = {"CA CA": 20, "CAL CAL": 20, "C0 CA": 20, "SOD SOD": 11, "Na+ Na+": 11, "CLA CLA": 17}
    ions |= {"ZN ZN2": 30, "POT POT": 19, "MN MN": 25, "CA GLY": 6, "CA MSE": 6}
    atoms = [(*names.split(), n, (0.7 * n, 1, 1)) for n, names in enumerate(ions)]
    water = {"OW": (0, 0, 0), "HW1": (0.096, 0, 0), "HW2": (0, 0.096, 0), "MW": (0.01, 0.01, 0)}
    atoms += [(name, "SOL", 99, xyz) for name, xyz in water.items()]
    assert read(atoms).atoms.atom_number.tolist() == [*ions.values(), 8, 1, 1, 0]


@pytest.mark.parametrize("naming", ["variants", "unknown", "by element"])
def test_bonds_do_not_depend_on_names(read, peptide, naming):
    frame = peptide("DHCK")
    atoms = listed(frame, names={"ASP": "ASH", "HIS": "HSE", "CYS": "CYM", "LYS": "LYN"})
    if naming == "unknown":
        atoms = listed(frame, names={"HIS": "XYZ", "CYS": "ABC"})
    elif naming == "by element":
        atoms = [(name[0], "UNK", 1, xyz) for name, _, _, xyz in atoms]
    found = read(atoms).atoms
    assert bonds_of(found.bonds.tolist()) == bonds_of(frame.topology.bonds)
    assert found.atom_number.tolist() == [atom.element.number for atom in frame.topology.atoms]
    if naming != "by element":
        topology = found.to_mdtraj()
        assert len(select_atoms(topology, "protein")) == frame.n_atoms
        assert len(select_atoms(topology, "backbone and name CA")) == 4


def test_chains_part_where_no_bond_joins_them(read, peptide):
    chain = peptide("AGA", caps=False)
    gapped = [atom for atom in listed(chain, (0, 0, 2), 7) if atom[1] != "GLY"]
    atoms = read(listed(chain) + listed(chain, (0, 0, 1), 4) + gapped).atoms
    leaders = np.unique(atoms.atom_residue, return_index=True)[1]
    assert Molecules(atoms).labels[leaders].tolist() == [0, 0, 0, 1, 1, 1, 2, 3]


def test_a_pdb_gives_its_first_model_and_first_locations(tmp_path):
    atoms = [("C", "UNL", 1, (0, 0, 0), "C"), ("C", "UNL", 1, (0.15, 0, 0), "C")]
    atoms += [("O", "UNL", 1, (0.2, 0.13, 0), "O", "A"), ("O", "UNL", 1, (0.2, -0.13, 0), "O", "B")]
    atoms += [("O", "HOH", 2, (x, 1, 1), "O") for x in (0, 1)]
    (tmp_path / "a.pdb.gz").write_bytes(gzip.compress((pdb_text(atoms) + "END\n").encode() * 3))
    file = read_topology(tmp_path / "a.pdb.gz")
    assert (file.models, file.ambiguous, file.positions[2, 1]) == (3, [0], pytest.approx(0.13))
    assert file.atoms.atom_residue.tolist() == [0, 0, 0, 1, 2]
    assert file.atoms.bonds.tolist() == [[0, 1], [1, 2]] and file.positions[2, 1] > 0


def test_a_psfs_masses_overrule_its_names(tmp_path):
    # Hydrogen-mass repartitioning has made the carbon as light as lithium, and H like helium.
    atoms = [("CL1", 5.963), ("BR", 79.904), ("H1", 3.024), ("H2", 3.024), ("H3", 3.024)]
    lines = [f"{n} LIGA 7 LIG {name} X 0.0 {mass} 0" for n, (name, mass) in enumerate(atoms, 1)]
    text = "\n".join(["PSF", "", "5 !NATOM", *lines, "", "4 !NBOND: bonds", "1 2 1 3 1 4", "1 5"])
    (tmp_path / "a.psf").write_text(text)
    found = read_topology(tmp_path / "a.psf").atoms
    assert formula(found.atom_number) == "CH3Br" and len(found.bonds) == 4
    assert len(select_atoms(found.to_mdtraj(), "segname LIGA and resSeq 7")) == 5


@pytest.mark.parametrize(
    "name",
    [
        "pdb/2F4K.pdb",
        "pdb/1plx.pdb",
        "thrombin/protein.pdb",
        "amber-octahedron/tz2.truncoct.parm7",
        "charmm-chignolin/init.psf",
    ],
)
def test_real_files_hold_all_that_mdtraj_finds(public_data, name):
    path = public_data / "systems" / name
    ours, theirs = read_topology(path).atoms, md.load_topology(path)
    assert ours.atom_number.tolist() == [atom.element.number for atom in theirs.atoms]
    differing = bonds_of(ours.bonds.tolist()) ^ bonds_of(theirs.bonds)
    # Rigid water's third side is a bond to some programs.
    assert all(ours.atom_number[list(bond)].max() == 1 for bond in differing)


def test_beads_and_a_bound_metal_are_solute(read):
    beads = [("CA", "ALA", n, (0.38 * n, 1, 1)) for n in range(15)]
    ligand = [(name, "LIG", 20, (x, 3, 3)) for name, x in [("O1", 0), ("C", 0.12), ("O2", 0.24)]]
    ions = [("CA", "CA", 21, (0.12, 3.22, 3)), ("CA", "CA", 22, (5, 5, 5))]
    file = read(beads + ligand + ions)
    assert solute_atoms(file.atoms, file.positions, file.box).tolist() == list(range(19))


def test_a_box_is_believed_unless_it_is_a_dummy_or_a_crystals(tmp_path, peptide):
    chain = peptide("AGA")
    text = pdb_text(listed(chain) + listed(chain, (0, 0, 1.5), 6))
    cell = "CRYST1   40.000   50.000   60.000  90.00  90.00  90.00 P 21 21 2     4\n"
    (tmp_path / "a.pdb").write_text(cell + text)
    file = read_topology(tmp_path / "a.pdb")

    def believed(*sides):
        return is_periodic(file.atoms, file.positions, np.diag(sides), file.crystal_cell)

    assert believed(4.0, 5.0, 5.0)
    assert not believed(4.0, 5.0, 6.0) and not believed(2.0, 2.0, 2.0)
    # In the first, the chains would pass through each other. No cutoff fits the second.
    assert not believed(4.0, 5.0, 1.55) and not believed(4.0, 1.2, 5.0)


def test_a_false_box_makes_no_bonds(tmp_path, peptide):
    chain = peptide("A")
    ligand = [
        (name, "LIG", 9, chain.xyz[0, 1] + [x, 0, 2]) for name, x in [("S", 0.18), ("O", 0.33)]
    ]
    cell = "CRYST1   20.000   20.000   20.000  90.00  90.00  90.00 P 1\n"
    (tmp_path / "a.pdb").write_text(cell + pdb_text(listed(chain) + ligand))
    assert len(read_topology(tmp_path / "a.pdb").atoms.bonds) == chain.topology.n_bonds + 1
