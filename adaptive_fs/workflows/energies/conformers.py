"""Reads conformers of one molecule from XYZ, SDF or trajectory files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adaptive_fs.energy.atoms import SelectedAtoms
from adaptive_fs.errors import InputError, suggest
from adaptive_fs.molecules.elements import SYMBOLS, formula
from adaptive_fs.molecules.selections import select_atoms
from adaptive_fs.offline.conformers_text import Record, number, read_sdf, read_xyz
from adaptive_fs.offline.trajectories import WITH_TOPOLOGY, load_topology, read_chunks
from adaptive_fs.options import ENERGY, FileFinder

MOST_CONFORMERS = 100_000
_TEXT_READERS = {".xyz": read_xyz, ".extxyz": read_xyz} | dict.fromkeys(
    [".sdf", ".sd", ".mol"], read_sdf
)


@dataclass(frozen=True)
class Conformers:
    """``xyz`` is (n, atoms, 3) in nm. ``files`` and ``positions`` (from 1) say where each stood.

    ``records`` holds what XYZ and SDF files say besides; ``topology`` is a trajectory's.
    """

    atomic_numbers: np.ndarray
    xyz: np.ndarray
    files: list[str]
    positions: list[int]
    records: Sequence[Record] = ()
    topology: Any = None

    def stated(self, key: str) -> int | None:
        """Return the integer, such as the charge, that the files give for the molecule."""
        values = {record.fields.get(key) for record in self.records} - {None}
        numbers = {number(str(value)) for value in values}
        if len(numbers) > 1 or not all(value.is_integer() for value in numbers):
            listed = ", ".join(sorted(map(str, values))[:3])
            raise InputError(f"the files give the {key} as {listed}; it must be one whole number")
        return int(numbers.pop()) if numbers else None

    def energies(self, key: str, unit: str | None) -> np.ndarray:
        """Return the energies that the files hold, in kJ/mol."""
        if not self.records:
            raise InputError("a trajectory holds no energies; name one, as in --reference xtb")
        energies = []
        for record in self.records:
            if key.lower() not in record.fields:
                hint = f" ({suggest(key, record.fields)})" if record.fields else ""
                raise InputError(
                    f"{record.place} has no '{key}'; name a reference, as in --reference xtb, "
                    f"or the field that holds the energy with --energy-key{hint}"
                )
            energies.append(_energy(record, record.fields[key.lower()], unit))
        return np.array(energies)

    def runs(self) -> list[str]:
        """Name each conformer's run: its ``run`` field if it has one, or else its file."""
        if self.records and all("run" in record.fields for record in self.records):
            prefix = [f"{file}, " if len(set(self.files)) > 1 else "" for file in self.files]
            return [f"{p}run {r.fields['run']}" for p, r in zip(prefix, self.records, strict=True)]
        return self.files


def _energy(record: Record, text: str, unit: str | None) -> float:
    value, _, own_unit = " ".join(text.split()).partition(" ")
    if not np.isfinite(number(value)):
        raise InputError(f"{record.place}: the energy '{text}' is not a number like -12.5")
    unit = own_unit or unit or record.energy_unit
    if unit is None:
        raise InputError(
            f"{record.place} does not say in what unit its energy is; add --energy-unit "
            f"with one of {', '.join(ENERGY.factors)}"
        )
    return number(value) * ENERGY.parse(f"1 {unit}")


def read_conformers(
    paths: Sequence[Path], top: Path | None = None, atoms: str | None = None, stride: int = 1
) -> Conformers:
    files = [FileFinder().find(str(path)) for path in paths]
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is named twice; name each once")
    unique_names = len({file.name for file in files}) == len(files)
    names = [path.name if unique_names else str(path) for path in paths]
    is_text = [file.suffix.lower() in _TEXT_READERS for file in files]
    if not any(is_text):
        return _from_trajectories(files, names, top, atoms or "all", stride)
    if not all(is_text):
        raise InputError("XYZ and SDF files cannot be mixed with trajectories; name one kind")
    if top or atoms:
        raise InputError("--top and --atoms are for trajectories; XYZ and SDF are taken whole")
    return _from_text(files, names, stride)


def _check_count(count: int) -> None:
    if count > MOST_CONFORMERS:
        raise InputError(f"there are over {MOST_CONFORMERS:,} conformers; thin them with --stride")


def _from_text(files: list[Path], names: list[str], stride: int) -> Conformers:
    records: list[Record] = []
    sources, positions = [], []
    for file, name in zip(files, names, strict=True):
        try:
            with file.open(encoding="utf-8-sig") as lines:
                for index, record in enumerate(_TEXT_READERS[file.suffix.lower()](lines, name)):
                    if index % stride == 0:
                        records.append(record)
                        sources.append(name)
                        positions.append(index + 1)
                        _check_same_molecule(records[0], record)
                        _check_count(len(records))
        except UnicodeDecodeError:
            raise InputError(f"'{name}' is not UTF-8 text; save it as UTF-8") from None
        if name not in sources[-1:]:
            raise InputError(f"'{name}' holds no conformer")
    xyz = np.array([record.xyz for record in records])
    return Conformers(records[0].atomic_numbers, xyz, sources, positions, records)


def _check_same_molecule(first: Record, other: Record) -> None:
    if not np.array_equal(first.atomic_numbers, other.atomic_numbers):
        raise InputError(
            f"{other.place} ({formula(other.atomic_numbers)}) does not list the atoms of "
            f"{first.place} ({formula(first.atomic_numbers)}) in the same order; give conformers "
            "of one molecule"
        )


def _from_trajectories(
    files: list[Path], names: list[str], top: Path | None, selection: str, stride: int
) -> Conformers:
    if top is None and files[0].suffix.lower() not in WITH_TOPOLOGY:
        raise InputError(
            f"'{names[0]}' is not XYZ, SDF or PDB; name a trajectory's topology with --top"
        )
    topology = load_topology(FileFinder().find(str(top)) if top else files[0])
    atoms = SelectedAtoms(topology, select_atoms(topology, selection))
    pieces: list[np.ndarray] = []
    sources: list[str] = []
    positions: list[int] = []
    for file, name in zip(files, names, strict=True):
        before = len(sources)
        for chunk in read_chunks(file, topology, stride=stride):
            if not pieces:
                atoms.check_uncut(chunk.xyz[0])
            pieces.append(atoms.coordinates(chunk.xyz, chunk.unitcell_vectors))
            sources += [name] * len(chunk)
            _check_count(len(sources))
        positions += range(1, (len(sources) - before) * stride + 1, stride)
    xyz = np.concatenate(pieces)
    return Conformers(
        atoms.atomic_numbers, xyz, sources, positions, (), topology.subset(atoms.particles)
    )


def xyz_block(atomic_numbers: np.ndarray, xyz: np.ndarray, comment: str) -> str:
    """Return one conformer, given in nm, as XYZ text."""
    atoms = zip(atomic_numbers, 10 * xyz, strict=True)
    lines = [f"{SYMBOLS[n]:2} {x:12.6f} {y:12.6f} {z:12.6f}" for n, (x, y, z) in atoms]
    return "\n".join([str(len(xyz)), comment, *lines, ""])
