"""Structures as deposited: missing atoms, gaps, modified residues and additives."""

import re
import tomllib

import mdtraj as md
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.names import THREE_LETTERS
from adaptive_fs.options import validate

SEQUENCE = "ASTIKLDVA"
SEQRES = f"SEQRES   1 A    9  {' '.join(THREE_LETTERS[letter] for letter in SEQUENCE)}"
SULFATE = [("S", 0, 0, 0), ("O1", 0.85, 0.85, 0.85), ("O2", -0.85, -0.85, 0.85)]
SULFATE += [("O3", -0.85, 0.85, -0.85), ("O4", 0.85, -0.85, -0.85)]


@pytest.fixture(scope="module")
def helix(build_peptide, write_pdb, tmp_path_factory):
    """The ATOM lines of a peptide's heavy atoms."""
    file = tmp_path_factory.mktemp("helix") / "helix.pdb"
    write_pdb(file, *build_peptide(SEQUENCE, caps=False, phi=-57, psi=-47))
    return [
        line for line in file.read_text().splitlines() if line[:4] == "ATOM" and line[77] != "H"
    ]


@pytest.fixture
def prepared_from(prepare, tmp_path):
    def run(lines, **keys):
        (tmp_path / "entry.pdb").write_text("\n".join(lines) + "\nEND\n")
        return prepare(structure=tmp_path / "entry.pdb", **{"solvent": "vacuum"} | keys)

    return run


def number(line):
    return int(line[22:26])


def name(line):
    return line[12:16].strip()


def hetero(residue, atoms):
    return [
        f"HETATM{900 + i:5} {atom:^4} {residue} A 100    {x + 30:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00"
        f"{atom[0]:>12}"
        for i, (atom, x, y, z) in enumerate(atoms)
    ]


def lines_to_add(refusal):
    return tomllib.loads("\n".join(re.findall("`(.*?)`", str(refusal.value))))


def assert_natural(prepared):
    """Every residue is L, each Ile and Thr has its natural CB, and each peptide bond is trans."""
    frame = prepared.solute_frame(prepared.solute_topology())
    for residue in frame.topology.residues:
        at = {atom.name: frame.xyz[0, atom.index] for atom in residue.atoms}
        centres = [("CA", "N", "C", "CB")] * ("CB" in at and "N" in at)
        centres += {"ILE": [("CB", "CA", "CG1", "CG2")], "THR": [("CB", "CA", "OG1", "CG2")]}.get(
            residue.name, []
        )
        for centre, *others in centres:
            assert np.linalg.det([at[other] - at[centre] for other in others]) > 0, residue
    return np.abs(md.compute_omega(frame)[1])


def test_missing_atoms_are_built_and_listed_and_nothing_else_moves(prepared_from, helix):
    gone = {(5, "CE"), (5, "NZ"), (4, "CB"), (4, "CG1"), (4, "CG2"), (4, "CD1"), (9, "OXT")}
    kept = [line for line in helix if (number(line), name(line)) not in gone]
    whole, mended = prepared_from(helix), prepared_from(kept, minimise=False)
    assert sorted(map(str, mended.topology().atoms)) == sorted(map(str, whole.topology().atoms))
    assert "ILE A:4 (CB CG2 CG1 CD1), LYS A:5 (CE NZ), ALA A:9 (OXT)" in " ".join(mended.notes)
    found = {(a.residue.resSeq, a.name): a.index for a in mended.topology().atoms}
    for line in kept:
        given = [float(line[k : k + 8]) / 10 for k in (30, 38, 46)]
        assert mended.solute_positions[found[number(line), name(line)]] == pytest.approx(given)
    assert assert_natural(mended).min() > 2.5
    assert mended.equilibration > 0


@pytest.mark.parametrize("cut", [(3, 4, 5), (4,), (5, 6, 7, 8)])
def test_a_loop_is_built_only_with_the_line_that_the_refusal_shows(prepared_from, helix, cut):
    lines = [SEQRES, *(line for line in helix if number(line) not in cut)]
    with pytest.raises(InputError, match="chain break after") as refusal:
        prepared_from(lines)
    missing = " ".join(THREE_LETTERS[SEQUENCE[n - 1]] for n in cut)
    assert lines_to_add(refusal) == {"loops": {f"A:{cut[0] - 1}": missing}}
    mended = prepared_from(lines, **lines_to_add(refusal))
    residues = list(mended.topology().residues)
    assert [(r.resSeq, r.code) for r in residues] == list(enumerate(SEQUENCE, 1))
    assert assert_natural(mended).min() > 2
    assert any(f"Built {missing} after" in note for note in mended.notes)


def test_a_ter_record_does_not_turn_a_gap_into_charged_ends(prepared_from, helix):
    lines = [*(s for s in helix if number(s) < 4), "TER", *(s for s in helix if number(s) > 5)]
    with pytest.raises(InputError, match='"A:3" = "ILE LYS"'):
        prepared_from([SEQRES, *lines])


def test_a_gap_without_a_sequence_asks_for_it_and_refuses_too_few_residues(prepared_from, helix):
    lines = [line for line in helix if number(line) not in (3, 4, 5, 6, 7)]
    with pytest.raises(InputError, match="for the dots") as refusal:
        prepared_from(lines)
    for keys, complaint in [
        (lines_to_add(refusal), "name the missing residues"),
        ({"loops": {"A:2": "G"}}, "cannot span"),
        ({"loops": {"A:2": "G" * 13}}, "up to 12 amino acids"),
        ({"loops": {"A:3": "GGG"}}, "the gaps follow A:2"),
    ]:
        with pytest.raises(InputError, match=complaint):
            prepared_from(lines, **keys)


@given(st.text(sorted(THREE_LETTERS), min_size=4, max_size=12), st.sampled_from([" ", "-", ", "]))
def test_a_loop_may_be_spelt_in_any_usual_way(dipeptide, letters, between):
    names = [THREE_LETTERS[letter] for letter in letters]
    for typed in (letters.lower(), between.join(names).title(), between.join(letters)):
        table = {"structure": dipeptide, "loops": {" a:2": typed}}
        assert validate(SystemSettings, table).loops == {"A:2": " ".join(names)}


def test_additives_go_by_themselves_but_other_changes_need_consent(prepared_from, helix):
    modified = [
        line.replace("LEU", "NLE") for line in helix if (number(line), name(line)) != (6, "CD2")
    ]
    doubled = [
        twin
        for line in modified
        for twin in ([line[:16] + k + line[17:] for k in "AB"] if name(line) == "OG" else [line])
    ]
    lines = [*doubled, "TER", *hetero("SO4", SULFATE)]
    with pytest.raises(InputError, match=r"NLE A:6.*XYZ A:100") as refusal:
        prepared_from(
            [
                *lines,
                *(
                    line.replace(" 30.", " 40.").replace(" 29.", " 39.")
                    for line in hetero("XYZ", SULFATE)
                ),
            ]
        )
    assert lines_to_add(refusal) == {"substitute": {"NLE": "LEU"}, "drop": ["XYZ"]}
    mended = prepared_from(lines, substitute={"nle": "leu"}, drop=["Hoh"])
    assert "".join(residue.code for residue in mended.topology().residues) == SEQUENCE
    for change in ("Removed SO4 A:100", "Replaced NLE A:6 by LEU", "locations of SER 2"):
        assert change in " ".join(mended.notes)
    assert_natural(mended)
    with pytest.raises(InputError, match="has no residue HEM"):
        prepared_from(helix, drop="hem")


def test_the_deposited_villin_runs_once_norleucine_may_be_replaced(prepare, run, public_data):
    entry = {"structure": public_data / "systems/pdb/2F4K.pdb", "solvent": "vacuum"}
    with pytest.raises(InputError) as refusal:
        prepare(**entry)
    prepared = prepare(**entry, **lines_to_add(refusal))
    assert prepared.topology().to_fasta() == ["LSDEDFKAVFGMTRSAFANLPLWLQQHLLKEKGLF"]
    assert_natural(prepared)
    run(prepared)


def test_thrombin_is_mended_with_a_loop_and_side_chains_cut_out(prepared_from, public_data):
    lines = (public_data / "systems/thrombin/protein.pdb").read_text().splitlines()
    places = list(dict.fromkeys(line[17:27] for line in lines if line.startswith("ATOM")))
    loop, bare = places[90:93], [place for place in places if place[:3] in ("ARG", "ILE")][2:8]
    cut = [
        line
        for line in lines
        if not line.startswith("ATOM")
        or not (
            line[17:27] in loop or (line[17:27] in bare and name(line) not in ("N", "CA", "C", "O"))
        )
    ]
    with pytest.raises(InputError) as refusal:
        prepared_from(cut)
    mended = prepared_from(cut, cutoff="1 nm", minimise=False, **lines_to_add(refusal))
    whole = md.load(public_data / "systems/thrombin/protein.pdb").remove_solvent()
    assert mended.topology().to_fasta() == whole.topology.to_fasta()
    assert (mended.n_atoms, len(mended.atoms.bonds)) == (whole.n_atoms, whole.topology.n_bonds)
    assert (assert_natural(mended) < 2).sum() == (np.abs(md.compute_omega(whole)[1]) < 2).sum()
