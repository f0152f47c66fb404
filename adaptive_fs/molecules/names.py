"""What the names of residues and atoms say, as the wwPDB, Amber, CHARMM and GROMACS write them."""

import re

from adaptive_fs.molecules.elements import METALS, atomic_number

_AMINO_ACIDS = "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL"
AMINO_ACIDS = frozenset(_AMINO_ACIDS.split())
THREE_LETTERS = dict(zip("ARNDCQEGHILKMFPSTWYV", _AMINO_ACIDS.split(), strict=True))
SMALL_MOLECULE_SUFFIXES = (".sdf", ".mol", ".mol2", ".smi", ".smiles")
_SPELLINGS = {
    ("HIS", "HID"): "HID HSD HISD HISA",
    ("HIS", "HIE"): "HIE HSE HISE HISB",
    ("HIS", "HIP"): "HIP HSP HISH HISP HIH HSH",
    ("CYS", "CYX"): "CYX CYS2",
    ("CYS", "CYM"): "CYM",
    ("CYS", "CYS"): "CYSH",
    ("ASP", "ASH"): "ASH ASPP ASPH",
    ("GLU", "GLH"): "GLH GLUP GLUH",
    ("LYS", "LYN"): "LYN LSN LYSN",
    ("LYS", "LYS"): "LYSH LYP",
}
_VARIANTS = {name: kind for kind, names in _SPELLINGS.items() for name in names.split()}
# GROMACS's Amber force fields mark the ends of a chain, as in NALA and CHIE.
_VARIANTS |= {end + name: _VARIANTS[name] for name in _VARIANTS for end in "NC" if len(name) == 3}
PROTONATIONS = {name: variant for name, (_, variant) in _VARIANTS.items()}
"""Amber's spelling of each name that fixes protonation."""
RESIDUE_VARIANTS = {name: standard for name, (standard, _) in _VARIANTS.items()}
"""The standard amino acid behind each of its other names."""
RESIDUE_VARIANTS |= {end + name: name for name in AMINO_ACIDS for end in "NC"}
BASE_LETTERS = {
    **{
        f"{s}{base}{end}": base
        for s in ("", "D", "R")
        for base in "ACGTU"
        for end in ("", "3", "5")
    },
    **{name: name[0] for name in ("ADE", "CYT", "GUA", "THY", "URA")},
}
"""The base of each standard nucleotide."""
END_CAPS = frozenset({"NME", "NMA", "NAC", "NHE", "NH2"})
CAPS = END_CAPS | {"ACE"}
TERMINAL_OXYGENS = frozenset({"OXT", "OC1", "OC2", "OT1", "OT2"})
BACKBONE_BEADS = ("CA", "BB")
"""What coarse-grained models call the bead that stands for an amino acid's backbone."""
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}
_CHARMM_IONS |= {"RUB": "Rb", "BAR": "Ba", "CAD": "Cd", "IOD": "I"}


def letters(name: str) -> str:
    """Return the first run of letters in upper case: CL of Cl2, and HB of 1HB."""
    match = re.search("[A-Z]+", name.upper())
    return match[0] if match else ""


def ion_element(residue: str, atom: str) -> int:
    """Return the element of a residue of one atom if its names are an ion's, and otherwise 0.

    A bead called CA is no calcium, since its residue is called otherwise.
    """
    of_residue, of_atom = (
        atomic_number(_CHARMM_IONS.get(letters(name), letters(name))) for name in (residue, atom)
    )
    if METALS[of_residue] and letters(atom)[:1] == letters(residue)[:1] != "W":
        return of_residue
    if letters(atom) == "CA" and residue != "ION":
        return 0
    # W is Martini's water far more often than tungsten.
    return 0 if letters(atom) == "W" else of_atom
