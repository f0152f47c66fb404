"""A campaign's own copies of the files that its config names."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adaptive_fs.errors import DamagedFile, InputError
from adaptive_fs.options import FileFinder
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.files import checksum, new_file
from adaptive_fs.store.plans import latest_settings

log = logging.getLogger(__name__)

_DIGEST_LENGTH = 12
_COPY = re.compile(rf"inputs/[0-9a-f]{{{_DIGEST_LENGTH}}}/[^/]+")


def is_intact(copy: Path) -> bool:
    return copy.is_file() and checksum(copy)[:_DIGEST_LENGTH] == copy.parent.name


def _texts(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts(value)


class InputCopies(FileFinder):
    """Names each file by its content, and stands in for one that has since been deleted."""

    def __init__(self, directory: CampaignDirectory, base: Path) -> None:
        super().__init__(base)
        self._root = directory.root
        self._originals: dict[str, Path] = {}
        settings = latest_settings(directory)
        self._copies = set(filter(_COPY.fullmatch, _texts(settings)))
        system = settings.get("system", {})
        self._built_into_system = set(_texts(system))
        self._shipped_with_openmm = set(system.get("forcefield", ())) - self._copies

    def find(self, typed: str) -> Path:
        if typed in self._copies:
            return self._copy(typed)
        if typed in self._shipped_with_openmm:
            raise InputError(f"'{typed}' is OpenMM's own file in this campaign")
        try:
            return super().find(typed)
        except InputError:
            namesakes = [name for name in self._copies if Path(name).name == Path(typed).name]
            if len(namesakes) != 1:
                raise
        log.warning("There is no file '%s', so the campaign's copy stands in for it", typed)
        return self._copy(namesakes[0])

    def _copy(self, name: str) -> Path:
        # The system is saved whole, so its files are not read again.
        if name not in self._built_into_system and not is_intact(self._root / name):
            raise DamagedFile(
                f"'{self._root / name}' is missing or altered; run with a config that names the "
                "original file"
            )
        return self._root / name

    def name(self, file: Path) -> str:
        name = "/".join(file.parts[-3:])
        if name not in self._copies or file != self._root / name:
            name = f"inputs/{checksum(file)[:_DIGEST_LENGTH]}/{file.name}"
            self._originals[name] = file
        return name

    def is_original(self, name: str) -> bool:
        """Say whether ``name`` was given to a file of the user's, and not to its copy."""
        return name in self._originals

    def save(self) -> None:
        """Copy in every file that has been named so far."""
        for name, file in self._originals.items():
            if not is_intact(self._root / name):
                with new_file(self._root / name) as scratch:
                    shutil.copyfile(file, scratch)


def lay_out(directory: CampaignDirectory, included: list[list[str]], scratch: Path) -> FileFinder:
    """Return a finder for the copies, each with the files that it includes where it expects them.

    ``included`` lists [a parent's copy, a name there, that file's copy], parents first.
    """
    root = scratch.joinpath(*["up"] * sum(name.count("..") for _, name, _ in included))
    shutil.copytree(directory.inputs, root / directory.inputs.name)
    places: dict[str, Path] = {}
    for parent, name, copy in included:
        place = Path(os.path.normpath(places.get(parent, root / parent).parent / name))
        if place.is_relative_to(scratch) and _COPY.fullmatch(copy):
            place.parent.mkdir(parents=True, exist_ok=True)
            places[copy] = shutil.copyfile(FileFinder(root).find(copy), place)
    return FileFinder(root)
