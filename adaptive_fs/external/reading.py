"""Reads other programs' trajectories in bounded chunks, as far as they are sound."""

import itertools
import struct
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import mdtraj as md
import numpy as np
from mdtraj.utils import lengths_and_angles_to_box_vectors

from adaptive_fs.errors import InputError
from adaptive_fs.external.runs import Piece
from adaptive_fs.io.quarantine import Unsound, without_c_output
from adaptive_fs.molecules.boxes import FURTHEST_NM, LEAST_BOX_NM
from adaptive_fs.values import Snapshot

_FORMATS = {
    ".xtc": md.formats.XTCTrajectoryFile,
    ".trr": md.formats.TRRTrajectoryFile,
    ".dcd": md.formats.DCDTrajectoryFile,
    **dict.fromkeys((".nc", ".ncdf", ".netcdf"), md.formats.NetCDFTrajectoryFile),
}
TRAJECTORY_SUFFIXES = tuple(_FORMATS)
_MOST_ATOMS_IN_CHUNK = 2_000_000
_MOST_FRAMES_IN_CHUNK = 5_000


class Chunk(NamedTuple):
    """Consecutive frames in nm. ``times`` are as stored, and NaN where the format has none."""

    xyz: np.ndarray
    boxes: np.ndarray | None
    times: np.ndarray


class UnreadableFrame(InputError):
    """A frame that was asked for by number is missing or damaged."""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        name = path
        if not str(path).isascii():  # which mdtraj's C readers refuse
            name = Path(stack.enter_context(tempfile.TemporaryDirectory()), "trajectory")
            name.symlink_to(path.absolute())
        with without_c_output(), warnings.catch_warnings(action="ignore"):
            file = stack.enter_context(_FORMATS[path.suffix.lower()](str(name)))
        yield file


def _next_frame(file: Any) -> Chunk | None:
    fields = file.read(n_frames=1)
    if not len(fields[0]):
        return None
    if file.distance_unit == "nanometers":
        xyz, times, _, boxes, *_ = fields
    else:
        xyz, boxes = fields[0] / 10, None
        times = fields[1] if len(fields) == 4 else None
        lengths, angles = fields[-2:]
        if lengths is not None and lengths.all() and angles.all():
            vectors = lengths_and_angles_to_box_vectors(*lengths[0] / 10, *angles[0])
            boxes = np.array([vectors])
    if boxes is not None and not boxes[0].diagonal().min() > LEAST_BOX_NM:
        boxes = None
    return Chunk(np.asarray(xyz, np.float32), boxes, np.full(1, np.nan) if times is None else times)


def _frames_promised(path: Path, file: Any) -> int:
    if path.suffix.lower() != ".dcd":
        return len(file)
    # mdtraj counts a DCD's whole frames, and so passes over a cut in silence.
    with path.open("rb") as raw:
        size, _, count = struct.unpack("<i4si", raw.read(12))
    return count if size == 84 else 0


def _frames(path: Path) -> Iterator[Chunk]:
    count = 0
    try:
        with _opened(path) as file:
            while frame := _next_frame(file):
                yield frame
                count += 1
            if count >= _frames_promised(path, file):
                return
    except (FileNotFoundError, PermissionError):
        raise Unsound("cannot be opened") from None
    except Exception:  # the readers raise anything, down to AssertionError
        pass
    raise Unsound("is still being written, or is damaged")


def _joined(frames: list[Chunk]) -> Chunk:
    xyz, boxes, times = zip(*frames, strict=True)
    joined = None if boxes[0] is None else np.concatenate(boxes)
    return Chunk(np.concatenate(xyz), joined, np.concatenate(times))


def _unchecked_chunks(piece: Piece, most: int | None) -> Iterator[Chunk]:
    if not isinstance(piece, Path):
        boxes, length = piece.unitcell_vectors, _MOST_ATOMS_IN_CHUNK // piece.n_atoms + 1
        for first in range(0, len(piece), length):
            span = slice(first, first + length)
            yield Chunk(piece.xyz[span], None if boxes is None else boxes[span], piece.time[span])
        return
    held: list[Chunk] = []
    kinds = set()
    try:
        for frame in itertools.islice(_frames(piece), most):
            kinds.add((frame.xyz.shape, frame.boxes is None))
            if len(kinds) > 1:
                raise Unsound("changes its atoms or loses its box")
            held.append(frame)
            if len(held) >= min(_MOST_ATOMS_IN_CHUNK / frame.xyz.shape[1], _MOST_FRAMES_IN_CHUNK):
                yield _joined(held)
                held = []
    except Unsound:
        if held:
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def read_chunks(piece: Piece, most: int | None = None) -> Iterator[Chunk]:
    """Yield every frame before the first fault, and then raise ``Unsound`` if there was one.

    A file is decoded no further than its first ``most`` frames.
    """
    for chunk in _unchecked_chunks(piece, most):
        sound = (np.abs(chunk.xyz) < FURTHEST_NM).all(axis=(1, 2))
        if chunk.boxes is not None:
            sound &= (np.abs(chunk.boxes) < FURTHEST_NM).all(axis=(1, 2))
        if not sound.all():
            if end := int(sound.argmin()):
                yield rows_of(chunk, slice(end))
            raise Unsound("blew up")
        yield chunk


def rows_of(chunk: Chunk, rows: slice) -> Chunk:
    boxes = None if chunk.boxes is None else chunk.boxes[rows]
    return Chunk(chunk.xyz[rows], boxes, chunk.times[rows])


def read_frame(piece: Piece, index: int) -> Snapshot:
    """Return all the atoms of one frame and its box, exactly as they are stored."""
    if not isinstance(piece, Path):
        box = piece[index].unitcell_vectors
        return Snapshot(piece.xyz[index], None if box is None else box[0])
    try:
        with _opened(piece) as file:
            file.seek(index)
            frame = _next_frame(file)
    except Exception:  # seeking needs the whole file to be sound
        try:
            frame = next(itertools.islice(_frames(piece), index, None), None)
        except Unsound:
            frame = None
    if frame is None or not (np.abs(frame.xyz) < FURTHEST_NM).all():
        raise UnreadableFrame(
            f"frame {index} of '{piece}' cannot be read; restore that file, or remove it"
        )
    return Snapshot(frame.xyz[0], None if frame.boxes is None else frame.boxes[0])
