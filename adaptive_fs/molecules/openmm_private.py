"""Every use of a name that OpenMM does not document. Look here first after an upgrade."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from openmm import app
from openmm.app.internal import customgbforces
from openmm.app.internal.pdbx.reader.PdbxReader import PdbxReader


def standard_names() -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """Return the PDB's name for each residue name, and for each atom name by residue."""
    app.PDBFile._loadNameReplacementTables()
    return app.PDBFile._residueNameReplacements, app.PDBFile._atomNameReplacements


def mmcif_residues(file: TextIO) -> dict[str, tuple[str, bool]]:
    """Return, for each atom's id, its residue's name as written and whether it has other locations.

    OpenMM's reader replaces the one and forgets the other.
    """
    blocks: list[Any] = []
    PdbxReader(file).read(blocks)
    table = blocks[0].getObj("atom_site")
    keys = "id", "auth_comp_id", "label_comp_id", "label_alt_id"
    ids, author, label, location = map(table.getAttributeIndex, keys)
    return {
        row[ids]: (
            row[label if author < 0 else author],
            location >= 0 and row[location] not in ".?",
        )
        for row in table.getRowList()
    }


def force_field_folders() -> list[Path]:
    """Return the folders in which OpenMM looks for a force field, in its order."""
    return [Path(folder) for folder in app.forcefield._getDataDirectories()]


def templates(forcefield: app.ForceField) -> dict[str, Any]:
    """Return the residue templates by name: each has atoms, bonds and virtualSites."""
    return forcefield._templates


def has_charmm_terms(forcefield: app.ForceField) -> bool:
    """Say whether there are Urey-Bradley terms, with 1-4 charges in full."""
    kinds = {type(generator).__name__: generator for generator in forcefield.getGenerators()}
    scale = getattr(kinds.get("NonbondedGenerator"), "coulomb14scale", None)
    return scale == 1 and "AmoebaUreyBradleyGenerator" in kinds


def scripts(forcefield: app.ForceField) -> list[str]:
    """Return the Python code that the force field's files hold."""
    return forcefield._scripts


def born_force(model: str) -> Any:
    """Return the class of a generalised Born force, for a model such as ``OBC2``."""
    return getattr(customgbforces, f"GBSA{model}Force")


def prmtop_masses(file: app.AmberPrmtopFile) -> list[float]:
    """Return each atom's mass in amu."""
    return file._prmtop.getMasses()


def prmtop_states_elements(file: app.AmberPrmtopFile) -> bool:
    """Say whether the file lists atomic numbers. Otherwise OpenMM has guessed from names."""
    return file._prmtop.has_atomic_number


def is_chamber(file: app.AmberPrmtopFile) -> bool:
    """Say whether a prmtop holds a CHARMM force field."""
    return file._prmtop.chamber


class GromacsTop(app.GromacsTopFile):
    """OpenMM's reader, with the reading of each file handed to ``read(self, path)``."""

    def __init__(
        self, path: Path, defines: dict[str, str], read: Callable[["GromacsTop", Path], None]
    ) -> None:
        self._read = read
        super().__init__(str(path), defines=defines)

    def _processFile(self, file: str) -> None:
        self._read(self, Path(file))

    def take_line(self, line: str, file: Path, include_folders: list[Path]) -> str:
        """Parse a line of ``file``, and return the name of the section that is then open."""
        self._includeDirs = tuple(map(str, include_folders))
        self._processLine(line, str(file))
        return self._currentCategory or ""

    @property
    def symbols(self) -> set[str]:
        """The names that the preprocessor has defined."""
        return set(self._defines)

    @property
    def has_charmm_terms(self) -> bool:
        """Whether there are Urey-Bradley angles or a CMAP, with 1-4 charges in full."""
        urey_bradley = any(fields[3] == "5" for fields in self._angleTypes.values())
        return (urey_bradley or bool(self._cmapTypes)) and float(self._defaults[4]) == 1
