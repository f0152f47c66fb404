"""Reads the trajectories of other programs, a bounded number of frames at a time."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.io.quarantine import apart, without_c_output
from adaptive_fs.molecules.boxes import DUMMY_BOX_NM, FURTHEST_NM, LEAST_BOX_NM
from adaptive_fs.molecules.files import MMCIF, PDB, clean_copy, explained, read_topology

WITH_TOPOLOGY = (*PDB, *MMCIF, ".gro", ".h5", ".mol2", ".gz")
_AMBER_TOPOLOGIES = (".prmtop", ".parm7")
_TEXT_TOPOLOGIES = (".gro", ".psf", ".mol2", *_AMBER_TOPOLOGIES)
_READ_WHOLE = (*MMCIF, ".rst7", ".ncrst", ".inpcrd", ".restrt", ".mol2")
_CHUNK_VALUES = 10_000_000


def load_topology(file: Path) -> md.Topology:
    return read_topology(file).atoms.to_mdtraj()


def read_chunks(
    file: Path,
    topology: md.Topology,
    *,
    stride: int = 1,
    periodic: bool | None = None,
    values_per_frame: int = 0,
) -> Iterator[md.Trajectory]:
    """Yield every ``stride``-th frame, in trajectories that all share ``topology``.

    With ``periodic`` None, a box is kept unless it is one of the dummies that programs write.
    ``values_per_frame`` is how much the caller makes of a frame, which shortens the chunks.
    """
    size = max(1, _CHUNK_VALUES // (3 * topology.n_atoms + values_per_frame))
    chunks, done = _raw_chunks(file, topology, size, stride), 0
    mend = f"check that it is whole, and has the topology's {topology.n_atoms:,} atoms"
    while True:
        with explained(f"cannot read '{file}'", mend), without_c_output():
            chunk = next(chunks, None)
        if chunk is None or not len(chunk):
            break
        if chunk.n_atoms != topology.n_atoms:
            raise InputError(f"'{file}' has {chunk.n_atoms:,} atoms; {mend}")
        sound = (np.abs(chunk.xyz) < FURTHEST_NM).all(axis=(1, 2))
        if not sound.all():
            raise InputError(
                f"'{file}', frame {(done + sound.argmin()) * stride}: the coordinates are NaN or "
                "have blown up; cut the trajectory before that frame"
            )
        done += len(chunk)
        yield _with_true_box(chunk, topology, periodic, file)
    if not done:
        raise InputError(f"'{file}' has no frames; leave it out")


def _raw_chunks(
    file: Path, topology: md.Topology, size: int, stride: int
) -> Iterator[md.Trajectory]:
    suffix = file.suffix.lower()
    options = {} if suffix in WITH_TOPOLOGY else {"top": topology}
    if suffix == ".pdb":
        with clean_copy(file) as copy:
            yield from md.iterload(copy, chunk=size, stride=stride)
    elif suffix in _READ_WHOLE:
        yield md.load(str(file), **options)[::stride]
    else:
        # mdtraj knows suffixes in lower case only.
        with tempfile.TemporaryDirectory() as folder:
            alias = Path(folder, file.name.lower())
            alias.symlink_to(file.absolute())
            chunks = md.iterload(str(alias), chunk=size, stride=stride, **options)
            yield from _decoded_apart(chunks, topology) if suffix == ".xtc" else chunks


def _decoded_apart(
    chunks: Iterator[md.Trajectory], topology: md.Topology
) -> Iterator[md.Trajectory]:
    arrays = ((c.xyz, c.time, c.unitcell_lengths, c.unitcell_angles) for c in chunks)
    for xyz, *rest in apart(arrays):
        yield md.Trajectory(xyz, topology, *rest)


def _with_true_box(
    chunk: md.Trajectory, topology: md.Topology, periodic: bool | None, file: Path
) -> md.Trajectory:
    lengths, angles = chunk.unitcell_lengths, chunk.unitcell_angles
    has_box = lengths is not None and bool((lengths > LEAST_BOX_NM).all())
    if periodic and not has_box:
        raise InputError(f"'{file}' holds no periodic box; drop --periodic")
    if periodic is None:
        periodic = has_box and not np.allclose(lengths, DUMMY_BOX_NM, atol=1e-5)
    box = (lengths, angles) if periodic else (None, None)
    with warnings.catch_warnings(action="ignore"):
        return md.Trajectory(chunk.xyz, topology, chunk.time, *box)
