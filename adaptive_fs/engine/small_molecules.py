"""Small molecules from SDF, MOL2 or SMILES, with their bond orders and stereochemistry (RDKit)."""

import io
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdCIPLabeler, rdDistGeom

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.files import filled_text, suffix_of
from adaptive_fs.molecules.topology import TopologyTable

MOST_ATOMS = 500
_MOST_MATCHES = 2000


@dataclass(frozen=True)
class SmallMolecule:
    """``mol`` is RDKit's molecule, with all hydrogens and a conformer. ``source`` names it."""

    mol: Any
    source: str
    names: list[str]

    @property
    def positions(self) -> np.ndarray:
        """(atoms, 3), in nm."""
        return self.mol.GetConformer().GetPositions() / 10

    def table(
        self, residue: str, number: int = 1, code: str = "", chain: str = "L"
    ) -> TopologyTable:
        """Return the molecule as one residue in a chain of its own."""
        bonds = [(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in self.mol.GetBonds()]
        return TopologyTable(
            atom_name=np.array(self.names),
            atom_number=np.array([atom.GetAtomicNum() for atom in self.mol.GetAtoms()]),
            atom_residue=np.zeros(len(self.names), int),
            residue_name=np.array([residue]),
            residue_number=np.array([number]),
            residue_code=np.array([code]),
            residue_chain=np.zeros(1, int),
            chain_name=np.array([chain]),
            bonds=np.array(bonds, np.int64).reshape(-1, 2),
        )

    def posed_as(self, atoms: TopologyTable, positions: np.ndarray) -> Self | None:
        """Return the molecule in the pose of a residue's heavy ``atoms``, if they have its graph.

        Of the ways to match them, the one whose bonds and angles fit best is taken. Raises
        InputError if every way contradicts the molecule's stereochemistry.
        """
        heavy = Chem.RemoveAllHs(self.mol)
        ours = _skeleton(
            [atom.GetAtomicNum() for atom in heavy.GetAtoms()],
            [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in heavy.GetBonds()],
        )
        theirs = _skeleton(atoms.atom_number.tolist(), atoms.bonds.tolist())
        if (ours.GetNumAtoms(), ours.GetNumBonds()) != (len(positions), len(atoms.bonds)):
            return None
        matches = theirs.GetSubstructMatches(ours, uniquify=False, maxMatches=_MOST_MATCHES)
        first, second = np.nonzero(np.isin(Chem.GetDistanceMatrix(heavy), (1, 2)))
        ideal = heavy.GetConformer().GetPositions() / 10

        def misfit(match: np.ndarray) -> float:
            found, due = (
                np.linalg.norm(x[first] - x[second], axis=1) for x in (positions[match], ideal)
            )
            return float(((found - due) ** 2).sum())

        wanted, complaint = _labels(heavy), None
        for match in sorted(map(np.array, matches), key=misfit):
            posed = Chem.Mol(heavy)
            posed.GetConformer().SetPositions(10 * positions[match].astype(float))
            Chem.AssignStereochemistryFrom3D(posed)
            found = _labels(posed)
            if not (wrong := [key for key in wanted if found.get(key) != wanted[key]]):
                mol = Chem.AddHs(posed, addCoords=True)
                return replace(self, mol=mol, names=_names(mol, atoms.atom_name[match].tolist()))
            where = "=".join(atoms.atom_name[match[list(wrong[0])]])
            complaint = complaint or (
                f"{where} of {atoms.residue_label(0)} is {found.get(wrong[0], 'flat')} in the "
                f"structure, but {wanted[wrong[0]]} in {self.source}; make the two agree"
            )
        if complaint:
            raise InputError(complaint)
        return None


def _skeleton(numbers: list[int], bonds: list[Any]) -> Any:
    mol = Chem.RWMol()
    for number in numbers:
        mol.AddAtom(Chem.Atom(number))
    for first, second in bonds:
        mol.AddBond(first, second, Chem.BondType.SINGLE)
    return mol


def _labels(mol: Any) -> dict[tuple[int, ...], str]:
    """Return R, S, E or Z for each stereocentre and each double bond, by its atoms."""
    rdCIPLabeler.AssignCIPLabels(mol)
    items = {(atom.GetIdx(),): atom for atom in mol.GetAtoms()}
    items |= {(b.GetBeginAtomIdx(), b.GetEndAtomIdx()): b for b in mol.GetBonds()}
    return {
        key: item.GetProp("_CIPCode") for key, item in items.items() if item.HasProp("_CIPCode")
    }


def _names(mol: Any, given: list[str] | None = None) -> list[str]:
    """Name the atoms C1, C2, N1 and so on, after any that are ``given`` distinct names."""
    names = list(given) if given and len(set(given)) == len(given) else []
    counts = Counter[str]()
    for atom in list(mol.GetAtoms())[len(names) :]:
        symbol, name = atom.GetSymbol().upper(), None
        while name is None or name in names:
            counts[symbol] += 1
            name = f"{symbol}{counts[symbol]}"
        names.append(name)
    return names


def _records(path: Path) -> list[Any]:
    text, suffix = filled_text(path), suffix_of(path)
    if suffix == ".mol2":
        marker = "@<TRIPOS>MOLECULE"
        blocks = text.split(marker)[1:]
        return [Chem.MolFromMol2Block(marker + block, removeHs=False) for block in blocks] or [None]
    if suffix in (".sdf", ".mol"):
        return list(Chem.ForwardSDMolSupplier(io.BytesIO(text.encode()), removeHs=False)) or [None]
    lines = [line.split()[0] for line in text.splitlines() if line.split()]
    return [
        Chem.MolFromSmiles(line) for line in lines if line[0] != "#" and line.upper() != "SMILES"
    ] or [None]


def read_molecule(given: Path | str, random_seed: int) -> SmallMolecule:
    """Read a file, or a SMILES. Missing hydrogens are added to suit the formal charges.

    Without coordinates in three dimensions, a conformer is made by ETKDG.
    """
    source = f"'{given.name}'" if isinstance(given, Path) else f"the SMILES '{given}'"
    with rdBase.BlockLogs():
        mols = _records(given) if isinstance(given, Path) else [Chem.MolFromSmiles(given)]
        if any(mol is None or not mol.GetNumAtoms() for mol in mols):
            as_file = "" if isinstance(given, Path) else ", or name an sdf, mol2 or smi file"
            raise InputError(
                f"cannot read {source} as a molecule; check its format, valences and formal "
                f"charges{as_file}"
            )
        mol = mols[0]
        _check_one(mols, source)
        is_3d = mol.GetNumConformers() > 0 and mol.GetConformer().Is3D()
        if is_3d:
            Chem.AssignStereochemistryFrom3D(mol)
        _check_stereo(Chem.RemoveAllHs(mol), source)
        mol = Chem.AddHs(mol, addCoords=is_3d)
        if mol.GetNumAtoms() > MOST_ATOMS:
            raise InputError(
                f"{source} has {mol.GetNumAtoms()} atoms, and a small molecule may have "
                f"{MOST_ATOMS}; give a polymer as a PDB file"
            )
        if not is_3d:
            _embed(mol, source, random_seed)
    return SmallMolecule(mol, source, _names(mol))


def _check_one(mols: list[Any], source: str) -> None:
    if len(kinds := {Chem.MolToSmiles(Chem.RemoveAllHs(mol)) for mol in mols}) > 1:
        raise InputError(f"{source} holds {len(kinds)} different molecules; give each its own file")
    if len(Chem.GetMolFrags(mols[0])) > 1:
        raise InputError(f"{source} is a salt or a mixture; keep only the molecule itself")
    for atom, name in zip(mols[0].GetAtoms(), _names(mols[0]), strict=True):
        if atom.GetNumRadicalElectrons() or not atom.GetAtomicNum():
            raise InputError(
                f"{name} of {source} is a radical or no element, for which there are no "
                "parameters; give it its hydrogens or its formal charge"
            )


def _check_stereo(heavy: Any, source: str) -> None:
    names, open_ones = _names(heavy), []
    for found in Chem.FindPotentialStereo(heavy, cleanIt=True):
        if found.specified == Chem.StereoSpecified.Specified:
            continue
        if found.type == Chem.StereoType.Bond_Double:
            bond = heavy.GetBondWithIdx(found.centeredOn)
            ends = bond.GetBeginAtom(), bond.GetEndAtom()
            # The hydrogen of an imine changes sides by itself.
            if min(atom.GetDegree() for atom in ends) > 1:
                open_ones.append("=".join(names[atom.GetIdx()] for atom in ends))
        else:
            near = [
                names[a.GetIdx()] for a in heavy.GetAtomWithIdx(found.centeredOn).GetNeighbors()
            ]
            open_ones.append(f"{names[found.centeredOn]} (between {', '.join(near)})")
    if open_ones:
        raise InputError(
            f"the stereochemistry of {' and '.join(open_ones)} in {source} is undefined, counting "
            "each element's atoms from 1; mark it with @, @@, / or \\, or give an SDF in 3D"
        )


def _embed(mol: Any, source: str, random_seed: int) -> None:
    method = rdDistGeom.ETKDGv3()
    method.randomSeed = random_seed
    for method.useRandomCoords in (False, True):
        if rdDistGeom.EmbedMolecule(mol, method) >= 0:
            return
    raise InputError(
        f"no conformer of {source} was found; check that its stereochemistry is possible, or give "
        "an SDF in 3D"
    )
