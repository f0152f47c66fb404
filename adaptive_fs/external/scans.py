"""Reads each trajectory once, in a worker, and caches its features."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mdtraj as md
import numpy as np

from adaptive_fs.analysis.features import FeatureRecipe, build_featurizers, featurize
from adaptive_fs.errors import InputError
from adaptive_fs.executors.local import LocalPool, WorkerLost
from adaptive_fs.external.reading import read_chunks
from adaptive_fs.external.runs import Piece
from adaptive_fs.external.solute import Solute
from adaptive_fs.io.quarantine import Unsound, apart
from adaptive_fs.store.feature_cache import read_features, write_features
from adaptive_fs.store.files import new_file, write_json
from adaptive_fs.values import Features

_LANDMARKS = 24
# Rounding both atoms to XTC's precision, in both frames.
_SAME_FRAME_NM = 0.0035
_USUAL_BOND_NM, _TORN_BOND_NM = 0.2, 0.6


class Scan(NamedTuple):
    """What one piece holds. ``interval`` is the stored ps between frames, which is often wrong.

    ``digest`` changes with the features, and ``fault`` says why reading stopped early.
    """

    n_frames: int = 0
    n_atoms: int = 0
    periodic: bool = False
    interval: float | None = None
    digest: str = ""
    fault: str | None = None


def landmarks(trajectory: md.Trajectory) -> np.ndarray:
    """Return a few distances in each frame, which identify it however it is wrapped or moved."""
    atoms = np.linspace(0, trajectory.n_atoms - 1, _LANDMARKS).astype(int)
    pairs = np.column_stack([atoms, np.roll(atoms, _LANDMARKS // 3)])
    return md.compute_distances(trajectory, pairs)


def is_same_frame(these: np.ndarray, those: np.ndarray) -> bool:
    """Compare the landmarks of two frames."""
    return bool(np.abs(these - those).max() < _SAME_FRAME_NM)


def _count_intact(xyz: np.ndarray, bonds: np.ndarray) -> int:
    """Count the frames before the first that has a torn bond.

    A corrupt XTC frame can read without error, and would be the first that exploration picks.
    Topologies also list bonds across gaps, so only those that are usually short count.
    """
    lengths = np.linalg.norm(xyz[:, bonds[:, 0]] - xyz[:, bonds[:, 1]], axis=2)
    torn = (lengths[:, np.median(lengths, axis=0) < _USUAL_BOND_NM] > _TORN_BOND_NM).any(axis=1)
    return int(torn.argmax()) if torn.any() else len(xyz)


def _digest(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:24]


def json_digest(value: object) -> str:
    return _digest(json.dumps(value, sort_keys=True).encode())


@dataclass(frozen=True)
class ScanCache:
    """The scans of pieces. A file is known by its name, size and time of last change."""

    root: Path
    solute: Solute
    recipe: FeatureRecipe

    @property
    def _folder(self) -> Path:
        return self.root / f"{self.recipe.key}-{self.solute.key}"

    def entry(self, piece: Piece) -> Path:
        if isinstance(piece, Path):
            stamp: list[object] = [piece.parts[-3:]]
            with suppress(OSError):  # a queue may be moving it
                status = piece.stat()
                stamp += [status.st_size, status.st_mtime_ns]
            return self._folder / json_digest(stamp)
        cells = piece.unitcell_vectors
        return self._folder / _digest(
            piece.xyz.tobytes(), b"" if cells is None else cells.tobytes()
        )

    def _saved(self, entry: Path) -> Scan | None:
        try:
            scan = Scan(**json.loads(entry.with_suffix(".json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return scan if scan.n_frames and scan.n_atoms in self.solute.columns else None

    def _scan(self, piece: Piece, entry: Path, in_worker: bool = False) -> Scan:
        stages = build_featurizers(self.recipe, Path())
        scan, tables, times = Scan(), [], []
        chunks = read_chunks(piece)
        if in_worker and isinstance(piece, Path) and piece.suffix.lower() == ".xtc":
            chunks = apart(chunks)
        try:
            for chunk in chunks:
                n_atoms = chunk.xyz.shape[1]
                if n_atoms not in self.solute.columns:
                    expected = " or ".join(map(str, self.solute.columns))
                    raise Unsound(
                        f"has {n_atoms} atoms where the topology gives {expected} (see --top)"
                    )
                trajectory = self.solute.trajectory(chunk.xyz, chunk.boxes)
                if intact := _count_intact(trajectory.xyz, self.solute.atoms.bonds):
                    kept = trajectory.slice(slice(intact), copy=False)
                    names, values = featurize(stages, kept)
                    tables.append(np.hstack([values, landmarks(kept)]))
                    times.append(chunk.times[:intact])
                    scan = Scan(n_atoms=n_atoms, periodic=kept.unitcell_lengths is not None)
                if intact < len(trajectory):
                    raise Unsound("has a frame with torn bonds")
        except Unsound as fault:
            scan = scan._replace(fault=str(fault))
        if not tables:
            return Scan(fault=scan.fault or "is empty")
        if not names:
            raise InputError("features: these featurizers find nothing here; choose others")
        table, steps = np.concatenate(tables), np.diff(np.concatenate(times).astype(float))
        step = float(f"{np.median(steps):.4g}") if len(steps) else np.nan
        interval = step if 0 < step < np.inf else None
        scan = scan._replace(
            n_frames=len(table), interval=interval, digest=_digest(table.tobytes())
        )
        write_features(entry.with_suffix(".npz"), Features(names, table))
        with new_file(entry.with_suffix(".json"), durable=False) as scratch:
            write_json(scratch, scan._asdict())
        return scan

    def scan(
        self, pieces: Sequence[Piece], entries: Sequence[Path], pool: LocalPool
    ) -> tuple[list[Scan], list[Piece]]:
        """Return each piece's scan, and the pieces that had to be read. Forget all other pieces."""
        scans = [self._saved(entry) for entry in entries]
        unread = [place for place, scan in enumerate(scans) if scan is None]
        # A corrupt file can crash the reader, and must not take the caller with it.
        futures = {
            place: pool.submit(self._scan, pieces[place], entries[place], True)
            for place in unread
            if isinstance(pieces[place], Path)
        }
        for place in unread:
            try:
                future = futures.get(place)
                scans[place] = (
                    future.result() if future else self._scan(pieces[place], entries[place])
                )
            except WorkerLost as loss:
                scans[place] = Scan(fault=f"stopped the reader ({loss})")
        in_use = {entry.name for entry in entries}
        for file in self._folder.glob("*"):
            if file.stem not in in_use:
                file.unlink()
        return [scan or Scan() for scan in scans], [pieces[place] for place in unread]

    def read(self, piece: Piece, entry: Path) -> tuple[Features, np.ndarray]:
        """Return the features and the landmarks of a piece that has been scanned."""
        file = entry.with_suffix(".npz")
        if (saved := read_features(file)) is None:
            self._scan(piece, entry)
            saved = read_features(file)
        if saved is None:
            raise InputError(f"'{piece}' changed while it was being read; try again")
        return Features(saved.names, saved.values[:, :-_LANDMARKS]), saved.values[:, -_LANDMARKS:]
