"""Gives a committed folder new checksums when its own are lost, if its files prove to be whole."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from adaptive_fs.errors import DamagedFile
from adaptive_fs.store import frames
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.files import CHECKSUMS, Committed, checksum, new_file, write_json
from adaptive_fs.store.segments import END, PROBE, RECORD, SavedPart
from adaptive_fs.store.trr import read_trr

_FURTHEST_STEP_NM = 1e4


def _read_through(file: Path) -> None:
    if file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".xml":
        ElementTree.parse(file)
    elif file.suffix == ".npy":
        np.load(file)
    elif file.suffix == ".npz":
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():
                raise ValueError("a CRC is wrong")


def read_part(files: Committed) -> None:
    """Raise unless a part holds the files and frames that its record states."""
    part = SavedPart.read(files.path)
    counts = {part.names.solute: len(part.frames), part.names.whole: len(part.whole_frames or ())}
    for name in filter(counts.get, counts):
        xyz = read_trr(files.file(name))[0]
        if len(xyz) != counts[name] or not (np.abs(xyz - xyz[0]) < _FURTHEST_STEP_NM).all():
            raise ValueError(f"{name} does not hold its frames")
    if END in files.checksums:
        frames.read_end(part)
    if files.json(RECORD)["start"].get("probe"):
        files.file(PROBE)


def replace_checksums(directory: CampaignDirectory, folder: Path, sums: dict[str, str]) -> None:
    with new_file(folder / CHECKSUMS) as scratch:
        write_json(scratch, sums)
        if (folder / CHECKSUMS).exists():
            directory.set_aside(folder / CHECKSUMS)


def reseal(directory: CampaignDirectory, folder: Path, read: Callable[[Committed], object]) -> bool:
    """Say whether ``folder`` lacked checksums and now has them. ``read`` raises at a fault."""
    try:
        Committed(folder)
        return False
    except DamagedFile:
        files = sorted(file for file in folder.glob("[!.]*") if file.name != CHECKSUMS)
    if not files:
        return False
    try:
        for file in files:
            _read_through(file)
    except Exception:  # each library has its own ways to refuse a damaged file
        return False
    replace_checksums(directory, folder, {file.name: checksum(file) for file in files})
    try:
        read(Committed(folder))
    except Exception:
        (folder / CHECKSUMS).unlink()
        return False
    return True
