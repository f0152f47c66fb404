"""Features on disk, computed once for each trajectory. Deleting the cache loses only time."""

import io
import json
import struct
import zipfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.files import new_file
from adaptive_fs.store.segments import Segment
from adaptive_fs.values import Features

Entry = Segment | str
"""A campaign's segment, or any name that changes with the frames."""

_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)
# A mapped array holds a file descriptor, so small ones, which come in thousands, are copied.
_LEAST_BYTES_MAPPED = 2**23


class FeatureCache:
    """The features that one set of featurizers, known by ``key``, gives."""

    def __init__(self, directory: CampaignDirectory, key: str) -> None:
        self.folder = directory.cache / key

    def _file(self, entry: Entry) -> Path:
        if isinstance(entry, str):
            return self.folder / f"{entry}.npz"
        epoch, walker = entry.id
        return self.folder / f"{epoch:04d}" / f"{walker:03d}-{entry.digest}.npz"

    def holds(self, entry: Entry) -> bool:
        return self._file(entry).exists()

    def write(self, entry: Entry, features: Features, **extras: Any) -> None:
        """Save (frames, features) values with their names, and any ``extras``, which are arrays."""
        names = np.frombuffer(json.dumps(list(features.names)).encode(), np.uint8)
        with new_file(self._file(entry), durable=False) as scratch:
            np.savez(scratch, values=features.values, names=names, **extras)

    def read(self, entry: Entry) -> Features | None:
        """Return the features, which may exceed memory; None if they must be computed again."""
        file = self._file(entry)
        try:
            status = file.stat()
            names, dtype, shape, order, offset = _locate(file, status.st_mtime_ns, status.st_size)
            if status.st_size >= _LEAST_BYTES_MAPPED:
                mapped = np.memmap(file, dtype, "r", offset, shape, order)
                return Features(names, np.asarray(mapped))
            values = np.fromfile(file, dtype, shape[0] * shape[1], offset=offset)
            return Features(names, values.reshape(shape, order=order))
        except _UNREADABLE:
            return None

    def extras(self, entry: Entry) -> dict[str, np.ndarray] | None:
        """Return what was saved beside the features; None if that is absent or damaged."""
        try:
            with np.load(self._file(entry)) as saved:
                return {key: saved[key] for key in saved.files if key not in Features._fields}
        except _UNREADABLE:
            return None

    def discard_unless_named(self, entry: Entry, names: Collection[str]) -> None:
        """Delete an entry whose features are others, as an earlier version's may be."""
        if (features := self.read(entry)) and tuple(features.names) != tuple(names):
            self._file(entry).unlink()

    def keep_only(self, entries: Collection[str]) -> None:
        """Delete every file but those of ``entries``."""
        for file in set(self.folder.glob("*")) - set(map(self._file, entries)):
            file.unlink()


class _Place(NamedTuple):
    names: tuple[str, ...]
    dtype: np.dtype
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    offset: int


@lru_cache(maxsize=2**16)
def _locate(file: Path, modified: int, size: int) -> _Place:
    """Check a file once, and find where its values lie. They are stored without compression."""
    with file.open("rb") as raw, zipfile.ZipFile(raw) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile
        names = _decode_names(archive.read("names.npy"))
        raw.seek(archive.getinfo("values.npy").header_offset)
        raw.seek(sum(struct.unpack("<26x2H", raw.read(30))), io.SEEK_CUR)
        np.lib.format.read_magic(raw)
        shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(raw)
        if dtype.hasobject:
            raise ValueError
        return _Place(names, dtype, shape, "F" if is_by_column else "C", raw.tell())


@lru_cache(maxsize=1)
def _decode_names(content: bytes) -> tuple[str, ...]:
    return tuple(json.loads(np.load(io.BytesIO(content)).tobytes()))
