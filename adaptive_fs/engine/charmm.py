"""CHARMM parameter sets, and the side files in which CHARMM-GUI lists them and states the box."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

from openmm import app

from adaptive_fs.molecules.files import clean_copy, explained, filled_text
from adaptive_fs.options import FileFinder

PARAMETER_SUFFIXES = (".rtf", ".prm", ".par", ".str")
_LISTED_FILE = re.compile(
    r"^\s*(?:stream\s+|open\s.*\bname\s+)?([^\s!*]+\.(?:rtf|prm|par|str))\s*(?:!.*)?$", re.I | re.M
)
_HOLDS_PARAMETERS = re.compile(r"^\s*(?:MASS|BONDS?|NONB\w*|NBFIX|RESI\w*)\b", re.I | re.M)
_CELL_NAMES = (("A", "B", "C"), ("BOXLX", "BOXLY", "BOXLZ"))
_ANGLE_NAMES = ("ALPHA", "BETA", "GAMMA")


def holds_parameters(path: Path) -> bool:
    """Say whether a file holds parameters, rather than only a list of other files."""
    return bool(_HOLDS_PARAMETERS.search(filled_text(path)))


def listed_files(path: Path) -> list[Path]:
    """Return the files that a toppar.str lists, or else just ``path``."""
    names = [] if holds_parameters(path) else _LISTED_FILE.findall(filled_text(path))
    return [FileFinder(path.parent).find(name) for name in names] or [path]


def read_parameters(paths: list[Path]) -> app.CharmmParameterSet:
    """Read rtf, prm and str files, or those that a toppar.str lists."""
    files = [file for path in paths for file in listed_files(path)]
    with (
        explained("cannot read system.parameters", "list sound rtf, prm and str files"),
        ExitStack() as stack,
    ):
        return app.CharmmParameterSet(*(stack.enter_context(clean_copy(file)) for file in files))


def stated_box(path: Path) -> tuple[list[float], list[float]] | None:
    """Read lengths in Å and angles from a sysinfo.dat, box.str or step3_pbcsetup.str."""
    text = filled_text(path)
    try:
        cell = [float(value) for value in json.loads(text)["dimensions"]]
        return cell[:3], cell[3:6] or [90.0] * 3
    except (ValueError, KeyError, TypeError):
        pairs = re.findall(r"^\s*(?:SET\s+)?(\w+)\s*=\s*(\d+\.?\d*)\s*$", text.upper(), re.M)
    values = {name: float(value) for name, value in pairs}
    for names in _CELL_NAMES:
        if all(name in values for name in names):
            return [values[name] for name in names], [values.get(n, 90.0) for n in _ANGLE_NAMES]
    return None
