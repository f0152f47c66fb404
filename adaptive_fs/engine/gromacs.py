"""GROMACS topologies, with their includes found where GROMACS would find them."""

import os
import re
import shutil
import sys
from pathlib import Path

from adaptive_fs.errors import InputError
from adaptive_fs.molecules.openmm_private import GromacsTop
from adaptive_fs.text import read_text

_IGNORED_BY_OPENMM = ("_restraints", "_restraints_z", "intermolecular_interactions", "polarization")


def include_folders() -> list[Path]:
    """Return the folders in which GROMACS looks for force fields, in its order."""
    folders = [Path(name) for name in os.environ.get("GMXLIB", "").split(os.pathsep) if name]
    if data := os.environ.get("GMXDATA"):
        folders.append(Path(data, "top"))
    programs = filter(None, map(shutil.which, ("gmx", "gmx_mpi", "gmx_d")))
    prefixes = [Path(program).resolve().parents[1] for program in programs]
    prefixes += map(Path, (sys.prefix, "/usr/local/gromacs", "/usr/local", "/usr", "/opt/homebrew"))
    return folders + [prefix / "share" / "gromacs" / "top" for prefix in prefixes]


def read_top(path: Path, defines: list[str]) -> GromacsTop:
    """Read a top file, with preprocessor symbols like ``HEAVY_H`` or ``K=500``.

    OpenMM by itself searches one folder for includes, and drops restraints in silence.
    """
    folders = [path.parent, *include_folders()]

    def read(top: GromacsTop, file: Path) -> None:
        for line in re.sub(r"\\[ \t]*\n", " ", read_text(file, strict=False)).splitlines():
            try:
                section = top.take_line(f" {line}\n", file, [file.parent, *folders])
            except ValueError as error:
                if not str(error).startswith("Could not locate #include"):
                    raise
                raise InputError(
                    f"'{file.name}' includes '{str(error).partition(': ')[2]}', which is neither "
                    "beside it nor in a GROMACS installation; copy it there, or set GMXLIB to the "
                    "folder that holds it (Debian's gromacs-data has the force fields)"
                ) from None
            if section.endswith(_IGNORED_BY_OPENMM):
                raise InputError(
                    f"'{file.name}' has [ {section} ], which OpenMM would ignore; leave that "
                    "section out, or add the force in Python and use system.system_xml"
                )

    symbols = [define.removeprefix("-D").partition("=") for define in defines]
    return GromacsTop(
        path, {name.strip(): value.strip() or "1" for name, _, value in symbols}, read
    )


def is_charmm(top: GromacsTop) -> bool:
    """Say whether a top's force field is CHARMM's."""
    return "_FF_CHARMM" in top.symbols or top.has_charmm_terms
