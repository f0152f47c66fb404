import numpy as np
import openmm
import pytest
from openmm import app

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.conformers import Molecule
from adaptive_fs.molecules.electrons import Electrons, settle_electrons, stated_electrons
from adaptive_fs.molecules.elements import atomic_number

OPEN = Electrons()
TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
TRIANGLE = np.array([[1, 0, 0], [-0.5, 0.866, 0], [-0.5, -0.866, 0]])


def star(centre, arms, length):
    """Return a molecule of one atom with others around it, ``length`` nm away."""
    directions = (TETRAHEDRON if len(arms) == 4 else TRIANGLE)[: len(arms)]
    numbers = [atomic_number(symbol) for symbol in (centre, *arms)]
    return Molecule(np.array(numbers), np.vstack([[0, 0, 0], length * directions])[None])


def para_dioxo(carbonyl, beside, across):
    """Return C6H4O2, given the C-O bonds' length, that of the C-C beside them, and the rest."""
    x, y = across / 2, beside * 0.866
    carbons = [(x + beside / 2, 0), (x, y), (x, -y)]
    half = np.array(
        [*carbons, (x + beside / 2 + carbonyl, 0), (x + 0.054, y + 0.094), (x + 0.054, -y - 0.094)]
    )
    xyz = np.pad(np.vstack([half, -half]), ((0, 0), (0, 1)))
    return Molecule(np.array([6, 6, 6, 8, 1, 1] * 2), xyz[None])


@pytest.mark.parametrize(("sequence", "caps"), [("DD", True), ("KK", True), ("RHEWY", False)])
def test_a_peptides_charge_is_the_force_fields(peptide, sequence, caps):
    frame = peptide(sequence, caps)
    system = app.ForceField("amber14/protein.ff14SB.xml").createSystem(frame.topology.to_openmm())
    [force] = [f for f in system.getForces() if isinstance(f, openmm.NonbondedForce)]
    total = sum(force.getParticleParameters(i)[0]._value for i in range(frame.n_atoms))
    numbers = np.array([atom.element.number for atom in frame.topology.atoms])
    assert settle_electrons(Molecule(numbers, frame.xyz), OPEN, OPEN) == (round(total), 0)


@pytest.mark.parametrize(
    ("molecule", "expected"),
    [
        (star("S", "OOOO", 0.149), (-2, 0)),
        (star("P", "OOOO", 0.154), (-3, 0)),
        (star("C", "OOO", 0.129), (-2, 0)),
        (star("N", "OOO", 0.126), (-1, 0)),
        (star("B", "FFFF", 0.140), (-1, 0)),
        (star("N", "HHHH", 0.102), (1, 0)),
        (star("Zn", ["Cl"] * 4, 0.227), (-2, 0)),
        (star("O", "O", 0.121), (0, 2)),
        (star("C", "O", 0.113), (0, 0)),
        (para_dioxo(0.122, 0.148, 0.134), (0, 0)),
        (para_dioxo(0.131, 0.141, 0.140), (-2, 0)),
    ],
)
def test_bonds_give_the_charge_and_spin(molecule, expected):
    assert settle_electrons(molecule, OPEN, OPEN) == expected


@pytest.mark.parametrize(
    ("molecule", "given", "message"),
    [
        (
            star("C", "HHH", 0.108),
            Electrons(1),
            r"atom 1 \(C\) of CH3 may be charged, be a radical",
        ),
        (star("O", "H", 0.097), Electrons(0, 1), r"atom 1 \(O\)"),
        (star("Fe", ["Cl"] * 4, 0.219), Electrons(-1, 5), r"charge and spin of atom 1 \(Fe\)"),
    ],
)
def test_what_bonds_leave_open_must_be_set(molecule, given, message):
    with pytest.raises(InputError, match=message):
        settle_electrons(molecule, OPEN, OPEN)
    expected = (given.charge, given.unpaired_electrons or 0)
    assert settle_electrons(molecule, OPEN, given) == expected
    assert settle_electrons(molecule, given, OPEN) == expected


def test_a_file_and_the_bonds_or_the_user_must_agree():
    ammonium = star("N", "HHHH", 0.102)
    with pytest.raises(InputError, match=r"charge of -1, .* atom 1 \(N\), imply \+1"):
        settle_electrons(ammonium, Electrons(-1), OPEN)
    with pytest.raises(InputError, match="charge = 1, not -1"):
        settle_electrons(ammonium, Electrons(1), Electrons(-1))
    assert settle_electrons(ammonium, OPEN, Electrons(unpaired_electrons=1)) == (0, 1)


def test_fields_state_charge_and_spin():
    assert stated_electrons({"total_charge": "-2.0", "multiplicity": "3"}) == (-2, 2)
    assert stated_electrons({"charge": "+1", "uhf": "1", "energy": "x"}) == (1, 1)
    assert stated_electrons({"spin": "0"}) == OPEN
    for fields in ({"charge": "0.5"}, {"charge": "1", "chrg": "2"}, {"mult": "0"}, {"spin": "2"}):
        with pytest.raises(InputError, match="the file gives"):
            stated_electrons(fields)
