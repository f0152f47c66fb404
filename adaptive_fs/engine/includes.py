"""The files that a force field or topology pulls in, which a config does not name."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adaptive_fs.engine import charmm, gromacs
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.text import read_text

_XML_INCLUDE = re.compile(r"""<Include\s[^>]*?\bfile\s*=\s*["']([^"']+)""")
_GROMACS_INCLUDE = re.compile(r"""^\s*#\s*include\s+["'<]?([^"'>\n;]*[^"'>\s;])""", re.M)


class Include(NamedTuple):
    """``parent`` pulls in ``file``, which it knows as ``name``."""

    parent: Path
    name: str
    file: Path


def _follow(parent: Path, pattern: re.Pattern[str], folders: Iterable[Path]) -> Iterator[Include]:
    parents = [parent]
    for parent in parents:
        for name in pattern.findall(read_text(parent, strict=False)):
            places = (folder / name for folder in (parent.parent, *folders))
            if file := next(filter(Path.is_file, places), None):
                yield Include(parent, name, file)
                if not any(map(file.samefile, parents)):
                    parents.append(file)


def included_files(settings: SystemSettings) -> Iterator[Include]:
    """Yield those that are there, at any depth, but not OpenMM's own. Parents come first.

    Every branch of a GROMACS ``#ifdef`` counts.
    """
    for file in settings.forcefield or ():
        if isinstance(file, Path) and file.is_file():
            yield from _follow(file, _XML_INCLUDE, [])
    if (top := settings.topology) and top.suffix.lower() == ".top" and top.is_file():
        yield from _follow(top, _GROMACS_INCLUDE, [top.parent, *gromacs.include_folders()])
    for listing in filter(Path.is_file, settings.parameters or ()):
        with suppress(InputError):
            for file in sorted(set(charmm.listed_files(listing)) - {listing}):
                yield Include(listing, os.path.relpath(file, listing.parent), file)
