"""Turns the files given to ``select`` into named features, without holding them in memory."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import mdtraj as md
import numpy as np

from adaptive_fs.analysis.features import featurize
from adaptive_fs.errors import InputError, PluginError
from adaptive_fs.molecules.files import explained
from adaptive_fs.offline.trajectories import read_chunks
from adaptive_fs.registry import Stage
from adaptive_fs.values import LazySequence

ARRAY_SUFFIXES = (".npy", ".npz")
_NAME_KEYS = ("names", "feature_names")


@dataclass(frozen=True)
class Asked:
    """A question: in words, its states' names, each frame's state or -1, and features to keep."""

    words: str
    states: list[str]
    cores: Sequence[np.ndarray]
    found: list[str]


@dataclass(frozen=True)
class FeatureFiles:
    """``labels`` say where each of ``arrays``, a trajectory's (frames, features), came from."""

    names: list[str]
    labels: list[str]
    arrays: Sequence[np.ndarray]
    asked: Asked | None = None


class Scratch:
    """Arrays parked in an open temporary file, so that each input is decoded only once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def park(self, blocks: Iterable[np.ndarray]) -> Callable[[], np.ndarray]:
        """Write blocks of rows end to end, and return a function that maps them."""
        offset, rows = self.file.seek(0, 2), 0
        for block in blocks:
            try:
                self.file.write(np.ascontiguousarray(block).data)
                self.file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot keep the features in '{tempfile.gettempdir()}' ({error.strerror}); "
                    "set TMPDIR to a larger disk, or use --stride"
                ) from None
            rows += len(block)
        return partial(np.memmap, self.file, block.dtype, "r", offset, (rows, block.shape[1]))


def featurized(
    files: Sequence[Path],
    topology: md.Topology,
    featurizers: Sequence[Stage],
    scratch: Scratch,
    *,
    stride: int,
    periodic: bool | None,
    check: Callable[[list[str]], None],
    progress: Callable[[str], None],
) -> FeatureFiles:
    """``check`` sees the names after one frame, so that a wrong option fails before the work."""
    first = next(read_chunks(files[0], topology, periodic=periodic)).slice(0, copy=False)
    names = list(featurize(featurizers, first).names)
    if not names:
        raise InputError("these featurizers find nothing here; choose others with --features")
    check(names)

    def values(chunk: md.Trajectory) -> np.ndarray:
        found = featurize(featurizers, chunk)
        if found.names != names:
            raise InputError("a featurizer's names changed from one trajectory to another")
        return found.values

    loaders = []
    for number, file in enumerate(files, 1):
        progress(f"Reading file {number} of {len(files)}")
        chunks = read_chunks(
            file, topology, stride=stride, periodic=periodic, values_per_frame=len(names)
        )
        try:
            loaders.append(scratch.park(map(values, chunks)))
        except PluginError as error:
            raise PluginError(f"'{file}': {error}") from error
    return FeatureFiles(names, [str(file) for file in files], _lazy(loaders, 1))


def _lazy(loaders: list[Callable[[], np.ndarray]], stride: int) -> Sequence[np.ndarray]:
    return LazySequence(len(loaders), lambda index: loaders[index]()[::stride])


def from_arrays(
    files: Sequence[Path], names_file: Path | None, scratch: Scratch, stride: int
) -> FeatureFiles:
    """Read npy files, each of one trajectory or a stack, and npz files of one array each."""
    loaders: dict[str, Callable[[], np.ndarray]] = {}
    stored_names: dict[Path, list[str]] = {}
    for file in files:
        mend = "save each trajectory as a (frames, features) array of numbers, with numpy.save"
        with explained(f"cannot read '{file}'", mend):
            if file.suffix.lower() == ".npy":
                loaders |= _trajectories(str(file), partial(np.load, file, mmap_mode="r"))
                continue
            with np.load(file) as archive:
                for key in archive.files:
                    if key in _NAME_KEYS:
                        stored_names[file] = archive[key].astype(str).tolist()
                    else:
                        loaders |= _parked(f"{file}:{key}", archive[key], scratch)
    if not loaders:
        raise InputError(f"'{files[0]}' holds no trajectory; save (frames, features) arrays in it")
    widths = {label: load().shape[1] for label, load in loaders.items()}
    first, width = next(iter(widths.items()))
    for label, other in widths.items():
        if other != width:
            raise InputError(
                f"'{label}' has {other} features and '{first}' has {width}; each array must be "
                "(frames, features), with the same features"
            )
    if names_file:
        stored_names = {names_file: _read_names(names_file)}
    return FeatureFiles(_names(stored_names, width), [*loaders], _lazy([*loaders.values()], stride))


def _check_array(label: str, array: np.ndarray) -> None:
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "fiub":
        raise InputError(
            f"'{label}' holds {array.dtype} of shape {array.shape}; features must be numbers of "
            "shape (frames, features) or (trajectories, frames, features)"
        )


def _trajectories(
    label: str, load: Callable[[], np.ndarray]
) -> dict[str, Callable[[], np.ndarray]]:
    array = load()
    _check_array(label, array)
    if array.ndim == 2:
        return {label: load}
    return {f"{label}[{i}]": partial(array.__getitem__, i) for i in range(len(array))}


def _parked(label: str, array: np.ndarray, scratch: Scratch) -> dict[str, Callable[[], np.ndarray]]:
    members = _trajectories(label, lambda: array)
    return {member: scratch.park([load()]) for member, load in members.items()}


def _read_names(file: Path) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"'{file}' is not UTF-8 text; save it as UTF-8") from None
    return [line.strip() for line in lines if line.strip()]


def _names(stored: dict[Path, list[str]], width: int) -> list[str]:
    if not stored:
        return [f"feature {column}" for column in range(width)]
    (file, names), *others = stored.items()
    for other, their_names in others:
        if their_names != names:
            raise InputError(f"'{other}' and '{file}' name different features; make them agree")
    if np.shape(names) != (width,):
        raise InputError(
            f"'{file}' has {np.size(names)} names for {width} features; list one for each column, "
            "a line each and with no header"
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"'{file}' has the name {name!r} {count} times; make each different")
    return names
