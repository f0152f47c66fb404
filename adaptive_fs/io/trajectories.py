"""Reads trajectories of any format in bounded chunks, as far as they are sound."""

import struct
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.io.frames import Frames, Unsound, cell_vectors
from adaptive_fs.io.quarantine import apart, without_c_output
from adaptive_fs.io.text_frames import gro_frames, mdcrd_frames, pdb_frames
from adaptive_fs.io.xyz import xyz_frames
from adaptive_fs.molecules.boxes import FURTHEST_NM, LEAST_BOX_NM
from adaptive_fs.molecules.files import MMCIF, PDB, suffix_of
from adaptive_fs.text import open_text
from adaptive_fs.values import Snapshot

Piece: TypeAlias = Path | md.Trajectory
"""A trajectory file, or frames that are already in memory."""

_BINARY = {
    ".xtc": md.formats.XTCTrajectoryFile,
    ".trr": md.formats.TRRTrajectoryFile,
    ".dcd": md.formats.DCDTrajectoryFile,
    **dict.fromkeys((".nc", ".ncdf", ".netcdf"), md.formats.NetCDFTrajectoryFile),
}
_TEXT = {".gro": gro_frames, ".xyz": xyz_frames, ".extxyz": xyz_frames}
_TEXT |= dict.fromkeys(PDB, pdb_frames)
_MDCRD = (".mdcrd", ".crd")
_READ_WHOLE = (*MMCIF, ".mol2", ".rst7", ".ncrst", ".inpcrd", ".restrt")
TRAJECTORY_SUFFIXES = (*_BINARY, ".mdcrd", ".h5", ".lammpstrj")
"""The formats that never hold a mere structure."""
WITH_TOPOLOGY = (*PDB, *MMCIF, ".gro", ".mol2", ".h5")

_MOST_VALUES_IN_CHUNK = 6_000_000
_AKMA_PS = 0.04888821


class UnreadableFrame(InputError):
    """A frame that was asked for by number is missing or damaged."""


def readable_file(file: Path) -> Path:
    """Return ``file``, unless its name shows that it holds no frames."""
    if suffix_of(file) not in (*_TEXT, *md.FormatRegistry.loaders):
        raise InputError(
            f"'{file}' is not a kind of trajectory that is read; "
            f"use {', '.join(TRAJECTORY_SUFFIXES)}, .pdb or .gro"
        )
    return file


def count_frames(file: Path, most: int) -> int:
    """Count the sound frames of a file that states its number of atoms, up to ``most``."""
    count = 0
    with suppress(Unsound):
        for chunk in Reader(0).chunks(file, most):
            count += len(chunk.xyz)
    return count


@dataclass(frozen=True)
class Reader:
    """Reads every ``stride``-th frame. Frames are numbered as they are read, from 0.

    ``n_atoms`` and the box's ``angles`` in degrees are the topology's, for formats that lack them.
    ``values_per_frame`` is how much the caller makes of a frame, which shortens the chunks.
    """

    n_atoms: int
    angles: tuple[float, ...] | None = None
    stride: int = 1
    values_per_frame: int = 0

    def chunks(self, piece: Piece, most: int | None = None) -> Iterator[Frames]:
        """Yield the frames before the first fault, and then raise ``Unsound`` if there was one.

        With ``most``, no frame beyond that many is decoded.
        """
        held: list[Frames] = []
        kinds, count = set(), 0
        try:
            for block in self._blocks(piece, most):
                if block.boxes is not None and not (block.boxes[0].diagonal() > LEAST_BOX_NM).all():
                    block = block._replace(boxes=None)
                kinds.add((block.xyz.shape[1], block.boxes is None))
                if len(kinds) > 1:
                    raise Unsound("changes its atoms or its kind of box")
                n_sound, fault = _first_fault(block)
                held += [block.rows(slice(n_sound))] if n_sound else []
                if fault:
                    raise Unsound(fault)
                if (count := count + n_sound) >= self._chunk_length(block.xyz.shape[1]):
                    yield Frames.joined(held)
                    held, count = [], 0
        except Unsound:
            if held:
                yield Frames.joined(held)
            raise
        if held:
            yield Frames.joined(held)

    def frame(self, piece: Piece, index: int) -> Snapshot:
        """Return all the atoms of a frame that is known to be sound, and its box, as stored."""
        found = None
        if not isinstance(piece, Path):
            found = _in_memory(piece.slice([index * self.stride], copy=False))
        elif suffix_of(piece) in _BINARY:
            # Seeking needs the whole file to be sound, and the readers raise anything.
            with suppress(Exception), _opened(piece) as file:
                file.seek(index * self.stride)
                found = _read(file, 1, 1)
        if found is None:
            with suppress(Unsound):
                found, count = None, 0
                for chunk in self.chunks(piece, index + 1):
                    count += len(chunk.xyz)
                    found = chunk.rows(slice(-1, None)) if count > index else None
        if found is None or not (np.abs(found.xyz) < FURTHEST_NM).all():
            raise UnreadableFrame(
                f"frame {index} of '{piece}' cannot be read; restore that file, or remove it"
            )
        has_box = found.boxes is not None and (found.boxes[0].diagonal() > LEAST_BOX_NM).all()
        return Snapshot(found.xyz[0], found.boxes[0] if has_box else None)  # type: ignore[index]

    def _chunk_length(self, n_atoms: int) -> int:
        return _MOST_VALUES_IN_CHUNK // (3 * n_atoms + self.values_per_frame) + 1

    def _blocks(self, piece: Piece, most: int | None) -> Iterator[Frames]:
        if not isinstance(piece, Path):
            frames = _in_memory(piece).rows(slice(0, most and most * self.stride, self.stride))
            length = self._chunk_length(piece.n_atoms)
            for first in range(0, len(frames.xyz), length):
                yield frames.rows(slice(first, first + length))
            return
        try:
            if suffix_of(piece) in _BINARY:
                yield from apart(self._binary(piece, most))
            else:
                yield from islice(
                    self._one_by_one(piece), 0, most and most * self.stride, self.stride
                )
        except (FileNotFoundError, PermissionError):
            raise Unsound("cannot be opened") from None
        except ImportError as error:
            raise Unsound(
                f"needs the package {error.name or 'that mdtraj reads it with'}"
            ) from None
        except (Unsound, MemoryError):
            raise
        except Exception:  # the readers raise anything, down to AssertionError
            raise Unsound("is still being written, or is damaged") from None

    def _binary(self, path: Path, most: int | None) -> Iterator[Frames]:
        promised, start, step = _dcd_header(path) if suffix_of(path) == ".dcd" else (None, 0, 0)
        done = 0
        # A fault spoils the whole read that meets it, so a second pass goes frame by frame.
        for is_careful in (False, True):
            try:
                with _opened(path) as file:
                    count, length = 0, 1
                    while count != most and (block := _read(file, length, self.stride)):
                        numbers = count + np.arange(len(block.xyz))
                        count += len(numbers)
                        if count > done:
                            times = start + step * self.stride * numbers if step else block.times
                            yield block._replace(times=times)
                            done = count
                        if not is_careful:
                            length = self._chunk_length(block.xyz.shape[1])
                            length = min(length - count % length, most - count if most else length)
                    if count != most and count * self.stride < (promised or len(file)):
                        raise EOFError
                    return
            except Exception:
                if is_careful:
                    raise

    def _one_by_one(self, path: Path) -> Iterator[Frames]:
        suffix = suffix_of(path)
        if suffix in (*_TEXT, *_MDCRD):
            with open_text(path, strict=False) as lines:
                if suffix in _TEXT:
                    yield from _TEXT[suffix](lines)
                else:
                    yield from mdcrd_frames(lines, self.n_atoms, self.angles)
            return
        options = {} if suffix in WITH_TOPOLOGY else {"top": _unnamed_atoms(self.n_atoms)}
        length = 0 if suffix in _READ_WHOLE else self._chunk_length(self.n_atoms or 100_000)
        with _plainly_named(path) as name:
            for chunk in md.iterload(name, chunk=length, **options):
                frames = _in_memory(chunk)
                yield from (frames.rows(slice(row, row + 1)) for row in range(len(chunk)))


def _first_fault(block: Frames) -> tuple[int, str | None]:
    """Return how many frames are sound, and what ails the next."""
    ends = block.xyz.reshape(len(block.xyz), -1)
    blown = ~(np.maximum(ends.max(axis=1), -ends.min(axis=1)) < FURTHEST_NM)
    lost = np.zeros_like(blown)
    if block.boxes is not None:
        blown |= ~(np.abs(block.boxes) < FURTHEST_NM).all(axis=(1, 2))
        lost = ~(block.boxes.diagonal(axis1=1, axis2=2) > LEAST_BOX_NM).all(axis=1)
    if not (blown | lost).any():
        return len(blown), None
    first = int((blown | lost).argmax())
    return first, "blew up" if blown[first] else "loses its box"


def _in_memory(trajectory: md.Trajectory) -> Frames:
    # Where it has no times, mdtraj counts the frames in integers.
    is_timed = trajectory.time.dtype.kind == "f"
    times = trajectory.time if is_timed else np.full(len(trajectory), np.nan)
    lengths, angles = trajectory.unitcell_lengths, trajectory.unitcell_angles
    boxes = None if lengths is None or angles is None else cell_vectors(lengths, angles)
    return Frames(trajectory.xyz, boxes, times)


def _unnamed_atoms(count: int) -> md.Topology:
    topology = md.Topology()
    residue = topology.add_residue("UNK", topology.add_chain())
    for _ in range(count):
        topology.add_atom("X", None, residue)
    return topology


@contextmanager
def _plainly_named(path: Path) -> Iterator[str]:
    """mdtraj knows suffixes in lower case only, and its C readers refuse paths beyond ASCII."""
    path.open("rb").close()
    if str(path).isascii() and path.suffix.islower():
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, "frames" + suffix_of(path) + ".gz" * (path.suffix.lower() == ".gz"))
        alias.symlink_to(path.absolute())
        yield str(alias)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        name = stack.enter_context(_plainly_named(path))
        with without_c_output(), warnings.catch_warnings(action="ignore"):
            file = stack.enter_context(_BINARY[suffix_of(path)](name))
        yield file


def _read(file: Any, count: int, stride: int) -> Frames | None:
    fields = file.read(n_frames=int(count), stride=stride)
    if not len(xyz := fields[0]):
        return None
    if file.distance_unit == "nanometers":
        return Frames(xyz, fields[3], fields[1])
    times, lengths, angles = (None, *fields[1:])[-3:]
    boxes = None if lengths is None or angles is None else cell_vectors(lengths / 10, angles)
    times = np.full(len(xyz), np.nan) if times is None else np.asarray(times)
    return Frames(np.asarray(xyz / 10, np.float32), boxes, times)


def _dcd_header(path: Path) -> tuple[int | None, float, float]:
    """Return the frames promised, the first one's time, and the ps between frames or else 0.

    mdtraj reads no times, and counts only whole frames, so it passes over a cut in silence.
    """
    with path.open("rb") as file:
        header = struct.unpack("<i4s9if10i", file.read(88))
    size, _, count, first_step, steps_per_frame = header[:5]
    timestep, is_charmm = header[11], header[-1]
    if size != 84:
        return None, 0, 0
    # Converters write a timestep of 1 for want of the true one.
    ps = timestep * _AKMA_PS if is_charmm and timestep != 1 and 0 < timestep < np.inf else 0
    return count, first_step * ps, max(steps_per_frame, 0) * ps
