"""Tells the ligand whose binding is studied from the other small molecules of a structure."""

import mdtraj as md

from adaptive_fs.molecules.residues import structure_of

# Residue names of the wwPDB's chemical component dictionary, and of force fields where they differ.
_COFACTORS = """
    HEM HEA HEB HEC HEO HEME HAS CLA BCL B12 COB NAD NAI NAP NDP NAH NPD NPH NADH NADP FAD FDA FMN
    ATP ADP AMP ANP ACP AGS GTP GDP GNP GCP GSP SAM SAH PLP PMP COA ACO TPP TDP H4B MGD PQQ
    SF4 FES F3S CLF ICS
"""
_ADDITIVES = """
    GOL EDO PEG PGE PG4 1PE P6G PE4 PGO MPD MRD IPA EOH DMS BME DTT SO4 PO4 2HP NO3 CO3 BCT SCN AZI
    ACT ACY TFA FMT CIT FLC TLA MLI MLA CAC MES EPE MPO TRS BTB IMD BOG LDA LMT C8E
"""
_GLYCANS = "NAG NDG NGA A2G BMA MAN FUC FUL GAL GLA SIA 0YB 4YB UYB VMB 0MA 2MA VMA 0fA BGLCNA"
ADDITIVES = frozenset(_ADDITIVES.split())
"""Buffers, precipitants and cryoprotectants, which a crystal holds and a cell does not."""
_BYSTANDERS = frozenset(f"{_COFACTORS} {_ADDITIVES} {_GLYCANS}".split())
FEWEST_PROTEIN_RESIDUES = 4


def binding_ligand(topology: md.Topology) -> str | None:
    """Return the label, like ``BEN1``, of a protein's only ligand; None if there is not just one.

    Cofactors, additives, glycans and whatever is bonded to another residue do not count.
    """
    structure, residue = structure_of(topology), binding_residue(topology)
    if residue is None or len(structure.amino_acids) < FEWEST_PROTEIN_RESIDUES:
        return None
    return structure.labels[residue]


def binding_residue(topology: md.Topology) -> int | None:
    """Return the index of the only ligand that counts, whatever it binds to."""
    structure = structure_of(topology)
    # Files list a ligand's hold on a metal ion as a bond too.
    links = [(a.residue.index, b.residue.index) for a, b in topology.bonds]
    attached = {r for link in links if len(structure.solute.intersection(link)) == 2 for r in link}
    found = [
        residue
        for residue in structure.ligands
        if structure.kinds[residue] not in _BYSTANDERS and residue not in attached
    ]
    return found[0] if len(found) == 1 else None
