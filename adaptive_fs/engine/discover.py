"""Finding the files that belong with a structure, to draft its [system] table."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adaptive_fs.engine import charmm
from adaptive_fs.engine.assemble import TOPOLOGY_FORMATS, topology_format
from adaptive_fs.engine.ligands import is_small_molecule
from adaptive_fs.engine.modelling import DEFAULT_FORCE_FIELD
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.files import MMCIF, PDB, STRUCTURE_SUFFIXES, head, read_structure

_BOX_FILES = ("sysinfo.dat", "step3_pbcsetup.str", "step5_assembly.str", "box.str")
_COORDINATE_ONLY_FORMATS = {
    "GROMACS": (".gro",),
    "CHARMM": (".crd", ".cor"),
    "Amber": (".crd", ".inpcrd", ".rst7", ".rst", ".ncrst", ".restrt"),
}


def _xml_kind(path: Path) -> str | None:
    match = path.suffix.lower() == ".xml" and re.search(r"<(\w+)", head(path))
    return match[1] if match else None


def _beside(path: Path, wanted: Callable[[Path], object]) -> list[Path]:
    return sorted(file for file in path.parent.iterdir() if file.is_file() and wanted(file))


def _the_one(path: Path, found: list[Path], what: str, mend: str) -> Path:
    """Return the candidate with the same stem as ``path``, or else the only one."""
    found = [file for file in found if file.stem == path.stem] or found
    if len(found) != 1:
        names = ", ".join(file.name for file in found[:4])
        problem = f"several could be its {what} ({names})" if found else f"none is its {what}"
        raise InputError(f"of the files beside '{path.name}', {problem}; {mend}")
    return found[0]


def _is_named(path: Path) -> bool:
    return path.suffix.lower() in (*PDB, *MMCIF)


def _goes_with(structure: Path, topology: Path) -> bool:
    kind = topology.suffix.lower() in TOPOLOGY_FORMATS and topology_format(topology)
    return bool(kind) and structure.suffix.lower() in _COORDINATE_ONLY_FORMATS[str(kind)]


def _xml_table(path: Path, topology: Path | None) -> dict[str, Any]:
    def one(kind: str) -> Path:
        found = [path] if _xml_kind(path) == kind else _beside(path, lambda f: _xml_kind(f) == kind)
        return _the_one(path, found, f"{kind} XML", "keep one system to a folder")

    named = topology or _the_one(path, _beside(path, _is_named), "PDB file", "use --topology")
    has_state = _beside(path, lambda file: _xml_kind(file) == "State")
    table = {"structure": one("State"), "topology": named} if has_state else {"structure": named}
    table["system_xml"] = one("System")
    if _beside(path, lambda file: _xml_kind(file) == "Integrator"):
        table["integrator_xml"] = one("Integrator")
    return table


def _charmm_keys(psf: Path) -> dict[str, Any]:
    folder, table = psf.parent, dict[str, Any]()
    if (folder / "toppar.str").is_file():
        table["parameters"] = [folder / "toppar.str"]
    else:
        files = sorted([*folder.iterdir(), *folder.glob("toppar/*")])
        files = [file for file in files if file.suffix.lower() in charmm.PARAMETER_SUFFIXES]
        if parameters := list(filter(charmm.holds_parameters, files)):
            table["parameters"] = parameters
    stated = (charmm.stated_box(folder / name) for name in _BOX_FILES if (folder / name).is_file())
    if cell := next(filter(None, stated), None):
        table["box"] = [f"{length / 10:.6g} nm" for length in cell[0]]
        if cell[1] != [90.0] * 3:
            table["box_angles"] = cell[1]
    return table


def draft_table(path: Path, topology: Path | None = None) -> dict[str, Any]:
    """Return a [system] table for coordinates, a topology or a System, with files as Paths."""
    if is_small_molecule(path):
        return {"structure": path}
    if _xml_kind(path) in ("System", "State"):
        return _xml_table(path, topology)
    structure = path
    if path.suffix.lower() in TOPOLOGY_FORMATS:
        found = _beside(path, lambda file: _goes_with(file, path))
        found = found or _beside(path, _is_named)
        mend = "name the coordinates, and give this file as --topology"
        structure, topology = _the_one(path, found, "coordinates", mend), path
    elif topology is None and _is_named(path):
        twins = _beside(
            path, lambda f: f.stem == path.stem and f.suffix.lower() in TOPOLOGY_FORMATS
        )
        topology = _the_one(path, twins, "topology", "use --topology") if twins else None
    elif topology is None and path.suffix.lower() in STRUCTURE_SUFFIXES:
        found = _beside(path, lambda file: _goes_with(path, file))
        topology = _the_one(path, found, "topology", "name it with --topology")
    has_box = read_structure(structure).box is not None
    if topology is None:
        return {"structure": structure, "forcefield": DEFAULT_FORCE_FIELD}
    table: dict[str, Any] = {"structure": structure, "topology": topology}
    if topology_format(topology) == "CHARMM":
        keys = _charmm_keys(topology)
        table |= {key: keys[key] for key in keys if not (has_box and key.startswith("box"))}
    return table
